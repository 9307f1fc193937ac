"""What the tables of rules share."""

from collections.abc import Callable
from typing import Any

from arrayflows.backend import Array

Rule = Callable[..., Any]


def same(xp: Any, g: Array, *args: Any, **kwargs: Any) -> Array:
    """The rule of an operation that leaves values as they are."""
    return g


def along(axis: int, ndim: int, index: Any) -> tuple[Any, ...]:
    """An index that applies to one axis alone."""
    return (*[slice(None)] * (axis % ndim), index)
