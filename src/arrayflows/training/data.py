"""Data sets: arrays in memory, memory maps, and iterables of batches."""

import math
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from arrayflows import ops
from arrayflows.backend import is_array
from arrayflows.backend.transfer import to_host
from arrayflows.training.rows import Form, Rows

# Data that is not in memory is read, and shuffled, a block at a time.
BLOCK_ROWS, BLOCK_ENTRIES = 2**16, 2**22
# A block of a memory map is gathered from this many places, all through the file.
STRATA = 1024


class Summary(NamedTuple):
    """The number of rows, their total weight, and the extremes of each entry of x."""

    rows: int
    weight: float
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Data:
    """Checked rows, which can be read again and again.

    Attributes:
        read: Yields all rows, in parts. Given a generator, it mixes them if it can.
        whole: All rows, if they are in memory.
        ordered: Whether `read(None)` always keeps to one order.
    """

    form: Form
    read: Callable[[np.random.Generator | None], Iterable[Rows]]
    whole: Rows | None = None
    ordered: bool = True

    @staticmethod
    def of(form: Form, rows: Rows) -> "Data":
        """Hold clean rows in memory."""
        return Data(form, lambda rng: [rows], rows)

    @cached_property
    def summary(self) -> Summary:
        """Read, and so check, every row."""
        count, weight = 0, 0.0
        low, high = np.full(self.form.shape, np.inf), np.full(self.form.shape, -np.inf)
        for rows in self.read(None):
            if rows.length:
                xp = ops.namespace(rows.x)
                count += rows.length
                weight += _total_weight(rows)
                low = np.minimum(low, to_host(xp.min(rows.x, axis=0)))
                high = np.maximum(high, to_host(xp.max(rows.x, axis=0)))
        if weight == math.inf:
            raise ValueError(
                f"{self.form.prefix}weights must have a finite sum. Divide them by the "
                "largest: their scale does not matter."
            )
        return Summary(count, weight, low, high)

    def blocks(self) -> Iterator[Rows]:
        """Yield all rows on the host, a bounded number at a time."""
        for rows in self.read(None):
            size = block_rows(rows)
            for start in range(0, rows.length, size):
                yield rows.slice(start, start + size).map(to_host)

    def split(self, fraction: float, seed: int) -> tuple["Data", "Data"]:
        """Set aside a fraction of the rows. Returns the rest, and those."""
        if (rows := self.whole) is not None:
            order = np.random.default_rng(seed).permutation(rows.length)
            held, kept = map(rows.take, np.split(order, [int(fraction * rows.length)]))
            return Data.of(self.form, kept), Data.of(self.form, held)

        # A row's own values pick its side, which needs no memory and no fixed order.
        def side(held: bool, rng: np.random.Generator | None) -> Iterator[Rows]:
            for rows in self.read(rng):
                chosen = hashes_of(rows, seed) < fraction * 2.0**64
                yield rows.take(np.flatnonzero(chosen == held))

        return (
            replace(self, read=partial(side, False)),
            replace(self, read=partial(side, True)),
        )

    def fingerprint(self) -> int:
        """A number that tells this data from any other."""
        total = count = 0
        for rows in self.blocks():
            hashes = hashes_of(rows, 0)
            if self.ordered:
                places = np.arange(count, count + rows.length, dtype=np.uint64)
                hashes = _mix(hashes + places)
            total, count = total + int(hashes.sum()), count + rows.length
        return total % 2**64


@np.errstate(over="ignore")
def _total_weight(rows: Rows) -> float:
    return float(rows.length if rows.weights is None else rows.weights.sum())


def block_rows(rows: Rows) -> int:
    """How many rows like these make a block."""
    width = sum(math.prod(part.shape[1:]) for part in rows if part is not None)
    return max(1, min(BLOCK_ROWS, BLOCK_ENTRIES // max(width, 1)))


def _mix(bits: np.ndarray) -> np.ndarray:
    """The last stage of SplitMix64, which spreads each bit over all the others."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def hashes_of(rows: Rows, seed: int) -> np.ndarray:
    """Sixty-four random-looking bits for each row, which depend on its values alone."""
    parts = [part for part in rows if part is not None]
    flat = [part.reshape(rows.length, math.prod(part.shape[1:])) for part in parts]
    bits = np.concatenate(flat, axis=1, dtype=np.float64).view(np.uint64)
    salts = _mix(np.arange(1, bits.shape[1] + 1, dtype=np.uint64)) + seed % 2**64
    return _mix(bits + salts).sum(axis=1)


def open_data(given: Rows, form: Form) -> Data:
    """Read a user's arrays, memory maps or iterable, whichever they are."""
    if _holds_batches(given.x, len(form.shape)):
        return Data(form, partial(_read_batches, given.x, form), ordered=False)
    rows = form.line_up(given)
    if rows.length > block_rows(rows) and any(map(_is_mapped, rows)):
        return Data(form, partial(_read_mapped, rows.map(to_host), form))
    return Data.of(form, form.clean(rows))


def first_batch(given: Rows, ndim: int) -> Rows:
    """The data itself, or the first batch of an iterable, as the user gave it."""
    if not _holds_batches(given.x, ndim):
        return given
    if given.context is not None or given.weights is not None:
        raise TypeError(
            "With an iterable of batches, context and weights belong in each batch: "
            "yield (x, context) or (x, context, weights), where context may be None."
        )
    return next(_batches(given.x, None))


def as_rows(batch: Any, ndim: int = 0) -> Rows:
    """Read `x`, `(x, context)` or `(x, context, weights)`."""
    several = isinstance(batch, tuple | list) and 0 < len(batch) <= 3
    return Rows(*batch) if several and _is_batch(batch[0], ndim) else Rows(batch)


def _is_batch(x: Any, ndim: int) -> bool:
    return len(getattr(x, "shape", ())) > ndim


def _holds_batches(x: Any, ndim: int) -> bool:
    """Tell an iterable of batches from a list of rows that have `ndim` axes."""
    if isinstance(x, list | tuple):
        return bool(x) and _is_batch(as_rows(x[0], ndim).x, ndim)
    plain = is_array(x) or hasattr(x, "__array__") or isinstance(x, str | range | dict)
    return not plain and (isinstance(x, Iterable) or callable(x))


def _batches(source: Any, rng: np.random.Generator | None) -> Iterator[Rows]:
    if isinstance(source, Iterator):
        raise TypeError(
            f"The data is a {type(source).__name__}, which can be read only once, but "
            "it is read to check it and then in every epoch. Pass a function that "
            "makes it afresh, such as lambda: batches(), or a list."
        )
    batches, empty = source if isinstance(source, Iterable) else source(), True
    if rng is not None and isinstance(batches, Sequence):
        batches = map(batches.__getitem__, rng.permutation(len(batches)).tolist())
    for batch in batches:
        empty = False
        yield as_rows(batch)
    if empty:
        raise ValueError(
            "The iterable gave no batches. It must start afresh each time it is read."
        )


def _read_batches(
    source: Any, form: Form, rng: np.random.Generator | None
) -> Iterator[Rows]:
    start, present = 0, None
    for batch in _batches(source, rng):
        # The copy is safe from a source that fills one buffer again and again.
        rows = form.line_up(batch).map(lambda part: to_host(part).copy())
        present = present or [part is None for part in rows]
        if present != [part is None for part in rows]:
            raise ValueError(
                f"The batch at row {start} differs from the first in whether it has "
                "a context or weights."
            )
        yield form.clean(rows, start)
        start += rows.length


def _is_mapped(x: Any) -> bool:
    while isinstance(x, np.ndarray):
        x = x.base
    return isinstance(x, mmap.mmap)


def _read_mapped(
    rows: Rows, form: Form, rng: np.random.Generator | None
) -> Iterator[Rows]:
    size = block_rows(rows)
    if rng is None:
        for start in range(0, rows.length, size):
            yield form.clean(rows.slice(start, start + size), start)
        return
    # Each block takes one short run of rows from every stratum, so it is a fair
    # sample even of a sorted file, and no list of all the rows is ever made.
    strata = min(STRATA, size)
    run = size // strata
    blocks = math.ceil(rows.length / (strata * run))
    offsets = rng.integers(blocks, size=strata)
    for block in rng.permutation(blocks):
        runs = rng.permutation(np.arange(strata) * blocks + (block + offsets) % blocks)
        indices = (runs[:, None] * run + np.arange(run)).ravel()
        yield form.clean(rows.map(itemgetter(indices[indices < rows.length])))
