"""A file here runs when it is named, and then fails if its host is missing.

The quick ones also run with the other tests, wherever their host is installed.
"""

from importlib.util import find_spec
from pathlib import Path

QUICK = {
    "test_in_config.py": "numpy",
    "test_in_jax.py": "jax",
    "test_in_nnx.py": "flax",
    "test_in_torch.py": "torch",
    "test_in_torch_distributions.py": "torch",
}

collect_ignore = [
    path.name
    for path in Path(__file__).parent.glob("test_*.py")
    if not (path.name in QUICK and find_spec(QUICK[path.name]))
]
