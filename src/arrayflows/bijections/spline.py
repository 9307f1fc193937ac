"""The rational-quadratic spline of Durkan et al. 2019, *Neural Spline Flows*.

It is a purely elementwise function of the input and 3K + 1 parameter arrays, with
no gather or scan, so that a backend can trace it into a single kernel.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple, Self

from arrayflows import checks, ops
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.bijections.scalar.base import FusedBijection
from arrayflows.params import parameter

BOUNDARY_SLOPES = (
    "unconstrained",
    "lower_identity",
    "upper_identity",
    "identity",
    "circular",
)


class RationalQuadraticSpline(FusedBijection):
    """A monotone spline from (a, a) to (b, b), continued by straight lines.

    In the bin at (x₀, y₀) of width w and height h, with s = h/w, t = (x − x₀)/w
    and slopes d₀ and d₁ at its knots,

        y = y₀ + h · (s·t² + d₀·t(1 − t)) / (s + (d₀ + d₁ − 2s)·t(1 − t)).

    Args:
        params: Shape `(..., 3K + 1)`: K raw widths, K raw heights and K + 1 raw
            slopes. Any values are valid, and zeros give the identity.
        range_min, range_max: a and b.
        boundary_slopes: "unconstrained"; "lower_identity", "upper_identity" or
            "identity", for a slope of 1 at a, at b or at both; or "circular", for
            the same slope at both.
        min_bin_size: The least width and height of a bin.
        min_knot_slope: The least slope at a knot.

    >>> spline = af.RationalQuadraticSpline(np.zeros(3 * 4 + 1), -1.0, 1.0)
    >>> spline.forward(np.array([0.3, 7.0]))
    array([0.3, 7. ])
    """

    params: Array
    range_min: float
    range_max: float
    boundary_slopes: str
    min_bin_size: float
    min_knot_slope: float
    _surplus = 1  # how many parameters there are beyond three for each bin

    def __init__(
        self,
        params: Any,
        range_min: float,
        range_max: float,
        boundary_slopes: str = "unconstrained",
        min_bin_size: float = 1e-4,
        min_knot_slope: float = 1e-4,
    ) -> None:
        self.params = parameter(params, "params")
        self.range_min, self.range_max = float(range_min), float(range_max)
        self.boundary_slopes = str(boundary_slopes)
        self.min_bin_size = float(min_bin_size)
        self.min_knot_slope = float(min_knot_slope)

        shape, span = tuple(self.params.shape), self.range_max - self.range_min
        bins, rest = divmod(sum(shape[-1:]) - self._surplus, 3)
        if bins < 1 or rest:
            size = "3·bins + 1" if self._surplus > 0 else "3·bins − 1"
            raise ValueError(f"params must have shape (..., {size}), not {shape}.")
        if not 0 < span < math.inf:
            raise ValueError(
                f"range_min must be finite and below range_max, "
                f"but they are {range_min} and {range_max}."
            )
        if boundary_slopes not in BOUNDARY_SLOPES:
            raise ValueError(
                f"boundary_slopes must be one of {BOUNDARY_SLOPES}, "
                f"not {boundary_slopes!r}."
            )
        if not 0 < min_bin_size <= span / bins:
            raise ValueError(
                f"min_bin_size must be positive and let {bins} bins fit in a "
                f"range of {span}, but is {min_bin_size}."
            )
        if not 0 < min_knot_slope < 1:
            raise ValueError(f"min_knot_slope must be in (0, 1), not {min_knot_slope}.")

    @classmethod
    def trainable(
        cls,
        shape: Shape = (),
        bins: int = 8,
        range_min: float = -5.0,
        range_max: float = 5.0,
        **options: Any,
    ) -> Self:
        """Make one spline for each entry of `shape`, starting at the identity.

        >>> af.RationalQuadraticSpline.trainable((3,), bins=4).params.shape
        (3, 13)
        """
        shape, bins = checks.counts(shape, "shape"), checks.count(bins, "bins")
        return cls((*shape, 3 * bins + cls._surplus), range_min, range_max, **options)

    @property
    def batch_shape(self) -> Shape:
        return tuple(self.params.shape[:-1])

    def fused(self, x: Array, inverse: bool) -> tuple[Array, Array]:
        settings = _Settings(
            self.range_min,
            self.range_max,
            self.boundary_slopes,
            self.min_bin_size,
            self.min_knot_slope,
        )
        y, log_det = backend_of(x).elementwise(
            _spline, (x, self.params), (False, True), (settings, inverse)
        )
        return y, log_det


class InnerSpline(RationalQuadraticSpline):
    """The spline with "identity" boundary slopes, without its two unused parameters.

    `params` has shape `(..., 3K − 1)`, with the raw slopes of the inner knots alone,
    so a network that predicts them has less to do.

    >>> af.InnerSpline.trainable(bins=8).params.shape
    (23,)
    """

    _surplus = -1

    def __init__(
        self, params: Any, range_min: float, range_max: float, **minima: float
    ) -> None:
        super().__init__(params, range_min, range_max, "identity", **minima)


class _Settings(NamedTuple):
    low: float
    high: float
    boundary_slopes: str
    min_bin_size: float
    min_knot_slope: float


class _Axis(NamedTuple):
    """Bin k has the least size plus `unit · weights[k]`. `totals` are running sums."""

    weights: list[Array]
    totals: list[Array]
    unit: Array


class _Bin(NamedTuple):
    depth: Array  # how far into the bin the input lies
    origin: Array  # where the bin's outputs start
    width: Array
    height: Array
    left_slope: Array
    right_slope: Array


def _spline(
    value: Array, params: Sequence[Array], settings: _Settings, inverse: bool
) -> tuple[Array, Array]:
    """Map `value` in either direction, and give that direction's log-derivative."""
    xp, low, high = ops.namespace(value), settings.low, settings.high
    below, above = value <= low, value >= high
    # The curve sees only safe inputs, or the tails would make its gradients NaN.
    inside = xp.where(below, low, xp.where(above, high, value))
    depth, origin, width, height, d0, d1 = _find_bin(inside, params, settings, inverse)
    s = height / width

    if inverse:
        t = _solve(ops.clamp(depth / height, 0.0, 1.0), s, d0, d1)
    else:
        t = ops.clamp(depth / width, 0.0, 1.0)
    rest = 1 - t
    # All terms are positive, so nothing cancels however steep the bin is.
    rise, fall = t * (s * t + d0 * rest), rest * (s * rest + d1 * t)
    share = 1 / (rise + fall)
    curve = origin + (width * t if inverse else height * (rise * share))
    slope = xp.square(s * share) * (t * (d1 * t + 2 * s * rest) + d0 * rest * rest)

    edge_slope, outside = xp.where(below, d0, d1), below | above
    excess = value - inside
    line = inside + (excess / edge_slope if inverse else excess * edge_slope)
    log_slope = xp.log(xp.where(outside, edge_slope, slope))
    result = xp.where(outside, line, ops.clamp(curve, low, high))
    return result, -log_slope if inverse else log_slope


def _solve(v: Array, s: Array, d0: Array, d1: Array) -> Array:
    """The t in [0, 1] at which a bin has risen by the share `v` of its height.

    The quadratic's discriminant is written as a sum of squares, and its root as a
    ratio of positive terms, so neither can cancel or leave its range.
    """
    xp = ops.namespace(v)
    tilt = d0 * (1 - v) - d1 * v
    done, left = 2 * s * v, 2 * s * (1 - v)
    root, early = xp.sqrt(tilt * tilt + done * left), tilt >= 0
    before = xp.where(early, done, root - tilt)
    after = xp.where(early, root + tilt, left)
    return before / (before + after)


def _find_bin(
    value: Array, params: Sequence[Array], settings: _Settings, inverse: bool
) -> _Bin:
    """Select the bin that holds `value`, by one comparison for each knot."""
    xp, size = ops.namespace(value), settings.min_bin_size
    bins = round(len(params) / 3)
    xs, ys = _axis(params[:bins], settings), _axis(params[bins : 2 * bins], settings)
    source, target = (ys, xs) if inverse else (xs, ys)
    zero, slopes = xp.zeros_like(xs.unit), list(params[2 * bins :])
    if len(slopes) < bins:  # those of the inner knots alone
        slopes = [zero, *slopes, zero]
    slopes = _raw_slopes(slopes, settings.boundary_slopes, zero)

    def own(k: int) -> list[Array]:
        return [xs.weights[k], ys.weights[k], slopes[k], slopes[k + 1]]

    found = [xp.full_like(zero, settings.low), zero, zero, *own(0)]
    for k in range(1, bins):
        # The knot is at floor + gain. A compiler may repeat that sum, fused with the
        # product only in some places, which would then pick different bins.
        floor, gain = settings.low + k * size, source.totals[k - 1] * source.unit
        reached = value - floor >= gain
        pairs = zip([floor, gain, target.totals[k - 1], *own(k)], found, strict=True)
        found = [xp.where(reached, new, old) for new, old in pairs]
    floor, gain, total, width, height, *raw_slopes = found

    # Only the two selected slopes need their softplus. The offset maps 0 to 1.
    least = settings.min_knot_slope
    offset = math.log(math.expm1(1 - least))
    left, right = [least + ops.softplus(raw + offset) for raw in raw_slopes]
    width, height = size + width * xs.unit, size + height * ys.unit
    origin = floor + total * target.unit
    return _Bin(value - floor - gain, origin, width, height, left, right)


def _axis(raw: Sequence[Array], settings: _Settings) -> _Axis:
    """Share the range out by a softmax, above the least size."""
    xp = ops.namespace(raw[0])
    largest = ops.stop_gradient(reduce(xp.maximum, raw))
    weights = [xp.exp(each - largest) for each in raw]
    totals = list(accumulate(weights))
    spare = settings.high - settings.low - len(raw) * settings.min_bin_size
    return _Axis(weights, totals, spare / totals[-1])


def _raw_slopes(raw: Sequence[Array], boundary_slopes: str, zero: Array) -> list[Array]:
    first, last = raw[0], raw[0] if boundary_slopes == "circular" else raw[-1]
    if boundary_slopes in ("lower_identity", "identity"):
        first = zero
    if boundary_slopes in ("upper_identity", "identity"):
        last = zero
    return [first, *raw[1:-1], last]
