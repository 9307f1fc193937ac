"""Maps of the real line that grow or decay exponentially."""

from arrayflows import ops
from arrayflows.backend import Array
from arrayflows.bijections.scalar.base import ScalarBijection
from arrayflows.domains import Interval


class Exp(ScalarBijection):
    """y = eˣ, from ℝ to (0, ∞).

    >>> af.Exp().inverse(np.array([1.0, -1.0]))
    array([ 0., nan])
    """

    codomain = Interval(low=0.0)

    def transform(self, x: Array) -> Array:
        return ops.namespace(x).exp(x)

    def untransform(self, y: Array) -> Array:
        return ops.namespace(y).log(y)

    def log_derivative(self, x: Array, y: Array) -> Array:
        return x


class Softplus(ScalarBijection):
    """y = log(1 + eˣ), from ℝ to (0, ∞).

    >>> af.Softplus().forward(np.array([0.0, 1000.0])).round(3).tolist()
    [0.693, 1000.0]
    """

    codomain = Interval(low=0.0)

    def transform(self, x: Array) -> Array:
        return ops.softplus(x)

    def untransform(self, y: Array) -> Array:
        xp = ops.namespace(y)
        return y + xp.log(-xp.expm1(-y))

    def log_derivative(self, x: Array, y: Array) -> Array:
        return -ops.softplus(-x)


class Sinh(ScalarBijection):
    """y = sinh x, from ℝ to ℝ.

    >>> af.Sinh().forward(np.array([0.0, 1.0])).round(3)
    array([0.   , 1.175])
    """

    def transform(self, x: Array) -> Array:
        return ops.namespace(x).sinh(x)

    def untransform(self, y: Array) -> Array:
        return ops.namespace(y).asinh(y)

    def log_derivative(self, x: Array, y: Array) -> Array:
        return ops.log_cosh(x)
