"""The matrix-product convolution on the tape, moving its entries in place.

Columns are shifted apart from rows, and on the smaller array, because their short
runs are slow to copy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from arrayflows import ops
from arrayflows.autodiff.node import record
from arrayflows.backend import Array
from arrayflows.backend.convolution import ProductConvolution, offsets, overlap


class TapeConvolution(ProductConvolution):
    """Records `spread` and `collect` whole, each as the gradient of the other."""

    def spread(self, planes: Array, size: int, sign: int) -> Array:
        def adjoint(g: Array) -> Array:
            return self.collect(g, -sign)

        return record("spread", _Linear(_spread, adjoint), (planes, size, sign))

    def collect(self, parts: Array, sign: int) -> Array:
        size = parts.shape[0]

        def adjoint(g: Array) -> Array:
            return self.spread(g, size, -sign)

        return record("collect", _Linear(_collect, adjoint), (parts, size, sign))


@dataclass(frozen=True)
class _Linear:
    """Moves the columns and rows of an array, with the gradient that the sweep asks."""

    function: Callable[[Array, Sequence[int]], Array]
    adjoint: Callable[[Array], Array]

    def __call__(self, x: Array, size: int, sign: int) -> Array:
        return self.function(x, offsets(size, sign))

    def pull_back(self, g: Array, *_: Any) -> tuple[Array, None, None]:
        return self.adjoint(g), None, None


def _spread(planes: Array, shifts: Sequence[int]) -> Array:
    xp = ops.namespace(planes)
    for axis in (-1, -2):
        shape = (len(shifts), *planes.shape)
        copies = xp.empty(shape, dtype=planes.dtype, device=planes.device)
        for copy, offset in zip(copies, shifts, strict=True):
            target, source, gap = overlap(planes.shape[axis], axis, offset)
            copy[target] = planes[source]
            if offset:
                copy[gap] = 0
        planes = copies
    return planes


def _collect(parts: Array, shifts: Sequence[int]) -> Array:
    for axis in (-2, -1):
        total = parts[len(shifts) // 2].copy()
        for part, offset in zip(parts, shifts, strict=True):
            if offset:
                target, source, _ = overlap(total.shape[axis], axis, offset)
                view = total[target]
                view += part[source]
        parts = total
    return parts
