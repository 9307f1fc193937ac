"""A network that predicts the parameters of a scalar bijection."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from arrayflows import checks, ops
from arrayflows.backend import Array, is_array
from arrayflows.backend.transfer import to_host
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.predicted import chosen, fill, with_slots
from arrayflows.context import context_size_of
from arrayflows.networks import MLP
from arrayflows.placement import adapt, home_of
from arrayflows.tree import Module


def as_mask(given: Any) -> np.ndarray:
    """Return booleans, or zeros and ones, from any framework as NumPy booleans."""
    mask = np.asarray(to_host(given) if is_array(given) else given)
    if not mask.ndim or not mask.size or ((mask != 0) & (mask != 1)).any():
        raise ValueError(f"mask must be an array of booleans, not {mask!r}.")
    return mask.astype(bool)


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
        self.network, self.changed = network, checks.count(changed, "changed", least=0)
        self.transformer, self.size = with_slots(transformer, predict, (self.changed,))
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
        mask = as_mask(mask)
        kept, changed = int(mask.sum()), int((~mask).sum())
        size = sum(math.prod(x.shape) for x in chosen(transformer, predict).values())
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
        # An MLP's output has its rows innermost in memory, so this is a view.
        table = xp.reshape(output.mT, (self.size, self.changed, rows))
        return fill(self.transformer, table, batch)
