"""A density in one or two dimensions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayflows import checks
from arrayflows.distributions.base import Distribution, check_distribution
from arrayflows.frames import one_context
from arrayflows.plot.canvas import (
    Axes,
    axes_or_new,
    axis_labels,
    checked_limits,
    extent,
    numbers,
)

DRAWS = 10_000


def density(
    flow: Distribution,
    context: Any = None,
    *,
    limits: Any = None,
    names: Sequence[str] | None = None,
    resolution: int = 300,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the exact density of one number as a curve, or of two as a heat map.

    Args:
        flow: Any distribution of one or two numbers.
        context: One row, for a conditional flow.
        limits: `(low, high)`, or one for each axis; by default the bulk of the mass.
        names: A label for each number; by default the flow's column names.
        resolution: Points along each axis.
        ax: Where to draw. It is returned.
        style: Passed to `plot` or `imshow`, such as `label` or `cmap`.

    >>> af.plot.density(af.Normal(0.0, 1.0), limits=(-3, 3)).get_ylabel()
    'Density'
    """
    check_distribution(flow, "flow")
    shape = flow.batch_shape + flow.event_shape
    if (count := math.prod(shape)) not in (1, 2):
        raise ValueError(
            f"flow must be a distribution of one or two numbers, but its draws have "
            f"shape {shape}. plot.corner shows more."
        )
    context = one_context(flow, context)
    if names is None and count == 1 and not flow.columns:
        names = ["$x$"]
    titles = axis_labels(names, flow.columns, count)
    if limits is None:
        draws = numbers(flow.sample(DRAWS, context, rng=0), "The flow's draws")
        limits = [extent(x) for x in draws.reshape(DRAWS, count).T]
    ends = checked_limits(limits, count)
    size = checks.count(resolution, "resolution", 2)

    shares = (np.arange(size) + 0.5) / size
    centres = [low + (high - low) * shares for low, high in ends]
    points = np.stack(np.meshgrid(*centres), axis=-1).reshape(-1, *shape)
    log_density = numbers(flow.log_prob(points, context), "The density")
    heights = np.exp(log_density.reshape(len(points), -1).sum(axis=1))
    if count == 1:
        ax = axes_or_new(ax)
        (curve,) = ax.plot(centres[0], heights, **style)
        curve.sticky_edges.y.append(0.0)
        shade = {"color": curve.get_color(), "alpha": 0.15, "lw": 0}
        ax.fill_between(centres[0], heights, **shade)
        ax.margins(x=0)
        ax.set(xlabel=titles[0], ylabel="Density")
        return ax
    own, ax = ax is None, axes_or_new(ax, (4.2, 3.3))
    style = {"cmap": "Blues", "aspect": "auto", "origin": "lower"} | style
    # `extent` ends in the bottom and the top, and `origin` says where row 0 goes.
    vertical = ends[1] if style["origin"] == "lower" else ends[1, ::-1]
    image = ax.imshow(
        heights.reshape(size, size), extent=(*ends[0], *vertical), **style
    )
    ax.set(xlabel=titles[0], ylabel=titles[1])
    if own:  # on a user's axes, a bar would take room from their layout
        ax.figure.colorbar(image, label="Density").outline.set_visible(False)
    return ax
