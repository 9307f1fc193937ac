"""Maps between the real line and a bounded interval.

The bounded side rounds to its ends far out, so each log-derivative is computed
from the unbounded side.
"""

import math
from numbers import Real
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, backend_of
from arrayflows.bijections.scalar.affine import or_identity
from arrayflows.bijections.scalar.base import ScalarBijection
from arrayflows.domains import Interval
from arrayflows.params import parameter, positive_parameter

UNIT = Interval(0.0, 1.0)


def _from_nearer_end(x: Array) -> Array:
    """The distance from 0 or from 1, which is exact near either."""
    return ops.namespace(x).where(x < 0.5, x, 1 - x)


class Sigmoid(ScalarBijection):
    """y = 1 / (1 + e⁻ˣ), from ℝ to (0, 1).

    >>> af.Sigmoid().forward(np.array([0.0]))
    array([0.5])
    """

    codomain = UNIT

    def transform(self, x: Array) -> Array:
        return ops.sigmoid(x)

    def untransform(self, y: Array) -> Array:
        return ops.logit(y)

    def log_derivative(self, x: Array, y: Array) -> Array:
        return ops.log_sigmoid_slope(x)


class Logit(ScalarBijection):
    """y = logit(α + (1 − 2α)·x), from (−α, 1 − α) / (1 − 2α) to ℝ.

    For a fixed `alpha` in (0, ½) the domain holds all of [0, 1].

    >>> af.Logit(0.05).forward(np.array([0.0, 0.5, 1.0])).round(3)
    array([-2.944,  0.   ,  2.944])
    """

    alpha: float

    def __init__(self, alpha: float = 0.0) -> None:
        if not isinstance(alpha, Real):
            raise TypeError(f"alpha must be a number, not {alpha!r}.")
        if not 0 <= float(alpha) < 0.5:
            raise ValueError(f"alpha must be in [0, 0.5), not {alpha}.")
        self.alpha = float(alpha)

    @property
    def domain(self) -> Interval:
        margin = self.alpha / (1 - 2 * self.alpha)
        return Interval(0.0 - margin, 1.0 + margin)

    def _margin(self, x: Array) -> Array:
        """The distance of α + (1 − 2α)·x from 0 or 1, which keeps a small α."""
        return self.alpha + (1 - 2 * self.alpha) * _from_nearer_end(x)

    def accepts(self, x: Array, inverse: bool) -> Array | None:
        return None if inverse else self._margin(x) > 0  # the domain's ends are rounded

    def transform(self, x: Array) -> Array:
        lower = ops.logit(self._margin(x))
        return ops.namespace(x).where(x < 0.5, lower, 0 - lower)

    def untransform(self, y: Array) -> Array:
        return (ops.sigmoid(y) - self.alpha) / (1 - 2 * self.alpha)

    def log_derivative(self, x: Array, y: Array) -> Array:
        return math.log1p(-2 * self.alpha) - ops.log_sigmoid_slope(y)


class Tanh(ScalarBijection):
    """y = tanh x, from ℝ to (−1, 1).

    >>> af.Tanh().forward_log_det(np.float32([10.0])).round(3)
    array([-18.614], dtype=float32)
    """

    codomain = Interval(-1.0, 1.0)

    def transform(self, x: Array) -> Array:
        return ops.namespace(x).tanh(x)

    def untransform(self, y: Array) -> Array:
        return ops.namespace(y).atanh(y)

    def log_derivative(self, x: Array, y: Array) -> Array:
        return -2 * ops.log_cosh(x)


class Tan(ScalarBijection):
    """y = tan(π(x − ½)), from (0, 1) to ℝ: the Cauchy quantile function.

    >>> af.Tan().forward(np.array([0.5, 0.75]))
    array([0., 1.])
    """

    domain = UNIT

    def transform(self, x: Array) -> Array:
        # The cosine comes from the distance to the nearer end, which x − ½ loses.
        xp = ops.namespace(x)
        return xp.sin(math.pi * (x - 0.5)) / xp.sin(math.pi * _from_nearer_end(x))

    def untransform(self, y: Array) -> Array:
        xp = ops.namespace(y)
        return xp.atan2(xp.ones_like(y), -y) / math.pi

    def log_derivative(self, x: Array, y: Array) -> Array:
        xp = ops.namespace(y)
        return math.log(math.pi) + 2 * xp.log(xp.hypot(xp.ones_like(y), y))


class GaussianCDF(ScalarBijection):
    """y = Φ((x − loc) / scale), from ℝ to (0, 1). The scale stays positive.

    >>> af.GaussianCDF(1.0, 2.0).forward(np.array([1.0]))
    array([0.5])
    """

    loc: Array
    scale: Array
    codomain = UNIT

    def __init__(self, loc: Any = None, scale: Any = None) -> None:
        loc, scale = or_identity(loc, scale)
        self.loc = parameter(loc, "loc")
        self.scale = positive_parameter(scale, "scale")
        _ = self.batch_shape  # raise now if the two do not broadcast

    def transform(self, x: Array) -> Array:
        return backend_of(x).ndtr((x - self.loc) / self.scale)

    def untransform(self, y: Array) -> Array:
        return self.loc + self.scale * backend_of(y).ndtri(y)

    def log_derivative(self, x: Array, y: Array) -> Array:
        xp, scale = ops.namespace(x), self.scale
        log_normaliser = xp.log(scale) + 0.5 * math.log(2 * math.pi)
        return -0.5 * xp.square((x - self.loc) / scale) - log_normaliser
