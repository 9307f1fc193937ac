"""Stating an interval as a constraint, which torch and NumPyro name alike."""

import math
from collections.abc import Callable
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, is_array
from arrayflows.bijections.scalar import ScalarBijection, Softplus
from arrayflows.domains import Interval
from arrayflows.params import Const

_undo_softplus = Softplus().untransform


def as_constraint(
    interval: Interval, ndims: int, constraints: Any, bounds: Callable[[Interval], Any]
) -> Any:
    """Describe events of `ndims` axes with a host's module of `constraints`.

    Ends that are arrays may be infinite in places, which no host's own constraint
    allows. `bounds` makes a constraint of those.
    """
    low, high, closed = interval.low, interval.high, interval.closed
    if is_array(low) or is_array(high):
        each = bounds(interval)
    elif low == -math.inf:
        each = constraints.real if high == math.inf else constraints.less_than(high)
    elif high == math.inf:
        above = constraints.greater_than_eq if closed else constraints.greater_than
        each = above(low)
    else:
        each = constraints.interval(low, high)
    return constraints.independent(each, ndims) if ndims else each


class OntoInterval(ScalarBijection):
    """Maps the real line onto an interval, for samplers that need it unconstrained.

    Each entry goes through a sigmoid, a softplus or nothing, as its ends require.
    """

    low: Array
    high: Array

    def __init__(self, interval: Interval) -> None:
        self.low, self.high = Const(interval.low), Const(interval.high)

    @property
    def codomain(self) -> Interval:
        return Interval(self.low, self.high)

    def _ends(self) -> tuple[Array, ...]:
        """Whether each end is finite, and the ends, an absent one 1 from the other."""
        xp = ops.namespace(self.low)
        has_low, has_high = xp.isfinite(self.low), xp.isfinite(self.high)
        low = xp.where(has_low, self.low, xp.where(has_high, self.high - 1, 0.0))
        return has_low, has_high, low, xp.where(has_high, self.high, low + 1)

    def transform(self, x: Array) -> Array:
        where, (has_low, has_high, low, high) = ops.namespace(x).where, self._ends()
        return where(
            has_low,
            low + where(has_high, (high - low) * ops.sigmoid(x), ops.softplus(x)),
            where(has_high, high - ops.softplus(-x), x),
        )

    def untransform(self, y: Array) -> Array:
        xp, (has_low, has_high, low, high) = ops.namespace(y), self._ends()
        above = xp.where(has_low, y - low, 1.0)
        below = xp.where(has_high, high - y, 1.0)
        return xp.where(
            has_low,
            xp.where(has_high, xp.log(above / below), _undo_softplus(above)),
            xp.where(has_high, -_undo_softplus(below), y),
        )

    def log_derivative(self, x: Array, y: Array) -> Array:
        xp, (has_low, has_high, low, high) = ops.namespace(x), self._ends()
        return (
            xp.where(has_low & has_high, xp.log(high - low), 0.0)
            - xp.where(has_low, ops.softplus(-x), 0.0)
            - xp.where(has_high, ops.softplus(x), 0.0)
        )
