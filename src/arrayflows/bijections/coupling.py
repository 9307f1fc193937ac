"""Coupling layers: one part of the input sets the map of the other."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of, is_array
from arrayflows.backend.transfer import dtype_name
from arrayflows.bijections.base import Bijection, apply
from arrayflows.bijections.conditioner import Conditioner
from arrayflows.context import spread
from arrayflows.placement import adapt, as_array
from arrayflows.tree import derived


class Coupling(Bijection):
    """y_a = x_a and y_b = g(x_b), where g = conditioner(x_a[, context]).

    Args:
        mask: Booleans of the event's shape, true where the input is kept.
        conditioner: Any callable that takes the kept entries, `(*batch, kept)`,
            and the context if there is one, and returns a bijection of the
            changed entries, `(*batch, changed)`.

    >>> coupling = af.Coupling([True, False], lambda kept: af.Shift(2 * kept))
    >>> coupling.forward(np.array([1.0, 5.0]))
    array([1., 7.])
    """

    mask: tuple[bool, ...]
    event_shape: Shape
    conditioner: Callable[..., Bijection]

    def __init__(self, mask: Any, conditioner: Callable[..., Bijection]) -> None:
        mask = np.asarray(backend_of(mask).to_numpy(mask) if is_array(mask) else mask)
        if not mask.ndim or not np.isin(mask, (0, 1)).all():
            raise ValueError(f"mask must be an array of booleans, not {mask!r}.")
        if not callable(conditioner):
            raise TypeError(f"conditioner must be callable, not {conditioner!r}.")
        self.mask = tuple(mask.astype(bool).ravel().tolist())
        self.event_shape = mask.shape
        self.conditioner = conditioner
        if isinstance(conditioner, Conditioner):
            conditioner.check_sizes(sum(self.mask), self.mask.count(False))

    # Both work with the features first, where a feature is one contiguous row.

    def split(self, x: Any) -> tuple[Array, Array]:
        """Return the kept and the changed entries, each `(*batch, count)`."""
        x = x if is_array(x) else as_array(x, "x")
        backend, batch = backend_of(x), self._batch(tuple(x.shape))
        columns = ops.reshape(x, (math.prod(batch), len(self.mask))).mT
        if self._order:
            columns = backend.permute(columns, self._order)
        kept, changed = columns[: self._kept, :].mT, columns[self._kept :, :].mT
        return (
            ops.reshape(kept, (*batch, kept.shape[1])),
            ops.reshape(changed, (*batch, changed.shape[1])),
        )

    def merge(self, kept: Array, changed: Array) -> Array:
        """Undo `split`."""
        backend, batch = backend_of(changed), tuple(changed.shape[:-1])
        rows = math.prod(batch)
        parts = [
            ops.reshape(part, (rows, part.shape[-1])).mT for part in (kept, changed)
        ]
        columns = backend.xp.concat(parts, axis=0)
        if self._order:
            columns = backend.permute(columns, self._restoring_order)
        return ops.reshape(columns.mT, (*batch, *self.event_shape))

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        return self._couple(x, context, inverse=False)

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        return self._couple(y, context, inverse=True)

    def _couple(
        self, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        kept, changed = self.split(x)
        shape, context = tuple(changed.shape), spread(context, tuple(kept.shape[:-1]))
        if context is None or self.context_size == 0:
            bijection = self.conditioner(kept)
        else:
            bijection = self.conditioner(kept, context)
        if not isinstance(self.conditioner, Conditioner):
            bijection = _vetted(bijection, changed)
        changed, log_det = apply(bijection, changed, context, 1, inverse)
        if changed.shape != shape:
            raise ValueError(
                f"The conditioner's bijection turns changed entries of shape {shape} "
                f"into shape {tuple(changed.shape)}."
            )
        return self.merge(kept, changed), log_det

    @derived
    def _kept(self) -> int:
        return sum(self.mask)

    @derived
    def _order(self) -> tuple[int, ...]:
        """The permutation that puts the kept entries first; empty if they are."""
        order = [
            i for keep in (True, False) for i, m in enumerate(self.mask) if m == keep
        ]
        return () if order == sorted(order) else tuple(order)

    @derived
    def _restoring_order(self) -> tuple[int, ...]:
        return ops.inverse_order(self._order)

    def _batch(self, shape: Shape) -> Shape:
        split = len(shape) - len(self.event_shape)
        if split < 0 or shape[split:] != self.event_shape:
            raise ValueError(
                f"The mask has shape {self.event_shape}, but the input has shape {shape}."
            )
        return shape[:split]

    @property
    def event_ndims(self) -> int:
        return len(self.event_shape)

    @property
    def context_size(self) -> int | None:
        return getattr(self.conditioner, "context_size", None)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._batch(shape) + self.event_shape


def _vetted(bijection: Any, changed: Array) -> Bijection:
    """Check what a user's conditioner returned, and bring it to the input."""
    if not isinstance(bijection, Bijection):
        raise TypeError(
            f"The conditioner must return a Bijection, not {type(bijection).__name__}."
        )
    backend = backend_of(changed)
    return adapt(bijection, backend, backend.device_of(changed), dtype_name(changed))
