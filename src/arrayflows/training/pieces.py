"""Taking a batch's gradient in pieces, so that all of its work uses every core."""

import math
import os
from collections.abc import Callable

from arrayflows import ops
from arrayflows.backend import Array, Backend, Program
from arrayflows.backend.rows import CACHE_ENTRIES

# Each piece leaves a whole gradient in memory.
MOST_PIECES = 16


def count_pieces(backend: Backend, rows: int, piece_rows: int | None) -> int:
    """Into how many equal pieces to cut a batch, given the rows that repay a thread."""
    if piece_rows is None:
        return 1
    if not backend.interpreted:
        # Small pieces cost nothing more, and their memory is reused, not mapped anew.
        fitting = 1 << (max(4 * rows // (piece_rows + 1), 1).bit_length() - 1)
        return math.gcd(rows, fitting, MOST_PIECES)
    # These take turns with the interpreter, so more of them need to be larger.
    cores = os.cpu_count() or 1
    return cores if rows % cores == 0 and 2 * rows >= cores**2 * piece_rows else 1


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
