"""How many rows a thread takes at once."""

import math
from collections.abc import Sequence

from arrayflows.backend import Array
from arrayflows.backend.rows import CACHE_ENTRIES, chunk_rows, round_up, row_work
from arrayflows_numpy import native

# The size of a chunk's largest array. Python's calls need more to repay them.
ENTRIES = 2**16 if native.AVAILABLE else CACHE_ENTRIES
# A matrix product reaches its full rate at this many rows, and half of it at a few.
FULL_ROWS, FEW_ROWS = 512, 16
# The multiplications that repay waking a thread.
THREAD_WORK = 2**22
# With fewer in a chunk, the threads would mostly wait for Python's lock.
CHUNK_WORK = 2**23
# Each piece of a training batch leaves a whole gradient in memory.
MOST_PIECES = 16


def chunk_size(rows: int, weights: Sequence[Array], width: int) -> int:
    """Rows for each of some even chunks, whatever the number of threads."""
    least = CHUNK_WORK // row_work(weights, width)
    count = math.ceil(rows / max(_cached_rows(weights, width), least))
    count = max(count, min(_useful_threads(rows, weights, width), 2))
    if count <= 1:
        return rows
    if count < 32:  # so that no thread is left with a last chunk alone
        count = round_up(count)
    size = math.ceil(rows / count)
    # Whole vectors, which also leaves few different sizes to record.
    return size if size < 4 * FEW_ROWS else FEW_ROWS * math.ceil(size / FEW_ROWS)


def staggered(size: int) -> int:
    """An odd number of vectors, so that a matrix's rows fall on all of the cache."""
    return size if size < 4 * FEW_ROWS else size | FEW_ROWS


def count_pieces(rows: int, weights: Sequence[Array], width: int, threads: int) -> int:
    """Carry out `Backend.count_pieces`."""
    threads = min(threads, _useful_threads(rows, weights, width))
    rounds = math.ceil(rows / _cached_rows(weights, width) / threads)
    return min(threads * rounds, rows, MOST_PIECES)


def _cached_rows(weights: Sequence[Array], width: int) -> int:
    """Few enough to stay in cache, but enough to repay reading the largest matrix."""
    entries = max([CACHE_ENTRIES // 2, *[4 * x.size for x in weights]])
    return max(chunk_rows(width, ENTRIES), min(FULL_ROWS, entries // max(width, 1)))


def _useful_threads(rows: int, weights: Sequence[Array], width: int) -> int:
    work = row_work(weights, width)
    least = FEW_ROWS if work > row_work((), width) else 1  # an image is many columns
    return max(min(rows * work // THREAD_WORK, rows // least), 1)
