"""What the adapters of several hosts share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arrayflows import checks
from arrayflows.backend import Array, Shape
from arrayflows.backend.transfer import transfer
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import fewest
from arrayflows.context import check_context, joint_batch
from arrayflows.distributions import Distribution, Mixture
from arrayflows.frames import read_context
from arrayflows.placement import as_array, holdings, home_of
from arrayflows.tree import Module, map_arrays, remembered, walk


def moved(module: Any, expected: type, name: str, backend: str) -> Any:
    """Check a module's class, and bring all its arrays to the host's backend."""
    held = holdings(checks.instance(module, expected, name))
    if not held.hosted and held.place and held.place.backend.name == backend:
        return module
    if isinstance(module, Distribution):
        # Parameters given as Python numbers must not widen its draws.
        dtype = held.dtype
        module = map_arrays(module, lambda x: x.astype(dtype) if _is_number(x) else x)
    return module.to(backend)


def _is_number(x: Array) -> bool:
    return isinstance(x, np.ndarray | np.generic) and not x.ndim and x.dtype == float


def main_call(module: Module) -> Callable[..., Any]:
    """The method that stands for a module where a host wants just one."""
    if isinstance(module, Distribution):
        return module.log_prob
    if isinstance(module, Bijection):
        return module.forward_and_log_det
    if not callable(module):
        raise TypeError(f"A {type(module).__name__} cannot be called.")
    return module


def bound_context(module: Module, context: Any) -> Array | None:
    """Check a context that all of an adapter's calls will use, and place it."""
    if (context := read_context(module, context)) is not None:
        context = transfer(context, *home_of(module, [context]))
    return check_context(module, context)


def shape_after(
    bijection: Bijection, context: Array | None, shape: Shape, inverse: bool
) -> Shape:
    """The shape of one direction's output, which a context's batch may enlarge."""
    shape, split = tuple(shape), max(len(shape) - fewest(bijection, inverse), 0)
    shape = joint_batch(shape[:split], context) + shape[split:]
    return bijection.inverse_shape(shape) if inverse else bijection.forward_shape(shape)


@remembered
def is_reparameterised(distribution: Distribution) -> bool:
    """Whether gradients through draws are unbiased. A mixture's choice has none."""
    return not any(isinstance(node, Mixture) for _, node in walk(distribution))


def example_inputs(x: Any, context: Any, backend: Any) -> tuple[Array, ...]:
    """Check the inputs that show an exporter their shapes and types."""
    given = {"x": x} if context is None else {"x": x, "context": context}
    inputs = [as_array(value, name) for name, value in given.items()]
    shapes = [tuple(value.shape) for value in inputs]
    if not all(shape and shape[0] == shapes[0][0] > 0 for shape in shapes):
        raise ValueError(
            f"{' and '.join(given)} must be one batch of examples along the first "
            f"axis, but got shapes {shapes}."
        )
    return tuple([transfer(value, backend) for value in inputs])
