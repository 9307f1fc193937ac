"""The multilayer perceptron."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

from arrayflows import checks, ops
from arrayflows.backend import Array, backend_of, get_backend
from arrayflows.context import check_context, joint_batch, spread
from arrayflows.networks.activations import ACTIVATIONS, check_activation
from arrayflows.placement import bring_together
from arrayflows.tree import Module


class Dense(Module):
    """activation(weight @ columns + bias), for a weight of shape (outputs, inputs)."""

    weight: Array
    bias: Array

    @classmethod
    def random(
        cls, inputs: int, outputs: int, rng: Any, backend: Any, zero: bool = False
    ) -> Self:
        """Draw uniformly within ±1/√inputs from a NumPy generator, or give zeros."""
        limit, shapes = 1 / math.sqrt(max(inputs, 1)), ((outputs, inputs), (outputs,))
        if zero:
            # Skip this layer's draws, so that later ones do not depend on `zero`.
            rng.bit_generator.random_raw(outputs * (inputs + 1), output=False)
            arrays = [np.zeros(shape, np.float32) for shape in shapes]
        else:
            arrays = [rng.uniform(-limit, limit, s).astype(np.float32) for s in shapes]
        return cls(*map(get_backend(backend).asarray, arrays))

    def __call__(
        self, columns: Array, activation: Callable[[Array], Array] | None = None
    ) -> Array:
        return backend_of(columns).dense(self.weight, columns, self.bias, activation)


class MLP(Module):
    """Dense layers and activations, from `(..., inputs)` to `(..., outputs)`.

    Args:
        inputs, outputs: The widths of the two ends.
        hidden: The widths between them.
        context: The width of a context, which is appended to the input.
        activation: "relu", "silu", "gelu", "tanh", "softplus" or "elu".
        zero_output: Whether the last layer starts at zero.
        seed: For NumPy, which draws the initial weights on every backend.

    >>> af.MLP(3, 2, hidden=(16,))(np.ones((5, 3))).shape
    (5, 2)
    """

    layers: tuple[Dense, ...]
    activation: str
    context_size: int

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: Sequence[int] = (64, 64),
        *,
        context: int = 0,
        activation: str = "relu",
        zero_output: bool = False,
        seed: Any = 0,
        backend: Any = None,
    ) -> None:
        self.activation = check_activation(activation)
        self.context_size = checks.count(context, "context", least=0)
        widths = (
            checks.count(inputs, "inputs", least=0) + context,
            *checks.counts(hidden, "hidden"),
            checks.count(outputs, "outputs", least=0),
        )
        rng, last = np.random.default_rng(seed), len(widths) - 2
        self.layers = tuple(
            [
                Dense.random(fan_in, fan_out, rng, backend, zero_output and i == last)
                for i, (fan_in, fan_out) in enumerate(pairwise(widths))
            ]
        )

    @property
    def inputs(self) -> int:
        """The width of the input, without the context."""
        return int(self.layers[0].weight.shape[1]) - self.context_size

    @property
    def outputs(self) -> int:
        """The width of the output."""
        return int(self.layers[-1].weight.shape[0])

    def __call__(self, x: Any, context: Any = None) -> Array:
        """Apply the network to `x`, and to a context of shape `(..., context)`."""
        self, x, context = checked_inputs(self, x, context)
        return self.apply_rows(x, context)

    def apply_rows(self, x: Array, context: Array | None = None) -> Array:
        """Apply the network to inputs that are already checked and placed.

        It works on columns, so that the rows of its output are innermost in memory.
        """
        columns, activation = as_columns(x, context), ACTIVATIONS[self.activation]
        *inner, last = self.layers
        for layer in inner:
            columns = layer(columns, activation)
        columns = last(columns)
        return ops.reshape(columns.mT, (*x.shape[:-1], columns.shape[0]))


def checked_inputs(network: Any, x: Any, context: Any) -> tuple[Any, Array, Array]:
    """Bring a network and its inputs together, check them, and give them one batch."""
    network, x, context = bring_together(network, x, context)
    if x.shape[-1:] != (network.inputs,):
        raise ValueError(
            f"x must have shape (..., {network.inputs}), not {tuple(x.shape)}."
        )
    context = check_context(network, context)
    batch = joint_batch(tuple(x.shape[:-1]), context)
    return (
        network,
        ops.broadcast_to(x, (*batch, network.inputs)),
        spread(context, batch),
    )


def as_columns(*parts: Array | None) -> Array:
    """Join the vectors of those parts that are given, as the columns of one matrix."""
    columns = [ops.columns(part) for part in parts if part is not None]
    return ops.namespace(columns[0]).concat(columns) if columns[1:] else columns[0]
