"""How modules print."""

import math
from typing import Any

from arrayflows.backend import is_array
from arrayflows.tree import Module, children, flatten


def summarise(module: Module) -> str:
    """Name a module, its fields and its size."""
    size = sum(math.prod(getattr(leaf, "shape", ())) for leaf in flatten(module).leaves)
    fields = ", ".join(f"{key}={_brief(item)}" for key, item in vars(module).items())
    return f"{type(module).__name__}({fields}) with {size:,} values"


def _brief(node: Any) -> str:
    if is_array(node):
        return f"array{tuple(node.shape)}"
    return repr(node) if children(node) is None else type(node).__name__
