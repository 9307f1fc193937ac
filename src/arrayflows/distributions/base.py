"""The Distribution interface."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

from arrayflows import checks, ops
from arrayflows.backend import Array, Random, Shape
from arrayflows.backend.transfer import transfer
from arrayflows.bijections.base import Bijection
from arrayflows.context import check_context, joint_batch, spread
from arrayflows.domains import REALS, Interval
from arrayflows.execution import run
from arrayflows.placement import adapt, as_array, bring_together, holdings, home_of
from arrayflows.tree import Module

if TYPE_CHECKING:
    from arrayflows.distributions.transformed import Transformed


class Distribution(Module):
    """A probability distribution over arrays of shape `(*sample, *batch, *event)`.

    A subclass writes `log_density`, and samples in two steps: `draw_noise`, and
    `from_noise`, which is deterministic and so can be compiled and differentiated.
    """

    @property
    def batch_shape(self) -> Shape:
        """The shape of the array of independent distributions that this stands for."""
        return ()

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw."""
        return ()

    @property
    def support(self) -> Interval:
        """The set that holds every entry of a draw."""
        return REALS

    @property
    def context_size(self) -> int | None:
        """The width of the context: 0 for none, None if a user's function decides."""
        return 0

    @property
    def fixed_dtype(self) -> str | None:
        """The floating type that inputs are cast to, or None to follow theirs."""
        return None

    def log_density(self, x: Array, context: Array | None) -> Array:
        """The log-density of checked, finite inputs. NaN is taken to mean −inf."""
        raise NotImplementedError

    def draw_noise(self, random: Random, batch: Shape, dtype: Any) -> tuple[Array, ...]:
        """Draw the arrays, each of shape `(*batch, ...)`, that `from_noise` needs."""
        return (random.normal((*batch, *self.event_shape), dtype),)

    def from_noise(self, noise: tuple[Array, ...], context: Array | None) -> Array:
        """Turn noise into draws of shape `(*batch, *event)`."""
        raise NotImplementedError

    def from_noise_with_density(
        self, noise: tuple[Array, ...], context: Array | None
    ) -> tuple[Array, Array]:
        """Return `from_noise`, and the log-density there."""
        x = self.from_noise(noise, context)
        return x, self.log_density(x, context)

    def transformed_by(self, bijection: Bijection) -> "Transformed":
        """The distribution of `bijection.forward` of a draw."""
        from arrayflows.distributions.transformed import Transformed

        return Transformed(self, bijection)

    def log_prob(self, x: Any, context: Any = None) -> Array:
        """The log-density at `x`, with the shape of `x` less its event axes.

        It is −inf outside the support, and NaN only where the input holds NaN.
        """
        self, x, context = bring_together(self, x, context, self.fixed_dtype)
        context, event = check_context(self, context), self.event_shape
        if event == (1,) and x.ndim <= 1 and x.shape != event:
            x = x[..., None]  # a single column
        split = x.ndim - len(event)
        if split < 0 or x.shape[split:] != event:
            raise ValueError(
                f"x must end in the event shape {event}, but has shape {tuple(x.shape)}."
            )
        batch = ops.broadcast_shapes(x.shape[:split], self.batch_shape)
        batch = joint_batch(batch, context)
        inputs = ops.broadcast_to(x, batch + event), spread(context, batch)
        return run(_log_prob, self, inputs, self._rows(batch))[0]

    def sample(
        self, shape: int | Shape = (), context: Any = None, *, rng: Any = None
    ) -> Array:
        """Draw an array of shape `(*shape, *batch, *event)`.

        Args:
            shape: How many draws.
            context: Its leading axes broadcast with `batch_shape`.
            rng: An integer seed, or the framework's own generator or key. None
                uses the framework's global source, which JAX does not have.
        """
        return self._draw(shape, context, rng, False)[0]

    def sample_and_log_prob(
        self, shape: int | Shape = (), context: Any = None, *, rng: Any = None
    ) -> tuple[Array, ...]:
        """Return `sample`, and the log-density of each draw, in one pass."""
        return self._draw(shape, context, rng, True)

    def _draw(
        self, shape: Any, context: Any, rng: Any, scored: bool
    ) -> tuple[Array, ...]:
        shape = checks.counts(
            (shape,) if isinstance(shape, Integral) else shape, "shape", 0
        )
        context = None if context is None else as_array(context, "context")
        backend, device = home_of(self, [] if context is None else [context])
        dtype = (backend.has_float64() and holdings(self).dtype) or "float32"
        self = adapt(self, backend, device, None if self.fixed_dtype else dtype)
        if context is not None:
            context = transfer(context, backend, device, dtype)
        context = check_context(self, context)
        batch = shape + joint_batch(self.batch_shape, context)
        noise = self.draw_noise(
            backend.random(rng, device), batch, getattr(backend.xp, dtype)
        )
        return run(
            _sample, self, (*noise, spread(context, batch)), self._rows(batch), scored
        )

    def _rows(self, batch: Shape) -> Shape:
        return batch[: len(batch) - len(self.batch_shape)]


def _log_prob(
    distribution: Distribution, x: Array, context: Array | None
) -> tuple[Array]:
    xp, ndims = ops.namespace(x), len(distribution.event_shape)
    # Bad entries are replaced, so that they cannot reach other rows' gradients.
    finite, missing = xp.isfinite(x), ops.any_last(xp.isnan(x), ndims)
    bad, x = ops.any_last(~finite, ndims), xp.where(finite, x, 0.0)
    if context is not None:
        finite, missing = (
            xp.isfinite(context),
            missing | xp.any(xp.isnan(context), axis=-1),
        )
        bad, context = bad | xp.any(~finite, axis=-1), xp.where(finite, context, 0.0)
    density = distribution.log_density(x, context)
    density = xp.where(bad | xp.isnan(density), -xp.inf, density)
    return (xp.where(missing, xp.nan, density),)


def _sample(distribution: Distribution, *arguments: Any) -> tuple[Array, ...]:
    noise, (context, scored) = arguments[:-2], arguments[-2:]
    if scored:
        return distribution.from_noise_with_density(noise, context)
    return (distribution.from_noise(noise, context),)
