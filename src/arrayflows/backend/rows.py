"""Running a row-wise program on chunks that fit in cache."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

# The sizes of arrays: in a chunk that should stay in cache, in a block that bounds
# the memory of a large call, and in either on a GPU.
CACHE_ENTRIES = 2**19
HOST_ENTRIES = 2**23
GPU_ENTRIES = 2**27


def chunk_rows(width: int, entries: int = CACHE_ENTRIES) -> int:
    """The power of two of rows that gives an array of about `entries` entries."""
    rows = max(entries // max(width, 1), 1)
    return 1 << round(math.log2(rows))


def round_up(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def row_work(weights: Sequence[Any], width: int) -> int:
    """Roughly the multiplications for one row, whose largest array has `width`."""
    return max(sum([math.prod(x.shape) for x in weights]), 32 * width)


def block_ends(shape: Sequence[int], entries: int) -> list[tuple[int, int]]:
    """Divide the first axis into blocks of about `entries` entries."""
    rows, size = shape[0], chunk_rows(math.prod(shape[1:]), entries)
    return [(start, min(start + size, rows)) for start in range(0, rows, size)]


def cut(x: Any, start: int, stop: int) -> Any:
    """Take some rows of an input, unless all rows share it."""
    return x if x is None or x.shape[0] == 1 else x[start:stop, ...]


def in_turn(task: Callable[[int], object], items: Iterable[int]) -> None:
    """Call `task` on each item, in this thread."""
    for item in items:
        task(item)


def map_chunks(
    xp: Any,
    program: Callable[..., tuple[Any, ...]],
    fixed: tuple[Any, ...],
    inputs: Sequence[Any],
    size: int,
    for_each: Callable[[Callable[[int], None], range], None] = in_turn,
) -> tuple[Any, ...]:
    """Apply `program` to successive chunks of `size` rows, filling one set of outputs.

    An input of a single row serves every chunk.
    """
    rows = inputs[0].shape[0]
    if rows <= size:
        return program(fixed, *inputs)

    outputs: list[Any] = []
    allocating = threading.Lock()

    def fill(start: int) -> None:
        # The last chunk overlaps its neighbour, so that all chunks have one shape.
        begin = min(start, rows - size)
        stop = begin + size
        parts = program(fixed, *[cut(x, begin, stop) for x in inputs])
        with allocating:
            if not outputs:
                outputs.extend(_allocate(xp, parts, rows))
        for output, part in zip(outputs, parts, strict=True):
            output[start:stop, ...] = part[start - begin :, ...]

    for_each(fill, range(0, rows, size))
    return tuple(outputs)


def join_blocks(
    xp: Any, blocks: Iterable[tuple[Any, ...]], rows: int
) -> tuple[Any, ...]:
    """Write successive blocks of rows into one set of outputs."""
    outputs: list[Any] = []
    start = 0
    for parts in blocks:
        outputs, stop = outputs or _allocate(xp, parts, rows), start + parts[0].shape[0]
        for output, part in zip(outputs, parts, strict=True):
            output[start:stop, ...] = part
        start = stop
    return tuple(outputs)


def _allocate(xp: Any, parts: Sequence[Any], rows: int) -> list[Any]:
    return [
        xp.empty((rows, *x.shape[1:]), dtype=x.dtype, device=x.device) for x in parts
    ]
