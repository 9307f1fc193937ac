"""Elementary functions as plain arithmetic, because libm works on one number at a time.

Each is within about three units in the last place, and keeps NaN and infinity right.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayflows.autodiff.node import record
from arrayflows.backend import Array
from arrayflows.fusion.trace import Kernel

# ln 2 in two parts. The first has few bits, so its multiples are exact.
_LN2_HEAD = 0.693359375
_LN2_TAIL = -2.1219444005469058e-4


def _bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _into_exponent(x: Array) -> Array:
    """Shift the lowest bits of `x` into the exponent field."""
    return (_bits(x) << np.finfo(x.dtype).nmant).view(x.dtype)


def _exponent(x: Array) -> Array:
    """The biased exponent of a positive `x`."""
    return (_bits(x) >> np.finfo(x.dtype).nmant).astype(x.dtype)


def _mantissa(x: Array) -> Array:
    """`x` scaled by a power of two into [1, 2)."""
    fraction = _bits(x) & (1 << np.finfo(x.dtype).nmant) - 1
    return (fraction | _bits(x.dtype.type(1))).view(x.dtype)


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    result = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def exp(xp: Any, x: Array) -> Array:
    """2ᵏ·exp(r) with |r| ≤ ½ ln 2. Results at the edge of underflow become zero."""
    info = np.finfo(x.dtype)
    bias = info.maxexp - 2  # one short, or the largest results would overflow early
    # At these limits the exponent field is all zeros, or all ones.
    low, high = -bias * math.log(2), (bias + 3) * math.log(2)
    x = xp.where(x < low, low, x)
    x = xp.where(x > high, high, x)
    # Adding this rounds to an integer, and leaves k + bias in the lowest bits.
    shifter = 1.5 * 2.0**info.nmant + bias
    shifted = x * math.log2(math.e) + shifter
    k = shifted - shifter
    r = (x + k * -_LN2_HEAD) + k * -_LN2_TAIL
    taylor = [2 / math.factorial(n) for n in range(7 if info.bits == 32 else 14)]
    return _polynomial(r, taylor) * record("into_exponent", _into_exponent, (shifted,))


def expm1(xp: Any, x: Array) -> Array:
    """exp(x) − 1, by its series where the subtraction would cancel."""
    terms = 10 if x.dtype == np.float32 else 18
    series = [1 / math.factorial(n + 1) for n in range(terms)]
    return xp.where((x > -0.9) & (x < 0.9), x * _polynomial(x, series), exp(xp, x) - 1)


def tanh(xp: Any, x: Array) -> Array:
    """(1 − e) / (1 + e) with e = exp(−2|x|), and the sign of x."""
    fall = expm1(xp, xp.where(x < 0, 2 * x, -2 * x))
    return xp.where(x < 0, fall, -fall) / (2 + fall)


def log(xp: Any, x: Array) -> Array:
    """k·ln 2 + 2·atanh((m − 1)/(m + 1)) for x = 2ᵏ·m with m near 1."""
    info = np.finfo(x.dtype)
    subnormal = x < float(info.smallest_normal)
    normal = xp.where(subnormal, x * 2.0**64, x)
    k = record("exponent", _exponent, (normal,)) - (info.maxexp - 1)
    m = record("mantissa", _mantissa, (normal,))
    k, large = xp.where(subnormal, k - 64, k), m > math.sqrt(2)
    k, m = xp.where(large, k + 1, k), xp.where(large, 0.5 * m, m)
    z = (m - 1) / (m + 1)
    series = [2 / (2 * n + 1) for n in range(5 if info.bits == 32 else 11)]
    result = k * _LN2_HEAD + (z * _polynomial(z * z, series) + k * _LN2_TAIL)
    special = xp.where(x == 0, -math.inf, xp.where(x < 0, math.nan, x))
    return xp.where((x > 0) & (x < math.inf), result, special)


def log1p(xp: Any, x: Array) -> Array:
    """log(1 + x), corrected for what the sum rounded away."""
    total = 1 + x
    lost = xp.where((total > 0) & (total < 2), (x - (total - 1)) / total, 0.0)
    return log(xp, total) + lost


def _multiply_add(a: Array, b: Array, c: Array) -> Array:
    """a·b + c for float32, rounded once, as the instruction is."""
    a, b, c = map(np.float32, (a, b, c))
    product = np.multiply(a, b, dtype=np.float64)  # exact
    total = product + c
    # Rounding twice goes wrong only if the first lands halfway between two float32s.
    halfway = (_bits(total) & (2**29 - 1)) == 2**28
    if halfway.any():
        part = total - product
        lost = (product - (total - part)) + (c - part)  # Knuth's exact two-sum
        nudged = np.nextafter(total, np.copysign(np.inf, lost))
        total = np.where(halfway & (lost != 0), nudged, total)
    return total.astype(np.float32)


def _add(xp: Any, a: Array, b: Array) -> Array:
    for product, term in ((a, b), (b, a)):
        if getattr(product, "name", None) == "multiply":
            return record("multiply_add", _multiply_add, (*product.args, term))
    return a + b


def as_arithmetic(kernel: Kernel) -> Kernel:
    """Rewrite a kernel in operations that SIMD units and NumPy round alike."""
    with np.errstate(all="ignore"):
        kernel = kernel.rewritten(
            {f.__name__: f for f in (exp, expm1, log, log1p, tanh)}
        )
        return kernel.rewritten({"add": _add}) if kernel.dtype == "float32" else kernel
