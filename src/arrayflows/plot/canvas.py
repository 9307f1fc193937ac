"""What all pictures share: axes, limits, and numbers on the host."""

from typing import Any, TypeAlias

import numpy as np

from arrayflows.backend.transfer import to_host
from arrayflows.frames import Names
from arrayflows.placement import as_array

Axes: TypeAlias = Any
GREY = "0.45"
# Limits leave out this share of the values at each end, so no outlier sets the scale.
TAIL = 0.005
_TEX = {ord(sign): f"\\{sign}" for sign in "#$%&_{}"} | {
    ord("\\"): r"\textbackslash{}",
    ord("^"): r"\textasciicircum{}",
    ord("~"): r"\textasciitilde{}",
    ord("<"): r"\textless{}",
    ord(">"): r"\textgreater{}",
    ord("|"): r"\textbar{}",
}


def pyplot() -> Any:
    """Import matplotlib, or say how to get it."""
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'arrayflows.plot needs matplotlib: pip install "arrayflows[plot]"',
            name=error.name,
        ) from error
    return plt


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (4.2, 3.0)) -> Axes:
    """The given axes, untouched, or those of a new figure of this size in inches."""
    if ax is None:
        _, ax = pyplot().subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    elif not isinstance(ax, pyplot().Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def round_ticks(most: int | str, **options: Any) -> Any:
    """A locator of ticks at multiples of 1, 2 or 5, for one axis."""
    return pyplot().MaxNLocator(most, steps=[1, 2, 5, 10], **options)


def numbers(x: Any, name: str) -> np.ndarray:
    """Any backend's array, or a data frame, in NumPy's double precision."""
    return to_host(as_array(x, name)).astype(np.float64)


def extent(values: np.ndarray) -> tuple[float, float]:
    """Limits round the bulk of some values, with a margin."""
    low, high = np.quantile(values, [TAIL, 1 - TAIL]).tolist()
    margin = 0.1 * (high - low) or 0.05 * abs(low) or 0.5
    return low - margin, high + margin


def checked_limits(limits: Any, count: int) -> np.ndarray:
    """Return `(low, high)`, or one such pair for each axis, with shape `(count, 2)`."""
    pairs = numbers(limits, "limits")
    if not (
        pairs.shape in ((2,), (count, 2))
        and np.isfinite(pairs).all()
        and (pairs[..., 0] < pairs[..., 1]).all()
    ):
        raise ValueError(
            f"limits must be a finite (low, high), or {count} of them, not {limits!r}."
        )
    return np.broadcast_to(pairs, (count, 2))


def axis_labels(names: Any, known: Names, count: int) -> list[str]:
    """The user's `names`, or else the `known` ones of the data, or else x₀, x₁, …"""
    if names is not None:
        if isinstance(names, str) or len(names) != count:
            raise ValueError(f"names must be a list of {count} labels, not {names!r}.")
        return [str(name) for name in names]
    if known:
        return [_literal(name) for name in known]
    return [f"$x_{{{index}}}$" for index in range(count)]


def _literal(text: str) -> str:
    """Escape whatever the present style would take for markup."""
    style = pyplot().rcParams
    if style["text.usetex"]:
        return text.translate(_TEX)
    return text.replace("$", r"\$") if style["text.parse_math"] else text


def mass_levels(density: np.ndarray, masses: Any) -> np.ndarray:
    """The rising heights whose contours enclose these sums of a grid's cells."""
    heights = np.sort(density, axis=None)[::-1]
    places = np.searchsorted(np.cumsum(heights), masses)
    return np.unique(heights[places[places < heights.size]])
