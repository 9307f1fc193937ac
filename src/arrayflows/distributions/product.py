"""Events made of independent parts."""

from numbers import Integral
from typing import Any

from arrayflows import checks, ops
from arrayflows.backend import Array, Random, Shape
from arrayflows.distributions.base import (
    Distribution,
    check_distribution,
    context_for,
    insert_axes,
)
from arrayflows.domains import Interval


class Product(Distribution):
    """Independent draws from `base`, taken together as one event."""

    base: Distribution

    @property
    def context_size(self) -> int | None:
        return self.base.context_size

    @property
    def fixed_dtype(self) -> str | None:
        return self.base.fixed_dtype

    @property
    def _parts(self) -> Shape:
        """The axes that count the draws in one event."""
        return self.event_shape[: len(self.event_shape) - len(self.base.event_shape)]

    def draw_noise(self, random: Random, batch: Shape, dtype: Any) -> tuple[Array, ...]:
        return self.base.draw_noise(random, batch + self._parts, dtype)


class Independent(Product):
    """Turns the last `ndims` batch axes of `base` into event axes.

    The log-density is summed over them.

    >>> rows = af.Independent(af.Normal(np.zeros((2, 3)), 1.0), 1)
    >>> rows.batch_shape, rows.event_shape
    ((2,), (3,))
    """

    ndims: int

    def __init__(self, base: Distribution, ndims: int = 1) -> None:
        check_distribution(base, "base")
        self.base, self.ndims = base, checks.count(ndims, "ndims", 0)
        if self.ndims > len(base.batch_shape):
            raise ValueError(
                f"ndims must be at most {len(base.batch_shape)}, since the base has "
                f"batch shape {base.batch_shape}, but is {ndims}. Repeat adds new axes."
            )

    @property
    def batch_shape(self) -> Shape:
        return self.base.batch_shape[: len(self.base.batch_shape) - self.ndims]

    @property
    def event_shape(self) -> Shape:
        return self.base.batch_shape[len(self.batch_shape) :] + self.base.event_shape

    @property
    def support(self) -> Interval:
        return self.base.support

    def log_density(self, x: Array, context: Array | None) -> Array:
        density = self.base.log_density(x, context_for(self.base, context, self.ndims))
        return ops.sum_last(density, self.ndims)

    def from_noise(self, noise: tuple[Array, ...], context: Array | None) -> Array:
        return self.base.from_noise(noise, context_for(self.base, context, self.ndims))

    def from_noise_with_density(
        self, noise: tuple[Array, ...], context: Array | None
    ) -> tuple[Array, Array]:
        context = context_for(self.base, context, self.ndims)
        x, density = self.base.from_noise_with_density(noise, context)
        return x, ops.sum_last(density, self.ndims)


class Repeat(Product):
    """An array of independent draws from `base`, which share its parameters.

    The event shape is `(*shape, *base.event_shape)`, and the batch shape is kept.

    >>> af.Repeat(af.Normal(0.0, 1.0), (4,)).sample(2, rng=0).shape
    (2, 4)
    """

    shape: Shape

    def __init__(self, base: Distribution, shape: int | Shape) -> None:
        check_distribution(base, "base")
        sizes = (shape,) if isinstance(shape, Integral) else shape
        self.base, self.shape = base, checks.counts(sizes, "shape")

    @property
    def batch_shape(self) -> Shape:
        return self.base.batch_shape

    @property
    def event_shape(self) -> Shape:
        return self.shape + self.base.event_shape

    @property
    def support(self) -> Interval:
        ndims = len(self.base.event_shape)
        return self.base.support.map_arrays(
            lambda x: insert_axes(x, len(self.shape), ndims) if x.ndim > ndims else x
        )

    # The base's parameters line up with its last batch axes, so it is shown the
    # repeats as sample axes: (..., *shape, *batch, ...).

    def to_base(self, x: Array, last: int) -> Array:
        """Put the repeats before the batch axes. `last` more axes follow both."""
        return _swap(x, len(self.batch_shape), len(self.shape), last)

    def _from_base(self, x: Array, last: int) -> Array:
        return _swap(x, len(self.shape), len(self.batch_shape), last)

    def _base_inputs(
        self, noise: tuple[Array, ...], context: Array | None
    ) -> tuple[tuple[Array, ...], Array | None]:
        noise = tuple(map(self.to_base, noise, self.base.noise_ndims))
        return noise, self._base_context(context)

    def _base_context(self, context: Array | None) -> Array | None:
        return context_for(self.base, context, len(self.shape), len(self.batch_shape))

    def _total(self, density: Array) -> Array:
        return ops.sum_last(self._from_base(density, 0), len(self.shape))

    def log_density(self, x: Array, context: Array | None) -> Array:
        x = self.to_base(x, len(self.base.event_shape))
        return self._total(self.base.log_density(x, self._base_context(context)))

    def from_noise(self, noise: tuple[Array, ...], context: Array | None) -> Array:
        x = self.base.from_noise(*self._base_inputs(noise, context))
        return self._from_base(x, len(self.base.event_shape))

    def from_noise_with_density(
        self, noise: tuple[Array, ...], context: Array | None
    ) -> tuple[Array, Array]:
        noise, context = self._base_inputs(noise, context)
        x, density = self.base.from_noise_with_density(noise, context)
        return self._from_base(x, len(self.base.event_shape)), self._total(density)


def _swap(x: Array, first: int, second: int, last: int) -> Array:
    """Exchange two adjacent groups of axes, which `last` more axes follow."""
    if not (first and second):
        return x
    axes, stop = tuple(range(x.ndim)), x.ndim - last
    start, middle = stop - second - first, stop - second
    order = axes[:start] + axes[middle:stop] + axes[start:middle] + axes[stop:]
    return ops.namespace(x).permute_dims(x, order)
