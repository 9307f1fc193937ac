"""Taking a batch's gradient in pieces, so that all of its work uses every core."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from arrayflows.backend import Array, Backend, Program
from arrayflows.backend.rows import cut


def in_pieces(
    backend: Backend,
    descend: Program,
    update: Callable[..., tuple[Array, ...]],
    shared: int,
    count: int,
) -> Program:
    """Make a step for an objective that is a sum over rows.

    Args:
        descend: `descend(fixed, weights, *batch)` gives the loss and its gradient.
        update: `update(loss, gradient, *inputs)` takes the step.
        shared: How many of a step's inputs come before the batch, the weights first.
        count: The number of pieces.
    """

    def join(_: tuple[()], *inputs: Array) -> tuple[Array, ...]:
        parts = inputs[shared:]
        totals = [sum(parts[i + 2 :: 2], parts[i]) for i in range(2)]
        return update(*totals, *inputs[:shared])

    of_one, of_all = backend.compile(descend), backend.compile(join)

    def step(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        batch, rows = inputs[shared:], inputs[shared].shape[0]
        ends = list(pairwise([rows * i // count for i in range(count + 1)]))
        results: list[Any] = [None] * count

        def take(i: int) -> None:
            results[i] = of_one(fixed, inputs[0], *[cut(x, *ends[i]) for x in batch])

        backend.in_parallel(take, range(count))
        return of_all((), *inputs[:shared], *[x for each in results for x in each])

    return step
