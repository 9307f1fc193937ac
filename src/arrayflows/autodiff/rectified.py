"""The gradient of a ReLU that another operation has applied, from its result alone."""

from arrayflows import ops
from arrayflows.autodiff.node import record
from arrayflows.backend import Array, backend_of


def already_rectified(units: Array) -> Array:
    """Pass `units` on, and their gradient back only where they are positive."""
    return record("rectified", _Gate(), (units,))


class _Gate:
    def __call__(self, units: Array) -> Array:
        return units

    def pull_back(self, g: Array, units: Array) -> tuple[Array, ...]:
        return backend_of(g).elementwise(_where_active, (g, units), [False] * 2, ())


def _where_active(g: Array, units: Array) -> tuple[Array]:
    return (ops.namespace(units).where(units > 0, g, 0.0),)
