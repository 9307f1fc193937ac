"""Dealing data into batches that all have one shape."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array
from arrayflows.backend.group import Group
from arrayflows.backend.rows import round_up
from arrayflows.backend.transfer import transfer
from arrayflows.placement import Place
from arrayflows.training.data import BLOCK_ENTRIES, Data, block_rows
from arrayflows.training.rows import Rows, workplace

# Batches are gathered and handed to the backend this many at a time.
BUNDLE = 16


class Source(Protocol):
    """Supplies an objective's arguments, for the same number of steps in each epoch."""

    steps: int

    def epoch(self, number: int) -> Iterator[tuple[Array | None, ...]]:
        """Yield an epoch's batches: the same for the same number, so it can resume."""


class Batches:
    """Shuffled batches `(x, context, weights)`, filled up with rows of no weight.

    Weights are scaled over all the data, in all processes, so that a batch's
    weighted sum estimates the weighted mean. An epoch's sums average to it exactly.
    """

    def __init__(
        self, data: Data, batch_size: int, seed: int, device: str | None, group: Group
    ) -> None:
        counts, weights = group.gather([data.summary.rows, data.summary.weight]).T
        total = int(counts.sum())
        # Small data sets of different lengths share a shape, and so a compiled step.
        batch_size = min(batch_size, max(256, round_up(total)))
        own = math.ceil(batch_size * int(counts.max()) / total)
        self.steps = math.ceil(total / batch_size)
        self.size = math.ceil(own / group.devices) * group.devices
        self._unit = float(weights.sum()) / self.steps
        self._data, self.seed = data, (seed, group.rank)
        self.home = Place(group.backend, device)
        self._store = workplace(*self.home)
        self._whole = None if data.whole is None else self._stored(data.whole)

    def epoch(self, number: int) -> Iterator[tuple[Array | None, ...]]:
        """Yield an epoch's batches, as any `Source` does."""
        rng = np.random.default_rng([*self.seed, number])
        blocks = (
            self._blocks(rng) if self._whole is None else [(self._whole, self.steps)]
        )
        for rows, steps in blocks:
            yield from self._deal(rows, steps, int(rng.integers(2**31)))

    def _stored(self, rows: Rows) -> Rows:
        if rows.weights is not None:
            rows = rows._replace(weights=rows.weights / self._unit)
        cast = rows._replace(x=None).map(
            lambda part: transfer(part, *self._store, self._data.form.dtype)
        )
        return cast._replace(x=transfer(rows.x, *self._store))  # it may be pixels

    def _blocks(self, rng: np.random.Generator) -> Iterator[tuple[Rows, int]]:
        """Regroup a stream into blocks, each with the number of steps that it is for.

        A stream that turns out shorter than when it was counted is begun again.
        """
        count = self._data.summary.rows
        parts = itertools.chain.from_iterable(
            map(self._data.read, itertools.repeat(rng))
        )
        pool = [next(parts)]
        span = max(1, block_rows(pool[0]) // self.size)
        for first in range(0, self.steps, span):
            last = min(first + span, self.steps)
            wanted = max(1, last * count // self.steps - first * count // self.steps)
            held = pool[0].length
            while held < wanted:
                pool.append(next(parts))
                held += pool[-1].length
            rows = Rows.joined(pool)
            pool = [rows.slice(wanted, held)]
            yield self._stored(rows.slice(0, wanted)), last - first

    def _deal(self, rows: Rows, steps: int, seed: int) -> Iterator[tuple[Array, ...]]:
        """Deal shuffled rows round the batches like cards, so all get a fair share."""
        store, device = self._store
        xp, size, length = store.xp, self.size, rows.length
        dtype = getattr(xp, self._data.form.dtype)
        entries = size * math.prod(rows.x.shape[1:])
        bundle = max(1, min(BUNDLE, BLOCK_ENTRIES // entries))
        order = store.random(seed, device).permutation(length)
        turns = xp.arange(bundle, device=order.device)[:, None]
        rounds = xp.arange(size, device=order.device) * steps
        for first in range(0, steps, bundle):
            places = xp.reshape(turns + first + rounds, (-1,))
            real = places < length
            indices = xp.take(order, xp.where(real, places, first % length))
            x, context, weights = rows.map(partial(_take, indices))
            scale = 1 / self._unit if weights is None else weights
            bundled = Rows(x, context, xp.astype(real, dtype) * scale)
            columns = [self._unbundle(part, bundle) for part in bundled]
            yield from itertools.islice(zip(*columns, strict=True), steps - first)

    def _unbundle(self, part: Array | None, bundle: int) -> Any:
        if part is None:
            return [None] * bundle
        part = ops.reshape(part, (bundle, self.size, *part.shape[1:]))
        return self.home.backend.xp.unstack(transfer(part, *self.home))


def _take(indices: Array, part: Array) -> Array:
    return ops.namespace(part).take(part, indices, axis=0)
