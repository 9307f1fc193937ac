"""Looking at the rows: a fair sample of them, and those to hold out."""

import math
from typing import NamedTuple

import numpy as np

from arrayflows.estimation.noise import MASS_SHARE
from arrayflows.training.data import Data, hashes_of

SAMPLE_ROWS, SAMPLE_ENTRIES = 2**16, 2**22


class Sample(NamedTuple):
    """Rows in float64, drawn in proportion to their weights, so that they need none.

    Attributes:
        context: Has no columns if there is no context.
        origins: The number of the row that each is a copy of.
    """

    x: np.ndarray
    context: np.ndarray
    origins: np.ndarray

    @property
    def distinct(self) -> np.ndarray:
        """The rows of x, without the copies that weights have made."""
        return self.x[np.unique(self.origins, return_index=True)[1]]


def sample_of(data: Data) -> Sample:
    """Take rows at even steps through the total weight: all, if they are few."""
    width = data.form.shape[0] + (data.form.context_size or 0)
    count = min(data.summary.rows, SAMPLE_ROWS, max(SAMPLE_ENTRIES // width, 2**10))
    # Each step has its own offset, or a table that repeats could fall into step.
    offsets = np.random.default_rng(0).uniform(0.01, 0.99, count)
    marks, start, below, parts = (np.arange(count) + offsets) / count, 0, 0.0, []
    for rows in data.blocks():
        weights = np.ones(rows.length) if rows.weights is None else rows.weights
        totals = below + np.cumsum(weights / data.summary.weight)
        own = marks[(marks >= below) & (marks < totals[-1])]
        chosen = np.searchsorted(totals, own, side="right")
        context = rows.x[:, :0] if rows.context is None else rows.context
        parts.append((rows.x[chosen], context[chosen], start + chosen))
        start, below = start + rows.length, totals[-1]
    x, context, origins = map(np.concatenate, zip(*parts, strict=True))
    return Sample(x.astype(np.float64), context.astype(np.float64), origins)


def effective_rows(data: Data) -> float:
    """(Σw)² / Σw²: how many rows of equal weight would say as much."""
    total = data.summary.weight
    squares = [
        rows.length / total**2
        if rows.weights is None
        else np.sum((rows.weights / total) ** 2)
        for rows in data.blocks()
    ]
    return round(1 / math.fsum(squares), 3)


def spreads_of(x: np.ndarray) -> np.ndarray:
    """Each column's standard deviation if it were normal, whatever its tails.

    Rows on the median are left out, so a point mass there does not make it zero.
    """

    def spread(column: np.ndarray) -> float:
        median = np.median(column)
        distances = abs(column[column != median] - median)
        return (
            np.quantile(distances, 0.8) / 1.28
            if distances.size
            else max(abs(median), 1)
        )

    return np.array([spread(column) for column in x.T])


def hold_out(data: Data, share: float, seed: int, on_grids: bool) -> tuple[Data, Data]:
    """Split rows in memory. Returns the rest, and about that share of them.

    Copies of a row, as from a Markov chain or a bootstrap, stay together, or held-out
    rows would reward memorising. Not so in a table `on_grids`, or for a point mass.
    """
    assert data.whole is not None
    keys = np.concatenate(
        [hashes_of(rows._replace(weights=None), 0) for rows in data.blocks()]
    )
    _, first, group, sizes = np.unique(keys, True, True, True)
    alone = on_grids | (sizes[group] > max(MASS_SHARE * len(keys), 20))
    leaders = np.where(alone, np.arange(len(keys)), first[group])
    distinct = np.random.default_rng(seed).permutation(np.unique(leaders))
    held = np.isin(leaders, distinct[: math.ceil(share * len(distinct))])
    sides = [data.whole.take(np.flatnonzero(side)) for side in (~held, held)]
    return Data.of(data.form, sides[0]), Data.of(data.form, sides[1])
