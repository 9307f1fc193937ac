"""How many rows a thread takes at once."""

import math
from collections.abc import Sequence

from arrayflows.backend import Array
from arrayflows.backend.rows import CACHE_ENTRIES, HOST_ENTRIES, chunk_rows
from arrayflows_numpy import native

# The size of a chunk's largest array. Python's calls need more to repay them.
ENTRIES = 2**16 if native.AVAILABLE else CACHE_ENTRIES
# A matrix product reaches its full rate at this many rows, and half of it at a few.
FULL_ROWS, FEW_ROWS = 512, 16
# The multiplications that repay waking a thread.
THREAD_WORK = 2**22


def row_work(weights: Sequence[Array], width: int) -> int:
    """Roughly the multiplications for one row, whose largest array has `width`."""
    return max(sum([x.size for x in weights]), 32 * width)


def count_chunks(rows: int, width: int, work: int) -> int:
    """Enough to stay in cache, and at least two if they repay a second thread."""
    size = max(chunk_rows(width, ENTRIES), min(FULL_ROWS, HOST_ENTRIES // 2 // width))
    worthwhile = rows * work >= 2 * THREAD_WORK and (
        rows >= 2 * FEW_ROWS or size < FEW_ROWS
    )
    return min(max(math.ceil(rows / size), 1 + worthwhile), max(rows, 1))


def chunk_size(rows: int, width: int, work: int) -> int:
    """Rows for each of some even chunks, whatever the number of threads."""
    count = count_chunks(rows, width, work)
    if count == 1:
        return rows
    if count < 32:  # so that no thread is left with a last chunk alone
        count = 1 << (count - 1).bit_length()
    size = math.ceil(rows / count)
    # Whole vectors, which also leaves few different sizes to record.
    return size if size < 4 * FEW_ROWS else FEW_ROWS * math.ceil(size / FEW_ROWS)
