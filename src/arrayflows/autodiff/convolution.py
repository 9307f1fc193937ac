"""The matrix-product convolution on the tape, moving its entries in place.

A shift along either axis is one long run over the flattened array, after which the
entries that wrapped round an edge are put right.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from arrayflows import ops
from arrayflows.autodiff.node import record
from arrayflows.autodiff.rectified import already_rectified
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.backend.convolution import ProductConvolution, offsets, overlap


class TapeConvolution(ProductConvolution):
    """Records `spread` and `collect` whole, each as the gradient of the other."""

    def spread(self, planes: Array, size: int, sign: int) -> Array:
        move = _Move(_spread, size, sign, lambda g: self.collect(g, -sign))
        return record("spread", move, (planes,))

    def collect(self, parts: Array, sign: int) -> Array:
        size = parts.shape[0]
        move = _Move(_collect, size, sign, lambda g: self.spread(g, size, -sign))
        return record("collect", move, (parts,))

    def rectified(self, columns: Array, bias: Array) -> Array:
        # The sum is never stored: its gradient is gated by the sign of the result.
        return already_rectified(record("add", _add_and_rectify, (columns, bias)))


def _add_and_rectify(x: Array, bias: Array) -> Array:
    return backend_of(x).elementwise(_rectified, (x, bias), (False, False), ())[0]


def _rectified(x: Array, bias: Array) -> tuple[Array]:
    return (backend_of(x).relu(x + bias),)


@dataclass(frozen=True)
class _Move:
    """A linear function of one array, which knows its own gradient."""

    function: Callable[[Array, Sequence[int]], Array]
    size: int
    sign: int
    adjoint: Callable[[Array], Array]

    def __call__(self, x: Array) -> Array:
        return self.function(x, offsets(self.size, self.sign))

    def pull_back(self, g: Array, x: Array) -> tuple[Array]:
        return (self.adjoint(g),)


@lru_cache(maxsize=1024)
def _runs(shape: Shape, axis: int, offset: int) -> tuple[Any, Any, Any]:
    """A shift's target and source in the flat array, and its gap in the shaped one."""
    stride = shape[-1] if axis == -2 else 1
    target, source, _ = overlap(math.prod(shape), -1, offset * stride)
    return target, source, overlap(shape[axis], axis, offset)[2]


def _spread(planes: Array, shifts: Sequence[int]) -> Array:
    xp = ops.namespace(planes)
    for axis in (-1, -2):
        shape, flat = planes.shape, planes.ravel()
        planes = xp.empty_like(flat, shape=(len(shifts), *shape))
        for copy, offset in zip(planes, shifts, strict=True):
            target, source, gap = _runs(shape, axis, offset)
            copy.ravel()[target] = flat[source]
            if offset:
                copy[gap] = 0
    return planes


def _collect(parts: Array, shifts: Sequence[int]) -> Array:
    for axis in (-2, -1):
        total = parts[len(shifts) // 2].copy()
        for part, offset in zip(parts, shifts, strict=True):
            if offset:
                target, source, gap = _runs(total.shape, axis, offset)
                edge, run = total[gap].copy(), total.ravel()[target]
                run += part.ravel()[source]
                total[gap] = edge
        parts = total
    return parts
