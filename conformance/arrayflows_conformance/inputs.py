"""Inputs and parameters for the checks, the same on every run."""

from functools import cache
from typing import TypeVar

import numpy as np
from hypothesis import HealthCheck, given, settings, strategies
from hypothesis.extra.numpy import arrays

import arrayflows as af
from arrayflows.backend import Shape

M = TypeVar("M", bound=af.Module)

# Every call has this many rows, so that a backend compiles each program once.
ROWS = 32
AWKWARD_ROWS = 12
BOUND = 2.5


def points(shape: Shape, interval: af.Interval) -> np.ndarray:
    """Rows inside an interval: first the awkward ones of hypothesis, then random."""
    x = np.random.default_rng(0).uniform(-BOUND, BOUND, (ROWS, *shape))
    awkward = _awkward(shape)
    x[: len(awkward)] = awkward
    interval = on_host(interval)
    low, high = np.asarray(interval.low), np.asarray(interval.high)
    with np.errstate(invalid="ignore"):
        above, below = low + np.exp(x), high - np.exp(x)
        between = low + (high - low) / (1 + np.exp(-x))
    bounded = np.isfinite(low), np.isfinite(high)
    return np.select([bounded[0] & bounded[1], *bounded], [between, above, below], x)


def on_host(interval: af.Interval) -> af.Interval:
    """The same interval, with NumPy arrays for any ends that are arrays."""
    return interval.map_arrays(lambda end: af.get_backend(end).to_numpy(end))


@cache
def _awkward(shape: Shape) -> list[np.ndarray]:
    rows = []

    @settings(
        max_examples=AWKWARD_ROWS,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(arrays(np.float64, shape, elements=strategies.floats(-BOUND, BOUND)))
    def collect(row: np.ndarray) -> None:
        rows.append(row)

    collect()
    return rows[:AWKWARD_ROWS]


def contexts(size: int | None, batch: Shape = ()) -> list[np.ndarray]:
    """The arguments after `x`: a context for each row, if there is one."""
    shape = (ROWS, *[1] * len(batch), size or 0)
    return [np.random.default_rng(1).standard_normal(shape)] if size else []


def perturbed(module: M, spread: float = 0.2, seed: int = 0) -> M:
    """A copy with noise on every parameter, since a new layer is the identity."""
    rng, values = np.random.default_rng(seed), {}
    for path, x in af.parameters(module).items():
        value = af.get_backend(x).to_numpy(x)
        values[path] = value + spread * rng.standard_normal(value.shape)
    return af.with_parameters(module, values)
