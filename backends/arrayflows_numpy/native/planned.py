"""An array that adds steps to a plan, where NumPy's would compute.

Functions that were written for NumPy run on it unchanged. What it cannot plan is an
error, as is any attempt to read its values.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from arrayflows_numpy.native.joins import note_join
from arrayflows_numpy.native.loops import loop_of
from arrayflows_numpy.native.plan import Buffer, Plan, View, strides_of


class Planned(NDArrayOperatorsMixin):
    """A view of one of a plan's buffers. Without a `buffer`, `array` is a new one."""

    def __init__(
        self, plan: Plan, array: np.ndarray, buffer: Buffer | None = None
    ) -> None:
        self.plan, self.array = plan, array
        self.view = View(buffer or Buffer(array), array)
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype
        self.ndim, self.size, self.itemsize = array.ndim, array.size, array.itemsize

    @staticmethod
    def of(plan: Plan, x: Any, dtype: Any = None) -> "Planned":
        """Any operand as a planned array, in the type that a loop needs."""
        if isinstance(x, Planned):
            return x if dtype is None else x.astype(dtype, copy=False)
        array = np.asarray(x, dtype)
        return Planned(plan, array, Buffer(array, constant=True))

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("A planned array has no values.")

    __bool__ = __array__

    def __len__(self) -> int:
        return len(self.array)

    # Views cost nothing.

    def _viewed(self, array: np.ndarray) -> "Planned":
        return Planned(self.plan, array, self.view.buffer)

    def __getitem__(self, index: Any) -> "Planned":
        parts = index if isinstance(index, tuple) else (index,)
        if not all(x is None or x is ... or type(x) in (int, slice) for x in parts):
            raise NotImplementedError("This index makes a copy.")
        return self._viewed(self.array[parts if ... in parts else (*parts, ...)])

    @property
    def mT(self) -> "Planned":
        return self._viewed(self.array.mT)

    def transpose(self, *axes: Any) -> "Planned":
        return self._viewed(self.array.transpose(*axes))

    def reshape(self, shape: Any) -> "Planned":
        try:
            return self._viewed(np.reshape(self.array, shape, copy=False))
        except ValueError:
            return self._viewed_copy(shape)

    def _viewed_copy(self, shape: Any) -> "Planned":
        copy = self.copy()
        return copy._viewed(copy.array.reshape(shape))

    def ravel(self) -> "Planned":
        return (
            self.reshape(-1) if self.array.flags.c_contiguous else self._viewed_copy(-1)
        )

    # Copies

    def _new(self, array: Any) -> "Planned":
        return Planned(self.plan, np.asarray(array))

    def _operand(self, x: Any, dtype: np.dtype) -> View:
        return Planned.of(self.plan, x, dtype).view

    def __setitem__(self, index: Any, value: Any) -> None:
        from arrayflows_numpy.native import transposition

        views = self._operand(value, self.dtype), self[index].view
        if transposition.suits(*views):
            transposition.plan_copy(self.plan, *views)
            return
        # Of NumPy's loops that change nothing, those for integers are the fastest.
        bits = np.dtype(f"u{self.itemsize}")
        self.plan.each(loop_of(np.positive, (bits, bits)), views, any_axis=True)

    def copy(self, order: Any = "C") -> "Planned":
        result = self._new(np.empty_like(self.array, order=order))
        result[...] = self
        return result

    def astype(self, dtype: Any, copy: bool = True) -> "Planned":
        from arrayflows_numpy.native import entrywise

        if dtype == self.dtype:
            return self.copy("K") if copy else self
        result = self._new(np.empty_like(self.array, dtype))
        if not (self.dtype.isnative and result.dtype.isnative):
            raise NotImplementedError("No step swaps bytes.")
        loop = entrywise.cast(self.dtype, result.dtype)
        self.plan.each(loop, [self.view, result.view], any_axis=True)
        return result

    def take(self, indices: np.ndarray, axis: int) -> "Planned":
        from arrayflows_numpy.native import entrywise

        if axis != 0:
            raise NotImplementedError("Only whole rows are gathered.")
        source = self if self.array.flags.c_contiguous else self.copy()
        rows = np.arange(len(self))[np.asarray(indices)]
        result = self._new(np.empty((*rows.shape, *self.shape[1:]), self.dtype))
        views = (
            source.view,
            self._operand(rows.ravel(), np.dtype(np.int64)),
            result.view,
        )
        self.plan.once(
            entrywise.gather(), views, [rows.size, self.array[:1].nbytes], ()
        )
        return result

    # Arithmetic

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: Any, **options: Any
    ) -> "Planned":
        if (ufunc, method) == (np.add, "reduce"):
            return self._sum(**options)
        (result,) = options.pop("out", [None])
        # For a power, NumPy's operator and scalars take shortcuts past the loop.
        if method != "__call__" or options or ufunc.nout > 1 or ufunc is np.power:
            raise NotImplementedError(f"This use of {ufunc.__name__} has no step.")
        dtypes = ufunc.resolve_dtypes((*map(_type_of, args), None))
        loop, views = loop_of(ufunc, dtypes), list(map(self._operand, args, dtypes))
        if ufunc is np.matmul and result is None:
            return self._product(loop, *views)
        if result is None:
            result = self._new(ufunc(*[view.array for view in views]))
        if ufunc.signature or result.dtype != dtypes[-1]:
            raise NotImplementedError(f"This use of {ufunc.__name__} has no step.")
        self.plan.each(loop, [*views, result.view])
        return result

    def _product(self, loop: Any, left: View, right: View) -> "Planned":
        a, b = left.array, right.array
        if max(a.ndim, b.ndim) > 2:
            raise NotImplementedError("A stack of products has no step.")
        result = self._new(np.empty((*a.shape[:-1], *b.shape[1:]), a.dtype))
        if (a.ndim, b.ndim, len(b)) == (2, 2, 1) and a.dtype.kind == "f":
            # For an outer product NumPy does without BLAS, and without SIMD.
            multiply = loop_of(np.multiply, (a.dtype,) * 3)
            self.plan.each(multiply, [left, right, result.view])
            return result
        a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        matrices = a, b, result.array.reshape(a.shape[0], b.shape[1])
        strides = [0, 0, 0, *[stride for x in matrices for stride in strides_of(x)]]
        sizes = 1, *a.shape, b.shape[1]
        self.plan.once(loop, [left, right, result.view], sizes, strides)
        return result

    def _sum(self, axis: Any = 0, keepdims: bool = False) -> "Planned":
        total = self._new(np.add.reduce(self.array, axis, keepdims=True))
        total[...] = 0
        terms = self._operand(self, total.dtype)
        self.plan.add_up(loop_of(np.add, (total.dtype,) * 3), terms, total.view)
        axes = normalize_axis_tuple(
            range(self.ndim) if axis is None else axis, self.ndim
        )
        return total if keepdims else total._viewed(total.array.squeeze(axes))

    def __array_function__(
        self, function: Any, types: Any, args: Any, kwargs: Any
    ) -> Any:
        if function in _VIEWS:
            return self._viewed(function(self.array, *args[1:], **kwargs))
        return _FUNCTIONS[function](*args, **kwargs)


def _type_of(x: Any) -> Any:
    """A Python number takes on the type of the arrays beside it."""
    return type(x) if type(x) in (int, float) else np.result_type(_array_of(x))


def _array_of(x: Any) -> Any:
    return x.array if isinstance(x, Planned) else x


def _first_planned(arrays: Sequence[Any]) -> Planned:
    return next(x for x in arrays if isinstance(x, Planned))


def _where(condition: Any, a: Any, b: Any) -> Planned:
    from arrayflows_numpy.native import entrywise

    operands = condition, a, b
    result = _first_planned(operands)._new(np.where(*map(_array_of, operands)))
    dtypes = np.dtype(bool), result.dtype, result.dtype
    views = [*map(result._operand, operands, dtypes), result.view]
    result.plan.each(entrywise.where(result.itemsize), views, any_axis=True)
    return result


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Planned:
    result = _first_planned(arrays)._new(
        np.concatenate([*map(_array_of, arrays)], axis)
    )
    start, before = 0, [slice(None)] * (axis % result.ndim)
    for x in arrays:
        place = result[*before, start : start + x.shape[axis]]
        place[...] = part = Planned.of(result.plan, x)
        note_join(result.plan, part.view, place.view)
        start += x.shape[axis]
    return result


def _empty_like(x: Planned, *args: Any, **options: Any) -> Planned:
    return x._new(np.empty_like(x.array, *args, **options))


def _full_like(x: Planned, value: Any, *args: Any, **options: Any) -> Planned:
    result = _empty_like(x, *args, **options)
    result[...] = value
    return result


def _triangle(function: Callable[..., Any], x: Planned, k: int = 0) -> Planned:
    return _where(function(np.ones(x.shape[-2:], bool), k), x, x.dtype.type(0))


_VIEWS = {
    *(np.broadcast_to, np.expand_dims, np.matrix_transpose, np.moveaxis),
    *(np.permute_dims, np.squeeze, np.swapaxes),
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.astype: Planned.astype,
    np.concatenate: _concatenate,
    np.empty_like: _empty_like,
    np.full_like: _full_like,
    np.ones_like: lambda x, *args, **options: _full_like(x, 1, *args, **options),
    np.stack: lambda arrays, axis=0: _concatenate(
        [np.expand_dims(x, axis) for x in arrays], axis
    ),
    np.tril: partial(_triangle, np.tril),
    np.triu: partial(_triangle, np.triu),
    np.unstack: lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)),
    np.where: _where,
    np.zeros_like: lambda x, *args, **options: _full_like(x, 0, *args, **options),
}
