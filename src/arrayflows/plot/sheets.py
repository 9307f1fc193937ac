"""A grid of images."""

import math
from typing import Any

import numpy as np

from arrayflows import checks
from arrayflows.plot.canvas import Axes, axes_or_new, checked_limits, numbers

# With a value above this, images are taken to be from 0 to 255 and not from 0 to 1.
BRIGHTEST_UNIT = 2.0


def images(
    images: Any,
    *,
    columns: int | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw images side by side, row by row, all on one scale of brightness.

    Args:
        images: Shape `(count, height, width)`, or with a last axis of 1 or 3 channels.
        columns: Images in a row; by default the grid is about square.
        limits: The values of black and white; by default (0, 255), or (0, 1) if no
            value is above 2. Values beyond are clipped.
        ax: Where to draw. It is returned.

    >>> af.plot.images(np.zeros((6, 8, 8)), columns=3).images[0].get_size()
    (17, 26)
    """
    x = numbers(images, "images")
    if not x.size or not (x.ndim == 3 or (x.ndim == 4 and x.shape[-1] in (1, 3))):
        raise ValueError(
            "images must have shape (count, height, width), or a further axis of "
            f"1 or 3 channels, but has shape {x.shape}."
        )
    count, height, width = x.shape[:3]
    square = math.ceil(count**0.5)
    columns = square if columns is None else checks.count(columns, "columns")
    if limits is None:
        limits = 0, 255 if (x > BRIGHTEST_UNIT).any() else 1
    ((black, white),) = checked_limits(limits, 1)
    shades = (x.reshape(count, height, width, -1) - black) / (white - black)

    rows, gap = math.ceil(count / columns), max(1, max(height, width) // 16)
    tiles = np.zeros((rows * columns, height + gap, width + gap, 4))  # transparent
    tiles[:count, :height, :width, :3] = np.nan_to_num(shades).clip(0, 1)
    tiles[:count, :height, :width, 3] = ~np.isnan(shades).any(axis=-1)
    sheet = tiles.reshape(rows, columns, *tiles.shape[1:]).swapaxes(1, 2)
    sheet = sheet.reshape(rows * (height + gap), -1, 4)[:-gap, :-gap]
    inches = min(0.8 * max(rows, columns) + 1, 7) / max(sheet.shape[:2])
    ax = axes_or_new(ax, (inches * sheet.shape[1], inches * sheet.shape[0]))
    ax.imshow(sheet, interpolation="nearest", origin="upper", aspect="equal")
    ax.set_axis_off()
    return ax
