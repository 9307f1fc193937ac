"""Coupling layers: one part of the input sets the map of the other."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of, is_array
from arrayflows.backend.transfer import dtype_name
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import apply, conform
from arrayflows.bijections.composite import Composite
from arrayflows.bijections.conditioner import Conditioner, as_mask
from arrayflows.bijections.intervals import overall
from arrayflows.bijections.predicted import stated
from arrayflows.context import batch_before, context_size_of, spread
from arrayflows.domains import Interval
from arrayflows.params import predicting
from arrayflows.placement import adapt, as_array
from arrayflows.tree import derived


class Coupling(Composite):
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
        mask = as_mask(mask)
        if not callable(conditioner):
            raise TypeError(f"conditioner must be callable, not {conditioner!r}.")
        self.mask = tuple(mask.ravel().tolist())
        self.event_shape = mask.shape
        self.conditioner = conditioner
        if isinstance(conditioner, Conditioner):
            conditioner.check_sizes(*self._sizes)

    # Both work with the features first, where a feature is one contiguous row.

    def split(self, x: Any) -> tuple[Array, Array]:
        """Return the kept and the changed entries, each `(*batch, count)`."""
        x = x if is_array(x) else as_array(x, "x")
        backend = backend_of(x)
        batch = batch_before(self.event_shape, tuple(x.shape), self)
        columns = ops.reshape(x, (math.prod(batch), len(self.mask))).mT
        if self._order:
            columns = backend.permute(columns, self._order)
        kept, changed = [
            ops.reshape(part.mT, (*batch, part.shape[0]))
            for part in backend.split(columns, self._sizes)
        ]
        return kept, changed

    def merge(self, kept: Array, changed: Array) -> Array:
        """Undo `split`."""
        backend, sizes = backend_of(changed), self._sizes
        batch = tuple(changed.shape[:-1])
        if (kept.shape, changed.shape) != tuple([(*batch, size) for size in sizes]):
            raise ValueError(
                f"kept and changed must have shapes (*batch, {sizes[0]}) and (*batch, "
                f"{sizes[1]}), not {tuple(kept.shape)} and {tuple(changed.shape)}."
            )
        columns = backend.xp.concat([ops.columns(kept), ops.columns(changed)], axis=0)
        if self._order:
            columns = backend.permute(columns, self._restoring_order)
        return ops.reshape(columns.mT, (*batch, *self.event_shape))

    def through(
        self, x: Array, context: Array | None, inverse: bool
    ) -> tuple[Array, Array]:
        kept, changed = self.split(x)
        context = spread(context, tuple(kept.shape[:-1]))
        alone = context is None or self.context_size == 0
        given = (kept,) if alone else (kept, context)
        if isinstance(self.conditioner, Conditioner):
            bijection = self.conditioner(*given)
        else:
            with nullcontext() if backend_of(x).is_traced([x]) else predicting():
                bijection = _vetted(self.conditioner(*given), changed, inverse)
        changed, log_det = apply(bijection, changed, context, 1, inverse)
        return self.merge(kept, changed), log_det

    @derived
    def _sizes(self) -> tuple[int, int]:
        """How many entries are kept, and how many are changed."""
        return self.mask.count(True), self.mask.count(False)

    @derived
    def _order(self) -> tuple[int, ...]:
        """The permutation that puts the kept entries first; empty if they are."""
        kept = [index for index, keep in enumerate(self.mask) if keep]
        changed = [index for index, keep in enumerate(self.mask) if not keep]
        return () if kept == list(range(len(kept))) else (*kept, *changed)

    @derived
    def _restoring_order(self) -> tuple[int, ...]:
        return ops.inverse_order(self._order)

    @property
    def event_ndims(self) -> int:
        return len(self.event_shape)

    @property
    def context_size(self) -> int | None:
        return context_size_of(self.conditioner)

    def image(self, interval: Interval) -> Interval:
        return self._beside(interval, "codomain")

    def preimage(self, interval: Interval) -> Interval:
        return self._beside(interval, "domain")

    def _beside(self, kept: Interval, side: str) -> Interval:
        changed = stated(getattr(self.conditioner, "transformer", None), side)
        return overall(kept).hull(changed) if any(self.mask) else changed

    def forward_shape(self, shape: Shape) -> Shape:
        return batch_before(self.event_shape, shape, self) + self.event_shape


def _vetted(bijection: Any, changed: Array, inverse: bool) -> Bijection:
    """Check what a user's conditioner returned, and bring it to the input."""
    if not isinstance(bijection, Bijection):
        raise TypeError(
            f"The conditioner must return a Bijection, not {type(bijection).__name__}. "
            "Conditioner(network, transformer, changed) makes one from a network."
        )
    shape = tuple(conform(bijection, changed, inverse).shape)
    if shape != changed.shape or bijection.event_ndims > 1 or bijection.added_ndims:
        raise ValueError(
            f"The conditioner's bijection must map the changed entries, of shape "
            f"{tuple(changed.shape)}, row by row to that shape, but needs shape "
            f"{shape} and has event_ndims={bijection.event_ndims}."
        )
    backend = backend_of(changed)
    return adapt(bijection, backend, backend.device_of(changed), dtype_name(changed))
