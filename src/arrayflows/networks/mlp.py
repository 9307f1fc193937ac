"""The multilayer perceptron."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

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
        rng, asarray = np.random.default_rng(seed), get_backend(backend).asarray
        layers = []
        for depth, (fan_in, fan_out) in enumerate(pairwise(widths)):
            silent = zero_output and depth == len(widths) - 2
            limit = 0 if silent else 1 / math.sqrt(max(fan_in, 1))
            shapes = (fan_out, fan_in), (fan_out,)
            arrays = [
                rng.uniform(-limit, limit, shape).astype(np.float32) for shape in shapes
            ]
            layers.append(Dense(*map(asarray, arrays)))
        self.layers = tuple(layers)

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
        self, x, context = bring_together(self, x, context)
        if x.shape[-1:] != (self.inputs,):
            raise ValueError(
                f"x must have shape (..., {self.inputs}), not {tuple(x.shape)}."
            )
        context = check_context(self, context)
        batch = joint_batch(tuple(x.shape[:-1]), context)
        x = ops.broadcast_to(x, (*batch, self.inputs))
        return self.apply_rows(x, spread(context, batch))

    def apply_rows(self, x: Array, context: Array | None = None) -> Array:
        """Apply the network to inputs that are already checked and placed.

        It works on columns, so that the rows of its output are innermost in memory.
        """
        xp, batch = ops.namespace(x), tuple(x.shape[:-1])
        columns, activation = ops.columns(x), ACTIVATIONS[self.activation]
        if context is not None:
            columns = xp.concat([columns, ops.columns(context)], axis=0)
        *inner, last = self.layers
        for layer in inner:
            columns = layer(columns, activation)
        columns = last(columns)
        return ops.reshape(columns.mT, (*batch, columns.shape[0]))
