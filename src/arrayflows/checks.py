"""Checks of plain arguments."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any


def count(value: Any, name: str, least: int = 1) -> int:
    """Return `value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def counts(values: Any, name: str, least: int = 1) -> tuple[int, ...]:
    """Return a sequence of sizes as a tuple."""
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a tuple of integers, not {values!r}.")
    return tuple([count(value, f"Each entry of {name}", least) for value in values])
