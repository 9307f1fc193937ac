"""Weighted sums of densities."""

from collections.abc import Iterable
from functools import reduce
from itertools import chain, islice
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Random, Shape, backend_of, is_array
from arrayflows.backend.transfer import transfer
from arrayflows.context import joint_context_size
from arrayflows.distributions.base import (
    Distribution,
    check_distribution,
    context_for,
    insert_axes,
)
from arrayflows.domains import Interval
from arrayflows.params import Positive, positive_parameter
from arrayflows.placement import adapt, as_array, holdings, home_of
from arrayflows.tree import Wrapped, derived, stored


class Mixture(Distribution):
    """p(x) = Σₖ weightsₖ · pₖ(x).

    Draws are differentiable in the parameters of the components, not in the weights.

    Args:
        components: A sequence of K distributions with the same event shape, or one
            distribution whose last batch axis has size K.
        weights: Positive, of shape `(*batch, K)`, and normalised here. They are
            equal by default, and trainable unless wrapped in `Const`.

    >>> modes = af.Mixture(af.Normal([-2.0, 2.0], 1.0), weights=[1.0, 3.0])
    >>> modes.weights, modes.sample(5, rng=0).shape
    (array([0.25, 0.75]), (5,))
    >>> af.Mixture([af.NSF(2), af.RealNVP(2)]).event_shape
    (2,)
    """

    components: Distribution | tuple[Distribution, ...]
    relative_weights: Array

    def __init__(
        self, components: Distribution | Iterable[Distribution], weights: Any = None
    ) -> None:
        self.components = components = _checked(components)
        if isinstance(components, tuple):
            count = len(components)
        else:
            count = components.batch_shape[-1]
        if not (is_array(weights) or isinstance(weights, Wrapped)):
            # Plain numbers take on the components' place and type.
            first = self._parts[0]
            weights = as_array([1.0] * count if weights is None else weights, "weights")
            weights = transfer(weights, *home_of(first), holdings(first).dtype)
        self.relative_weights = positive_parameter(weights, "weights")
        if self.relative_weights.shape[-1:] != (count,):
            raise ValueError(
                f"weights must have shape (..., {count}), one for each component, "
                f"but has shape {tuple(self.relative_weights.shape)}."
            )
        # Raise now if the parts do not fit.
        _ = self.batch_shape, self.context_size, self.columns, self.context_columns

    @property
    def weights(self) -> Array:
        """The probability of each component."""
        log_weights = self._log_weights()
        return ops.namespace(log_weights).exp(log_weights)

    @property
    def _parts(self) -> tuple[Distribution, ...]:
        components = self.components
        return components if isinstance(components, tuple) else (components,)

    @derived
    def batch_shape(self) -> Shape:
        stop = None if isinstance(self.components, tuple) else -1
        shapes = [part.batch_shape[:stop] for part in self._parts]
        return ops.broadcast_shapes(self._logits().shape[:-1], *shapes)

    @derived
    def event_shape(self) -> Shape:
        return self._parts[0].event_shape

    @derived
    def context_size(self) -> int | None:
        return joint_context_size(part.context_size for part in self._parts)

    @property
    def fixed_dtype(self) -> str | None:
        dtypes = {part.fixed_dtype for part in self._parts}
        return dtypes.pop() if len(dtypes) == 1 else None

    @property
    def support(self) -> Interval:
        """The smallest interval that holds the support of every component."""
        parts = adapt(self, *home_of(self)).components
        if isinstance(parts, tuple):
            return reduce(Interval.hull, [part.support for part in parts])
        shape, axis = parts.batch_shape + parts.event_shape, len(parts.batch_shape) - 1
        ends = parts.support.map_arrays(lambda x: ops.broadcast_to(x, shape))
        low = ends.map_arrays(lambda x: ops.namespace(x).min(x, axis=axis)).low
        high = ends.map_arrays(lambda x: ops.namespace(x).max(x, axis=axis)).high
        return Interval(low, high, ends.closed)

    def log_density(self, x: Array, context: Array | None) -> Array:
        xp, parts = ops.namespace(x), self.components
        if isinstance(parts, tuple):
            each = [part.log_density(x, context_for(part, context)) for part in parts]
            densities = xp.moveaxis(xp.stack(each), 0, -1)
        else:
            x = _copies(x, parts.batch_shape[-1], len(self.event_shape))
            densities = parts.log_density(x, context_for(parts, context, 1))
        densities = xp.where(xp.isnan(densities), -xp.inf, densities)
        log_weights = ops.astype(self._log_weights(), densities.dtype)
        return _log_sum_exp(densities + log_weights)

    def draw_noise(self, random: Random, batch: Shape, dtype: Any) -> tuple[Array, ...]:
        each = [part.draw_noise(random, batch, dtype) for part in self._parts]
        return random.uniform(batch, dtype), *chain(*each)

    def from_noise(self, noise: tuple[Array, ...], context: Array | None) -> Array:
        # Every component draws and one draw is kept, so no shape depends on chance.
        xp, ndims = ops.namespace(noise[0]), len(self.event_shape)
        draws = self._draws(noise[1:], context)
        chosen = insert_axes(self._chosen(noise[0]), ndims)
        return xp.sum(xp.where(chosen, draws, 0.0), axis=-1 - ndims)

    def _draws(self, noise: tuple[Array, ...], context: Array | None) -> Array:
        """One draw from each component, of shape `(*batch, K, *event)`."""
        parts = self.components
        if not isinstance(parts, tuple):  # only one draw is kept, so all share noise
            count = parts.batch_shape[-1]
            pairs = zip(noise, parts.noise_ndims, strict=True)
            shared = tuple([_copies(x, count, ndims) for x, ndims in pairs])
            return parts.from_noise(shared, context_for(parts, context, 1))
        remaining, draws = iter(noise), []
        for part in parts:
            own = tuple(islice(remaining, len(part.noise_ndims)))
            draws.append(part.from_noise(own, context_for(part, context)))
        return ops.namespace(noise[0]).stack(draws, axis=-1 - len(self.event_shape))

    def _chosen(self, u: Array) -> Array:
        """Turn uniform numbers into flags of shape `(*batch, K)`, with one set."""
        backend = backend_of(u)
        xp, weights = backend.xp, ops.stop_gradient(self.weights)
        edges = xp.cumulative_sum(ops.astype(weights, u.dtype), axis=-1)[..., :-1]
        index = xp.sum(xp.astype(u[..., None] >= edges, u.dtype), axis=-1)
        positions = backend.constant(tuple(range(weights.shape[-1])), u)
        return index[..., None] == xp.astype(positions, u.dtype)

    def _logits(self) -> Array:
        field = stored(self)["relative_weights"]
        if isinstance(field, Positive):  # its exponential may underflow or overflow
            return field.log
        return ops.namespace(self.relative_weights).log(self.relative_weights)

    def _log_weights(self) -> Array:
        logits = self._logits()
        return logits - _log_sum_exp(logits)[..., None]


def _checked(components: Any) -> Distribution | tuple[Distribution, ...]:
    if not isinstance(components, Iterable):
        check_distribution(components, "components, if not a sequence,")
        if not components.batch_shape or not components.batch_shape[-1]:
            raise ValueError(
                "components must be a sequence, or have a last batch axis that counts "
                f"them, but has batch shape {components.batch_shape}."
            )
        return components
    parts = tuple(components)
    for index, part in enumerate(parts):
        check_distribution(part, f"components[{index}]")
    shapes = [part.event_shape for part in parts]
    if len(set(shapes)) != 1:
        raise ValueError(
            f"components must be one or more with the same event shape, not {shapes}."
        )
    return parts


def _copies(x: Array, count: int, before: int) -> Array:
    """Repeat `x` along a new axis before its last `before` axes."""
    # Adding zero puts the new axis outermost in memory, so that inner loops stay long.
    copies = ops.broadcast_to(x, (count, *x.shape)) + 0.0
    return ops.namespace(x).moveaxis(copies, 0, x.ndim - before)


def _log_sum_exp(terms: Array) -> Array:
    """Over the last axis. Where every term is −inf so is this, with zero gradient."""
    xp = ops.namespace(terms)
    peak = xp.max(ops.stop_gradient(terms), axis=-1)
    finite = xp.isfinite(peak)
    total = xp.sum(xp.exp(terms - xp.where(finite, peak, 0.0)[..., None]), axis=-1)
    return peak + xp.log(xp.where(finite, total, 1.0))
