"""The corner plot."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from arrayflows import checks
from arrayflows.distributions.base import Distribution
from arrayflows.frames import Names, names_of, read_table
from arrayflows.plot.canvas import (
    GREY,
    Axes,
    axis_labels,
    checked_limits,
    extent,
    mass_levels,
    numbers,
    pyplot,
    round_ticks,
)

DRAWS = 100_000
MASSES = (0.5, 0.8, 0.95)
# A panel shows no more points than this. More samples than this become contours.
POINTS = 3000
CELLS = 128
WIDEST = 20


def corner(
    data: Any,
    samples: Any = None,
    *,
    names: Sequence[str] | None = None,
    columns: Sequence[int | str] | None = None,
    labels: tuple[str, str] = ("Data", "Flow"),
    limits: Any = None,
    bins: int = 30,
    axes: Any = None,
) -> np.ndarray:
    """Draw every column's histogram and every pair of columns, for data and samples.

    Data is grey. Samples are points too, or if there are over 3,000, contours that
    hold 50, 80 and 95% of them. Rows that are not finite are left out.

    Args:
        data: Shape `(rows, D)`: an array or a data frame.
        samples: Likewise, or a flow to draw from. Column names are matched.
        names: D labels, which may hold mathtext; by default the column names of the
            frame or the flow, as they are.
        columns: Which to show, by position or name; by default all.
        labels: For the legend.
        limits: `(low, high)` for each column shown; by default its bulk.
        bins: In each histogram.
        axes: A square array of axes, one row for each column shown. It is returned.

    >>> x = np.random.default_rng(0).normal(size=(500, 3))
    >>> af.plot.corner(x, af.NSF(3), names=["a", "b", "c"]).shape
    (3, 3)
    """
    bins = checks.count(bins, "bins")
    tables, known = _tables(data, samples)
    titles = axis_labels(names, known, tables[0].shape[1])
    shown = _positions(columns, titles, known)
    tables = [
        _finite(x[:, shown], name)
        for x, name in zip(tables, ("data", "samples"), strict=False)
    ]
    ranges = _ranges(tables) if limits is None else checked_limits(limits, len(shown))
    axes = _grid(axes, len(shown))

    for row, column in product(range(len(shown)), repeat=2):
        ax, pair = axes[row, column], [column, row]
        if column > row:
            ax.set_axis_off()
            continue
        if column == row:
            steps = _histograms(ax, [x[:, row] for x in tables], ranges[row], bins)
        else:
            _pairs(ax, [x[:, pair] for x in tables], ranges[pair])
            ax.set_ylim(ranges[row])
            ax.yaxis.set_major_locator(round_ticks(4, min_n_ticks=3))
            ax.tick_params(labelleft=column == 0)
            ax.set_ylabel("" if column else titles[shown[row]])
        last = row == len(shown) - 1
        ax.set_xlim(ranges[column])
        ax.xaxis.set_major_locator(round_ticks(4, min_n_ticks=3))
        ax.tick_params(labelbottom=last, labelsize="small")
        ax.set_xlabel(titles[shown[column]] if last else "")
        ax.xaxis.get_offset_text().set(visible=last, size="small")
        ax.yaxis.get_offset_text().set(visible=column == 0, size="small")
        ax.spines[["top", "right"]].set_visible(False)
    if samples is not None:
        axes[0, -1].legend(steps, labels, loc="upper right", frameon=False)
    axes[0, 0].figure.align_labels(axes[np.tril_indices(len(shown))])
    return axes


def _tables(data: Any, samples: Any) -> tuple[list[np.ndarray], Names]:
    """Both as matrices with their columns in one order, and the names of those."""
    if isinstance(samples, Distribution):
        if samples.context_size:
            raise ValueError(
                "samples is a conditional flow; pass flow.sample(n, context) instead."
            )
        known = samples.columns or names_of(data)
        samples = samples.sample(DRAWS, rng=0)
    else:
        known = names_of(data) or names_of(samples)
    tables = [_matrix(data, "data", known)]
    if samples is not None:
        tables.append(_matrix(samples, "samples", known))
    if len(set(widths := [x.shape[1] for x in tables])) > 1:
        raise ValueError(f"data has {widths[0]} columns, but samples has {widths[1]}.")
    return tables, known


def _matrix(table: Any, name: str, known: Names) -> np.ndarray:
    x = numbers(read_table(table, name, known), name)
    if x.ndim not in (1, 2) or not x.size:
        raise ValueError(f"{name} must have shape (rows, columns), not {x.shape}.")
    return x.reshape(len(x), -1)


def _finite(x: np.ndarray, name: str) -> np.ndarray:
    if not (finite := np.isfinite(x).all(axis=1)).any():
        raise ValueError(f"{name} has no row that is finite.")
    return x[finite]


def _positions(columns: Any, titles: list[str], known: Names) -> list[int]:
    every = range(len(titles))
    spellings = every, titles, known or ()
    places = {key: index for keys in spellings for index, key in enumerate(keys)}
    columns = [columns] if isinstance(columns, str) else columns
    columns = list(every if columns is None else columns)
    if unknown := [key for key in columns if key not in places]:
        raise ValueError(
            f"columns must be positions below {len(titles)} or among "
            f"{list(known or titles)}, not {unknown}."
        )
    if not 0 < len(columns) <= WIDEST:
        raise ValueError(
            f"A corner plot shows 1 to {WIDEST} columns, not {len(columns)}. "
            "Choose some with columns=."
        )
    return [places[key] for key in columns]


def _ranges(tables: list[np.ndarray]) -> np.ndarray:
    """Limits that hold the bulk of every table."""
    ends = np.array([[extent(x) for x in table.T] for table in tables])
    return np.stack([ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)], axis=1)


def _grid(axes: Any, count: int) -> np.ndarray:
    if axes is None:
        side = max(1.45 * count + 0.6, 3.2)
        figure = pyplot().figure(figsize=(side, side), layout="constrained")
        return figure.subplots(count, count, squeeze=False)
    if (grid := np.atleast_2d(axes)).shape != (count, count):
        raise ValueError(f"axes must have shape {(count, count)}, not {grid.shape}.")
    for ax in grid.flat:
        if not isinstance(ax, pyplot().Axes):
            raise TypeError(f"axes must hold matplotlib Axes, not {type(ax).__name__}.")
    return grid


def _histograms(ax: Axes, columns: list[np.ndarray], ends: Any, bins: int) -> list[Any]:
    if len(ax.get_shared_y_axes().get_siblings(ax)) > 1:
        # The row's scale and ticks are those of a column, not of counts.
        ax = ax.twinx()
    edges = np.linspace(ends[0], ends[1], bins + 1)
    styles = (
        {"color": GREY, "fill": True, "alpha": 0.35, "lw": 0},
        {"color": "C0", "lw": 1.4},
    )
    ax.set_yticks([])
    ax.spines[["left", "top", "right"]].set_visible(False)
    # Rows beyond the limits count, so that a flow's stray mass shows as a lack.
    heights = [np.histogram(x, edges)[0] / (len(x) * np.diff(edges)) for x in columns]
    return [
        ax.stairs(height, edges, **style)
        for height, style in zip(heights, styles, strict=False)
    ]


def _pairs(ax: Axes, tables: list[np.ndarray], ends: np.ndarray) -> None:
    _points(ax, tables[0], "0.25")
    for samples in tables[1:]:
        if len(samples) > POINTS:
            _contours(ax, samples, ends)
        else:
            _points(ax, samples, "C0")


def _points(ax: Axes, x: np.ndarray, colour: str) -> None:
    if len(x) > POINTS:  # at random, as a table may be sorted
        x = np.random.default_rng(0).choice(x, POINTS, replace=False)
    size = float(np.clip(80 / len(x) ** 0.5, 1.5, 12))
    ax.scatter(*x.T, s=size, color=colour, alpha=0.55, lw=0, rasterized=True, zorder=2)


def _contours(ax: Axes, x: np.ndarray, ends: np.ndarray) -> None:
    from scipy.ndimage import gaussian_filter  # slow to import

    counts, *edges = np.histogram2d(x[:, 0], x[:, 1], CELLS, ends)
    # Scott's rule, from the quartiles, so that a long tail blurs nothing.
    spread = np.subtract(*np.quantile(x, [0.75, 0.25], axis=0)) / 1.349
    width = len(x) ** (-1 / 6) * spread * CELLS / (ends[:, 1] - ends[:, 0])
    mass = gaussian_filter(counts / len(x), np.clip(width, 0.5, CELLS / 8)).T
    if not (levels := mass_levels(mass, MASSES)).size:
        return
    grid = *[(e[1:] + e[:-1]) / 2 for e in edges], mass
    for level in levels:
        ax.contourf(*grid, [level, 2.0], colors="C0", alpha=0.16, zorder=1)
    ax.contour(*grid, levels, colors="C0", linewidths=0.8, zorder=3)
