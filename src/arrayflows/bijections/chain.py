"""Bijections applied one after another."""

from collections.abc import Iterable

from arrayflows import checks, ops
from arrayflows.backend import Array, Shape
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import apply, conform, fewest
from arrayflows.bijections.composite import Composite
from arrayflows.context import joint_context_size
from arrayflows.domains import Interval
from arrayflows.tree import derived


class Chain(Composite):
    """The composition of bijections, applied left to right.

    The log-determinants add, each summed over the same events.

    >>> af.Chain([af.Scale(2.0), af.Shift(1.0)]).forward(np.array([3.0]))
    array([7.])
    """

    layers: tuple[Bijection, ...]

    def __init__(self, layers: Iterable[Bijection]) -> None:
        if not isinstance(layers, Iterable):
            raise TypeError(f"layers must be a list of bijections, not {layers!r}.")
        self.layers = tuple(layers)
        for index, layer in enumerate(self.layers):
            checks.instance(layer, Bijection, f"layers[{index}]")
        _ = self.context_size  # raise now if the layers disagree

    def through(
        self, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        ndims, total = fewest(self, inverse), None
        for layer in self.layers[::-1] if inverse else self.layers:
            if self.free_form:  # the shapes could not be checked in advance
                x = conform(layer, x, inverse)
            x, log_det = apply(layer, x, context, ndims, inverse)
            ndims += -layer.added_ndims if inverse else layer.added_ndims
            total = log_det if total is None else total + log_det
        return x, ops.namespace(x).zeros_like(x) if total is None else total

    def _needed(self, axes: str) -> int:
        """The most input axes that any layer needs, traced back to the first."""
        needed = 0
        for layer in self.layers[::-1]:
            needed = max(getattr(layer, axes), needed - layer.added_ndims)
        return needed

    @derived
    def event_ndims(self) -> int:
        return self._needed("event_ndims")

    @derived
    def reach(self) -> int:
        return self._needed("reach")

    @derived
    def added_ndims(self) -> int:
        return sum(layer.added_ndims for layer in self.layers)

    @derived
    def free_form(self) -> bool:
        return any(layer.free_form for layer in self.layers)

    @derived
    def context_size(self) -> int | None:
        return joint_context_size(layer.context_size for layer in self.layers)

    def image(self, interval: Interval) -> Interval:
        for layer in self.layers:
            interval = layer.image(interval)
        return interval

    def preimage(self, interval: Interval) -> Interval:
        for layer in self.layers[::-1]:
            interval = layer.preimage(interval)
        return interval

    def forward_shape(self, shape: Shape) -> Shape:
        for layer in self.layers:
            shape = layer.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for layer in self.layers[::-1]:
            shape = layer.inverse_shape(shape)
        return shape
