"""Adding noise to batches: fresh in each epoch, but the same when a fit resumes."""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from arrayflows.backend import Array, Random
from arrayflows.placement import Place
from arrayflows.training.batches import Batches
from arrayflows.training.rows import workplace

Batch = tuple[Array | None, ...]


class Stream(IntEnum):
    """Sets each use of a fit's seed apart from the others, and from the shuffling."""

    TRAINING = 1
    HELD_OUT = 2
    DROPOUT = 3


class Noisy:
    """Batches that have each passed through `with_noise`, which a subclass writes.

    Attributes:
        home: Where the batches are.
        store: Where the noise is drawn.
    """

    def __init__(self, batches: "Batches | Noisy", stream: Stream) -> None:
        self._batches, self._stream = batches, stream
        self.steps: int = batches.steps
        self.seed: tuple[int, ...] = batches.seed
        self.home: Place = batches.home
        self.store = workplace(*self.home)

    def with_noise(self, random: Random, x: Array, *rest: Array) -> Batch:
        """Return one batch with its noise, at `home`."""
        raise NotImplementedError

    def epoch(self, number: int) -> Iterator[Batch]:
        """Yield an epoch's batches, as any `Source` does."""
        backend, device = self.store
        rng = np.random.default_rng([*self.seed, self._stream, number])
        random = backend.random(int(rng.integers(2**31)), device)
        for batch in self._batches.epoch(number):
            yield self.with_noise(random, *batch)
