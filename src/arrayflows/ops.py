"""Stable primitives, and the few operations that the Array API standard lacks."""

import math
from collections.abc import Sequence
from typing import Any

from arrayflows.backend import Array, Shape, backend_of


def namespace(x: Array) -> Any:
    """Return the Array API namespace to compute on `x` with.

    >>> xp = af.namespace(np.ones(2))
    >>> float(xp.sum(np.ones(2)))
    2.0
    """
    return backend_of(x).xp


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    xp = namespace(x)
    return xp.logaddexp(x, xp.zeros_like(x))


def relu(x: Array) -> Array:
    """max(x, 0), with gradient 0 at 0."""
    return backend_of(x).relu(x)


def scaled(x: Array, factor: Array) -> Array:
    """factor · x, for a factor of at least zero. Zero clears even a NaN."""
    return namespace(x).where(factor > 0, x * factor, 0.0)


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), accurate in both tails."""
    return backend_of(x).sigmoid(x)


def logit(p: Array) -> Array:
    """log(p / (1 − p))."""
    xp = namespace(p)
    return xp.log(p) - xp.log1p(-p)


def log_sigmoid_slope(x: Array) -> Array:
    """log(σ(x) · σ(−x)), without underflow."""
    xp = namespace(x)
    lower = -xp.abs(x)
    return lower - 2 * xp.log1p(xp.exp(lower))


def log_cosh(x: Array) -> Array:
    """log(cosh x), without overflow."""
    xp = namespace(x)
    size = xp.abs(x)
    return size + (xp.log1p(xp.exp(-2 * size)) - math.log(2))


def log_abs(x: Array) -> Array:
    """log|x|."""
    xp = namespace(x)
    return xp.log(xp.abs(x))


def diagonal_part(matrix: Array) -> Array:
    """Set all but the diagonal of the last two axes to zero."""
    xp = namespace(matrix)
    return xp.tril(xp.triu(matrix))


def diagonal(matrix: Array) -> Array:
    """The diagonal of the last two axes."""
    return sum_last(diagonal_part(matrix), 1)


def stop_gradient(x: Array) -> Array:
    """Return `x` as a constant."""
    return backend_of(x).stop_gradient(x)


def clamp(x: Array, low: float, high: float) -> Array:
    """Limit `x` to [low, high]. Unlike `clip`, all frameworks agree on its gradient."""
    xp = namespace(x)
    return xp.where(x < low, low, xp.where(x > high, high, x))


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    ndim = max(map(len, shapes))
    result = [1] * ndim
    for shape in shapes:
        for axis, size in enumerate(shape, ndim - len(shape)):
            if size != 1 and result[axis] not in (1, size):
                listed = " and ".join(str(tuple(each)) for each in shapes)
                raise ValueError(f"Shapes {listed} do not broadcast.")
            if size != 1:
                result[axis] = size
    return tuple(result)


def has_shape(x: Array, shape: Shape) -> bool:
    """Compare ranks first: an exporter would record that unrelated sizes differ."""
    return x.ndim == len(shape) and x.shape == shape


# These return their input when there is nothing to do. Eager frameworks would
# otherwise pay for the call, and again in the backward pass.


def broadcast_to(x: Array, shape: Shape) -> Array:
    """Broadcast `x` to `shape`."""
    return x if has_shape(x, shape) else namespace(x).broadcast_to(x, shape)


def reshape(x: Array, shape: Shape) -> Array:
    """Give `x` a new shape, with every size stated."""
    return x if has_shape(x, shape) else namespace(x).reshape(x, shape)


def columns(x: Array) -> Array:
    """View the vectors along the last axis as the columns of one matrix."""
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])).mT


def permute_last(x: Array, order: tuple[int, ...]) -> Array:
    """y[..., i] = x[..., order[i]]."""
    return reshape(backend_of(x).permute(columns(x), order).mT, x.shape)


def astype(x: Array, dtype: Any) -> Array:
    """Cast `x` to a type of its own framework."""
    return x if x.dtype == dtype else namespace(x).astype(x, dtype)


def sum_last(x: Array, ndims: int) -> Array:
    """Sum over the last `ndims` axes."""
    return namespace(x).sum(x, axis=tuple(range(-ndims, 0))) if ndims else x


def sum_to(x: Array, shape: Shape) -> Array:
    """Sum over the axes along which `shape` was broadcast to that of `x`."""
    if x.shape == shape:
        return x
    sizes = (1,) * (x.ndim - len(shape)) + tuple(shape)
    axes = tuple([axis for axis, size in enumerate(sizes) if size != x.shape[axis]])
    return reshape(namespace(x).sum(x, axis=axes) if axes else x, shape)


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes `order`."""
    inverse = [0] * len(order)
    for position, index in enumerate(order):
        inverse[index] = position
    return tuple(inverse)
