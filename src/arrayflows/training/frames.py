"""Data frames, and flows that know their columns by name."""

from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

import numpy as np

from arrayflows.backend import Array, Shape
from arrayflows.bijections.base import Bijection
from arrayflows.distributions.base import Distribution
from arrayflows.distributions.transformed import Transformed
from arrayflows.placement import as_array
from arrayflows.tree import assemble

Names: TypeAlias = tuple[str, ...] | None
D = TypeVar("D", bound=Distribution)


def names_of(table: Any) -> Names:
    """The column names of a data frame from any library, or None for anything else."""
    return tuple(map(str, table.columns)) if hasattr(table, "columns") else None


def read_table(table: Any, name: str, columns: Names = None) -> Array:
    """Return numbers as an array. From a frame, take `columns` if they are known."""
    if (present := names_of(table)) is not None:
        wanted, labels = (
            columns or present,
            dict(zip(present, table.columns, strict=True)),
        )
        if missing := [column for column in wanted if column not in labels]:
            raise ValueError(
                f"{name} lacks the columns {missing}; it has {[*present]}."
            )
        if len(labels) < len(present):
            for column in wanted:
                if present.count(column) > 1:
                    raise ValueError(f"{name} has several columns named {column!r}.")
        return _join({column: table[labels[column]] for column in wanted}, name)
    if columns and hasattr(table, "keys") and all(key in table for key in columns):
        return _join({key: table[key] for key in columns}, name)  # one row, or a dict
    try:
        return as_array(table, name)
    except TypeError:
        with suppress(ValueError):  # find the column to blame, if there are columns
            if (cells := np.asarray(table, object)).ndim == 2:
                _join({i: column.tolist() for i, column in enumerate(cells.T)}, name)
        raise


def _join(columns: dict[Any, Any], name: str) -> Array:
    arrays = []
    for key, column in columns.items():
        values, label = np.asarray(column), f"Column {key!r} of {name}"
        if values.dtype == object and any(isinstance(x, str) for x in values.flat):
            raise TypeError(f"{label} must hold numbers, but holds text.")
        arrays.append(as_array(values, label))
    if not arrays:
        raise ValueError(f"{name} has no columns.")
    return np.stack(arrays, axis=-1)


class Named(Transformed):
    """A transformed distribution that matches data frames by column name.

    `fit` sets the names. Arrays, samples among them, have their columns in that order.

    Attributes:
        columns, context_columns: The names, or None if it has seen no frame.
    """

    columns: Names = None
    context_columns: Names = None

    def __init__(self, base: Distribution, bijection: Bijection) -> None:
        super().__init__(base, bijection)
        self.columns = self.context_columns = None

    def log_prob(self, x: Any, context: Any = None) -> Array:
        if self.columns:
            x = read_table(x, "x", self.columns)
        return super().log_prob(x, self._matched(context))

    def sample(
        self, shape: int | Shape = (), context: Any = None, *, rng: Any = None
    ) -> Array:
        return super().sample(shape, self._matched(context), rng=rng)

    def sample_and_log_prob(
        self, shape: int | Shape = (), context: Any = None, *, rng: Any = None
    ) -> tuple[Array, ...]:
        return super().sample_and_log_prob(shape, self._matched(context), rng=rng)

    def _matched(self, context: Any) -> Any:
        if context is None or not self.context_columns:
            return context
        return read_table(context, "context", self.context_columns)


def with_names(flow: D, columns: Names, context_columns: Names) -> D:
    """Return a flow with these names. Other distributions have no place for them."""
    names = {"columns": columns, "context_columns": context_columns}
    if isinstance(flow, Named):
        if (flow.columns, flow.context_columns) != (columns, context_columns):
            return assemble(type(flow), vars(flow) | names)
    elif type(flow) is Transformed and (columns or context_columns):
        return assemble(Named, vars(flow) | names)
    return flow
