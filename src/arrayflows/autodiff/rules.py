"""The derivative of each operation, for both the tape and the kernel generator.

`RULES[name][i](xp, g, out, *args, **kwargs)` is the gradient for argument i, given
the gradient `g` of the result `out`. The sweep undoes broadcasting afterwards.
Rules use the namespace alone, so they can themselves be recorded.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.autodiff.node import record
from arrayflows.backend import Array, backend_of

Rule = Callable[..., Any]

# These give floating arrays that do not vary smoothly with their arguments.
CONSTANT = frozenset(
    {"ceil", "floor", "floor_divide", "round", "rint", "sign", "trunc"}
    | {"empty_like", "full_like", "ones_like", "zeros_like", "stop_gradient"}
)


def _same(xp: Any, g: Array, *args: Any, **kwargs: Any) -> Array:
    return g


def _reshaped(
    xp: Any, g: Array, out: Array, x: Array, *args: Any, **kwargs: Any
) -> Array:
    return xp.reshape(g, x.shape)


def _larger(xp: Any, g: Array, a: Array, b: Array) -> Array:
    """A tie shares the gradient, as in torch and JAX."""
    return xp.where(a > b, g, xp.where(a == b, 0.5 * g, 0.0))


def _clip(
    xp: Any, g: Array, out: Array, x: Array, min: Any = None, max: Any = None
) -> Array:
    return xp.where(out == x, g, 0.0)


def _exponent(xp: Any, g: Array, out: Array, x: Array, p: Array) -> Array:
    x = x + xp.zeros_like(out)
    return g * out * xp.log(xp.where(x == 0, 1.0, x))


_ELEMENTWISE: dict[str, Sequence[Rule]] = {
    "add": (_same, _same),
    "subtract": (_same, lambda xp, g, out, a, b: -g),
    "multiply": (lambda xp, g, out, a, b: g * b, lambda xp, g, out, a, b: g * a),
    "divide": (lambda xp, g, out, a, b: g / b, lambda xp, g, out, a, b: -(g / b) * out),
    "remainder": (_same, lambda xp, g, out, a, b: -g * xp.floor(a / b)),
    "pow": (lambda xp, g, out, x, p: g * p * x ** (p - 1 + (p == 0)), _exponent),
    "positive": (_same,),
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
        _same,
        lambda xp, g, out, condition, a, b: xp.where(condition, g, 0.0),
        lambda xp, g, out, condition, a, b: xp.where(condition, 0.0, g),
    ),
    "relu": (lambda xp, g, out, x: xp.where(x > 0, g, 0.0),),
    "sigmoid": (lambda xp, g, out, x: g * out * (1 - out),),
    "ndtr": (lambda xp, g, out, x: g * xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),),
    "ndtri": (
        lambda xp, g, out, p: g * xp.exp(0.5 * out * out) * math.sqrt(2 * math.pi),
    ),
    "gammaln": (lambda xp, g, out, x: g * backend_of(x).digamma(x),),  # type: ignore[attr-defined]
}


def _reduction(slope: Callable[..., Array] | None) -> Rule:
    """The rule of a reduction, from `slope(xp, x, out, axis, **options)`."""

    def rule(
        xp: Any, g: Array, out: Array, x: Array, axis: Any = None, **options: Any
    ) -> Array:
        axes = range(x.ndim) if axis is None else np.atleast_1d(axis) % max(x.ndim, 1)
        kept = tuple([1 if i in axes else size for i, size in enumerate(x.shape)])
        g = xp.broadcast_to(ops.reshape(g, kept), x.shape)
        if slope is None:
            return g
        return g * slope(xp, x, xp.reshape(out, kept), axis, **options)

    return rule


def _extreme(xp: Any, x: Array, out: Array, axis: Any, **_: Any) -> Array:
    chosen = xp.astype(x == out, x.dtype)
    return chosen / xp.sum(chosen, axis=axis, keepdims=True)


def _variance(
    xp: Any,
    x: Array,
    out: Array,
    axis: Any,
    correction: float = 0,
    ddof: int = 0,
    **_: Any,
) -> Array:
    centred = x - xp.mean(x, axis=axis, keepdims=True)
    return 2 * centred / (x.size / out.size - correction - ddof)


def _product(xp: Any, x: Array, out: Array, axis: Any, **_: Any) -> Array:
    zero = x == 0
    others = xp.prod(xp.where(zero, 1.0, x), axis=axis, keepdims=True)
    lone = xp.sum(zero, axis=axis, keepdims=True) == 1
    return xp.where(zero, xp.where(lone, others, 0.0), out / xp.where(zero, 1.0, x))


def _cumulative_sum(
    xp: Any,
    g: Array,
    out: Array,
    x: Array,
    axis: int = 0,
    include_initial: bool = False,
) -> Array:
    tails = xp.flip(xp.cumulative_sum(xp.flip(g, axis=axis), axis=axis), axis=axis)
    return xp.reshape(
        tails[_along(axis, g.ndim, slice(int(include_initial), None))], x.shape
    )


_REDUCTIONS: dict[str, Sequence[Rule]] = {
    "sum": (_reduction(None),),
    "mean": (_reduction(lambda xp, x, out, axis, **_: out.size / max(x.size, 1)),),
    "max": (_reduction(_extreme),),
    "min": (_reduction(_extreme),),
    "prod": (_reduction(_product),),
    "var": (_reduction(_variance),),
    "std": (
        _reduction(
            lambda *args, **options: _variance(*args, **options) / (2 * args[2])
        ),
    ),
    "cumulative_sum": (_cumulative_sum,),
}


def _along(axis: int, ndim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % ndim), index)


def _scatter(g: Array, shape: tuple[int, ...], index: Any) -> Array:
    """Add `g` into zeros at `index`: the adjoint of indexing."""
    xp = ops.namespace(g)
    result = xp.zeros(shape, dtype=g.dtype)
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, list) or hasattr(part, "ndim") for part in parts):
        backend_of(g).native.add.at(result, index, g)  # type: ignore[attr-defined]
    else:
        result[index] = g
    return result


def _getitem(xp: Any, g: Array, out: Array, x: Array, index: Any) -> Array:
    if _only_adds_axes(index):
        return g.reshape(x.shape)
    return record("scatter", _scatter, (g, x.shape, index))


def _only_adds_axes(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return all(
        part is None or part is ... or (isinstance(part, slice) and part == slice(None))
        for part in parts
    )


def _take(
    xp: Any, g: Array, out: Array, x: Array, indices: Array, axis: int = 0
) -> Array:
    return _getitem(xp, g, out, x, _along(axis, x.ndim, indices))


def _take_along_axis(
    xp: Any, g: Array, out: Array, x: Array, indices: Array, axis: int = -1
) -> Array:
    index = [
        xp.reshape(xp.arange(size), (size, *[1] * (x.ndim - 1 - i)))
        for i, size in enumerate(x.shape)
    ]
    index[axis] = indices
    return _getitem(xp, g, out, x, tuple(index))


def _concat(
    xp: Any, g: Array, out: Array, arrays: Sequence[Array], axis: int = 0
) -> Any:
    edges = accumulate((x.shape[axis] for x in arrays), initial=0)
    return [g[_along(axis, g.ndim, slice(*ends))] for ends in pairwise(edges)]


def _filled(xp: Any, g: Any, out: Any) -> list[Array]:
    """The gradients of several results, with zeros for those that were not used."""
    return [xp.zeros_like(y) if h is None else h for h, y in zip(g, out, strict=True)]


def _permute_dims(xp: Any, g: Array, out: Array, x: Array, axes: Any = None) -> Array:
    axes = range(x.ndim)[::-1] if axes is None else [axis % x.ndim for axis in axes]
    return xp.permute_dims(g, ops.inverse_order(axes))


def _roll(
    xp: Any, g: Array, out: Array, x: Array, shift: Any, axis: Any = None
) -> Array:
    back = tuple([-n for n in shift]) if isinstance(shift, tuple) else -shift
    return xp.roll(g, back, axis=axis)


_REARRANGEMENTS: dict[str, Sequence[Rule]] = {
    "asarray": (_same,),
    "astype": (_same,),
    "copy": (_same,),
    "broadcast_to": (_same,),
    "reshape": (_reshaped,),
    "expand_dims": (_reshaped,),
    "squeeze": (_reshaped,),
    "matrix_transpose": (lambda xp, g, out, x: g.mT,),
    "permute_dims": (_permute_dims,),
    "moveaxis": (
        lambda xp, g, out, x, source, destination: xp.moveaxis(g, destination, source),
    ),
    "flip": (lambda xp, g, out, x, axis=None: xp.flip(g, axis=axis),),
    "roll": (_roll,),
    "tril": (lambda xp, g, out, x, k=0: xp.tril(g, k=k),),
    "triu": (lambda xp, g, out, x, k=0: xp.triu(g, k=k),),
    "getitem": (_getitem,),
    "scatter": (lambda xp, g, out, x, shape, index: g[index],),
    "take": (_take,),
    "take_along_axis": (_take_along_axis,),
    "permute": (
        lambda xp, g, out, x, order: backend_of(g).permute(g, ops.inverse_order(order)),
    ),
    "concat": (_concat,),
    "stack": (lambda xp, g, out, arrays, axis=0: xp.unstack(g, axis=axis),),
    "unstack": (
        lambda xp, g, out, x, axis=0: xp.stack(_filled(xp, g, out), axis=axis),
    ),
    "split": (lambda xp, g, out, x, sizes: xp.concat(_filled(xp, g, out)),),
}


def _matmul_left(xp: Any, g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * b
    return (g[..., None, :] if a.ndim == 1 else g) @ b.mT


def _matmul_right(xp: Any, g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * a
    return a[:, None] * g[..., None, :] if a.ndim == 1 else a.mT @ g


def _solved(
    xp: Any, g: Array, out: Array, matrix: Array, b: Array, lower: bool
) -> Array:
    return backend_of(g).solve_triangular(matrix.mT, g, not lower)


def _triangle(
    xp: Any, g: Array, out: Array, matrix: Array, b: Array, lower: bool
) -> Array:
    return (xp.tril if lower else xp.triu)(
        -_solved(xp, g, out, matrix, b, lower) @ out.mT
    )


_LINEAR_ALGEBRA: dict[str, Sequence[Rule]] = {
    "matmul": (_matmul_left, _matmul_right),
    "vecdot": (
        lambda xp, g, out, a, b: g[..., None] * b,
        lambda xp, g, out, a, b: g[..., None] * a,
    ),
    "dense": (
        lambda xp, g, out, weight, columns, bias: g @ columns.mT,
        lambda xp, g, out, weight, columns, bias: weight.mT @ g,
        # BLAS sums rows several times faster than `sum` does.
        lambda xp, g, out, weight, columns, bias: (
            g @ xp.ones(g.shape[1], dtype=g.dtype)
        ),
    ),
    "solve_triangular": (_triangle, _solved),
    "inv": (lambda xp, g, out, matrix: -out.mT @ g @ out.mT,),
    "slogdet": (
        lambda xp, g, out, matrix: g[1][..., None, None] * xp.linalg.inv(matrix).mT,
    ),
}

RULES = _ELEMENTWISE | _REDUCTIONS | _REARRANGEMENTS | _LINEAR_ALGEBRA
