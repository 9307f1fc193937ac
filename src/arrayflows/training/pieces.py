"""Taking a batch's gradient in pieces, so that all of its work uses every core."""

import os
from collections.abc import Callable

from arrayflows import ops
from arrayflows.backend import Array, Backend, Program
from arrayflows.backend.rows import CACHE_ENTRIES


def count_pieces(rows: int, piece_rows: int) -> int:
    """One piece for each core, if they are large enough; otherwise one in all.

    The pieces take turns with the interpreter, so more of them need to be larger.
    """
    cores = os.cpu_count() or 1
    even = cores.bit_count() == 1 and rows % cores == 0  # JAX would pad to a power of 2
    return cores if even and 2 * rows >= cores**2 * piece_rows else 1


def in_pieces(
    backend: Backend,
    descend: Callable[..., tuple[Array, Array]],
    update: Callable[..., tuple[Array, ...]],
    shared: int,
    count: int,
) -> Program:
    """Make a step on the CPU, for an objective that is a sum over rows.

    Args:
        descend: `descend(fixed, weights, *batch)` gives the loss and its gradient.
        update: `update(loss, gradient, *inputs)` takes the step.
        shared: How many of a step's inputs come before the batch, the weights first.
        count: The number of pieces.
    """

    def of_one(arrays: tuple[Array, ...], *piece: Array) -> tuple[Array, ...]:
        batch = [x if x is None else x[0, ...] for x in piece]
        return tuple([x[None, ...] for x in descend(arrays[1:], arrays[0], *batch)])

    def of_all(_: tuple[()], *inputs: Array) -> tuple[Array, ...]:
        return update(*[backend.xp.sum(x, axis=0) for x in inputs[:2]], *inputs[2:])

    of_one, of_all = backend.compile(of_one), backend.compile(of_all)

    def step(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        pieces = [
            x if x is None else ops.reshape(x, (count, len(x) // count, *x.shape[1:]))
            for x in inputs[shared:]
        ]
        # At this width, every piece is a chunk of its own.
        parts = backend.map_rows(of_one, (inputs[0], *fixed), pieces, CACHE_ENTRIES)
        return of_all((), *parts, *inputs[:shared])

    return step
