"""The sets on which bijections and densities are defined."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, backend_of, is_array


@dataclass(frozen=True)
class Interval:
    """The numbers between `low` and `high`. A closed interval holds its finite ends.

    An end is a number, or an array that broadcasts against the values it bounds.

    >>> af.Interval(0.0, 1.0).contains(np.array([0.0, 0.5]))
    array([False,  True])
    """

    low: float | Array = -math.inf
    high: float | Array = math.inf
    closed: bool = False

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Interval)
            and self.closed == other.closed
            and _same(self.low, other.low)
            and _same(self.high, other.high)
        )

    def contains(self, x: Array) -> Array:
        """Whether each entry of `x` lies in the interval."""
        if self.closed:
            return (x >= self.low) & (x <= self.high) & ops.namespace(x).isfinite(x)
        return (x > self.low) & (x < self.high)

    @property
    def interior(self) -> float | Array:
        """Some number well inside the interval."""
        high = _choose(self.high < math.inf, self.high, _greater(self.low + 2, 1.0))
        low = _choose(self.low > -math.inf, self.low, _lesser(high - 2, -high))
        return low / 2 + high / 2

    def hull(self, other: "Interval") -> "Interval":
        """The smallest interval that holds both.

        >>> af.Interval(0.0, 1.0).hull(af.Interval(2.0, 3.0))
        Interval(low=0.0, high=3.0, closed=False)
        """
        low, high = _lesser(self.low, other.low), _greater(self.high, other.high)
        return Interval(low, high, self.closed or other.closed)

    def map_arrays(self, function: Callable[[Array], Array]) -> "Interval":
        """Apply `function` to the ends that are arrays."""
        low, high = (function(x) if is_array(x) else x for x in (self.low, self.high))
        return Interval(low, high, self.closed)


def _same(a: Any, b: Any) -> bool:
    """Whether two ends are known to be equal, which traced ones are not."""
    equal = a == b
    if not is_array(equal):
        return bool(equal)
    backend = backend_of(equal)
    return not backend.is_traced([equal]) and bool(backend.xp.all(equal))


def _choose(condition: Any, a: Any, b: Any) -> Any:
    if is_array(condition):
        return ops.namespace(condition).where(condition, a, b)
    return a if condition else b


def _lesser(a: Any, b: Any) -> Any:
    return _choose(a < b, a, b)


def _greater(a: Any, b: Any) -> Any:
    return _choose(a > b, a, b)


REALS = Interval()
