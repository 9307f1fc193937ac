"""The sets on which bijections and densities are defined."""

import math
from dataclasses import dataclass

from arrayflows import ops
from arrayflows.backend import Array


@dataclass(frozen=True)
class Interval:
    """The numbers between `low` and `high`. A closed interval holds its finite ends.

    >>> af.Interval(0.0, 1.0).contains(np.array([0.0, 0.5]))
    array([False,  True])
    """

    low: float = -math.inf
    high: float = math.inf
    closed: bool = False

    def contains(self, x: Array) -> Array:
        """Whether each entry of `x` lies in the interval."""
        if self.closed:
            return (x >= self.low) & (x <= self.high) & ops.namespace(x).isfinite(x)
        return (x > self.low) & (x < self.high)

    @property
    def interior(self) -> float:
        """Some number well inside the interval."""
        if math.isinf(self.low):
            return min(0.0, self.high - 1)
        return self.low + 1 if math.isinf(self.high) else (self.low + self.high) / 2


REALS = Interval()
