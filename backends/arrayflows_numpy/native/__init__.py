"""Running a record without Python: as a table of calls to NumPy's own inner loops.

`planned` follows a record on arrays that note each call instead of making it, `plan`
turns the calls into steps, `routine` gives them memory, and `machine` runs them. The
loops are the ones that NumPy would have called, so the results are the same.

llvmlite is slow to import, so the modules that use it are imported only when due.
"""

from importlib.metadata import version
from importlib.util import find_spec

# Without the extra `fast`, numba may have brought an older one, which lacks `ptr`.
AVAILABLE = find_spec("llvmlite") is not None and (
    [*map(int, version("llvmlite").split(".")[:2])] >= [0, 45]
)
