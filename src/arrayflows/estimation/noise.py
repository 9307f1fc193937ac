"""Noise for counts, rounded measurements and point masses, while a flow trains.

Without it, the likelihood would grow without limit as the flow collapsed onto them.
"""

from dataclasses import dataclass

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Random
from arrayflows.backend.transfer import transfer
from arrayflows.params import Const
from arrayflows.training.batches import Batches
from arrayflows.training.noisy import Batch, Noisy, Stream
from arrayflows.training.recipe import Recipe
from arrayflows.tree import Module

# A value is a point mass if it holds this share of the rows, and this many.
MASS_SHARE, MASS_ROWS = 0.01, 5
# Its noise is this wide, in units of the column's spread.
MASS_WIDTH = 0.01
# A grid finer than this share of the spread is one that no flow resolves.
FINEST_GRID = 1e-3


class Jitter(Module):
    """Uniform noise, centred on each value, that stays within the column's ends.

    Attributes:
        steps: For each column its grid's step, or zero.
        masses, widths: Shape `(K, columns)`: values that get noise of their own, and
            its widths, which are zero for the entries that only fill up.
        low, high: The ends of each column.
        periodic: 1 where noise wraps round the ends, and 0 where it is reflected.
    """

    steps: Array
    masses: Array
    widths: Array
    low: Array
    high: Array
    periodic: Array

    def covers_all(self) -> bool:
        """Whether every column has a grid or a point mass, so that rows may repeat."""
        xp = ops.namespace(self.steps)
        return bool(xp.all(self.steps + xp.sum(self.widths, axis=0) > 0))

    def __call__(self, x: Array, uniform: Array) -> Array:
        xp, low, high = ops.namespace(x), self.low, self.high
        own = xp.where(x[:, None, :] == self.masses, self.widths, 0.0)
        x = x + (self.steps + xp.sum(own, axis=1)) * (uniform - 0.5)
        inside, wraps = ops.clamp(x, low, high), self.periodic > 0
        beyond = x - inside
        wrapped = xp.where(beyond < 0, high, xp.where(beyond > 0, low, x)) + beyond
        return ops.clamp(xp.where(wraps, wrapped, inside - beyond), low, high)


def jitter_of(
    x: np.ndarray, spreads: np.ndarray, ends: np.ndarray, periodic: np.ndarray
) -> Jitter | None:
    """Find the grids and point masses of a table. None if it has neither."""
    steps, found = np.zeros(x.shape[1]), []
    for index, (column, spread) in enumerate(zip(x.T, spreads, strict=True)):
        values, counts = np.unique(column, return_counts=True)
        steps[index] = _grid_step(values, counts, spread)
        found.append(_masses(values, counts * (not steps[index]), spread))
    most = max(each.shape[1] for each in found)
    if not (most or steps.any()):
        return None
    padded = [
        np.pad(each, ((0, 0), (0, max(most, 1) - each.shape[1]))) for each in found
    ]
    arrays = steps, *np.stack(padded, axis=-1), *ends, periodic.astype(np.float64)
    return Jitter(*map(Const, arrays))


def _grid_step(values: np.ndarray, counts: np.ndarray, spread: float) -> float:
    """The step of which nearly all gaps between values are multiples, or zero."""
    gaps = np.diff(values)
    if not gaps.size or counts.max() == 1:
        return 0.0
    # Not the least gap, which a stray value such as an imputed mean would spoil.
    step = np.quantile(gaps, 0.25, method="lower")
    multiples = gaps[gaps < 8.5 * step] / step
    whole = (abs(multiples - multiples.round()) < 0.05) & (multiples > 0.5)
    fits = whole.mean() >= 0.75 and multiples.size >= gaps.size / 2
    return float(step) if fits and step > FINEST_GRID * spread else 0.0


def _masses(values: np.ndarray, counts: np.ndarray, spread: float) -> np.ndarray:
    """The point masses of a column, above the widths of their noise."""
    heavy = counts >= max(MASS_ROWS, MASS_SHARE * counts.sum())
    # Neighbours with nothing between them are levels of an uneven grid.
    gaps = np.where(heavy[:-1] & heavy[1:], np.diff(values), np.inf)
    nearest = np.minimum(np.append(np.inf, gaps), np.append(gaps, np.inf))
    widths = np.where(nearest < 2 * spread, nearest, 0.0)
    return np.stack([values, np.maximum(widths, MASS_WIDTH * spread)])[:, heavy]


class Jittered(Noisy):
    """Batches whose rows have had a `Jitter` added."""

    def __init__(self, batches: Batches, stream: Stream, jitter: Jitter) -> None:
        super().__init__(batches, stream)
        self._jitter = jitter.to(self.store.backend, device=self.store.device)

    def with_noise(self, random: Random, x: Array, *rest: Array) -> Batch:
        x = transfer(x, *self.store)
        uniform = random.uniform(tuple(x.shape), x.dtype)
        x = self.store.backend.call(self._jitter, x, uniform)
        return transfer(x, *self.home), *rest


@dataclass(frozen=True)
class JitterRecipe(Recipe):
    """Has `fit` add a flow's noise to its batches."""

    jitter: Jitter | None = None

    def source(self, batches: Batches, stream: Stream) -> Batches | Noisy:
        return Jittered(batches, stream, self.jitter) if self.jitter else batches
