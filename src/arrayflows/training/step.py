"""One step of training, compiled, on a flat vector of weights."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from arrayflows import ops
from arrayflows.backend import Array, Program, Shape, is_array
from arrayflows.backend.group import Group
from arrayflows.backend.rows import row_work
from arrayflows.backend.transfer import to_host
from arrayflows.execution import widest_layer
from arrayflows.params import parameters
from arrayflows.structure import Structure, flatten
from arrayflows.training.opaque import refuse_outside_weights
from arrayflows.training.pieces import in_pieces
from arrayflows.tree import Module, walk

# Called as objective(module, *batch). Returns the loss, a scalar.
Objective = Callable[..., Array]


class State(NamedTuple):
    """What training changes. All of it stays on the device.

    Attributes:
        weights: Every trainable array, flattened and joined.
        mean, square: Adam's two moments.
        count: The steps taken.
        loss: The sum of their losses, since it was last collected.
        skipped: Likewise, those left out as their loss or gradient was not finite.
        average: The running average of the weights, if one is kept.
    """

    weights: Array
    mean: Array
    square: Array
    count: Array
    loss: Array
    skipped: Array
    average: Array | None = None

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The fields that are in use."""
        return self[:-1] if self.average is None else self[:]

    @property
    def offered(self) -> Array:
        """The weights to validate and to return."""
        return self.weights if self.average is None else self.average


class Smoothing(NamedTuple):
    """What holds the weights back, as `fit` describes it. Zero leaves a part out."""

    l2: float = 0.0
    weight_decay: float = 0.0
    average: int = 0


class _Layout(NamedTuple):
    """A module's arrays: the shape of each trainable one, None for a fixed one."""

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


class _Programs(NamedTuple):
    """Each is called as `program(fixed, *inputs)`."""

    start: Program
    step: Program
    add_loss: Program
    unravel: Program


class Stepper:
    """Minimises an objective over a module's parameters with clipped Adam steps.

    In a group, the loss is the sum of the objective over all devices. An objective
    that is a sum over so many `rows` is taken in several pieces, where that pays.
    """

    def __init__(
        self,
        module: Module,
        objective: Objective,
        max_norm: float,
        group: Group,
        rows: int = 1,
        smoothing: Smoothing = Smoothing(),  # noqa: B008
    ) -> None:
        refuse_outside_weights(module)
        if not (trainable := parameters(module)):
            raise ValueError(
                f"This {type(module).__name__} has no trainable parameters to fit."
            )
        self.group = group
        leaves = [(path, x) for path, x in walk(module) if is_array(x)]
        shapes = [tuple(x.shape) if path in trainable else None for path, x in leaves]
        self._layout = _Layout(flatten(module).structure, tuple(shapes))
        self._fixed = tuple([x for path, x in leaves if path not in trainable])
        self._shared = tuple(map(group.share, self._fixed))
        opaque = self._layout.structure.opaque
        make = _programs if opaque else _cached_programs
        sizes = flatten(module).leaves, widest_layer(module)
        # A user's function keeps whatever threads it would have.
        self._alone = partial(
            group.backend.alone, 0 if opaque else rows * row_work(*sizes)
        )
        pieces = group.backend.count_pieces(rows, *sizes)
        self._run = make(group, self._layout, objective, max_norm, pieces, smoothing)
        arrays = map(group.backend.stop_gradient, trainable.values())
        self._first = State(*self._run.start((), *arrays))

    def start(self) -> State:
        """The state before the first step."""
        return State(*map(self.group.share, self._first.arrays))

    def step(self, state: State, learning_rate: float, *batch: Array | None) -> State:
        """Take one step, without waiting for the device."""
        rate = self.group.backend.scalar(learning_rate, state.weights)
        with self._alone():
            return State(*self._run.step(self._shared, *state.arrays, rate, *batch))

    def collect(self, state: State) -> tuple[State, float, int]:
        """Wait for the device, and take the loss and skipped steps out of a state."""
        zero = self.group.share(self._first.loss)
        loss, skipped = [
            to_host(self.group.local(x)) for x in (state.loss, state.skipped)
        ]
        return state._replace(loss=zero, skipped=zero), float(loss), int(skipped)

    def total_loss(self, weights: Array, batches: Iterable[tuple[Any, ...]]) -> float:
        """Add up the objective over these batches, and those of the other processes."""
        weights, total = self.group.local(weights), self._first.loss
        for batch in batches:
            with self._alone():
                (total,) = self._run.add_loss(self._fixed, weights, total, *batch)
        return float(self.group.gather(float(total)).sum())

    def module(self, weights: Array) -> Any:
        """The module that holds these weights."""
        trainable = self._run.unravel((), self.group.local(weights))
        return self._layout.build(list(trainable), self._fixed)


def _programs(
    group: Group,
    layout: _Layout,
    objective: Objective,
    max_norm: float,
    pieces: int,
    smoothing: Smoothing,
) -> _Programs:
    backend, xp = group.backend, group.backend.xp
    # A step's inputs before the batch are the arrays of the state, and the rate.
    shared = len(State._fields) + bool(smoothing.average)

    def start(_: tuple[()], *trainable: Array) -> tuple[Array, ...]:
        weights = _ravel(list(trainable))
        mean, square = [xp.zeros_like(weights) for _ in range(2)]
        count, loss, skipped = [xp.zeros_like(weights[0]) for _ in range(3)]
        average = weights + 0.0 if smoothing.average else None
        return State(weights, mean, square, count, loss, skipped, average).arrays

    def descend(
        fixed: tuple[Array, ...], weights: Array, *batch: Array
    ) -> tuple[Array, Array]:
        loss, gradients = backend.value_and_grad(
            lambda trainable: objective(layout.build(trainable, fixed), *batch),
            layout.unravel(weights),
        )
        return loss, _ravel(gradients)

    def update(loss: Array, gradient: Array, *inputs: Array) -> tuple[Array, ...]:
        state, rate = State(*inputs[:-1]), inputs[-1]
        if smoothing.l2:
            gradient = gradient + 2 * smoothing.l2 * state.weights
        norm = xp.sqrt(gradient @ gradient)
        finite = xp.isfinite(loss) & xp.isfinite(norm)
        taken = xp.astype(finite, norm.dtype)
        factor = xp.where(
            finite, max_norm / xp.where(norm > max_norm, norm, max_norm), 0.0
        )
        weights, rate = state.weights, rate * taken
        if smoothing.weight_decay:  # Loshchilov and Hutter 2019
            weights = weights * (1 - smoothing.weight_decay * rate)
        moved = backend.adam(
            weights, gradient, state.mean, state.square, state.count + 1, rate, factor
        )
        total = state.loss + xp.where(finite, ops.astype(loss, norm.dtype), 0.0)
        result = *moved, state.count + taken, total, state.skipped + (1 - taken)
        if not smoothing.average:
            return result
        # The window starts short, so that the initial weights are soon forgotten.
        window = 1 + state.count / 8
        share = taken / xp.where(window < smoothing.average, window, smoothing.average)
        operands = state.average, moved[0], share
        return *result, *backend.elementwise(_towards, operands, (False,) * 3, ())

    def step(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        return update(*descend(fixed, inputs[0], *inputs[shared:]), *inputs[:shared])

    def step_together(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        loss, gradient = descend(fixed, inputs[0], *inputs[shared:])
        # One exchange: with two, devices that lose a peer fall out of step, and abort.
        total = group.sum(_ravel([gradient, ops.astype(loss, gradient.dtype)]))
        return update(total[-1], total[:-1], *inputs[:shared])

    def add_loss(
        fixed: tuple[Array, ...], weights: Array, total: Array, *batch: Array
    ) -> tuple[Array]:
        loss = objective(layout.build(layout.unravel(weights), fixed), *batch)
        return (total + ops.astype(loss, total.dtype),)

    def unravel(_: tuple[()], weights: Array) -> tuple[Array, ...]:
        return tuple(layout.unravel(weights))

    # A user's function is run as written, unless devices must share the work.
    opaque, alone = layout.structure.opaque, group == Group(backend)
    prepare = (lambda f: partial(backend.call, f)) if opaque else backend.compile
    if not alone:
        stepping = group.compile(step_together, shared)
    elif pieces > 1 and not opaque:
        stepping = in_pieces(backend, descend, update, shared, pieces)
    else:
        stepping = prepare(step)
    return _Programs(prepare(start), stepping, prepare(add_loss), prepare(unravel))


_cached_programs = lru_cache(maxsize=64)(_programs)


def _towards(average: Array, weights: Array, share: Array) -> tuple[Array]:
    return (average + share * (weights - average),)
