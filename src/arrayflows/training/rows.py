"""Rows of training data, and the checks that they pass before any training."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Backend, Shape, backend_of, get_backend
from arrayflows.backend.transfer import dtype_name, to_host, transfer
from arrayflows.domains import REALS, Interval
from arrayflows.frames import Names, read_table
from arrayflows.placement import Place


class Rows(NamedTuple):
    """Arrays with one entry along their first axis for each observation."""

    x: Array
    context: Array | None = None
    weights: Array | None = None

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """Rows on the host, one part after another."""
        columns = zip(*parts, strict=True)
        return Rows(*[None if x[0] is None else np.concatenate(x) for x in columns])

    @property
    def length(self) -> int:
        """The number of rows."""
        return int(self.x.shape[0])

    def map(self, function: Callable[[Array], Array]) -> "Rows":
        """Apply `function` to each array that is present."""
        return Rows(*[part if part is None else function(part) for part in self])

    def slice(self, start: int, stop: int) -> "Rows":
        """A view of some consecutive rows."""
        return self.map(lambda part: part[start:stop, ...])

    def take(self, indices: np.ndarray) -> "Rows":
        """A copy of some rows, each array staying where it is."""

        def taken(part: Array) -> Array:
            backend = backend_of(part)
            placed = backend.asarray(indices, backend.device_of(part))
            return backend.xp.take(part, placed, axis=0)

        return self.map(taken)


def workplace(backend: Backend, device: str | None) -> Place:
    """Where data for a device is handled: on a GPU itself, and otherwise in NumPy."""
    if device is None or device.startswith("cpu"):
        return Place(get_backend("numpy"), "cpu")
    return Place(backend, device)


@dataclass(frozen=True)
class Form:
    """What a flow expects of its data.

    Attributes:
        shape: Of one row of x.
        context_size: 0 for no context, None for any.
        dtype: The floating type of x and the context.
        prefix: Goes before the names of the arguments in errors.
    """

    shape: Shape
    context_size: int | None
    dtype: str
    columns: Names = None
    context_columns: Names = None
    support: Interval = REALS
    prefix: str = ""

    def line_up(self, given: Rows) -> Rows:
        """Make arrays of the right shapes, without reading a memory map."""
        x = self._array(given.x, "x", self.columns)
        if math.prod(self.shape) == 1 and x.ndim and x.shape[1:] in ((), (1,)):
            x = ops.reshape(x, (x.shape[0], *self.shape))  # a single column
        if not x.ndim or x.shape[1:] != self.shape:
            wanted = ", ".join(["rows", *map(str, self.shape)])
            raise ValueError(
                f"{self.prefix}x must have shape ({wanted}), "
                f"but has shape {tuple(x.shape)}."
            )
        rows = Rows(x, self._context(given.context), self._weights(given.weights))
        for name, part in rows._asdict().items():
            if part is not None and part.shape[0] != rows.length:
                raise ValueError(
                    f"{self.prefix}{name} has {part.shape[0]} rows, "
                    f"but {self.prefix}x has {rows.length}."
                )
        return rows

    def _array(self, given: Any, name: str, columns: Names = None) -> Array:
        x = read_table(given, self.prefix + name, columns)
        backend = backend_of(x)
        place = workplace(backend, backend.device_of(x))
        return transfer(backend.stop_gradient(x), *place)

    def _context(self, given: Any) -> Array | None:
        size = self.context_size
        if given is None:
            if size:
                raise ValueError(
                    f"The flow needs a context of width {size}, but {self.prefix}x "
                    "came with none. Pass context=, and give held-out data and batches "
                    "as tuples (x, context)."
                )
            return None
        context = self._array(given, "context", self.context_columns)
        shape = tuple(context.shape)
        if size == 0:
            raise ValueError(
                f"The flow takes no context, but got one of shape {shape}."
            )
        context = context[:, None] if context.ndim == 1 else context
        if context.ndim != 2 or size not in (None, context.shape[1]):
            raise ValueError(
                f"{self.prefix}context must have shape (rows, {size or 'width'}), "
                f"but has shape {shape}."
            )
        return context

    def _weights(self, given: Any) -> np.ndarray | None:
        if given is None:
            return None
        weights = to_host(self._array(given, "weights"))
        if weights.ndim == 0 or weights.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"{self.prefix}weights must have shape (rows,), not {weights.shape}."
            )
        return weights if weights.ndim == 1 else weights[:, 0]

    def clean(self, rows: Rows, start: int = 0) -> Rows:
        """Cast and check rows, numbered from `start`, and drop those of no weight."""
        x, context = self._clean_x(rows.x, start), rows.context
        if context is not None:
            context = self._finite(context, "context", start)
        if rows.weights is None:
            return Rows(x, context)
        weights = rows.weights.astype(np.float64)
        valid = np.isfinite(weights) & (weights >= 0)
        self._require(valid, weights, "weights", "finite and not negative", start)
        rows = Rows(x, context, weights)
        return rows if weights.all() else rows.take(np.flatnonzero(weights))

    def _clean_x(self, given: Array, start: int) -> Array:
        x = self._finite(given, "x", start)
        if self.support != REALS:
            backend = backend_of(x)
            place = backend, backend.device_of(x)
            support = self.support.map_arrays(lambda end: transfer(end, *place))
            if not backend.xp.all(inside := support.contains(x)):
                ends = support.map_arrays(to_host)
                low, high = [
                    np.broadcast_to(end, x.shape).flat[np.argmin(to_host(inside))]
                    for end in (ends.low, ends.high)
                ]
                rule = f"within the flow's support, from {low!s} to {high!s}"
                self._require(inside, x, "x", rule, start)
        return x

    def _finite(self, given: Array, name: str, start: int) -> Array:
        if isinstance(given, np.ndarray):
            with np.errstate(over="ignore"):
                x = np.ascontiguousarray(given, self.dtype)
        else:
            x = transfer(given, backend_of(given), dtype=self.dtype)
        cast = dtype_name(given) != self.dtype
        rule = f"finite in {self.dtype}" if cast else "finite"
        self._require(ops.namespace(x).isfinite(x), given, name, rule, start)
        return x

    def _require(self, ok: Array, x: Array, name: str, rule: str, start: int) -> None:
        if not ops.namespace(ok).all(ok):
            row, *entry = np.unravel_index(np.argmin(to_host(ok)), tuple(ok.shape))
            where = f", {self.describe(name, *entry)}" if entry else ""
            raise ValueError(
                f"{self.prefix}{name} must be {rule}, but holds "
                f"{to_host(x)[row, *entry]} at row {start + row}{where}."
            )

    def describe(self, name: str, *entry: Any) -> str:
        """Name a position within a row of x or of the context."""
        if len(entry) > 1:
            return f"entry {tuple(map(int, entry))}"
        names = self.columns if name == "x" else self.context_columns
        return f"column {names[entry[0]]!r}" if names else f"column {entry[0]}"
