"""Fixed maps of single columns, which leave the bulk of each one linear."""

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, backend_of, is_array
from arrayflows.backend.transfer import dtype_name
from arrayflows.bijections.scalar.base import FusedBijection, ScalarBijection
from arrayflows.domains import Interval

# Narrowing is refused if float32's steps would exceed this share of a column's spread.
COARSEST = 0.01


class Units(ScalarBijection):
    """y = centre + spread · x, for columns that must keep their precision."""

    centre: Array
    spread: Array

    def transform(self, x: Array) -> Array:
        return self.centre + self.spread * x

    def untransform(self, y: Array) -> Array:
        return (y - self.centre) / self.spread

    def log_derivative(self, x: Array, y: Array) -> Array:
        return ops.namespace(x).log(self.spread)

    def check_float32(self, requested: bool) -> None:
        backend = backend_of(self.centre)
        if dtype_name(self.centre) != "float64" or backend.is_traced([self.centre]):
            return
        centre, spread = backend.to_numpy(self.centre), backend.to_numpy(self.spread)
        limits = np.finfo(np.float32)
        steps = np.maximum(abs(centre) * limits.eps, limits.smallest_normal)
        lost = (steps > COARSEST * spread) | (spread > COARSEST * float(limits.max))
        if columns := np.flatnonzero(lost).tolist():
            column = columns[0]
            remedy = "Keep float64" if requested else "In JAX, turn on jax_enable_x64"
            raise ValueError(
                f"A column of about {centre[column]:.6g} ± {spread[column]:.3g} would "
                f"lose its spread in float32. {remedy}, or shift and scale the column "
                "before fitting."
            )


class Tails(FusedBijection):
    """The identity up to |x| = k, the knee, and |y| = k + w·expm1((|x| − k)/w) beyond.

    Here w = k/4. The inverse takes the logarithm of the tails alone. The knee is a
    number, or an array with one for each column.
    """

    knee: float | Array

    def fused(self, x: Array, inverse: bool) -> tuple[Array, Array]:
        arguments, arrays = (x, self.knee, inverse), 1 + is_array(self.knee)
        y, log_det = backend_of(x).elementwise(
            _bend, arguments[:arrays], [False] * arrays, arguments[arrays:]
        )
        return y, log_det


def _bend(x: Array, knee: float | Array, inverse: bool) -> tuple[Array, Array]:
    xp, width = ops.namespace(x), 0.25 * knee
    beyond = xp.abs(x) > knee
    excess = xp.where(beyond, (xp.abs(x) - knee) / width, 0.0)
    bent = xp.log1p(excess) if inverse else xp.exp(excess) - 1
    size = knee + width * bent
    y = xp.where(beyond, xp.where(x < 0, -size, size), x)
    return y, -bent if inverse else excess


class Bounds(ScalarBijection):
    """y = x + s·softplus((low − x)/s) − s·softplus((x − high)/s), onto [low, high].

    It is the identity a few times the softness s away from the ends, which may be
    infinite. An end itself has no finite x, so it stands for a point just inside:
    by `low_inset` or `high_inset`, in units of s.
    """

    low: Array
    high: Array
    softness: Array
    low_inset: Array
    high_inset: Array

    @property
    def codomain(self) -> Interval:
        return Interval(self.low, self.high, closed=True)

    def transform(self, x: Array) -> Array:
        xp, softness = ops.namespace(x), self.softness
        # Measuring from the nearest end keeps a small distance to it exact.
        lift, drop = [
            xp.log1p(xp.exp(-xp.abs(x - end) / softness))
            for end in (self.low, self.high)
        ]
        y = ops.clamp(x, self.low, self.high) + softness * (lift - drop)
        return ops.clamp(y, self.low, self.high)

    def untransform(self, y: Array) -> Array:
        lower, upper = self._log_shares(y)
        return y + self.softness * (lower - upper)

    def log_derivative(self, x: Array, y: Array) -> Array:
        lower, upper = [
            -ops.softplus(gap / self.softness) for gap in (self.low - x, x - self.high)
        ]
        return lower + upper + self._log_share(self.high - self.low, 1.0)

    def inverse_log_derivative(self, x: Array, y: Array) -> Array:
        lower, upper = self._log_shares(y)
        return self._log_share(self.high - self.low, 1.0) - lower - upper

    def _log_shares(self, y: Array) -> tuple[Array, Array]:
        lower = self._log_share(y - self.low, self.low_inset)
        return lower, self._log_share(self.high - y, self.high_inset)

    def _log_share(self, distance: Array, inset: Array) -> Array:
        """log(1 − exp(−distance/s)), which is zero for an open end."""
        xp, scaled = ops.namespace(distance), distance / self.softness
        return xp.log(-xp.expm1(-xp.where(scaled > 0, scaled, inset)))
