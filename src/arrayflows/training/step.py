"""One step of training, compiled, on a flat vector of weights."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from arrayflows import ops
from arrayflows.backend import Array, Backend, Program, Shape, is_array
from arrayflows.params import parameters
from arrayflows.placement import home_of
from arrayflows.tree import Module, Structure, flatten, walk

# Called as objective(module, *batch). Returns the loss, a scalar.
Objective = Callable[..., Array]


class State(NamedTuple):
    """What training changes. All of it stays on the device.

    Attributes:
        weights: Every trainable array, flattened and joined.
        mean, square: Adam's two moments.
        count: The steps taken.
        loss: The sum of their losses.
        skipped: How many more changed nothing, as their loss or gradient was not finite.
    """

    weights: Array
    mean: Array
    square: Array
    count: Array
    loss: Array
    skipped: Array


class _Layout(NamedTuple):
    """Where a module's arrays lie: the shape of a trainable one, None for a fixed one."""

    structure: Structure
    shapes: tuple[Shape | None, ...]

    def unravel(self, weights: Array) -> list[Array]:
        arrays, start = [], 0
        for shape in self.shapes:
            if shape is not None:
                stop = start + math.prod(shape)
                arrays.append(ops.reshape(weights[start:stop], shape))
                start = stop
        return arrays

    def build(self, trainable: list[Array], fixed: tuple[Array, ...]) -> Any:
        sources = iter(trainable), iter(fixed)
        return self.structure.build(
            [next(sources[shape is None]) for shape in self.shapes]
        )


def _ravel(arrays: list[Array]) -> Array:
    flat = [ops.reshape(x, (math.prod(x.shape),)) for x in arrays]
    return ops.namespace(flat[0]).concat(flat)


class Stepper:
    """Minimises an objective over a module's parameters with clipped Adam steps."""

    def __init__(self, module: Module, objective: Objective, max_norm: float) -> None:
        self.backend, trainable = home_of(module).backend, parameters(module)
        leaves = [(path, x) for path, x in walk(module) if is_array(x)]
        shapes = [tuple(x.shape) if path in trainable else None for path, x in leaves]
        self._layout = _Layout(flatten(module).structure, tuple(shapes))
        self._fixed = tuple([x for path, x in leaves if path not in trainable])
        self._trainable = list(trainable.values())
        make = _step if self._layout.structure.opaque else _compiled_step
        self._step = make(self.backend, self._layout, objective, max_norm)

    def start(self) -> State:
        """The state before the first step."""
        weights = self.backend.stop_gradient(_ravel(self._trainable))
        zeros = self.backend.xp.zeros_like
        return State(
            weights,
            zeros(weights),
            zeros(weights),
            *[zeros(weights[0]) for _ in range(3)],
        )

    def step(self, state: State, learning_rate: float, *batch: Array | None) -> State:
        """Take one step, without waiting for the device."""
        rate = self.backend.scalar(learning_rate, state.weights)
        return State(*self._step(self._fixed, *state, rate, *batch))

    def module(self, weights: Array) -> Any:
        """The module that holds these weights."""
        return self._layout.build(self._layout.unravel(weights), self._fixed)


def _step(
    backend: Backend, layout: _Layout, objective: Objective, max_norm: float
) -> Program:
    xp = backend.xp

    def step(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        state, (rate, *batch) = State(*inputs[:6]), inputs[6:]
        loss, gradients = backend.value_and_grad(
            lambda trainable: objective(layout.build(trainable, fixed), *batch),
            layout.unravel(state.weights),
        )
        gradient = _ravel(gradients)
        norm = xp.sqrt(gradient @ gradient)
        finite = xp.isfinite(loss) & xp.isfinite(norm)
        taken = xp.astype(finite, norm.dtype)
        factor = xp.where(
            finite, max_norm / xp.where(norm > max_norm, norm, max_norm), 0.0
        )
        (gradient,) = backend.elementwise(
            _scaled, (gradient, factor), (False, False), ()
        )
        moved = backend.adam(
            state.weights,
            gradient,
            state.mean,
            state.square,
            state.count + 1,
            rate * taken,
        )
        total = state.loss + xp.where(finite, ops.astype(loss, norm.dtype), 0.0)
        return State(*moved, state.count + taken, total, state.skipped + (1 - taken))

    return step


def _scaled(gradient: Array, factor: Array) -> tuple[Array]:
    """A factor of zero clears even a NaN."""
    return (ops.namespace(gradient).where(factor > 0, gradient * factor, 0.0),)


@lru_cache(maxsize=64)
def _compiled_step(backend: Backend, *arguments: Any) -> Program:
    return backend.compile(_step(backend, *arguments))
