"""Calling a bijection on placed arrays: event axes, broadcasting and NaN."""

from typing import TYPE_CHECKING

from arrayflows import ops
from arrayflows.backend import Array, Shape

if TYPE_CHECKING:
    from arrayflows.bijections.base import Bijection


def fewest(bijection: "Bijection", inverse: bool) -> int:
    """The fewest event axes of an input to one direction."""
    return bijection.event_ndims + (bijection.added_ndims if inverse else 0)


def first(x: Array | list[Array]) -> Array:
    """An array, or the one that speaks for a list of arrays."""
    return x[0] if isinstance(x, list) else x


def conform(bijection: "Bijection", x: Array, inverse: bool) -> Array:
    """Check the shape of an input, and broadcast it against all the parameters."""
    if bijection.free_form:
        return x
    if isinstance(x, list):
        raise TypeError(
            f"{type(bijection).__name__} takes one array, but got a list of {len(x)}. "
            "Join them with a Rearrange first."
        )
    there, back = bijection.forward_shape, bijection.inverse_shape
    if inverse:
        there, back = back, there
    output = there(tuple(x.shape))
    return x if output == x.shape else ops.broadcast_to(x, back(output))


def select(
    bijection: "Bijection",
    x: Array,
    context: Array | None,
    ndims: int,
    inverse: bool,
    wanted: Shape,
) -> tuple[Array, ...]:
    """Return those of the value (0) and the log-determinant (1) that are wanted."""
    extra = ndims - fewest(bijection, inverse)
    if wanted == (0,):
        return (bijection.move(x, _across(context, extra), inverse),)
    y, each = apply(bijection, x, context, ndims, inverse, summed=False)
    # Adding zero makes a broadcast view, or the input itself, an array of its own.
    log_det = ops.sum_last(each, extra) if extra else each + 0.0
    if wanted == (1,):
        return (log_det,)
    return expose_nan(y, log_det if isinstance(y, list) else each), log_det


def _across(context: Array | None, ndims: int) -> Array | None:
    """Share a context along the next `ndims` axes."""
    if context is None or not ndims:
        return context
    return context[(..., *[None] * ndims, slice(None))]


def apply(
    bijection: "Bijection",
    x: Array,
    context: Array | None,
    ndims: int,
    inverse: bool,
    summed: bool = True,
) -> tuple[Array, Array]:
    """Push or pull `x` as events of `ndims` axes, which may be more than are needed.

    The log-determinant has its full shape, summed over those extra axes.
    """
    before, after = fewest(bijection, inverse), fewest(bijection, not inverse)
    context = _across(context, ndims - before)
    y, log_det = bijection.pull(x, context) if inverse else bijection.push(x, context)
    # Broadcast first, so that a shared parameter counts once for each entry.
    shape = tuple(first(y).shape)
    log_det = ops.broadcast_to(log_det, shape[: len(shape) - after])
    return y, ops.sum_last(log_det, ndims - before) if summed else log_det


def expose_nan(y: Array, log_det: Array) -> Array:
    """Replace the finite stand-ins for events outside the domain by NaN."""
    if isinstance(y, list):
        return [expose_nan(part, log_det) for part in y]
    xp = ops.namespace(y)
    events = (1,) * (y.ndim - log_det.ndim)
    outside = ops.reshape(xp.isnan(log_det), (*log_det.shape, *events))
    return xp.where(outside, xp.nan, y)
