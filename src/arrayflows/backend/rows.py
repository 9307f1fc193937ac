"""Running a row-wise program on chunks that fit in cache."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

CACHE_ENTRIES = 2**18
GPU_ENTRIES = 2**27


def chunk_rows(width: int, entries: int = CACHE_ENTRIES) -> int:
    """The power of two of rows that gives an array of about `entries` entries."""
    return 1 << max(entries // max(width, 1), 1).bit_length() - 1 + (width > 256)


def in_turn(task: Callable[[int], None], items: Iterable[int]) -> None:
    """Call `task` on each item, in this thread."""
    for item in items:
        task(item)


def map_chunks(
    xp: Any,
    program: Callable[..., tuple[Any, ...]],
    fixed: tuple[Any, ...],
    inputs: Sequence[Any],
    width: int,
    entries: int = CACHE_ENTRIES,
    for_each: Callable[[Callable[[int], None], range], None] = in_turn,
) -> tuple[Any, ...]:
    """Apply `program` to successive chunks of rows, filling one set of outputs."""
    rows, size = inputs[0].shape[0], chunk_rows(width, entries)
    if rows <= size:
        return program(fixed, *inputs)

    def evaluate(chunk: slice) -> tuple[Any, ...]:
        return program(fixed, *(x if x is None else x[chunk, ...] for x in inputs))

    def fill(start: int) -> None:
        # The last chunk overlaps its neighbour, so that all chunks have one shape.
        begin = min(start, rows - size)
        chunk = slice(begin, begin + size)
        for output, part in zip(outputs, evaluate(chunk), strict=True):
            output[start : chunk.stop, ...] = part[start - begin :, ...]

    first = evaluate(slice(0, size))
    outputs = tuple(
        xp.empty((rows, *part.shape[1:]), dtype=part.dtype, device=part.device)
        for part in first
    )
    for output, part in zip(outputs, first, strict=True):
        output[:size, ...] = part
    for_each(fill, range(size, rows, size))
    return outputs
