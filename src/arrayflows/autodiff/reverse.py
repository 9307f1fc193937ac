"""Gradients, by one backward sweep over a record."""

from collections.abc import Callable, Sequence
from typing import Any

from arrayflows import ops
from arrayflows.autodiff.node import (
    Node,
    history,
    map_nodes,
    nodes_in,
    record,
    value_of,
)
from arrayflows.autodiff.rules import CONSTANT, RULES
from arrayflows.backend import Array


def value_and_grad(
    cls: type[Node], function: Callable[[list[Array]], Array], arrays: Sequence[Array]
) -> tuple[Array, list[Array]]:
    """Carry out `Backend.value_and_grad`."""
    start = cls(None).time
    inputs = [
        record("positive", _itself, (x,)) if isinstance(x, Node) else cls(x)
        for x in arrays
    ]
    result = function(inputs)
    # Inside another record, whose inputs are older, the sweep must be recorded too.
    nested = any(node.name is None and node.time < start for node in history([result]))
    read = _itself if nested else value_of
    value = map_nodes(result, read)
    gradients = sweep([result], [cls.xp.ones_like(value)], inputs, read)
    if not nested:  # a rule may hand on a read-only view, or one array twice
        gradients = [
            g if g is None else cls.xp.asarray(g, copy=True) for g in gradients
        ]
    return value, [
        cls.xp.zeros_like(read(x)) if gradient is None else gradient
        for x, gradient in zip(inputs, gradients, strict=True)
    ]


def _itself(x: Any) -> Any:
    return x


def sweep(
    outputs: Sequence[Any],
    seeds: Sequence[Any],
    inputs: Sequence[Node],
    read: Callable[[Node], Any] = _itself,
) -> list[Any]:
    """Pull the gradients `seeds` of `outputs` back to `inputs`; None stands for zero.

    The rules see `read(node)` for each node.
    """
    nodes, varying, leaves = history(outputs), set(inputs), set(inputs)
    for node in nodes:
        if _is_smooth(node) and not varying.isdisjoint(_sources(node)):
            varying.add(node)

    gradients: dict[Node, Any] = {}

    def add(target: Any, gradient: Any) -> None:
        if isinstance(target, (list, tuple)):
            for each, part in zip(target, gradient, strict=True):
                add(each, part)
        elif isinstance(target, Node) and target in varying:
            gradient = ops.astype(ops.sum_to(gradient, target.shape), target.dtype)
            gradients[target] = (
                gradients[target] + gradient if target in gradients else gradient
            )

    add(list(outputs), seeds)
    for node in reversed(nodes):
        if node not in gradients or node in leaves:
            continue
        g = gradients.pop(node)
        if node.name == "item":
            whole, index = node.args
            gradients.setdefault(whole, [None] * len(whole.value))[index] = g
        elif hasattr(node.function, "pull_back"):
            add(node.args, node.function.pull_back(g, *map_nodes(node.args, read)))
        else:
            for arg, gradient in _apply_rules(node, g, varying, read):
                add(arg, gradient)
    return [gradients.get(node) for node in inputs]


def _sources(node: Node) -> list[Node]:
    """The parents whose values matter. `full_like` reads its first for a shape."""
    if node.name == "full_like":
        return nodes_in((*node.args[1:], *node.kwargs.values()))
    return node.parents


def _is_smooth(node: Node) -> bool:
    dtype = getattr(node.value, "dtype", None)
    return node.name not in CONSTANT and (dtype is None or dtype.kind == "f")


def _apply_rules(
    node: Node, g: Any, varying: set[Node], read: Callable[[Node], Any]
) -> list[tuple[Any, Any]]:
    rules = RULES.get(node.name or "", ())
    wanted = [
        position
        for position, arg in enumerate((*node.args, *node.kwargs.values()))
        if not varying.isdisjoint(nodes_in([arg]))
    ]
    unheeded = "initial" in node.kwargs or "where" in node.kwargs
    if unheeded or wanted[-1] >= min(len(rules), len(node.args)):
        raise NotImplementedError(
            f"There is no gradient for this use of {node.name}. Write it with simpler "
            "operations, or use the torch or JAX backend."
        )
    args = map_nodes(node.args, read)
    kwargs = {key: map_nodes(arg, read) for key, arg in node.kwargs.items()}
    return [
        (node.args[i], rules[i](node.xp, g, read(node), *args, **kwargs))
        for i in wanted
    ]
