"""A network that predicts the parameters of a scalar bijection."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from arrayflows import checks, ops
from arrayflows.backend import Array, Shape, backend_of, is_array
from arrayflows.bijections.base import Bijection
from arrayflows.context import context_size_of
from arrayflows.networks import MLP
from arrayflows.params import Const, parameters
from arrayflows.placement import adapt, home_of
from arrayflows.tree import Module, substitute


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


class Conditioner(Module):
    """Makes a scalar bijection for each changed feature from a network's output.

    Args:
        network: Maps `(*batch, kept)`, and a context if it takes one, to
            `(*batch, P · changed)`. Output `p · changed + i` is the p-th of the P
            numbers that feature i needs. A native torch or Flax network will do.
        transformer: The bijection of one number that zeros from the network give.
        changed: The number of changed features.
        predict: The paths of the transformer's parameters that the network
            predicts; all by default. The others stay ordinary parameters.

    >>> conditioner = af.Conditioner(af.MLP(2, 3 * 2), af.Affine(), changed=3)
    >>> coupling = af.Coupling([True, True, False, False, False], conditioner)
    """

    network: Any
    transformer: Bijection
    changed: int
    size: int

    def __init__(
        self,
        network: Any,
        transformer: Bijection,
        changed: int,
        predict: Iterable[str] | None = None,
    ) -> None:
        if not callable(network):
            raise TypeError(f"network must be callable, not {network!r}.")
        changed, slots, size = checks.count(changed, "changed", least=0), {}, 0
        predicted = _predicted(transformer, predict)
        _check_one_number(transformer, predicted, changed)
        for path, value in predicted.items():
            backend = backend_of(value)
            zero = not backend.is_traced([value]) and not backend.to_numpy(value).any()
            offset = None if zero else Const(value)
            slots[path] = Predicted(size, tuple(value.shape), offset)
            size += math.prod(value.shape)
        self.network, self.changed, self.size = network, changed, size
        self.transformer = substitute(
            transformer, lambda path, node: slots.get(path, node)
        )
        if isinstance(network, MLP):
            self._check_outputs(network.outputs)

    @classmethod
    def mlp(
        cls,
        mask: Any,
        transformer: Bijection,
        context: int = 0,
        *,
        hidden: Sequence[int] = (64, 64),
        activation: str = "relu",
        predict: Sequence[str] | None = None,
        seed: Any = 0,
    ) -> Self:
        """Make a conditioner for `mask` that starts as `transformer` itself.

        >>> mask = af.masks.half(4)
        >>> coupling = af.Coupling(mask, af.Conditioner.mlp(mask, af.Affine()))
        """
        kept = int(np.count_nonzero(mask))
        changed = int(np.size(mask)) - kept
        size = sum(
            math.prod(x.shape) for x in _predicted(transformer, predict).values()
        )
        network = MLP(
            kept,
            size * changed,
            hidden,
            context=context,
            activation=activation,
            zero_output=True,
            seed=seed,
        )
        return cls(network, adapt(transformer, *home_of(network)), changed, predict)

    @property
    def context_size(self) -> int | None:
        """The width of the network's context, or None if it does not say."""
        return context_size_of(self.network)

    def check_sizes(self, kept: int, changed: int) -> None:
        """Raise ValueError unless this fits a mask that keeps and changes so many."""
        network = self.network
        own = network.inputs if isinstance(network, MLP) else kept, self.changed
        if own != (kept, changed):
            raise ValueError(
                f"The mask keeps {kept} features and changes {changed}, but the "
                f"conditioner takes {own[0]} and transforms {own[1]}."
            )

    def _check_outputs(self, outputs: int) -> None:
        if outputs != self.size * self.changed:
            raise ValueError(
                f"The network gives {outputs} outputs, but {self.changed} changed "
                f"features with {self.size} parameters each need "
                f"{self.size * self.changed}."
            )

    def __call__(self, kept: Array, context: Array | None = None) -> Bijection:
        """Return the bijection of the changed features, `(*batch, changed)`."""
        network = getattr(self.network, "apply_rows", self.network)
        output = network(kept) if context is None else network(kept, context)
        xp, batch = ops.namespace(kept), tuple(kept.shape[:-1])
        if not is_array(output) or output.shape[:-1] != batch or not output.ndim:
            got = tuple(output.shape) if is_array(output) else type(output).__name__
            raise ValueError(
                f"The network must return an array of shape "
                f"{(*batch, self.size * self.changed)}, not {got}."
            )
        self._check_outputs(output.shape[-1])
        rows = math.prod(batch)
        # Mixed precision may shorten a network's output, but never a transformer's.
        output = ops.reshape(ops.astype(output, kept.dtype), (rows, output.shape[-1]))
        # An MLP's output has its rows innermost in memory, and these are all views.
        table = xp.reshape(output.mT, (self.size, self.changed, rows))

        def fill(_: str, node: Any) -> Any:
            if not isinstance(node, Predicted):
                return node
            stop = node.start + math.prod(node.shape)
            part = (
                table
                if stop - node.start == self.size
                else table[node.start : stop, ...]
            )
            part = xp.permute_dims(part, (2, 1, 0))
            part = ops.reshape(part, (*batch, self.changed, *node.shape))
            return part if node.offset is None else part + node.offset

        return substitute(self.transformer, fill)


def _predicted(transformer: Bijection, paths: Iterable[str] | None) -> dict[str, Array]:
    if not isinstance(transformer, Bijection) or transformer.event_ndims:
        raise TypeError(f"transformer must be a scalar bijection, not {transformer!r}.")
    trainable = parameters(transformer)
    paths = list(trainable if paths is None else paths)
    if not paths or not set(paths) <= set(trainable):
        raise ValueError(
            f"predict must name some of the transformer's trainable parameters, "
            f"{list(trainable)}, but names {paths}."
        )
    return {path: trainable[path] for path in paths}


def _check_one_number(
    transformer: Bijection, predicted: dict[str, Array], changed: int
) -> None:
    """With its predicted parameters for each feature, it must fit the features."""
    for_each = {
        path: ops.broadcast_to(value, (changed, *value.shape))
        for path, value in predicted.items()
    }
    filled = substitute(transformer, lambda path, node: for_each.get(path, node))
    with suppress(ValueError):
        if filled.forward_shape((changed,)) == (changed,):
            return
    shapes = {path: tuple(x.shape) for path, x in parameters(transformer).items()}
    raise ValueError(
        f"The predicted parameters of transformer must be those of one number, and "
        f"the others must broadcast to ({changed},), but their shapes are {shapes}."
    )
