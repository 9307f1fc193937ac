"""Reading data frames, by column name where the names are known."""

from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from arrayflows.backend import Array
from arrayflows.placement import as_array

Names: TypeAlias = tuple[str, ...] | None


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
