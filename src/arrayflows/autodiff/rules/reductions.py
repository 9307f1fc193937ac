"""Derivatives of reductions."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from arrayflows import ops
from arrayflows.autodiff.rules.common import Rule, along
from arrayflows.backend import Array


def _reduction(slope: Callable[..., Array] | None) -> Rule:
    """The rule of a reduction, from `slope(xp, x, out, axis, **options)`."""

    def rule(
        xp: Any, g: Array, out: Array, x: Array, axis: Any = None, **options: Any
    ) -> Array:
        axes = (
            range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim or 1)
        )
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


def _norm(
    xp: Any, g: Array, out: Array, x: Array, ord: Any = None, *args: Any, **options: Any
) -> Array:
    if ord is not None:
        raise NotImplementedError("Only the norm of the default order has a gradient.")
    rule = _reduction(lambda xp, x, out, axis, **_: x / xp.where(out == 0, 1.0, out))
    return rule(xp, g, out, x, *args, **options)


def _cumulative_sum(
    xp: Any,
    g: Array,
    out: Array,
    x: Array,
    axis: int = 0,
    include_initial: bool = False,
) -> Array:
    axis = axis or 0  # without one, the result is flat
    tails = xp.flip(xp.cumulative_sum(xp.flip(g, axis=axis), axis=axis), axis=axis)
    return xp.reshape(
        tails[along(axis, g.ndim, slice(int(include_initial), None))], x.shape
    )


REDUCTIONS: dict[str, Sequence[Rule]] = {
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
    "norm": (_norm,),
    "vector_norm": (_norm,),
    "cumulative_sum": (_cumulative_sum,),
}
