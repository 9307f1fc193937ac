"""Bijections that only move entries, and so have a log-determinant of zero."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from arrayflows import checks, ops
from arrayflows.backend import Array, Shape
from arrayflows.bijections.base import Bijection
from arrayflows.bijections.calling import fewest, first
from arrayflows.bijections.intervals import overall
from arrayflows.context import batch_before
from arrayflows.domains import Interval


class ShapeLayer(Bijection):
    """A bijection that moves entries. By default it keeps them in order."""

    def rearranged(self, x: Array, inverse: bool) -> Array:
        """Return the entries in their new places."""
        reshaped = self.inverse_shape if inverse else self.forward_shape
        return ops.reshape(x, reshaped(tuple(x.shape)))

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        y = self.rearranged(x, inverse=False)
        return y, zero_log_det(first(y), fewest(self, inverse=True))

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        x = self.rearranged(y, inverse=True)
        return x, zero_log_det(first(x), self.event_ndims)

    def image(self, interval: Interval) -> Interval:
        return overall(interval)

    def preimage(self, interval: Interval) -> Interval:
        return overall(interval)


def zero_log_det(x: Array, ndims: int) -> Array:
    """One zero for each event of `ndims` axes."""
    return ops.namespace(x).zeros_like(x[(..., *[0] * ndims)])


class Reshape(ShapeLayer):
    """Turns `(*batch, *from_shape)` into `(*batch, *to_shape)`.

    >>> af.Reshape((6,), (2, 3)).forward(np.zeros((5, 6))).shape
    (5, 2, 3)
    """

    from_shape: Shape
    to_shape: Shape

    def __init__(self, from_shape: Iterable[int], to_shape: Iterable[int]) -> None:
        self.from_shape = checks.counts(from_shape, "from_shape")
        self.to_shape = checks.counts(to_shape, "to_shape")
        if math.prod(self.from_shape) != math.prod(self.to_shape):
            raise ValueError(
                f"from_shape and to_shape must have the same number of entries, but "
                f"they are {self.from_shape} and {self.to_shape}."
            )

    @property
    def event_ndims(self) -> int:
        return len(self.from_shape)

    @property
    def added_ndims(self) -> int:
        return len(self.to_shape) - len(self.from_shape)

    def forward_shape(self, shape: Shape) -> Shape:
        return batch_before(self.from_shape, shape, self) + self.to_shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return batch_before(self.to_shape, shape, self) + self.from_shape


class UnitAxis(ShapeLayer):
    """Adds or removes an axis of size 1, at a negative `axis` of the longer shape."""

    axis: int

    def __init__(self, axis: int = -1) -> None:
        if not isinstance(axis, Integral) or axis >= 0:
            raise ValueError(
                f"axis must be a negative integer, since any number of batch axes may "
                f"come first, not {axis!r}."
            )
        self.axis = int(axis)

    def _expanded(self, shape: Shape) -> Shape:
        at = len(shape) + 1 + self.axis
        if at < 0:
            raise ValueError(
                f"An input of shape {shape} has no room for axis {self.axis}."
            )
        return (*shape[:at], 1, *shape[at:])

    def _squeezed(self, shape: Shape) -> Shape:
        at = len(shape) + self.axis
        if at < 0 or shape[at] != 1:
            raise ValueError(
                f"Axis {self.axis} must have size 1, but the input has shape {shape}."
            )
        return shape[:at] + shape[at + 1 :]


class ExpandDims(UnitAxis):
    """Inserts an axis of size 1 at `axis`, which counts from the end.

    >>> af.ExpandDims(-2).forward(np.zeros((5, 3))).shape
    (5, 1, 3)
    """

    added_ndims = 1

    @property
    def event_ndims(self) -> int:
        return -self.axis - 1

    def forward_shape(self, shape: Shape) -> Shape:
        return self._expanded(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._squeezed(shape)


class SqueezeDims(UnitAxis):
    """Removes the axis of size 1 at `axis`, which counts from the end.

    >>> af.SqueezeDims(-2).forward(np.zeros((5, 1, 3))).shape
    (5, 3)
    """

    added_ndims = -1

    @property
    def event_ndims(self) -> int:
        return -self.axis

    def forward_shape(self, shape: Shape) -> Shape:
        return self._squeezed(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._expanded(shape)


class Permute(ShapeLayer):
    """y[..., i] = x[..., order[i]].

    >>> af.Permute([2, 0, 1]).forward(np.array([1.0, 2.0, 3.0]))
    array([3., 1., 2.])
    """

    order: tuple[int, ...]
    event_ndims = 1

    def __init__(self, order: Any) -> None:
        order = order.tolist() if hasattr(order, "tolist") else order
        self.order = checks.counts(order, "order", least=0)
        if not self.order or sorted(self.order) != list(range(len(self.order))):
            raise ValueError(
                f"order must hold each of 0 to n - 1 once, not {self.order}."
            )

    def rearranged(self, x: Array, inverse: bool) -> Array:
        order = ops.inverse_order(self.order) if inverse else self.order
        return ops.permute_last(x, order)

    def forward_shape(self, shape: Shape) -> Shape:
        batch_before((len(self.order),), shape, self)
        return shape
