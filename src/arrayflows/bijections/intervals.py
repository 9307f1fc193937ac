"""What carrying an interval through a bijection needs."""

import math

from arrayflows.backend import Array, backend_of, is_array
from arrayflows.domains import Interval


def overall(interval: Interval) -> Interval:
    """Widen ends that are arrays to numbers, which hold wherever entries move."""
    return Interval(_least(interval.low), -_least(-interval.high), interval.closed)


def _least(end: Array) -> float:
    if not is_array(end):
        return end
    backend = backend_of(end)
    return -math.inf if backend.is_traced([end]) else float(backend.xp.min(end))


def covers(outer: Interval, inner: Interval) -> bool:
    """Whether `outer` plainly reaches both ends of `inner`."""
    if any(map(is_array, (outer.low, outer.high, inner.low, inner.high))):
        return False
    return bool(outer.low <= inner.low and inner.high <= outer.high)


def plain(end: Array) -> Array:
    """Turn an end into a number, if it is a single known one."""
    return end if end.ndim or backend_of(end).is_traced([end]) else float(end) + 0.0
