"""Finding weights that a flow uses but does not hold, which `fit` cannot train."""

import inspect
from functools import partial
from typing import Any

from arrayflows.backend import is_array
from arrayflows.backend.transfer import is_floating
from arrayflows.bijections.base import Bijection
from arrayflows.params import parameters
from arrayflows.placement import home_of
from arrayflows.structure import flatten
from arrayflows.tree import Module

# How many functions and objects deep to look.
DEPTH = 4


def refuse_outside_weights(flow: Module) -> None:
    """Raise TypeError if a flow holds a native network, or a function that uses one."""
    for path, node in flatten(flow).structure.foreign.items():
        owner = node.__self__ if inspect.ismethod(node) else node
        leaves = home_of(flow).backend.leaves_of(owner)
        weighted = any(is_array(x) and is_floating(x) for x in leaves)
        network = owner if weighted else _network_in(node, DEPTH)
        if network is not None and (weighted or callable(node)):
            raise TypeError(
                f"The field {path!r} uses a {type(network).__name__}, whose weights "
                "are not parameters of the flow, so fit would leave them untrained. "
                "Train it in your own loop, or use af.Conditioner with an af.MLP."
            )


def _network_in(thing: Any, depth: int) -> Any:
    if _is_trainable_network(thing):
        return thing
    found = (_network_in(part, depth - 1) for part in (_parts(thing) if depth else ()))
    return next((network for network in found if network is not None), None)


def _is_trainable_network(thing: Any) -> bool:
    if isinstance(thing, Module):
        return (
            not isinstance(thing, Bijection)
            and callable(thing)
            and bool(parameters(thing))
        )
    if is_array(thing):
        return bool(getattr(thing, "requires_grad", False))
    if callable(getattr(type(thing), "named_parameters", None)):
        return any(weight.requires_grad for weight in thing.parameters())
    packages = {cls.__module__.partition(".")[0] for cls in type(thing).__mro__}
    return bool(packages & {"flax", "equinox"})


def _parts(thing: Any) -> list[Any]:
    if inspect.isfunction(thing):
        scopes = inspect.getclosurevars(thing)
        defaults = thing.__defaults__ or ()
        return [*scopes.nonlocals.values(), *scopes.globals.values(), *defaults]
    if inspect.ismethod(thing):
        return [thing.__self__, thing.__func__]
    if isinstance(thing, partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, list | tuple | dict):
        return list(thing.values() if isinstance(thing, dict) else thing)
    if inspect.ismodule(thing) or inspect.isclass(thing) or isinstance(thing, Module):
        return []
    return list(getattr(thing, "__dict__", {}).values())
