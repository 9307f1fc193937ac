"""Derivatives of elementwise functions."""

import math
from collections.abc import Sequence
from typing import Any

from arrayflows.autodiff.rules.common import Rule, same
from arrayflows.backend import Array, backend_of


def _larger(xp: Any, g: Array, a: Array, b: Array) -> Array:
    """A tie shares the gradient, as in torch and JAX."""
    return xp.where(a > b, g, xp.where(a == b, 0.5 * g, 0.0))


def _clip(xp: Any, g: Array, out: Array, x: Array, *args: Any, **kwargs: Any) -> Array:
    return xp.where(out == x, g, 0.0)


def _exponent(xp: Any, g: Array, out: Array, x: Array, p: Array) -> Array:
    x = x + xp.zeros_like(out)
    return g * out * xp.log(xp.where(x == 0, 1.0, x))


ELEMENTWISE: dict[str, Sequence[Rule]] = {
    "add": (same, same),
    "subtract": (same, lambda xp, g, out, a, b: -g),
    "multiply": (lambda xp, g, out, a, b: g * b, lambda xp, g, out, a, b: g * a),
    "divide": (lambda xp, g, out, a, b: g / b, lambda xp, g, out, a, b: -(g / b) * out),
    "remainder": (same, lambda xp, g, out, a, b: -g * xp.floor(a / b)),
    "pow": (lambda xp, g, out, x, p: g * p * x ** (p - 1 + (p == 0)), _exponent),
    "positive": (same,),
    "negative": (lambda xp, g, out, x: -g,),
    "abs": (lambda xp, g, out, x: xp.where(x > 0, g, xp.where(x < 0, -g, 0.0)),),
    "square": (lambda xp, g, out, x: 2 * g * x,),
    "sqrt": (lambda xp, g, out, x: 0.5 * g / out,),
    "reciprocal": (lambda xp, g, out, x: -g * out * out,),
    "exp": (lambda xp, g, out, x: g * out,),
    "expm1": (lambda xp, g, out, x: g * xp.exp(x),),
    "log": (lambda xp, g, out, x: g / x,),
    "log1p": (lambda xp, g, out, x: g / (1 + x),),
    "log2": (lambda xp, g, out, x: g / (x * math.log(2)),),
    "log10": (lambda xp, g, out, x: g / (x * math.log(10)),),
    "logaddexp": (
        lambda xp, g, out, a, b: g * xp.exp(a - out),
        lambda xp, g, out, a, b: g * xp.exp(b - out),
    ),
    "sin": (lambda xp, g, out, x: g * xp.cos(x),),
    "cos": (lambda xp, g, out, x: -g * xp.sin(x),),
    "tan": (lambda xp, g, out, x: g * (1 + out * out),),
    "asin": (lambda xp, g, out, x: g / xp.sqrt((1 - x) * (1 + x)),),
    "acos": (lambda xp, g, out, x: -g / xp.sqrt((1 - x) * (1 + x)),),
    "atan": (lambda xp, g, out, x: g / (1 + x * x),),
    "atan2": (
        lambda xp, g, out, a, b: g * b / (a * a + b * b),
        lambda xp, g, out, a, b: -g * a / (a * a + b * b),
    ),
    "sinh": (lambda xp, g, out, x: g * xp.cosh(x),),
    "cosh": (lambda xp, g, out, x: g * xp.sinh(x),),
    "tanh": (lambda xp, g, out, x: g * (1 - out * out),),
    "asinh": (lambda xp, g, out, x: g / xp.cosh(out),),
    "acosh": (lambda xp, g, out, x: g / xp.sinh(out),),
    "atanh": (lambda xp, g, out, x: g / ((1 - x) * (1 + x)),),
    "hypot": (
        lambda xp, g, out, a, b: g * a / out,
        lambda xp, g, out, a, b: g * b / out,
    ),
    "copysign": (
        lambda xp, g, out, a, b: g * xp.sign(a) * xp.sign(out),
        lambda xp, g, out, a, b: xp.zeros_like(g),
    ),
    "maximum": (
        lambda xp, g, out, a, b: _larger(xp, g, a, b),
        lambda xp, g, out, a, b: _larger(xp, g, b, a),
    ),
    "minimum": (
        lambda xp, g, out, a, b: _larger(xp, g, b, a),
        lambda xp, g, out, a, b: _larger(xp, g, a, b),
    ),
    "clip": (_clip,),
    "where": (
        same,
        lambda xp, g, out, condition, a, b: xp.where(condition, g, 0.0),
        lambda xp, g, out, condition, a, b: xp.where(condition, 0.0, g),
    ),
    "full_like": (lambda xp, g, *args, **kwargs: xp.zeros_like(g), same),
    "erf": (lambda xp, g, out, x: g * xp.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "logit": (lambda xp, g, out, p: g / (p * (1 - p)),),
    "relu": (lambda xp, g, out, x: xp.where(x > 0, g, 0.0),),
    "sigmoid": (lambda xp, g, out, x: g * out * (1 - out),),
    "ndtr": (lambda xp, g, out, x: g * xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),),
    "ndtri": (
        lambda xp, g, out, p: g * xp.exp(0.5 * out * out) * math.sqrt(2 * math.pi),
    ),
    "gammaln": (lambda xp, g, out, x: g * backend_of(x).digamma(x),),  # type: ignore[attr-defined]
}
