"""Passing from one scale of an image to the next."""

from arrayflows import checks, ops
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import apply
from arrayflows.bijections.composite import Composite
from arrayflows.bijections.intervals import overall
from arrayflows.bijections.shape import ShapeLayer
from arrayflows.domains import Interval


class Squeeze(ShapeLayer):
    """Turns each 2×2×c block of an image into 1×1×4c, reading it row by row.

    >>> af.Squeeze().forward(np.arange(8.0).reshape(2, 4, 1))
    array([[[0., 1., 4., 5.],
            [2., 3., 6., 7.]]])
    """

    event_ndims = 3

    def rearranged(self, x: Array, inverse: bool) -> Array:
        xp, given = ops.namespace(x), tuple(x.shape)
        result = self.inverse_shape(given) if inverse else self.forward_shape(given)
        *batch, height, width, channels = given if inverse else result
        middle = (width, 2) if inverse else (2, width)
        blocks = xp.reshape(x, (*batch, height, *middle, channels // 2))
        return xp.reshape(xp.moveaxis(blocks, -2, -3), result)

    def forward_shape(self, shape: Shape) -> Shape:
        if len(shape) < 3 or shape[-3] % 2 or shape[-2] % 2:
            raise ValueError(
                f"Squeeze needs shape (..., height, width, channels) with an even "
                f"height and width, but the input has shape {shape}."
            )
        return (*shape[:-3], shape[-3] // 2, shape[-2] // 2, shape[-1] * 4)

    def inverse_shape(self, shape: Shape) -> Shape:
        if len(shape) < 3 or shape[-1] % 4:
            raise ValueError(
                f"Undoing Squeeze needs shape (..., height, width, channels) with a "
                f"multiple of 4 channels, but the input has shape {shape}."
            )
        return (*shape[:-3], shape[-3] * 2, shape[-2] * 2, shape[-1] // 4)


class FactorOut(Composite):
    """Applies a bijection to the first half of an image's channels, and not the rest.

    With the coarser scales of a flow as that bijection, the rest are factored out:
    they reach the latent as they are, and the latent stays one array.

    Args:
        bijection: Maps `(..., height, width, channels // 2)` to the same shape.

    >>> af.FactorOut(af.Scale(10.0)).forward(np.ones((1, 1, 4)))
    array([[[10., 10.,  1.,  1.]]])
    """

    bijection: Bijection
    event_ndims = 3

    def __init__(self, bijection: Bijection) -> None:
        self.bijection = checks.instance(bijection, Bijection, "bijection")
        if bijection.reach > 3 or bijection.added_ndims:
            raise ValueError(
                f"bijection must map one image to another, but it spans "
                f"{bijection.reach} axes and adds {bijection.added_ndims}."
            )

    def through(
        self, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        inner, rest = split_channels(x, x.shape[-1] // 2)
        inner, log_det = apply(self.bijection, inner, context, 3, inverse)
        return join_channels(inner, rest), log_det

    @property
    def context_size(self) -> int | None:
        return self.bijection.context_size

    def image(self, interval: Interval) -> Interval:
        interval = overall(interval)
        return interval.hull(overall(self.bijection.image(interval)))

    def preimage(self, interval: Interval) -> Interval:
        interval = overall(interval)
        return interval.hull(overall(self.bijection.preimage(interval)))

    def forward_shape(self, shape: Shape) -> Shape:
        if len(shape) < 3 or shape[-1] < 2:
            raise ValueError(
                f"FactorOut needs shape (..., height, width, channels) with at least "
                f"2 channels, but the input has shape {shape}."
            )
        half = (*shape[:-1], shape[-1] // 2)
        if (result := self.bijection.forward_shape(half)) != half:
            raise ValueError(
                f"The bijection of FactorOut must keep the shape {half}, "
                f"but gives {result}."
            )
        return shape


# Both keep each channel contiguous, as elementwise work on few channels needs.


def split_channels(x: Array, count: int) -> tuple[Array, Array]:
    """The first `count` channels, and the others."""
    first, rest = backend_of(x).split(ops.columns(x), (count, x.shape[-1] - count))
    return _like(x, first), _like(x, rest)


def join_channels(first: Array, second: Array) -> Array:
    """Undo `split_channels`."""
    columns = [ops.columns(first), ops.columns(second)]
    return _like(first, ops.namespace(first).concat(columns, axis=0))


def _like(images: Array, columns: Array) -> Array:
    return ops.reshape(columns.mT, (*images.shape[:-1], columns.shape[0]))
