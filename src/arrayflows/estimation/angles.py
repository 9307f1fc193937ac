"""Periodic columns.

Networks see an angle only as its cosine and sine, and layers only move it round the
circle, so the density has no seam.
"""

import math

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import apply
from arrayflows.bijections.scalar import ScalarBijection
from arrayflows.context import batch_before, spread
from arrayflows.domains import Interval
from arrayflows.networks import MLP
from arrayflows.tree import Module

# An angle within this share of a turn from the seam gets the noise of one that far off.
NEAREST = 1e-6


def on_circle(angles: Array) -> Array:
    """The cosines of the angles along the last axis, then their sines."""
    xp = ops.namespace(angles)
    return xp.concat([xp.cos(angles), xp.sin(angles)], axis=-1)


class Rotation(ScalarBijection):
    """y = x + turn, wrapped into [−π, π)."""

    turn: Array

    def transform(self, x: Array) -> Array:
        return _wrapped(x + self.turn)

    def untransform(self, y: Array) -> Array:
        return _wrapped(y - self.turn)

    def log_derivative(self, x: Array, y: Array) -> Array:
        return ops.namespace(x).zeros_like(self.turn)


def _wrapped(angles: Array) -> Array:
    turns = ops.namespace(angles).floor(angles / math.tau + 0.5)
    return angles - math.tau * turns


class UniformAngle(ScalarBijection):
    """y = 2π·Φ(x) − π, which makes normal noise a uniform angle, the seam included."""

    def transform(self, x: Array) -> Array:
        return math.tau * backend_of(x).ndtr(x) - math.pi

    def untransform(self, y: Array) -> Array:
        return backend_of(y).ndtri(ops.clamp(y / math.tau + 0.5, NEAREST, 1 - NEAREST))

    def log_derivative(self, x: Array, y: Array) -> Array:
        return 0.5 * (math.log(math.tau) - x * x)


class AngleNetwork(Module):
    """An MLP of the cosines and sines of its inputs, and of a context."""

    network: MLP

    @property
    def context_size(self) -> int:
        """The width of the context."""
        return self.network.context_size

    def __call__(self, angles: Array, context: Array | None = None) -> Array:
        return self.network.apply_rows(
            on_circle(angles), context if self.context_size else None
        )


class AnglesFirst(Bijection):
    """p(x) = p(periodic columns) · p(other columns | periodic columns).

    Attributes:
        order: The positions of the periodic columns, then those of the others.
        angles: From noise to angles in [−π, π].
        period: From those to the periodic columns.
        others: From noise to the other columns, if there are any. Its context ends
            in `on_circle(angles)`.
        low, high: The ends of every column.
    """

    order: tuple[int, ...]
    count: int
    angles: Bijection
    period: Bijection
    others: Bijection | None
    low: Array
    high: Array
    event_ndims = 1

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        first, rest = self._split(x)
        angles, log_det = apply(self.angles, first, context, 1, False)
        first, stretch = apply(self.period, angles, None, 1, False)
        y, more = self._joined(first, rest, angles, context, False)
        return ops.clamp(y, self.low, self.high), log_det + stretch + more

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        xp, (first, rest) = ops.namespace(y), self._split(y)
        angles, stretch = apply(self.period, first, None, 1, True)
        angles = ops.clamp(angles, -math.pi, math.pi)
        first, log_det = apply(self.angles, angles, context, 1, True)
        x, more = self._joined(first, rest, angles, context, True)
        inside = xp.all(self.codomain.contains(y), axis=-1)
        return x, xp.where(inside, log_det + stretch + more, xp.nan)

    def _split(self, x: Array) -> tuple[Array, Array]:
        x = ops.permute_last(x, self.order)
        return x[..., : self.count], x[..., self.count :]

    def _joined(
        self,
        first: Array,
        rest: Array,
        angles: Array,
        context: Array | None,
        inverse: bool,
    ) -> tuple[Array, Array | float]:
        """Map the other columns, and put them back among the first."""
        if self.others is None:
            return first, 0.0
        xp, given = ops.namespace(first), on_circle(angles)
        if self.context_size:
            given = xp.concat(
                [spread(context, tuple(given.shape[:-1])), given], axis=-1
            )
        rest, log_det = apply(self.others, rest, given, 1, inverse)
        joined = xp.concat([first, rest], axis=-1)
        return ops.permute_last(joined, ops.inverse_order(self.order)), log_det

    @property
    def context_size(self) -> int | None:
        return self.angles.context_size

    @property
    def codomain(self) -> Interval:
        return Interval(self.low, self.high, closed=True)

    def forward_shape(self, shape: Shape) -> Shape:
        batch_before((len(self.order),), shape, self)
        return shape
