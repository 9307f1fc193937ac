"""Scalar bijections whose parameters a network predicts, for each feature and row."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.bijections.base import Bijection
from arrayflows.domains import REALS, Interval
from arrayflows.params import Const, parameters
from arrayflows.tree import Module, substitute, walk


class Predicted(Module):
    """Stands in a transformer for a parameter that a network supplies.

    Attributes:
        start: The first of the network's outputs, for each feature, that is its own.
        shape: Its shape for one feature.
        offset: Its value when the network gives zeros, unless that is zero.
    """

    start: int
    shape: Shape
    offset: Array | None


def with_slots(
    transformer: Bijection, predict: Iterable[str] | None, features: Shape
) -> tuple[Bijection, int]:
    """Put a `Predicted` for each path in `predict`, and count the numbers they need.

    The other parameters must broadcast to the shape `features`.
    """
    predicted, slots, size = chosen(transformer, predict), {}, 0
    _check_one_number(transformer, predicted, features)
    for path, value in predicted.items():
        backend = backend_of(value)
        zero = not backend.is_traced([value]) and not backend.to_numpy(value).any()
        offset = None if zero else Const(value)
        slots[path] = Predicted(size, tuple(value.shape), offset)
        size += math.prod(value.shape)
    return substitute(transformer, lambda path, node: slots.get(path, node)), size


def fill(template: Bijection, table: Array, batch: Shape) -> Bijection:
    """Make the bijection of `(*batch, n)` from a network's outputs, `(P, n, rows)`.

    The parameters are views of the table, so their rows stay innermost in memory.
    """
    backend, features = backend_of(table), table.shape[1]
    slots = {x.start: x.shape for _, x in walk(template) if isinstance(x, Predicted)}
    sizes = tuple([math.prod(slots[start]) for start in sorted(slots)])
    pieces = backend.split(table, sizes) if sizes[1:] else [table]
    parts = dict(zip(sorted(slots), pieces, strict=True))

    def value(_: str, node: Any) -> Any:
        if not isinstance(node, Predicted):
            return node
        part = backend.xp.permute_dims(parts[node.start], (2, 1, 0))
        part = ops.reshape(part, (*batch, features, *node.shape))
        return part if node.offset is None else part + node.offset

    return substitute(template, value)


def stated(transformer: Any, side: str) -> Interval:
    """The "domain" or "codomain" that its class states, and so holds for any values."""
    interval = getattr(type(transformer), side, None)
    return interval if isinstance(interval, Interval) else REALS


def chosen(transformer: Bijection, paths: Iterable[str] | None) -> dict[str, Array]:
    """The parameters that a network is to predict: those at `paths`, or else all."""
    if not isinstance(transformer, Bijection) or transformer.event_ndims:
        raise TypeError(f"transformer must be a scalar bijection, not {transformer!r}.")
    if transformer.context_size:
        raise ValueError(
            f"transformer must take no context, but takes one of width "
            f"{transformer.context_size}. The network brings the context in."
        )
    trainable = parameters(transformer)
    paths = list(trainable if paths is None else paths)
    if not paths or not set(paths) <= set(trainable):
        raise ValueError(
            f"predict must name some of the transformer's trainable parameters, "
            f"{list(trainable)}, but names {paths}."
        )
    return {path: trainable[path] for path in paths}


def _check_one_number(
    transformer: Bijection, predicted: dict[str, Array], features: Shape
) -> None:
    """With its predicted parameters for each feature, it must fit the features."""
    for_each = {
        path: ops.broadcast_to(value, (*features, *value.shape))
        for path, value in predicted.items()
    }
    filled = substitute(transformer, lambda path, node: for_each.get(path, node))
    with suppress(ValueError):
        if filled.forward_shape(features) == features:
            return
    shapes = {path: tuple(x.shape) for path, x in parameters(transformer).items()}
    raise ValueError(
        f"The predicted parameters of transformer must be those of one number, and "
        f"the others must broadcast to {features}, but their shapes are {shapes}."
    )
