"""Checks of plain arguments."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, TypeVar

T = TypeVar("T")


def instance(value: T, expected: type, name: str) -> T:
    """Return `value`, if it is of one of this library's classes."""
    if isinstance(value, expected):
        return value
    given = type(value).__name__
    if isinstance(value, type):
        given = f"the class {value.__name__} itself"
    elif given == expected.__name__:  # a host may have a class of the same name
        given = f"{type(value).__module__}.{given}"
    raise TypeError(f"{name} must be a {expected.__name__} of arrayflows, not {given}.")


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


def positive(value: Any, name: str) -> float:
    """Return `value` as a float, if it is a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}.")
    return float(value)
