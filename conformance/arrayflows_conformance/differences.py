"""Derivatives by finite differences in float64, which share no code with a backend."""

from collections.abc import Callable, Sequence

import numpy as np

# What the results below may be off by.
ERROR = 1e-6

STEP = 1e-5
OFFSETS = np.arange(-2.0, 3.0)
FIRST = np.array([1, -8, 0, 8, -1]) / 12  # accurate to fourth order
FOURTH = np.array([1, -4, 6, -4, 1])  # mere rounding, unless there is a kink nearby

Function = Callable[..., Sequence[np.ndarray]]


def jacobians(
    function: Function, x: np.ndarray, *others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Differentiate the first result of a row-wise function in each entry of a row.

    Returns the dense Jacobians, `(rows, inputs, outputs)`, and the indices of the
    rows around which all results are smooth, so that differences can be trusted.
    """
    rows, size = len(x), x[0].size
    steps = STEP * OFFSETS[:, None, None, None] * np.eye(size)
    moved = np.reshape(x.reshape(rows, 1, size) + steps, (-1, *x.shape[1:]))
    source = np.broadcast_to(np.arange(rows)[:, None], (5, rows, size)).ravel()
    results = function(moved, *[other[source] for other in others])
    stencils = [result.reshape(5, rows, size, -1) for result in results]

    values = np.concatenate(stencils, axis=-1)
    with np.errstate(invalid="ignore"):
        roughness = np.abs(np.tensordot(FOURTH, values, 1)) / (1 + np.abs(values[2]))
        slopes = np.tensordot(FIRST, stencils[0], 1) / STEP
    smooth = np.flatnonzero(np.all(roughness < STEP * ERROR, axis=(1, 2)))
    if len(smooth) < rows / 4:
        raise AssertionError(
            f"The results are finite and smooth at only {len(smooth)} of {rows} inputs."
        )
    return slopes, smooth


def slope(function: Callable[[float], float]) -> float:
    """The derivative at zero, by a step too short to reach a kink from smooth rows."""
    step = STEP / 50
    return (function(step) - function(-step)) / (2 * step)
