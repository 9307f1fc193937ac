"""The distribution of a bijection's output."""

from typing import Any, NamedTuple

from arrayflows import checks, ops
from arrayflows.backend import Array, Random, Shape
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import apply, expose_nan
from arrayflows.context import joint_context_size
from arrayflows.distributions.base import Distribution, check_distribution, context_for
from arrayflows.domains import Interval
from arrayflows.frames import Names, fitted_names
from arrayflows.tree import derived


class _Shapes(NamedTuple):
    batch: Shape
    event: Shape
    latent: Shape  # the event before the bijection
    absorbed: int  # how many of its axes are batch axes of the base


class Transformed(Distribution):
    """The distribution of x = f(z) for z from `base`.

    log p(x) = log p_base(f⁻¹(x)) + log|det ∂f⁻¹/∂x|.

    The base's batch and the bijection's parameters broadcast. Batch axes of the
    base that the bijection transforms together become event axes.

    >>> shifted = af.Transformed(af.Normal(0.0, 1.0), af.Shift(3.0))
    >>> float(shifted.log_prob(3.0).round(4))
    -0.9189
    """

    base: Distribution
    bijection: Bijection

    def __init__(self, base: Distribution, bijection: Bijection) -> None:
        check_distribution(base, "base")
        checks.instance(bijection, Bijection, "bijection")
        self.base, self.bijection = base, bijection
        _ = self._shapes, self.context_size  # raise now if the two do not fit

    @derived
    def _shapes(self) -> _Shapes:
        base, bijection = self.base, self.bijection
        output = bijection.forward_shape(base.batch_shape + base.event_shape)
        ndims = max(len(base.event_shape), bijection.event_ndims)
        split = len(output) - ndims - bijection.added_ndims
        if split < 0:
            raise ValueError(
                f"The bijection transforms {ndims} axes together, but the base's draws "
                f"have shape {base.batch_shape + base.event_shape}. Repeat adds axes."
            )
        latent = bijection.inverse_shape(output)[split:]
        absorbed = ndims - len(base.event_shape)
        if latent[absorbed:] != base.event_shape:
            raise ValueError(
                f"The base has events of shape {base.event_shape}, "
                f"but the bijection's parameters need shape {latent}."
            )
        return _Shapes(output[:split], output[split:], latent, absorbed)

    @property
    def batch_shape(self) -> Shape:
        return self._shapes.batch

    @property
    def event_shape(self) -> Shape:
        return self._shapes.event

    @property
    def support(self) -> Interval:
        return self.bijection.image(self.base.support)

    @derived
    def context_size(self) -> int | None:
        return joint_context_size([self.base.context_size, self.bijection.context_size])

    @property
    def columns(self) -> Names:
        inherited = None if self.bijection.event_ndims else self.base.columns
        return fitted_names(self)[0] or inherited

    def _base_context(self, context: Array | None) -> Array | None:
        return context_for(self.base, context, self._shapes.absorbed)

    def log_density(self, x: Array, context: Array | None) -> Array:
        ndims = len(self.event_shape)
        z, log_det = apply(self.bijection, x, context, ndims, inverse=True)
        density = self.base.log_density(z, self._base_context(context))
        return ops.sum_last(density, self._shapes.absorbed) + log_det

    def draw_noise(self, random: Random, batch: Shape, dtype: Any) -> tuple[Array, ...]:
        absorbed = self._shapes.latent[: self._shapes.absorbed]
        return self.base.draw_noise(random, batch + absorbed, dtype)

    def from_noise(self, noise: tuple[Array, ...], context: Array | None) -> Array:
        z = self.base.from_noise(noise, self._base_context(context))
        return self._push(z, context)[0]

    def from_noise_with_density(
        self, noise: tuple[Array, ...], context: Array | None
    ) -> tuple[Array, Array]:
        base_context = self._base_context(context)
        z, density = self.base.from_noise_with_density(noise, base_context)
        x, log_det = self._push(z, context)
        return x, ops.sum_last(density, self._shapes.absorbed) - log_det

    def _push(self, z: Array, context: Array | None) -> tuple[Array, Array]:
        ndims = len(self._shapes.latent)
        x, log_det = apply(self.bijection, z, context, ndims, inverse=False)
        return expose_nan(x, log_det), log_det
