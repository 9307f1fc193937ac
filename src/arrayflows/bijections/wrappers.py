"""Bijections that stand for another: inverted, or with its context fixed."""

from typing import Any

from arrayflows import checks, ops
from arrayflows.backend import Array, Shape
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import fewest, first
from arrayflows.context import check_context, joint_batch
from arrayflows.domains import Interval
from arrayflows.frames import read_context
from arrayflows.params import Const


class Inverse(Bijection):
    """A bijection with its directions swapped. Made by `Bijection.invert`."""

    bijection: Bijection

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self.bijection.pull(x, context)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self.bijection.push(y, context)

    def move(self, x: Array, context: Array | None, inverse: bool) -> Array:
        return self.bijection.move(x, context, not inverse)

    @property
    def event_ndims(self) -> int:
        return fewest(self.bijection, inverse=True)

    @property
    def added_ndims(self) -> int:
        return -self.bijection.added_ndims

    @property
    def reach(self) -> int:
        return self.bijection.reach + self.bijection.added_ndims

    @property
    def free_form(self) -> bool:
        return self.bijection.free_form

    @property
    def context_size(self) -> int | None:
        return self.bijection.context_size

    @property
    def domain(self) -> Interval:
        return self.bijection.codomain

    @property
    def codomain(self) -> Interval:
        return self.bijection.domain

    def image(self, interval: Interval) -> Interval:
        return self.bijection.preimage(interval)

    def preimage(self, interval: Interval) -> Interval:
        return self.bijection.image(interval)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.bijection.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.bijection.forward_shape(shape)

    def invert(self) -> Bijection:
        return self.bijection


def invert(bijection: Bijection) -> Bijection:
    """Swap the directions of a bijection.

    >>> af.invert(af.Shift(1.0)).forward(np.array([3.0]))
    array([2.])
    """
    return checks.instance(bijection, Bijection, "bijection").invert()


class Partial(Bijection):
    """A conditional bijection with its context fixed, which makes it unconditional.

    The context has shape `(*batch, C)`, and broadcasts as a parameter does.

    >>> coupling = af.Coupling([True, False], lambda kept, c: af.Shift(kept * c))
    >>> af.Partial(coupling, context=[10.0]).forward(np.array([2.0, 1.0]))
    array([ 2., 21.])
    """

    bijection: Bijection
    context: Array

    def __init__(self, bijection: Bijection, context: Any) -> None:
        self.bijection = checks.instance(bijection, Bijection, "bijection")
        self.context = Const(check_context(bijection, read_context(bijection, context)))

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self.bijection.push(self._spread(x, inverse=False), self.context)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self.bijection.pull(self._spread(y, inverse=True), self.context)

    def _spread(self, x: Array, inverse: bool) -> Array:
        shape = self._with_batch(tuple(first(x).shape), inverse)
        return x if isinstance(x, list) else ops.broadcast_to(x, shape)

    def _with_batch(self, shape: Shape, inverse: bool) -> Shape:
        split = max(len(shape) - fewest(self.bijection, inverse), 0)
        return joint_batch(shape[:split], self.context) + shape[split:]

    @property
    def event_ndims(self) -> int:
        return self.bijection.event_ndims

    @property
    def added_ndims(self) -> int:
        return self.bijection.added_ndims

    @property
    def reach(self) -> int:
        return max(self.bijection.reach, self.event_ndims + self.context.ndim - 1)

    @property
    def free_form(self) -> bool:
        return self.bijection.free_form

    @property
    def domain(self) -> Interval:
        return self.bijection.domain

    @property
    def codomain(self) -> Interval:
        return self.bijection.codomain

    def image(self, interval: Interval) -> Interval:
        return self.bijection.image(interval)

    def preimage(self, interval: Interval) -> Interval:
        return self.bijection.preimage(interval)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.bijection.forward_shape(self._with_batch(shape, inverse=False))

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.bijection.inverse_shape(self._with_batch(shape, inverse=True))
