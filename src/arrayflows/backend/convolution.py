"""Convolution as one matrix product, for any framework.

It works on planes of shape (channels, images, height, width), whose pixels are the
columns of a matrix. Only the side with fewer channels is ever copied for each offset
of the kernel.
"""

import itertools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arrayflows.backend.protocol import Array, Backend


@dataclass(frozen=True)
class ProductConvolution:
    """Carries out `Backend.convolve`. A subclass moves entries in a faster way."""

    backend: "Backend"

    def __call__(
        self,
        weight: "Array",
        images: "Array",
        bias: "Array",
        rectify: bool,
    ) -> "Array":
        xp, (outputs, size, _, inputs) = self.backend.xp, weight.shape
        grid, taps = tuple(images.shape[:3]), size * size
        pixels = math.prod(grid)
        columns = xp.reshape(images, (pixels, inputs)).mT
        if size > 1 and outputs < inputs:
            matrix = xp.permute_dims(weight, (1, 2, 0, 3))
            parts = xp.reshape(matrix, (taps * outputs, inputs)) @ columns
            planes = self.collect(xp.reshape(parts, (size, size, outputs, *grid)), 1)
            result = xp.reshape(planes, (outputs, pixels))
        else:
            if size > 1:
                patches = self.spread(xp.reshape(columns, (inputs, *grid)), size, 1)
                columns = xp.reshape(patches, (taps * inputs, pixels))
            result = xp.reshape(weight, (outputs, taps * inputs)) @ columns
        bias = bias[:, None]
        result = self.rectified(result, bias) if rectify else result + bias
        return xp.reshape(result.mT, (*grid, outputs))

    def rectified(self, columns: "Array", bias: "Array") -> "Array":
        """relu(columns + bias)."""
        return self.backend.relu(columns + bias)

    def spread(self, planes: "Array", size: int, sign: int) -> "Array":
        """Stack a shifted copy for each offset, on two new leading axes."""
        xp = self.backend.xp
        pairs = itertools.product(offsets(size, sign), repeat=2)
        copies = xp.stack([self.shift(planes, *pair) for pair in pairs])
        return xp.reshape(copies, (size, size, *planes.shape))

    def collect(self, parts: "Array", sign: int) -> "Array":
        """Shift each part by its offset, and add them up.

        This is the adjoint of `spread` with the other sign.
        """
        xp, size = self.backend.xp, parts.shape[0]
        each = xp.unstack(xp.reshape(parts, (size * size, *parts.shape[2:])))
        pairs = itertools.product(offsets(size, sign), repeat=2)
        first, *others = [self.shift(x, *p) for x, p in zip(each, pairs, strict=True)]
        return sum(others, first)

    def shift(self, planes: "Array", down: int, right: int) -> "Array":
        """result[..., i, j] = planes[..., i + down, j + right], or 0 past the edge."""
        xp = self.backend.xp
        for axis, offset in ((-2, down), (-1, right)):
            _, source, gap = overlap(planes.shape[axis], axis, offset)
            pieces = [planes[source], xp.zeros_like(planes[gap])]
            planes = xp.concat(pieces if offset > 0 else pieces[::-1], axis=axis)
        return planes


def offsets(size: int, sign: int) -> list[int]:
    """How far each of a kernel's rows, or columns, is from its centre."""
    return [sign * (tap - size // 2) for tap in range(size)]


def overlap(length: int, axis: int, offset: int) -> list[tuple[Any, ...]]:
    """Index a shift along a negative axis: its target, its source, and its zeros."""
    lost = min(abs(offset), length)
    kept = length - lost
    spans = (
        ((0, kept), (lost, length), (kept, length))
        if offset > 0
        else ((lost, length), (0, kept), (0, lost))
    )
    return [(..., slice(*span), *[slice(None)] * (-1 - axis)) for span in spans]
