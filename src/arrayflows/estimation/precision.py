"""Layers that compute in their own floating type, whatever that of the data."""

from collections.abc import Callable
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape
from arrayflows.bijections.base import Bijection
from arrayflows.placement import holdings
from arrayflows.tree import Module


def in_type_of(module: Module, x: Array) -> Array:
    """Cast `x` to the floating type of a module's arrays, if it has any."""
    name = holdings(module).dtype
    return ops.astype(x, getattr(ops.namespace(x), name)) if name else x


class OwnPrecision(Bijection):
    """A bijection of rows that computes in the type of its own parameters.

    The results have the type of the input. So float32 layers can model what is left
    of a float64 column such as 1.7e9 ± 100, once it is standardised.
    """

    bijection: Bijection
    event_ndims = 1

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self._inside(self.bijection.push, x, context)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self._inside(self.bijection.pull, y, context)

    def _inside(
        self, direction: Callable[..., Any], x: Array, context: Array | None
    ) -> tuple[Array, Array]:
        context = None if context is None else in_type_of(self, context)
        y, log_det = direction(in_type_of(self, x), context)
        return ops.astype(y, x.dtype), ops.astype(log_det, x.dtype)

    @property
    def context_size(self) -> int | None:
        return self.bijection.context_size

    def forward_shape(self, shape: Shape) -> Shape:
        return self.bijection.forward_shape(shape)
