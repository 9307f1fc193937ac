"""Shifts and scales."""

from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, backend_of
from arrayflows.bijections.scalar.base import FusedBijection, ScalarBijection
from arrayflows.params import is_shape, nonzero_parameter, parameter


def or_identity(shift: Any, scale: Any) -> tuple[Any, Any]:
    """Start an omitted one of the two at the identity, with the other's shape."""
    given = scale if shift is None else shift
    if given is None or is_shape(given):
        zero = one = given or ()
    else:
        zero, one = 0.0, 1.0
    return zero if shift is None else shift, one if scale is None else scale


class Affine(ScalarBijection):
    """y = scale · x + shift. The scale may be negative.

    >>> af.Affine(shift=1.0, scale=2.0).forward(np.array([3.0]))
    array([7.])
    >>> af.Affine(shift=(3,)).scale
    array([1., 1., 1.], dtype=float32)
    """

    shift: Array
    scale: Array

    def __init__(self, shift: Any = None, scale: Any = None) -> None:
        shift, scale = or_identity(shift, scale)
        self.shift = parameter(shift, "shift")
        self.scale = nonzero_parameter(scale, "scale")
        _ = self.batch_shape  # raise now if the two do not broadcast

    def transform(self, x: Array) -> Array:
        return x * self.scale + self.shift

    def untransform(self, y: Array) -> Array:
        return (y - self.shift) / self.scale

    def log_derivative(self, x: Array, y: Array) -> Array:
        return ops.log_abs(self.scale)


class Shift(ScalarBijection):
    """y = x + shift.

    >>> af.Shift(1.0).forward(np.array([3.0]))
    array([4.])
    """

    shift: Array

    def __init__(self, shift: Any = ()) -> None:
        self.shift = parameter(shift, "shift")

    def transform(self, x: Array) -> Array:
        return x + self.shift

    def untransform(self, y: Array) -> Array:
        return y - self.shift

    def log_derivative(self, x: Array, y: Array) -> Array:
        return ops.namespace(x).zeros_like(self.shift)


class Scale(ScalarBijection):
    """y = scale · x. The scale may be negative.

    >>> af.Scale(-2.0).forward(np.array([3.0]))
    array([-6.])
    """

    scale: Array

    def __init__(self, scale: Any = ()) -> None:
        self.scale = nonzero_parameter(scale, "scale")

    def transform(self, x: Array) -> Array:
        return x * self.scale

    def untransform(self, y: Array) -> Array:
        return y / self.scale

    def log_derivative(self, x: Array, y: Array) -> Array:
        return ops.log_abs(self.scale)


class BoundedAffine(FusedBijection):
    """y = x · exp(s) + shift, with s = bound · tanh(raw_scale), as in Real NVP.

    With `raw_scale` from a network and `bound` learned, the scale cannot explode
    early in training, yet can reach any size.

    >>> af.BoundedAffine(1.0, raw_scale=0.0, bound=2.0).forward(np.array([3.0]))
    array([4.])
    """

    shift: Array
    raw_scale: Array
    bound: Array

    def __init__(self, shift: Any = (), raw_scale: Any = (), bound: Any = 2.0) -> None:
        self.shift = parameter(shift, "shift")
        self.raw_scale = parameter(raw_scale, "raw_scale")
        self.bound = parameter(bound, "bound")
        _ = self.batch_shape  # raise now if they do not broadcast

    def fused(self, x: Array, inverse: bool) -> tuple[Array, Array]:
        operands = x, self.shift, self.raw_scale, self.bound
        y, log_det = backend_of(x).elementwise(
            _bounded_affine, operands, [False] * 4, (inverse,)
        )
        return y, log_det


def _bounded_affine(
    x: Array, shift: Array, raw_scale: Array, bound: Array, inverse: bool
) -> tuple[Array, Array]:
    xp = ops.namespace(x)
    log_scale = bound * xp.tanh(raw_scale)
    if inverse:
        return (x - shift) * xp.exp(-log_scale), -log_scale
    return x * xp.exp(log_scale) + shift, log_scale
