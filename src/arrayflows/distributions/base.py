"""The Distribution interface."""

import math
from numbers import Integral
from typing import TYPE_CHECKING, Any

from arrayflows import checks, ops, shortcut
from arrayflows.backend import Array, Backend, Random, Shape, get_backend, is_array
from arrayflows.backend.rows import GPU_ENTRIES, HOST_ENTRIES, block_ends, cut
from arrayflows.backend.transfer import transfer
from arrayflows.bijections.base import Bijection
from arrayflows.context import check_context, joint_batch
from arrayflows.domains import REALS, Interval
from arrayflows.execution import is_bulky, line_up, run
from arrayflows.frames import Names, fitted_names, names_of, read_table
from arrayflows.placement import adapt, as_array, bring_together, holdings, home_of
from arrayflows.tree import Module, derived, stored, walk

if TYPE_CHECKING:
    from arrayflows.distributions.transformed import Transformed


class Distribution(Module):
    """A probability distribution over arrays of shape `(*sample, *batch, *event)`.

    A subclass writes `log_density`, and samples in two steps: `draw_noise`, and
    `from_noise`, which is deterministic and so can be compiled and differentiated.

    >>> class Exponential(af.Distribution):
    ...     support = af.Interval(low=0.0, closed=True)
    ...     def log_density(self, x, context):
    ...         return af.namespace(x).where(x >= 0, -x, -np.inf)
    ...     def draw_noise(self, random, batch, dtype):
    ...         return (random.uniform(batch, dtype),)
    ...     def from_noise(self, noise, context):
    ...         return -af.namespace(noise[0]).log1p(-noise[0])
    >>> Exponential().log_prob([2.0, -1.0])
    array([ -2., -inf])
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

    @derived
    def columns(self) -> Names:
        """The names by which a data frame is matched: by default those of the parts."""
        return fitted_names(self)[0] or names_within(self, "columns")

    @derived
    def context_columns(self) -> Names:
        """Likewise, for a context."""
        return fitted_names(self)[1] or names_within(self, "context_columns")

    def embed(self, context: Array | None) -> tuple["Distribution", Array | None]:
        """Do the work on a context alone, before it is repeated for every point.

        Returns a distribution and a context that together stand for these.
        """
        return self, context

    def log_density(self, x: Array, context: Array | None) -> Array:
        """The log-density at any finite `x` of shape `(*sample, *batch, *event)`.

        NaN is taken to mean −inf. Gradients must be finite outside the support too.
        """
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

    @derived
    def noise_ndims(self) -> tuple[int, ...]:
        """How many axes each array of `draw_noise` has after those of the batch."""
        host = get_backend("numpy")
        noise = self.draw_noise(host.random(0, None), (0,), host.xp.float32)
        return tuple([x.ndim - 1 for x in noise])

    def transformed_by(self, bijection: Bijection) -> "Transformed":
        """The distribution of `bijection.forward` of a draw."""
        from arrayflows.distributions.transformed import Transformed

        return Transformed(self, bijection)

    def log_prob(self, x: Any, context: Any = None) -> Array:
        """The log-density at `x`, with the shape of `x` less its event axes.

        It is −inf outside the support, and NaN only where the input holds NaN.
        """
        x, context = _by_name(self, x, "x"), _by_name(self, context, "context")
        if not is_bulky(self, x, context, self.event_shape) or self.batch_shape:
            return shortcut.call(Distribution._score, self, x, context)[0]
        paired = context is not None and context.ndim == 2
        blocks = (
            self._score(cut(x, *ends), cut(context, *ends) if paired else context)
            for ends in block_ends(x.shape, HOST_ENTRIES)
        )
        return home_of(self, [x]).backend.join_rows(blocks, x.shape[0])[0]

    def _score(self, x: Array, context: Array | None) -> tuple[Array, ...]:
        self, x, context = bring_together(self, x, context, self.fixed_dtype)
        context, event = check_context(self, context), self.event_shape
        if event == (1,) and x.ndim <= 1 and x.shape != event:
            x = x[..., None]  # a single column
        split = x.ndim - len(event)
        if split < 0 or x.shape[split:] != event:
            raise ValueError(
                f"x must end in the event shape {event}, "
                f"but has shape {tuple(x.shape)}."
            )
        try:
            batch = ops.broadcast_shapes(x.shape[:split], self.batch_shape)
        except ValueError:
            raise ValueError(
                f"x has shape {tuple(x.shape)}, which does not broadcast with the "
                f"batch shape {self.batch_shape} before the event shape {event}."
            ) from None
        batch = joint_batch(batch, context)
        self, context = self.embed(context)
        rows = self._rows(batch)
        inputs = ops.broadcast_to(x, batch + event), line_up(context, batch, rows)
        return run(_log_prob, self, inputs, rows)

    def sample(
        self, shape: int | Shape = (), context: Any = None, *, rng: Any = None
    ) -> Array:
        """Draw an array of shape `(*shape, *batch, *event)`.

        Args:
            shape: How many draws.
            context: Its leading axes broadcast with `batch_shape`. Where it is not
                finite, the draws are NaN.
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
        if isinstance(rng, Integral):
            rng = checks.count(rng, "rng", least=0)
        if context is not None:
            context = as_array(_by_name(self, context, "context"), "context")
        # A key that is an array is an input too, which a NumPy module follows.
        backend, device = home_of(self, [x for x in (context, rng) if is_array(x)])
        dtype = drawing_dtype(self, backend)
        self = adapt(self, backend, device, None if self.fixed_dtype else dtype)
        if context is not None:
            context = transfer(context, backend, device, dtype)
        self, context = self.embed(check_context(self, context))
        batch = shape + joint_batch(self.batch_shape, context)
        random = backend.random(rng, device)

        def draw(batch: Shape) -> tuple[Array, ...]:
            noise = self.draw_noise(random, batch, getattr(backend.xp, dtype))
            rows = self._rows(batch)
            inputs = *noise, line_up(context, batch, rows)
            return run(_sample, self, inputs, rows, scored)

        # Drawing in blocks keeps the noise from doubling the memory of a large sample.
        entries = HOST_ENTRIES if device in (None, "cpu") else GPU_ENTRIES
        if not shape or math.prod(batch + self.event_shape) <= entries:
            return draw(batch)
        ends = block_ends(batch + self.event_shape, entries)
        blocks = (draw((stop - start, *batch[1:])) for start, stop in ends)
        return backend.join_rows(blocks, batch[0])

    def _rows(self, batch: Shape) -> Shape:
        return batch[: len(batch) - len(self.batch_shape)]


def drawing_dtype(distribution: Distribution, backend: Backend) -> str:
    """The floating type of a distribution's draws."""
    dtype = distribution.fixed_dtype or holdings(distribution).dtype
    return "float64" if dtype == "float64" and backend.has_float64() else "float32"


def names_within(whole: Distribution, kind: str) -> Names:
    """The "columns" or "context_columns" that the named parts of `whole` agree on."""
    nodes = walk(tuple(stored(whole).values()), skip=(Distribution, Bijection))
    parts = [node for _, node in nodes if isinstance(node, Distribution)]
    names = sorted({getattr(part, kind) for part in parts} - {None})
    if len(names) > 1:
        raise ValueError(
            f"The parts of a {type(whole).__name__} must have the same {kind}, in the "
            f"same order, but have {names[0]} and {names[1]}."
        )
    return names[0] if names else None


def refuse_lost_names(distribution: Distribution, x: Any) -> None:
    """Raise TypeError for a frame that only a part could have matched by name."""
    if names_of(x) is None or distribution.columns:
        return
    for _, node in walk(distribution, skip=Bijection):
        if isinstance(node, Distribution) and node.columns:
            raise TypeError(
                f"x must be an array, not a data frame: this "
                f"{type(distribution).__name__} mixes the columns {[*node.columns]} of "
                "its base, so its own have no names. Pass them in order, as an array."
            )


def _by_name(distribution: Distribution, given: Any, name: str) -> Any:
    if given is None or is_array(given):
        return given
    if name == "x":
        refuse_lost_names(distribution, given)
    names = distribution.columns if name == "x" else distribution.context_columns
    return read_table(given, name, names) if names else given


def _log_prob(
    distribution: Distribution, x: Array, context: Array | None
) -> tuple[Array]:
    xp = ops.namespace(x)
    x, flaw = made_finite(x, len(distribution.event_shape))
    if context is not None:
        context, context_flaw = made_finite(context, 1)
        flaw = flaw + context_flaw
    density = distribution.log_density(x, context)
    density = xp.where(xp.isnan(density), -xp.inf, density)
    return (xp.where(flaw == 0, density, -flaw),)


def _sample(distribution: Distribution, *arguments: Any) -> tuple[Array, ...]:
    noise, (context, scored) = arguments[:-2], arguments[-2:]
    context, flaw = (None, None) if context is None else made_finite(context, 1)
    results: tuple[Array, ...] = (
        distribution.from_noise_with_density(noise, context)
        if scored
        else (distribution.from_noise(noise, context),)
    )
    if flaw is None:
        return results
    xp, good = ops.namespace(flaw), flaw == 0
    return tuple(
        [xp.where(insert_axes(good, x.ndim - good.ndim), x, xp.nan) for x in results]
    )


def made_finite(x: Array, ndims: int) -> tuple[Array, Array]:
    """Replace bad entries, so that they reach no gradient.

    Also return each event's flaw: NaN if it holds one, else inf if it does, else 0.
    """
    xp = ops.namespace(x)
    finite = xp.isfinite(x)
    flaws = xp.where(finite, 0.0, xp.abs(ops.stop_gradient(x)))
    return xp.where(finite, x, 0.0), ops.sum_last(flaws, ndims)


def insert_axes(x: Array, count: int, before: int = 0) -> Array:
    """Insert `count` axes of size one before the last `before` axes."""
    split = x.ndim - before
    return ops.reshape(x, (*x.shape[:split], *[1] * count, *x.shape[split:]))


def context_for(
    part: Distribution, context: Array | None, count: int = 0, before: int = 0
) -> Array | None:
    """The context of a part that has `count` more batch axes than the whole.

    They come before the last `before` batch axes.
    """
    if context is None or part.context_size == 0:
        return None
    return insert_axes(context, count, before + 1)


def check_distribution(given: Any, name: str) -> None:
    """Raise TypeError unless `given` is a distribution."""
    checks.instance(given, Distribution, name)
