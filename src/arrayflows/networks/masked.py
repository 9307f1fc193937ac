"""The masked multilayer perceptron of Germain et al. 2015, *MADE*."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from arrayflows import checks, ops
from arrayflows.backend import Array, backend_of
from arrayflows.networks.activations import ACTIVATIONS, check_activation
from arrayflows.networks.mlp import Dense, as_columns, checked_inputs
from arrayflows.networks.stages import Stages, plan
from arrayflows.tree import Module, derived

# The weights that a block of the last layer needs, to be worth a product of its own.
BLOCK_WEIGHTS = 2**15


class MaskedMLP(Module):
    """From `(..., features)` to `(..., features, outputs)`, looking only backwards.

    The outputs of feature i depend on the context and on features before i. Where
    features outnumber the units of a hidden layer, a few neighbours share their
    predecessors and do not see each other.

    Args:
        features: The width of the input.
        outputs: How many numbers to give for each feature.
        hidden: The widths of the hidden layers.
        context: The width of a context.
        activation: "relu", "silu", "gelu", "tanh", "softplus" or "elu".
        residual: Whether each hidden layer after the first adds to its input.
        zero_output: Whether the last layer starts at zero.
        seed: For NumPy, which draws the initial weights on every backend.

    Attributes:
        layers: The hidden layers, unmasked. The context comes before the features.
        heads: The last layer as a staircase of blocks, which leaves out most of its
            zeros. Row `p · n + i` of a block is output p of the i-th of its n features.
        edges: The stages at which the blocks begin and end.
        dropout: Only set in the copies that `with_dropout` makes.

    >>> af.MaskedMLP(3, 2, hidden=(16,))(np.ones((5, 3))).shape
    (5, 3, 2)
    """

    layers: tuple[Dense, ...]
    heads: tuple[Dense, ...]
    edges: tuple[int, ...]
    inputs: int
    outputs: int
    context_size: int
    activation: str
    residual: bool
    dropout: Any

    def __init__(
        self,
        features: int,
        outputs: int,
        hidden: Sequence[int] = (64, 64),
        *,
        context: int = 0,
        activation: str = "relu",
        residual: bool = False,
        zero_output: bool = False,
        seed: Any = 0,
        backend: Any = None,
    ) -> None:
        self.inputs = checks.count(features, "features")
        self.outputs = checks.count(outputs, "outputs")
        self.context_size = checks.count(context, "context", least=0)
        self.activation, self.dropout = check_activation(activation), None
        self.residual, hidden = bool(residual), checks.counts(hidden, "hidden")
        if residual and len(set(hidden)) > 1:
            raise ValueError(
                f"hidden must hold equal widths when residual=True, not {hidden}."
            )
        rng, widths = np.random.default_rng(seed), (self.inputs + context, *hidden)
        self.layers = tuple(
            [Dense.random(*ends, rng, backend) for ends in pairwise(widths)]
        )
        stages, heads = self.stages, []
        self.edges = stages.edges(
            round(features * outputs * widths[-1] / BLOCK_WEIGHTS)
        )
        for start, stop in pairwise(self.edges):
            fan_in = stages.visible(len(hidden), stop)
            fan_out = outputs * sum(stages.sizes[0][start:stop])
            heads.append(Dense.random(fan_in, fan_out, rng, backend, zero_output))
        self.heads = tuple(heads)

    @derived
    def hidden(self) -> tuple[int, ...]:
        """The widths of the hidden layers."""
        return tuple([int(layer.weight.shape[0]) for layer in self.layers])

    @derived
    def stages(self) -> Stages:
        """Which units see which features."""
        return plan(self.inputs, self.context_size, self.hidden)

    @derived
    def row_entries(self) -> int:
        """How many entries a row takes at once, which sets the size of a chunk."""
        return sum(self.hidden) + max(int(head.bias.shape[0]) for head in self.heads)

    def __call__(self, x: Any, context: Any = None) -> Array:
        """Apply the network to `x`, and to a context of shape `(..., context)`."""
        self, x, context = checked_inputs(self, x, context)
        xp = ops.namespace(x)
        table = xp.concat(list(self.tables(as_columns(context, x))), axis=1)
        return ops.reshape(xp.permute_dims(table, (2, 1, 0)), (*x.shape, self.outputs))

    def tables(self, columns: Array) -> Iterator[Array]:
        """Yield `(outputs, n, rows)` for each block of n features.

        `columns` has shape `(context + features, rows)`.
        """
        backend, stages, depth = backend_of(columns), self.stages, len(self.layers)
        activation = ACTIVATIONS[self.activation]
        for level, layer in enumerate(self.layers):
            mask = _mask(stages.owners(level + 1), stages.known_from(level), columns)
            units = backend.dense(layer.weight * mask, columns, layer.bias, activation)
            if self.dropout:
                units = units * self.dropout.scales(level, units)
            columns = columns + units if self.residual and level else units

        owners, known = stages.owners(0), stages.known_from(depth)
        for head, ends in zip(self.heads, pairwise(self.edges), strict=True):
            first, last = [stages.before(0, stage) for stage in ends]
            width, shape = head.weight.shape[1], (self.outputs, last - first)
            mask = _mask(owners[first:last], known[:width], columns)
            weight = ops.reshape(head.weight, (*shape, width)) * mask
            seen = columns if width == len(known) else columns[:width, :]
            table = backend.dense(
                ops.reshape(weight, head.weight.shape), seen, head.bias
            )
            yield ops.reshape(table, (*shape, columns.shape[1]))


def _mask(owners: tuple[int, ...], known_from: tuple[int, ...], like: Array) -> Array:
    """Ones where a row's stage may see a column, and zeros elsewhere."""
    backend = backend_of(like)
    rows, columns = [backend.constant(stages, like) for stages in (owners, known_from)]
    return backend.xp.asarray(rows[:, None] >= columns[None, :], dtype=like.dtype)
