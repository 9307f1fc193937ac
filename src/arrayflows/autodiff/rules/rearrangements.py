"""Derivatives of operations that move entries."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from arrayflows import ops
from arrayflows.autodiff.node import record
from arrayflows.autodiff.rules.common import Rule, along, same
from arrayflows.backend import Array, backend_of


def _reshaped(
    xp: Any, g: Array, out: Array, x: Array, *args: Any, **kwargs: Any
) -> Array:
    order = kwargs.get("order") or next((a for a in args if isinstance(a, str)), "C")
    if order != "C":
        raise NotImplementedError(f"There is no gradient for order={order!r}.")
    return xp.reshape(g, x.shape)


def _scatter(g: Array, shape: tuple[int, ...], index: Any) -> Array:
    """Add `g` into zeros at `index`: the adjoint of indexing."""
    xp = ops.namespace(g)
    result = xp.zeros_like(g, shape=shape, order="C")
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
    xp: Any, g: Array, out: Array, x: Array, indices: Array, axis: Any = None
) -> Array:
    if axis is None:
        return xp.reshape(_take(xp, g, out, xp.ravel(x), indices, 0), x.shape)
    return _getitem(xp, g, out, x, along(axis, x.ndim, indices))


def _copying(name: str) -> Rule:
    """The rule of a function that copies entries, found by moving their numbers."""

    def rule(xp: Any, g: Array, out: Array, x: Array, *args: Any, **kwargs: Any) -> Any:
        numbers = xp.reshape(xp.arange(1, x.size + 1), x.shape)  # 0 is from nowhere
        sources = getattr(xp, name)(numbers, *args, **kwargs)
        sums = record("scatter", _scatter, (g, (x.size + 1,), sources))
        return xp.reshape(sums[1:], x.shape)

    return rule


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
    return [g[along(axis, g.ndim, slice(*ends))] for ends in pairwise(edges)]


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


REARRANGEMENTS: dict[str, Sequence[Rule]] = {
    "asarray": (same,),
    "astype": (same,),
    "copy": (same,),
    "broadcast_to": (same,),
    "reshape": (_reshaped,),
    "expand_dims": (_reshaped,),
    "squeeze": (_reshaped,),
    "ravel": (_reshaped,),
    **{name: (_copying(name),) for name in ("diag", "diagonal", "repeat", "tile")},
    "swapaxes": (lambda xp, g, out, x, one, other: xp.swapaxes(g, one, other),),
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
    "split": (
        lambda xp, g, out, x, sizes, axis=0: xp.concat(_filled(xp, g, out), axis=axis),
    ),
}
