"""What NumPy and CuPy share: the tape, replay and Adam."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.autodiff import reverse
from arrayflows.autodiff.convolution import TapeConvolution
from arrayflows.autodiff.node import Node, record
from arrayflows.autodiff.replay import record_on_tape, replaying
from arrayflows.backend import Array, Backend, Program
from arrayflows.backend.protocol import ADAM_DECAYS, ADAM_EPSILON


class TapeBackend(Backend):
    """A backend for a NumPy-like library, with gradients from the tape.

    Attributes:
        native: The library's own module.
        node: The subclass of `Node` that wraps its arrays.
    """

    native: Any
    node: type[Node]

    def special(self, name: str) -> Callable[[Array], Array]:
        """Return a function of `scipy.special`, for this library's arrays."""
        raise NotImplementedError

    def value_and_grad(
        self, function: Callable[[list[Array]], Array], arrays: list[Array]
    ) -> tuple[Array, list[Array]]:
        return self.call(reverse.value_and_grad, self.node, function, arrays)

    def adam(
        self,
        weights: Array,
        gradient: Array,
        mean: Array,
        square: Array,
        count: Array,
        learning_rate: Array,
        factor: Array,
    ) -> tuple[Array, Array, Array]:
        first, second = [-self.xp.expm1(math.log(x) * count) for x in ADAM_DECAYS]
        numbers = learning_rate / first, 1 / second, factor
        operands = weights, gradient, mean, square, *numbers
        weights, mean, square = self.elementwise(_adam, operands, (False,) * 7, ())
        return weights, mean, square

    def stop_gradient(self, x: Array) -> Array:
        return record("stop_gradient", _itself, (x,))

    def is_traced(self, arrays: Sequence[Array]) -> bool:
        return self.node in map(type, arrays)

    def compile(self, program: Program) -> Program:
        return replaying(program, partial(record_on_tape, self.node))

    def constant(self, values: tuple[int, ...], like: Array) -> Array:
        return _constant(self, values, self.device_of(like))

    def ndtr(self, x: Array) -> Array:
        return record("ndtr", self.special("ndtr"), (x,))

    def ndtri(self, p: Array) -> Array:
        return record("ndtri", self.special("ndtri"), (p,))

    def gammaln(self, x: Array) -> Array:
        return record("gammaln", self.special("gammaln"), (x,))

    def digamma(self, x: Array) -> Array:
        """The derivative of `gammaln`."""
        return record("digamma", self.special("digamma"), (x,))

    def sigmoid(self, x: Array) -> Array:
        return record("sigmoid", self._sigmoid, (x,))

    def _sigmoid(self, x: Array) -> Array:
        return 1 / (1 + self.native.exp(-x))

    def relu(self, x: Array) -> Array:
        return record("relu", self._relu, (x,))

    def _relu(self, x: Array) -> Array:
        return self.native.maximum(x, 0)

    def dense(
        self,
        weight: Array,
        columns: Array,
        bias: Array,
        activation: Callable[[Array], Array] | None = None,
    ) -> Array:
        if activation and columns.shape[1] >= 64:  # fewer rows do not repay a launch
            operands = weight @ columns, bias[:, None]
            (units,) = self.elementwise(_activate, operands, [False] * 2, (activation,))
            return units
        result = record("dense", _dense, (weight, columns, bias))
        return activation(result) if activation else result

    def split(self, x: Array, sizes: tuple[int, ...]) -> Sequence[Array]:
        return record("split", super().split, (x, sizes))

    def convolve(
        self, weight: Array, images: Array, bias: Array, rectify: bool = False
    ) -> Array:
        return TapeConvolution(self)(weight, images, bias, rectify)

    def permute(self, x: Array, order: tuple[int, ...]) -> Array:
        return record(
            "permute", partial(_take_rows, self.constant(order, x)), (x, order)
        )


def _itself(x: Array) -> Array:
    return x


def _take_rows(indices: Array, x: Array, order: tuple[int, ...]) -> Array:
    return x.take(indices, axis=0)


def _dense(weight: Array, columns: Array, bias: Array) -> Array:
    result = weight @ columns
    result += bias[:, None]
    return result


def _activate(
    x: Array, bias: Array, activation: Callable[[Array], Array]
) -> tuple[Array]:
    return (activation(x + bias),)


@lru_cache(maxsize=1024)
def _constant(backend: Backend, values: tuple[int, ...], device: str | None) -> Array:
    return backend.asarray(np.asarray(values), device)


def _adam(
    weights: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    rate: Array,
    boost: Array,
    factor: Array,
) -> tuple[Array, Array, Array]:
    """Kingma and Ba 2015. `rate` and `boost` carry the two bias corrections."""
    (first, second), gradient = ADAM_DECAYS, ops.scaled(gradient, factor)
    mean = first * mean + (1 - first) * gradient
    square = second * square + (1 - second) * gradient * gradient
    spread = ops.namespace(square).sqrt(square * boost) + ADAM_EPSILON
    return weights - rate * mean / spread, mean, square
