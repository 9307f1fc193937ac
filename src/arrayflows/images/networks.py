"""Convolutional networks that condition one part of an image on another."""

import math
from typing import Any

import numpy as np

from arrayflows import checks, ops
from arrayflows.backend import Array, backend_of, get_backend
from arrayflows.context import check_context, joint_batch
from arrayflows.networks.activations import ACTIVATIONS
from arrayflows.networks.mlp import MLP
from arrayflows.placement import bring_together
from arrayflows.tree import Module

_relu = ACTIVATIONS["relu"]


class Convolution(Module):
    """`Backend.convolve`, for a weight of shape (outputs, size, size, inputs)."""

    weight: Array
    bias: Array

    @staticmethod
    def new(
        inputs: int, outputs: int, size: int, rng: np.random.Generator | None
    ) -> "Convolution":
        """Draw a layer's weights, or without a generator start them at zero."""
        shape, limit = (outputs, size, size, inputs), 1 / math.sqrt(size**2 * inputs)
        weight = rng.uniform(-limit, limit, shape) if rng else np.zeros(shape)
        bias = rng.uniform(-limit, limit, outputs) if rng else np.zeros(outputs)
        asarray = get_backend().asarray
        return Convolution(*[asarray(x.astype(np.float32)) for x in (weight, bias)])

    def __call__(self, images: Array, rectify: bool = False) -> Array:
        return backend_of(images).convolve(self.weight, images, self.bias, rectify)


class ImageNetwork(Module):
    """From `(..., height, width, inputs)` to `(..., height, width, outputs)`.

    Attributes:
        first, last: The 3×3 convolutions at the two ends. The last starts at zero.
        middle: Those between them, which a subclass applies.
        embedding: Turns a context into one more bias of the first.
    """

    first: Convolution
    middle: tuple[Convolution, ...]
    last: Convolution
    embedding: MLP | None

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: int,
        context: int,
        rng: np.random.Generator,
    ) -> None:
        self.first = Convolution.new(checks.count(inputs, "inputs"), hidden, 3, rng)
        self.last = Convolution.new(hidden, checks.count(outputs, "outputs"), 3, None)
        conditional = checks.count(context, "context", least=0)
        self.embedding = MLP(context, hidden, (), seed=rng) if conditional else None

    @property
    def context_size(self) -> int:
        """The width of the context."""
        return self.embedding.inputs if self.embedding else 0

    @property
    def pixel_entries(self) -> int:
        """The most entries that a layer holds for one pixel."""
        shapes = [layer.weight.shape for layer in (self.first, *self.middle, self.last)]
        return max(max(o, i, rows * cols * min(o, i)) for o, rows, cols, i in shapes)

    @property
    def fan_in(self) -> int:
        """The most inputs that one hidden unit sums, not counting the first layer's."""
        sizes = [math.prod(layer.weight.shape[1:]) for layer in self.middle]
        return max(sizes, default=self.last.weight.shape[-1])

    def __call__(self, x: Any, context: Any = None) -> Array:
        """Apply the network to images, and to a context of shape `(..., context)`."""
        self, x, context = bring_together(self, x, context)
        if x.ndim < 3 or x.shape[-1] != self.first.weight.shape[-1]:
            raise ValueError(
                f"x must have shape (..., height, width, "
                f"{self.first.weight.shape[-1]}), not {tuple(x.shape)}."
            )
        context = check_context(self, context)
        batch = joint_batch(tuple(x.shape[:-3]), context)
        return self.apply_rows(ops.broadcast_to(x, (*batch, *x.shape[-3:])), context)

    def apply_rows(self, x: Array, context: Array | None = None) -> Array:
        """Apply the network to inputs that are already checked and placed."""
        batch, grid = tuple(x.shape[:-3]), tuple(x.shape[-3:-1])
        images = ops.reshape(x, (math.prod(batch), *grid, x.shape[-1]))
        if self.embedding is None or context is None:
            hidden = self.first(images, rectify=True)
        else:
            context = ops.broadcast_to(context, (*batch, self.context_size))
            context = ops.reshape(context, (images.shape[0], 1, 1, self.context_size))
            hidden = _relu(self.first(images) + self.embedding.apply_rows(context))
        result = self.last(self.between(hidden))
        return ops.reshape(result, (*batch, *grid, result.shape[-1]))

    def between(self, hidden: Array) -> Array:
        """Map the output of the first layer to the input of the last."""
        raise NotImplementedError


class ConvNet(ImageNetwork):
    """Glow's network: convolutions of 3×3, 1×1 and 3×3, with ReLU between them.

    Args:
        inputs, outputs: The channels at the two ends. The output starts at zero.
        hidden: The channels between them.
        context: The width of a context.
        seed: For NumPy, which draws the initial weights on every backend.

    >>> af.ConvNet(3, 2, hidden=8)(np.ones((5, 6, 4, 3))).shape
    (5, 6, 4, 2)
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: int = 64,
        *,
        context: int = 0,
        seed: Any = 0,
    ) -> None:
        rng, hidden = np.random.default_rng(seed), checks.count(hidden, "hidden")
        super().__init__(inputs, outputs, hidden, context, rng)
        self.middle = (Convolution.new(hidden, hidden, 1, rng),)

    def between(self, hidden: Array) -> Array:
        return self.middle[0](hidden, rectify=True)


class ResidualConvNet(ImageNetwork):
    """Real NVP's network: `blocks` of h + conv(relu(conv(relu(h)))), each 3×3.

    Every block starts as the identity, so that a deep network trains without
    normalisation. The other arguments are those of `ConvNet`.

    >>> af.ResidualConvNet(3, 2, hidden=8, blocks=1)(np.ones((5, 6, 4, 3))).shape
    (5, 6, 4, 2)
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: int = 64,
        *,
        blocks: int = 2,
        context: int = 0,
        seed: Any = 0,
    ) -> None:
        rng, hidden = np.random.default_rng(seed), checks.count(hidden, "hidden")
        super().__init__(inputs, outputs, hidden, context, rng)
        starts = [rng, None] * checks.count(blocks, "blocks", least=0)
        self.middle = tuple([Convolution.new(hidden, hidden, 3, s) for s in starts])

    def between(self, hidden: Array) -> Array:
        active = hidden
        for inner, outer in zip(self.middle[::2], self.middle[1::2], strict=True):
            hidden = hidden + outer(inner(active, rectify=True))
            active = _relu(hidden)
        return active
