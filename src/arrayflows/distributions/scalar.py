"""Distributions of single numbers. Their parameters broadcast to a batch."""

import math
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Random, Shape, backend_of
from arrayflows.distributions.base import Distribution
from arrayflows.domains import Interval
from arrayflows.params import (
    is_shape,
    joint_shape,
    parameter,
    positive_parameter,
    require,
)
from arrayflows.placement import adapt, home_of
from arrayflows.tree import derived

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class ScalarDistribution(Distribution):
    """A distribution of one number, all of whose fields are parameters."""

    @derived
    def batch_shape(self) -> Shape:
        return joint_shape(self)


def _open_uniform(random: Random, batch: Shape, dtype: Any) -> Array:
    """Draw from (0, 1). In float32 one draw in a few million would otherwise be 0."""
    u = random.uniform(batch, dtype)
    return ops.namespace(u).where(u == 0, 2.0**-25, u)


class LocationScale(ScalarDistribution):
    """The distribution of loc + scale · z, for z from a standard one."""

    loc: Array
    scale: Array

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        self.loc = parameter(loc, "loc")
        self.scale = positive_parameter(scale, "scale")
        _ = self.batch_shape  # raise now if they do not broadcast

    def log_kernel(self, z: Array) -> tuple[Array, Array | float]:
        """Split the standard log-density into a part that varies, less a constant."""
        raise NotImplementedError

    def standard(self, *noise: Array) -> Array:
        """Turn noise into standard draws."""
        raise NotImplementedError

    def log_density(self, x: Array, context: Array | None) -> Array:
        scale = self.scale
        kernel, constant = self.log_kernel((x - self.loc) / scale)
        return kernel - (ops.namespace(x).log(scale) + constant)

    def from_noise(self, noise: tuple[Array, ...], context: Array | None) -> Array:
        return self.loc + self.scale * self.standard(*noise)


class Normal(LocationScale):
    """log p(x) = −½z² − log(scale·√(2π)), with z = (x − loc)/scale.

    >>> float(af.Normal(0.0, 1.0).log_prob(0.0).round(4))
    -0.9189
    """

    def log_kernel(self, z: Array) -> tuple[Array, float]:
        return -0.5 * ops.namespace(z).square(z), _LOG_SQRT_2PI

    def standard(self, *noise: Array) -> Array:
        return noise[0]


class Logistic(LocationScale):
    """log p(x) = −z − 2·log(1 + e⁻ᶻ) − log(scale), with z = (x − loc)/scale.

    >>> float(np.exp(af.Logistic(0.0, 1.0).log_prob(0.0)))
    0.25
    """

    def log_kernel(self, z: Array) -> tuple[Array, float]:
        return -2 * ops.namespace(z).logaddexp(z / 2, z / -2), 0.0

    def draw_noise(self, random: Random, batch: Shape, dtype: Any) -> tuple[Array, ...]:
        return (_open_uniform(random, batch, dtype),)

    def standard(self, *noise: Array) -> Array:
        return ops.logit(noise[0])


class StudentT(LocationScale):
    """p(x) ∝ (1 + z²/df)^(−(df + 1)/2), with z = (x − loc)/scale.

    Draws are differentiable in all three parameters.

    >>> float(af.StudentT(df=1.0).log_prob(0.0).round(4))  # Cauchy: −log π
    -1.1447
    """

    df: Array

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        self.df = positive_parameter(df, "df")
        super().__init__(loc, scale)

    def log_kernel(self, z: Array) -> tuple[Array, Array]:
        df = self.df
        r = z / ops.namespace(z).sqrt(df)
        (log_radius,) = backend_of(z).elementwise(_log_hypot, [r], [False], ())
        return -(df + 1) * log_radius, _LOG_SQRT_2PI + _log_gamma_ratio(df)

    def draw_noise(self, random: Random, batch: Shape, dtype: Any) -> tuple[Array, ...]:
        return _open_uniform(random, batch, dtype), random.uniform(batch, dtype)

    def standard(self, *noise: Array) -> Array:
        # Bailey's polar method: cos(2πv)·√(df·(u^(−2/df) − 1)). The power is taken
        # out of the root, where it would overflow for a small df.
        xp, df, (u, v) = ops.namespace(noise[0]), self.df, noise
        exponent = -xp.log(u) / df
        radius = xp.exp(exponent) * xp.sqrt(-df * xp.expm1(-2 * exponent))
        return radius * xp.cos(2 * math.pi * v)


def _log_hypot(r: Array) -> tuple[Array]:
    """log √(1 + r²). Far out it is log|r| + log √(1 + 1/r²), which cannot overflow."""
    xp = ops.namespace(r)
    far = xp.abs(r) > 1
    large = xp.where(far, xp.abs(r), 1.0)
    small = xp.where(far, 1 / large, r)
    return (xp.log(large) + 0.5 * xp.log1p(xp.square(small)),)


def _log_gamma_ratio(df: Array) -> Array:
    """log(√(df/2)·Γ(df/2) / Γ((df + 1)/2)), which tends to zero."""
    backend = backend_of(df)
    xp, large = backend.xp, df > 20
    half = xp.where(large, 1.0, df / 2)
    direct = backend.gammaln(half) - backend.gammaln(half + 0.5) + 0.5 * xp.log(half)
    # Further on those terms cancel, and Stirling's series is exact to rounding.
    inverse, series = 1 / xp.where(large, df, 20.0), 0.0
    for coefficient in (-691 / 88, 31 / 36, -17 / 112, 1 / 20, -1 / 24, 1 / 4):
        series = series * inverse * inverse + coefficient
    return xp.where(large, series * inverse, direct)


class Uniform(ScalarDistribution):
    """p(x) = 1/(high − low) on [low, high].

    The ends are kept exactly, as the parameters `a` and `b`. `low` is the lesser
    and `high` the greater, so training cannot put them out of order. Given as
    shapes, they start at 0 and 1.

    >>> af.Uniform(0.0, 2.0).log_prob([2.0, 3.0]).round(4)
    array([-0.6931,    -inf])
    """

    a: Array
    b: Array

    def __init__(self, low: Any = 0.0, high: Any = 1.0) -> None:
        self.a = parameter(low, "low")
        self.b = parameter(high) + 1 if is_shape(high) else parameter(high, "high")
        _ = self.batch_shape  # raise now if they do not broadcast
        placed = adapt(self, *home_of(self))
        width, positive = placed.b - placed.a, Interval(low=0.0)
        require(width, "high - low", "positive and finite", positive.contains)

    @property
    def support(self) -> Interval:
        return adapt(self, *home_of(self))._ends()

    @property
    def low(self) -> Array:
        """The lower end."""
        return self.support.low

    @property
    def high(self) -> Array:
        """The upper end."""
        return self.support.high

    def _ends(self) -> Interval:
        xp, a, b = ops.namespace(self.a), self.a, self.b
        return Interval(xp.minimum(a, b), xp.maximum(a, b), closed=True)

    def log_density(self, x: Array, context: Array | None) -> Array:
        xp, ends = ops.namespace(x), self._ends()
        return xp.where(ends.contains(x), -xp.log(ends.high - ends.low), -xp.inf)

    def draw_noise(self, random: Random, batch: Shape, dtype: Any) -> tuple[Array, ...]:
        return (_open_uniform(random, batch, dtype),)

    def from_noise(self, noise: tuple[Array, ...], context: Array | None) -> Array:
        ends = self._ends()
        return ends.low + (ends.high - ends.low) * noise[0]
