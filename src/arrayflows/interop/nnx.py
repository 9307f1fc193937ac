"""A flow as a module of Flax NNX."""

from inspect import ismethod
from typing import Any

import jax
from flax import nnx

from arrayflows.backend import is_array
from arrayflows.interop.common import main_call, moved
from arrayflows.interop.jax import trainable
from arrayflows.params import parameters
from arrayflows.structure import flatten
from arrayflows.tree import Module, map_arrays, substitute, walk

__all__ = ["Fixed", "FlowModule", "as_module"]


class Fixed(nnx.Variable[Any]):  # type: ignore[misc]
    """An array of a flow that training leaves as it is."""


class _Method(nnx.Module):  # type: ignore[misc]
    """A bound method of a network, in a form whose weights NNX can see."""

    def __init__(self, method: Any) -> None:
        self.owner, self.function = method.__self__, nnx.static(method.__func__)

    def __call__(self, *args: Any) -> Any:
        return self.function(self.owner, *args)


def _is_nnx(x: Any) -> bool:
    return isinstance(x, nnx.Module | nnx.Variable)


def _networks(flow: Module) -> dict[str, Any]:
    """Whatever holds NNX state inside a flow, by its dotted path."""
    networks = {}
    for path, x in flatten(flow).structure.foreign.items():
        owner = x.__self__ if ismethod(x) else x
        bare = jax.tree.map(lambda y: None if _is_nnx(y) else y, owner, is_leaf=_is_nnx)
        if any(jax.tree.leaves(trainable(bare))):
            raise TypeError(
                f"The field {path!r} uses a {type(owner).__name__}, whose weights are "
                "not nnx.Param, so NNX would leave them untrained. Use an nnx.Module, "
                "or train the flow itself with jax.grad."
            )
        if any(map(_is_nnx, jax.tree.leaves(owner, _is_nnx))):
            networks[path] = x if owner is x else _Method(x)
    return networks


class FlowModule(nnx.Module):  # type: ignore[misc]
    """Holds a flow's trainable arrays as `nnx.Param`, and the others as `Fixed`.

    They are keyed by their dotted paths. NNX networks inside the flow become
    submodules. `as_module` makes one.
    """

    def __init__(self, flow: Module) -> None:
        flow = moved(flow, Module, "flow", "jax")
        networks = _networks(flow)
        flow = substitute(flow, lambda path, x: Module() if path in networks else x)
        free = parameters(flow)
        # Copies, since a training step may donate its arrays.
        arrays = {
            path: (nnx.Param if path in free else Fixed)(x.copy())
            for path, x in walk(flow)
            if is_array(x)
        }
        self.arrays, self.networks = nnx.data(arrays), nnx.data(networks)
        self.paths, self.structure = tuple(arrays), flatten(flow).structure

    def unwrap(self) -> Any:
        """Return the flow with a copy of the present weights, which gradients reach."""
        return map_arrays(self._live(), lambda x: x.copy())

    def _live(self) -> Any:
        flow = self.structure.build(self.arrays[path][...] for path in self.paths)
        return substitute(flow, self.networks.get) if self.networks else flow

    def __call__(self, x: Any, context: Any = None) -> Any:
        """A distribution's `log_prob`, or a bijection's `forward_and_log_det`."""
        call = main_call(self._live())
        return call(x) if context is None else call(x, context)


def as_module(flow: Module) -> FlowModule:
    """Copy a distribution, a bijection or a network into an `nnx.Module`.

    >>> module = af.interop.nnx.as_module(af.NSF(2, layers=1))
    >>> type(module.unwrap()).__name__
    'NSF'
    """
    return FlowModule(flow)
