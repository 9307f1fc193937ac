"""One call from a table to a fitted density."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from arrayflows.backend import Array, Backend, backend_of, get_backend, is_array
from arrayflows.backend.group import Group
from arrayflows.backend.transfer import dtype_name, is_floating
from arrayflows.flows.coupling import NSF
from arrayflows.flows.flow import Flow
from arrayflows.flows.standardise import Standardised, Units
from arrayflows.params import Const
from arrayflows.training import fit
from arrayflows.training.data import Data, first_batch, open_data
from arrayflows.training.frames import names_of, read_table, with_names
from arrayflows.training.prepare import require_spread
from arrayflows.training.rows import Form, Rows, to_host

FEWEST_ROWS = 10


def estimate_density(
    x: Any,
    *,
    context: Any = None,
    weights: Any = None,
    backend: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> Flow:
    """Fit a spline flow to a table, choosing the settings.

    Columns are standardised inside the flow, so its densities and samples are in
    the data's own units, and in its precision.

    Args:
        x: Shape `(rows, columns)` or `(rows,)`, in any form that `fit` takes.
        context: Shape `(rows, C)`, to estimate p(x | context).
        weights: Shape `(rows,)`, not negative.
        backend: Where to fit; by default the data's, or else the default backend.
        seed: For the initial weights, the held-out rows and the shuffling.
        progress: Whether to show a progress bar.

    >>> x = np.random.default_rng(0).normal(1000.0, 5.0, size=(200, 2))
    >>> flow = af.estimate_density(x, progress=False)
    >>> round(float(flow.sample(1000, rng=0).mean()), -1)
    1000.0
    """
    given = Rows(x, context, weights)
    first = first_batch(given, 1)
    data = open_data(given, form := _form_of(first))
    if data.summary.rows < FEWEST_ROWS:
        raise ValueError(
            f"x has too few rows: {data.summary.rows} that count, and a density needs "
            f"at least {FEWEST_ROWS}."
        )
    require_spread(data, Group(get_backend("numpy")))

    inner = NSF(form.shape[0], form.context_size or 0, seed=seed, backend="numpy")
    units = _units(data, "x"), _units(data, "context") if form.context_size else None
    flow = Flow(inner.base.to(dtype=form.dtype), Standardised(inner.bijection, *units))
    native = [part for part in first[:2] if _is_native(part)]
    target = get_backend(native[0] if native and backend is None else backend)
    flow = flow.to(target, device=_device(native, target))
    flow = with_names(flow, form.columns, form.context_columns)
    if (rows := data.whole) is not None:
        x, context, weights = rows
        if any(backend_of(part) is not target for part in native):
            x, context, weights = rows.map(to_host)
    flow, _ = fit(
        flow, x, context=context, weights=weights, seed=seed, progress=progress
    )
    return flow


def _is_native(x: Any) -> bool:
    return is_array(x) and not isinstance(x, np.ndarray)


def _device(arrays: list[Array], target: Backend) -> str | None:
    """The device of the data, if the backend has it."""
    devices = [backend_of(x).device_of(x) for x in arrays]
    return next((device for device in devices if device in target.devices()), None)


def _form_of(first: Rows) -> Form:
    """Take the widths, names and precision of a table and its context as they come."""
    tables = [read_table(first.x, "x")]
    if first.context is not None:
        tables.append(read_table(first.context, "context"))
    for name, table in zip(("x", "context"), tables, strict=False):
        if table.ndim not in (1, 2) or 0 in table.shape[1:]:
            raise ValueError(
                f"{name} must have shape (rows, columns) or (rows,), "
                f"but has shape {tuple(table.shape)}."
            )
    width, *context = [math.prod(table.shape[1:]) for table in tables]
    narrow = all(is_floating(x) and dtype_name(x) != "float64" for x in tables)
    dtype = "float32" if narrow else "float64"
    names = names_of(first.x), names_of(first.context)
    return Form((width,), sum(context), dtype, *names)


def _units(data: Data, part: str) -> Units:
    """The weighted mean and standard deviation of each column of x or the context."""

    def average(function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        total = np.zeros(())
        for rows in data.blocks():
            weights = np.ones(rows.length) if rows.weights is None else rows.weights
            values = getattr(rows, part).astype(np.float64)
            total = total + weights / data.summary.weight @ function(values)
        return total

    # Measuring from one of the rows makes a constant column's spread exactly zero,
    # and dividing by the mean distance keeps squares from overflowing.
    origin = getattr(next(data.blocks()), part)[0]
    mean = origin + average(lambda x: x - origin)
    reach = average(lambda x: abs(x - mean))
    unit = np.where(reach > 0, reach, np.maximum(abs(mean), 1))
    variance = average(lambda x: ((x - mean) / unit) ** 2)
    spread = unit * np.sqrt(np.where(reach > 0, variance, 1))
    return Units(*[Const(x.astype(data.form.dtype)) for x in (mean, spread)])
