"""Maps that behave as a power at the closed ends of their domain.

Each is inverted by the reciprocal power. An end maps to itself, and the formulas
never see it, so that gradients stay finite.
"""

from typing import Any

from arrayflows import ops
from arrayflows.backend import Array
from arrayflows.bijections.scalar.base import ScalarBijection
from arrayflows.domains import Interval
from arrayflows.params import positive_parameter


class Power(ScalarBijection):
    """y = xᵖ, from [0, ∞) to itself. The exponent p stays positive.

    >>> af.Power(2.0).forward(np.array([0.0, 3.0]))
    array([0., 9.])
    """

    exponent: Array
    domain = codomain = Interval(low=0.0, closed=True)

    def __init__(self, exponent: Any = ()) -> None:
        self.exponent = positive_parameter(exponent, "exponent")

    def transform(self, x: Array) -> Array:
        return _power(x, self.exponent)

    def untransform(self, y: Array) -> Array:
        return _power(y, 1 / self.exponent)

    def log_derivative(self, x: Array, y: Array) -> Array:
        return _power_log_slope(x, self.exponent)

    def inverse_log_derivative(self, x: Array, y: Array) -> Array:
        return _power_log_slope(y, 1 / self.exponent)


def _power(x: Array, p: Array) -> Array:
    xp, end = ops.namespace(x), x == 0
    return xp.where(end, x, xp.where(end, 1.0, x) ** p)


def _power_log_slope(x: Array, p: Array) -> Array:
    xp, end = ops.namespace(x), x == 0
    inner = xp.log(p) + (p - 1) * xp.log(xp.where(end, 1.0, x))
    return xp.where(end, _log_slope_at_end(p), inner)


def _log_slope_at_end(p: Array) -> Array:
    """The limit of log(p · xᵖ⁻¹) at 0."""
    xp = ops.namespace(p)
    return xp.where(p > 1, -xp.inf, xp.where(p < 1, xp.inf, xp.zeros_like(p)))


class BetaStretch(ScalarBijection):
    """y = xᵃ / (xᵃ + (1 − x)ᵃ) = σ(a · logit x), from [0, 1] to itself.

    `alpha` is a, and stays positive.

    >>> af.BetaStretch(2.0).forward(np.array([0.0, 0.25, 1.0]))
    array([0. , 0.1, 1. ])
    """

    alpha: Array
    domain = codomain = Interval(0.0, 1.0, closed=True)

    def __init__(self, alpha: Any = ()) -> None:
        self.alpha = positive_parameter(alpha, "alpha")

    def transform(self, x: Array) -> Array:
        return _stretch(x, self.alpha)

    def untransform(self, y: Array) -> Array:
        return _stretch(y, 1 / self.alpha)

    def log_derivative(self, x: Array, y: Array) -> Array:
        return _stretch_log_slope(x, self.alpha)

    def inverse_log_derivative(self, x: Array, y: Array) -> Array:
        return _stretch_log_slope(y, 1 / self.alpha)


def _log_odds(x: Array) -> tuple[Array, Array]:
    """logit x, with 0 in its place at the ends; and where those are."""
    end = (x == 0) | (x == 1)
    return ops.logit(ops.namespace(x).where(end, 0.5, x)), end


def _stretch(x: Array, a: Array) -> Array:
    odds, end = _log_odds(x)
    return ops.namespace(x).where(end, x, ops.sigmoid(a * odds))


def _stretch_log_slope(x: Array, a: Array) -> Array:
    xp, (odds, end) = ops.namespace(x), _log_odds(x)
    inner = xp.log(a) + ops.log_sigmoid_slope(a * odds) - ops.log_sigmoid_slope(odds)
    return xp.where(end, _log_slope_at_end(a), inner)
