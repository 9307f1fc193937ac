"""Bijections that act on each entry alone."""

from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape, is_array
from arrayflows.bijections.base import Bijection
from arrayflows.domains import REALS, Interval
from arrayflows.params import is_shape, parameter, positive_parameter
from arrayflows.tree import derived


class ScalarBijection(Bijection):
    """An elementwise bijection, defined by three methods.

    Its parameters broadcast against the input. Set `domain` and `codomain` on the
    class where they are not the real line.

    >>> class Cube(af.ScalarBijection):
    ...     domain = codomain = af.Interval(low=0.0)
    ...     def transform(self, x):
    ...         return x**3
    ...     def untransform(self, y):
    ...         return y ** (1 / 3)
    ...     def log_derivative(self, x, y):
    ...         return af.namespace(x).log(3 * x**2)
    >>> Cube().forward(np.array([2.0]))
    array([8.])
    """

    def transform(self, x: Array) -> Array:
        """Return y = f(x)."""
        raise NotImplementedError

    def untransform(self, y: Array) -> Array:
        """Return x = f⁻¹(y)."""
        raise NotImplementedError

    def log_derivative(self, x: Array, y: Array) -> Array:
        """Return log|dy/dx|, from whichever of x and y is the more accurate."""
        raise NotImplementedError

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        x, flag = _keep_inside(x, self.domain)
        y = self.transform(x)
        log_derivative = self.log_derivative(x, y)
        return y, log_derivative if flag is None else log_derivative + flag

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        y, flag = _keep_inside(y, self.codomain)
        x = self.untransform(y)
        log_derivative = self.log_derivative(x, y)
        return x, -log_derivative if flag is None else flag - log_derivative

    @derived
    def batch_shape(self) -> Shape:
        """The shape that the parameters broadcast to."""
        fields = [getattr(self, name) for name in self.__dict__]
        return ops.broadcast_shapes((), *[x.shape for x in fields if is_array(x)])

    @property
    def reach(self) -> int:
        return len(self.batch_shape)

    def forward_shape(self, shape: Shape) -> Shape:
        return ops.broadcast_shapes(shape, self.batch_shape)


def _keep_inside(x: Array, interval: Interval) -> tuple[Array, Array | None]:
    """Replace entries outside the interval, and flag them by NaN among zeros."""
    if interval == REALS:
        return x, None
    xp, inside = ops.namespace(x), interval.contains(x)
    return xp.where(inside, x, interval.interior), xp.where(
        inside, xp.zeros_like(x), xp.nan
    )


def _scale_parameter(scale: Any) -> Array:
    """A value may have either sign. A shape starts at one, and stays positive."""
    return (positive_parameter if is_shape(scale) else parameter)(scale, "scale")


class Affine(ScalarBijection):
    """y = scale · x + shift. The scale may be negative.

    >>> af.Affine(shift=1.0, scale=2.0).forward(np.array([3.0]))
    array([7.])
    """

    shift: Array
    scale: Array

    def __init__(self, shift: Any = (), scale: Any = ()) -> None:
        self.shift = parameter(shift, "shift")
        self.scale = _scale_parameter(scale)

    def transform(self, x: Array) -> Array:
        return x * self.scale + self.shift

    def untransform(self, y: Array) -> Array:
        return (y - self.shift) / self.scale

    def log_derivative(self, x: Array, y: Array) -> Array:
        xp = ops.namespace(x)
        return xp.log(xp.abs(self.scale))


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
        self.scale = _scale_parameter(scale)

    def transform(self, x: Array) -> Array:
        return x * self.scale

    def untransform(self, y: Array) -> Array:
        return y / self.scale

    def log_derivative(self, x: Array, y: Array) -> Array:
        xp = ops.namespace(x)
        return xp.log(xp.abs(self.scale))


class BoundedAffine(ScalarBijection):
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

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        log_scale = self._log_scale()
        return x * ops.namespace(x).exp(log_scale) + self.shift, log_scale

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        log_scale = -self._log_scale()
        return (y - self.shift) * ops.namespace(y).exp(log_scale), log_scale

    def _log_scale(self) -> Array:
        return self.bound * ops.namespace(self.raw_scale).tanh(self.raw_scale)
