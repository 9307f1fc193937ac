"""CuPy's arrays on the tape, and the functions that a graph needs done otherwise."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import array_api_compat.cupy as standard
import cupy

from arrayflows.autodiff.node import Node, RecordingNamespace, record
from arrayflows.backend import Array
from arrayflows.fusion.cuda.dense import is_light
from arrayflows.fusion.cuda.product import Product
from arrayflows_cupy.kernels import copy_all
from arrayflows_cupy.runtime import RUNTIME


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`. CuPy refuses to call cuBLAS during a capture, so small ones do not."""
    if is_light(a, b) and a.dtype.char in "fd":
        return Product(RUNTIME)(a, b)[0]
    return a @ b


def concat(arrays: Sequence[Array], axis: int | None = 0) -> Array:
    """Join arrays in one launch, where CuPy would upload a table of their addresses."""
    first = arrays[0]
    if axis is None or not -first.ndim <= axis < first.ndim:
        return cupy.concatenate(arrays, axis)
    axis %= first.ndim
    if (
        len({(x.dtype, x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in arrays})
        > 1
    ):
        return cupy.concatenate(arrays, axis)
    edges = [*accumulate((x.shape[axis] for x in arrays), initial=0)]
    shape = (*first.shape[:axis], edges[-1], *first.shape[axis + 1 :])
    result, before = cupy.empty(shape, first.dtype), [slice(None)] * axis
    copy_all(
        RUNTIME, [result[*before, slice(*ends)] for ends in pairwise(edges)], arrays
    )
    return result


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join arrays along a new axis."""
    return concat([cupy.expand_dims(x, axis) for x in arrays], axis)


def _on_device(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """CuPy computes on the current device; the standard, on that of the arguments."""
    first = args[0] if args else None
    first = first[0] if isinstance(first, list | tuple) and first else first
    device = kwargs.get("device")
    if device is None and isinstance(first, cupy.ndarray):
        device = first.device
    if not isinstance(device, cupy.cuda.Device):
        return function(*args, **kwargs)
    with device:
        return function(*args, **kwargs)


class _Namespace:
    """The standard's names for CuPy."""

    def __getattr__(self, name: str) -> Any:
        member = _OWN.get(name) or getattr(standard, name)
        if not callable(member) or isinstance(member, type):
            return member
        return partial(_on_device, member)


_OWN = {"matmul": matmul, "concat": concat, "concatenate": concat, "stack": stack}


class CupyNode(Node):
    """A recorded CuPy array."""

    __slots__ = ()
    xp = RecordingNamespace(_Namespace())

    def __matmul__(self, other: Array) -> Array:
        return record("matmul", matmul, (self, other))

    def __rmatmul__(self, other: Array) -> Array:
        return record("matmul", matmul, (other, self))

    def __cupy_override_elementwise_kernel__(
        self, kernel: Any, *args: Any, **kwargs: Any
    ) -> Array:
        """Record a call such as `cupy.exp(x)`."""
        name = getattr(kernel, "name", "").removeprefix("cupy_")
        if getattr(cupy, name, None) is not kernel or kwargs:
            raise TypeError(f"{name} cannot be recorded; use af.namespace(x).")
        return getattr(self.xp, name.removeprefix("true_"))(*args)
