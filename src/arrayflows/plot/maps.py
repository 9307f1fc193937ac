"""What a bijection does to a line or a plane."""

from typing import Any

import numpy as np

from arrayflows import checks
from arrayflows.bijections.base import Bijection
from arrayflows.frames import one_context
from arrayflows.plot.canvas import Axes, axes_or_new, checked_limits, numbers

POINTS = 400
REACH = 3.0


def bijection(
    bijection: Bijection,
    context: Any = None,
    *,
    features: int | None = None,
    limits: Any = None,
    lines: int = 21,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw `forward`: as a curve for one feature, and as a warped grid for two.

    Args:
        bijection: Such as `flow.bijection`.
        context: One row, for a conditional bijection.
        features: 1 or 2; by default the fewest that the bijection takes.
        limits: Of the input: `(low, high)`, or one for each feature; by default ±3.
            Nothing is drawn outside the domain.
        lines: In each direction of the grid.
        ax: Where to draw. It is returned.
        style: Passed to `plot`, such as `color` or `label`.

    >>> len(af.plot.bijection(af.NSF(2).bijection, lines=5).lines)
    2
    """
    if not isinstance(bijection, Bijection):
        raise TypeError(
            "bijection must be a Bijection, such as flow.bijection, "
            f"not {type(bijection).__name__}."
        )
    allowed = [count for count in (1, 2) if _takes(bijection, count)]
    if not allowed or features not in (None, *allowed):
        raise ValueError(
            f"{type(bijection).__name__} cannot be drawn with features={features}: "
            f"of 1 and 2, it takes {allowed or 'neither'}."
        )
    count, context = features or allowed[0], one_context(bijection, context)
    ends = checked_limits((-REACH, REACH) if limits is None else limits, count)
    lines = checks.count(lines, "lines", 2)

    def forward(x: np.ndarray) -> np.ndarray:
        y = bijection.forward(x.reshape(-1, count), context)
        return numbers(y, "The output").reshape(x.shape)

    if count == 1:
        ax, x = axes_or_new(ax), np.linspace(ends[0, 0], ends[0, 1], POINTS)
        ax.plot(x, forward(x), **style)
        ax.set(xlabel="$z$", ylabel="$f(z)$")
        return ax
    ax = axes_or_new(ax, (3.6, 3.5))
    for index, sizes in enumerate([(lines, POINTS), (POINTS, lines)]):
        ticks = [
            np.linspace(low, high, n)
            for (low, high), n in zip(ends, sizes, strict=True)
        ]
        grid = np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1).swapaxes(0, index)
        # A NaN after each line lifts the pen, so that a family is one artist.
        paths = np.pad(forward(grid), [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
        width = {} if {"lw", "linewidth"} & set(style) else {"lw": 0.6}
        ax.plot(*paths.reshape(-1, 2).T, **width, **style)
        style.pop("label", None)  # the two families share one entry of a legend
    ax.set(xlabel="$f(z)_0$", ylabel="$f(z)_1$")
    return ax


def _takes(bijection: Bijection, features: int) -> bool:
    try:
        return bijection.forward_shape((1, features)) == (1, features)
    except ValueError:
        return False
