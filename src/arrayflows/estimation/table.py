"""Opening a user's table: its form, the ends of its columns, and rows to look at."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from arrayflows.backend import get_backend
from arrayflows.backend.group import Group
from arrayflows.backend.transfer import dtype_name, is_floating
from arrayflows.domains import Interval
from arrayflows.frames import names_of, read_table
from arrayflows.training.data import Data, first_batch, open_data
from arrayflows.training.prepare import require_spread
from arrayflows.training.rows import Form, Rows

FEWEST_ROWS = 10


class Table(NamedTuple):
    """Checked data, and what the user said about its columns.

    Attributes:
        ends: Shape `(2, columns)`: the lower and upper ends, infinite where open.
        periodic: Whether each column is.
    """

    data: Data
    ends: np.ndarray
    periodic: np.ndarray


def open_table(given: Rows, bounds: Any, periodic: Any) -> Table:
    """Read and check every row."""
    form = _form_of(first_batch(given, 1))
    bounded, wrapped = _ends(bounds, "bounds", form), _ends(periodic, "periodic", form)
    if both := sorted(bounded.keys() & wrapped.keys()):
        raise ValueError(
            f"bounds and periodic both name {form.describe('x', both[0])}. "
            "A periodic column needs no bounds."
        )
    columns, stated = range(form.shape[0]), bounded | wrapped
    ends = np.array(
        [stated.get(i, (-math.inf, math.inf)) for i in columns], form.dtype
    ).T
    if stated:
        form = replace(form, support=Interval(ends[0], ends[1], closed=True))
    data = open_data(given, form)
    if data.summary.rows < FEWEST_ROWS:
        raise ValueError(
            f"x has too few rows: {data.summary.rows} that count, and a density needs "
            f"at least {FEWEST_ROWS}."
        )
    require_spread(data, Group(get_backend("numpy")))
    return Table(data, ends.astype(np.float64), np.isin(columns, list(wrapped)))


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


def _ends(given: Any, name: str, form: Form) -> dict[int, tuple[float, float]]:
    """Read `bounds` or `periodic` as a pair of numbers for each position."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(
            f"{name} must map columns to (low, high), such as {{0: (0, 1)}}, "
            f"not {given!r}."
        )
    result: dict[int, tuple[float, float]] = {}
    for key, pair in given.items():
        if (position := _position(key, name, form)) in result:
            raise ValueError(f"{name} names {form.describe('x', position)} twice.")
        result[position] = low, high = _pair(pair, f"{name}[{key!r}]")
        if name == "periodic" and math.isinf(high - low):
            raise ValueError(
                f"periodic[{key!r}] must have two finite ends, not {pair}."
            )
    return result


def _position(key: Any, name: str, form: Form) -> int:
    """A frame's own labels come first, even if they are integers."""
    width = form.shape[0]
    if form.columns and str(key) in form.columns:
        return form.columns.index(str(key))
    if (
        isinstance(key, Integral)
        and not isinstance(key, bool)
        and -width <= int(key) < width
    ):
        return int(key) % width
    known = f" or one of the names {[*form.columns]}" if form.columns else ""
    raise ValueError(
        f"Each key of {name} must be a position from 0 to {width - 1}{known}, "
        f"not {key!r}."
    )


def _pair(given: Any, name: str) -> tuple[float, float]:
    try:
        low, high = given
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be (low, high), each a number or None, not {given!r}."
        ) from None
    if not low < high:
        raise ValueError(f"{name} must have low below high, not {given!r}.")
    return low, high
