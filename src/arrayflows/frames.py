"""Reading data frames, by column name where the names are known."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, is_array
from arrayflows.placement import as_array
from arrayflows.tree import Module, assemble, stored, walk

M = TypeVar("M", bound=Module)
Names: TypeAlias = tuple[str, ...] | None

# A module of any class may hold this beside its fields: the names of the columns that
# it was fitted on, and those of its context.
FITTED_NAMES = "fitted_names"


def fitted_names(module: Module) -> tuple[Names, Names]:
    """The names that `with_fitted_names` gave a module itself."""
    return stored(module).get(FITTED_NAMES, (None, None))


def with_fitted_names(module: M, columns: Names, context_columns: Names) -> M:
    """A module that keeps these names through `.to`, pickles and files."""
    if fitted_names(module) == (columns, context_columns):
        return module
    contents = stored(module) | {FITTED_NAMES: (columns, context_columns)}
    if not (columns or context_columns):
        del contents[FITTED_NAMES]
    return assemble(type(module), contents)


def names_of(table: Any) -> Names:
    """The column names of a data frame from any library, or None for anything else."""
    labels = _column_labels(table)
    return None if labels is None else tuple(map(str, labels))


def read_table(table: Any, name: str, columns: Names = None) -> Array:
    """Return numbers as an array. From a frame, take `columns` if they are known."""
    if (labels := _column_labels(table)) is not None:
        return _select(table, name, labels, columns, framed=True)
    if columns and isinstance(table, tuple) and hasattr(table, "_asdict"):
        table = table._asdict()  # a row from `itertuples`
    if columns and _is_keyed(table, columns):
        return _select(table, name, list(table.keys()), columns, framed=False)
    try:
        return as_array(table, name)
    except TypeError:
        with suppress(ValueError):  # find the column to blame, if there are columns
            if (cells := np.asarray(table, object)).ndim == 2:
                for index, column in enumerate(cells.T):
                    as_array(column.tolist(), f"Column {index} of {name}")
        raise


def read_context(module: Module, context: Any) -> Array | None:
    """Return a context as an array, by the names that a module or its parts know."""
    if context is None:
        return None
    if not _is_labelled(context):
        return as_array(context, "context")
    names = getattr(module, "context_columns", None) or _names_within(module, 1)
    return read_table(context, "context", names)


def one_context(module: Module, context: Any) -> Array | None:
    """Like `read_context`, for a call that takes a single one: a vector."""
    if (context := read_context(module, context)) is None:
        return None
    if math.prod(context.shape[:-1]) != 1:
        raise ValueError(
            f"context must be one row, of shape (C,), not {tuple(context.shape)}."
        )
    return ops.reshape(context, (math.prod(context.shape),))


def read_for_bijection(bijection: Module, x: Any, inverse: bool) -> Any:
    """Match data to the names of a fitted flow's bijection. Noise has no names."""
    if not _is_labelled(x):
        return x
    if columns := fitted_names(bijection)[0]:
        return read_table(x, "x", columns) if inverse else x
    if columns := _names_within(bijection, 0):
        raise TypeError(
            f"x must be an array, not a {type(x).__name__}: only a part of this "
            f"{type(bijection).__name__} knows the columns {[*columns]}, so they "
            "cannot be matched by name. Pass them in order, as an array."
        )
    return x


def _names_within(module: Module, side: int) -> Names:
    parts = (node for _, node in walk(module) if isinstance(node, Module))
    return next(filter(None, (fitted_names(part)[side] for part in parts)), None)


def _column_labels(table: Any) -> list[Any] | None:
    # The rows and frames of pandas serve any of their labels as an attribute.
    if hasattr(type(table), "collect"):
        raise TypeError(
            f"A {type(table).__name__} holds no rows yet. Pass its .collect() instead."
        )
    if hasattr(type(table), "column_names"):  # in Arrow, `columns` are the data
        return list(table.column_names)
    is_row = isinstance(table, tuple) or getattr(table, "ndim", 2) == 1
    return list(table.columns) if hasattr(table, "columns") and not is_row else None


def _is_labelled(x: Any) -> bool:
    if is_array(x):
        return False
    return hasattr(x, "keys") or hasattr(x, "_fields") or names_of(x) is not None


def _is_keyed(table: Any, columns: tuple[str, ...]) -> bool:
    """Whether this is a dict, or a frame's row, rather than numbers in order."""
    if isinstance(table, Mapping) or not hasattr(table, "keys"):
        return isinstance(table, Mapping)
    if len(columns) == 1:  # a series may be the column itself, with any index
        return columns[0] in table
    keys = list(table.keys())
    return any(isinstance(key, str) for key in keys) or {*map(str, keys)} >= {*columns}


def _select(
    table: Any, name: str, labels: list[Any], wanted: Names, framed: bool
) -> Array:
    """Stack the columns of a frame, or the values of a dict, which may broadcast."""
    present = [str(label) for label in labels]
    label_of, arrays = dict(zip(present, labels, strict=True)), {}
    if missing := [column for column in wanted or () if column not in label_of]:
        raise ValueError(f"{name} lacks the columns {missing}; it has {present}.")
    for column in wanted or present:
        if len(label_of) < len(present) and present.count(column) > 1:
            raise ValueError(f"{name} has several columns named {column!r}.")
        title = f"Column {column!r} of {name}"
        cells = np.asanyarray(table[label_of[column]])  # one cell may be missing too
        arrays[column] = x = as_array(cells.ravel(), title).reshape(cells.shape)
        if framed and x.ndim != 1:
            raise TypeError(f"{title} must hold one number a row, not {x.shape[1:]}.")
    if not arrays:
        raise ValueError(f"{name} has no columns.")
    try:
        return np.stack(np.broadcast_arrays(*arrays.values()), axis=-1)
    except ValueError:
        shapes = {column: x.shape for column, x in arrays.items()}
        problem = f"The columns of {name} must broadcast, but have the shapes {shapes}."
        raise ValueError(problem) from None
