"""How modules print: in as much depth as fits in a few lines."""

import math
import reprlib
from collections import Counter
from typing import Any

import numpy as np

from arrayflows.backend import is_array
from arrayflows.backend.transfer import dtype_name, is_floating
from arrayflows.frames import with_fitted_names
from arrayflows.params import Const
from arrayflows.tree import PLAIN, Module, Wrapped, children, stored, walk

WIDTH = 88
DEEPEST = 5


def summarise(module: Module) -> str:
    """Describe a module's structure and size, on one line or one for each field."""
    size = sum(
        math.prod(node.shape)
        for _, node in walk(module, skip=Const)
        if is_array(node) and is_floating(node)
    )
    count = f" with {size:,} parameter{'s' * (size != 1)}" if size else ""
    whole = _describe(module, DEEPEST) + count
    if len(whole) <= WIDTH:
        return whole
    fields = [
        _fitted(f"  {name}: ", node)
        for name, node in stored(with_fitted_names(module, None, None)).items()
        if node is not None
    ]
    return "\n".join([type(module).__name__ + count, *fields])


def _fitted(label: str, node: Any) -> str:
    for depth in range(DEEPEST, -1, -1):
        for terse in (False, True):
            if len(line := label + _describe(node, depth, terse)) <= WIDTH:
                return line
    return line[: WIDTH - 3] + "..."


def _describe(node: Any, depth: int, terse: bool = False) -> str:
    """Spell out `depth` levels of modules. If `terse`, leave out all but modules."""
    if isinstance(node, Module):
        node = with_fitted_names(node, None, None)
    contents = children(node)
    if contents is None:
        return _leaf(node)
    if type(node) is tuple:
        return f"[{_sequence([_describe(item, depth, terse) for item in node])}]"
    name = type(node).__name__
    if depth <= 0 and not isinstance(node, Wrapped):
        return name
    if terse:
        parts = [
            _describe(item, depth - 1, terse)
            for item in contents.values()
            if children(item) is not None and not isinstance(item, Wrapped)
        ]
        return f"{name}({', '.join(parts)})" if parts else name
    fields = [
        f"{key}=" * (len(contents) > 1) + _describe(item, depth - 1)
        for key, item in contents.items()
    ]
    return f"{name}({', '.join(fields)})"


def _sequence(items: list[str]) -> str:
    """List a few items in order, and count the kinds among more."""
    if len(items) <= 4 and len(set(items)) > 1:
        return ", ".join(items)
    counts = Counter(items).items()
    return ", ".join(item if n == 1 else f"{n} × {item}" for item, n in counts)


def _leaf(node: Any) -> str:
    if isinstance(node, np.ndarray | np.generic) and not node.ndim:
        return f"{node.item():.4g}" if is_floating(node) else repr(node.item())
    if hasattr(node, "shape") and hasattr(node, "dtype"):
        return f"{dtype_name(node)}[{', '.join(map(str, node.shape))}]"
    if type(node) is tuple and node and all(type(item) is bool for item in node):
        return f"{sum(node)} of {len(node)}"  # a mask
    if isinstance(node, (*PLAIN, tuple)):
        return reprlib.repr(node)
    return str(getattr(node, "__name__", type(node).__name__))
