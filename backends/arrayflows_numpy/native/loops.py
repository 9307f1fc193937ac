"""Finding the inner loop that a ufunc calls for given types."""

import ctypes
from functools import cache
from typing import NamedTuple

import numpy as np

# The words at the start of every Python object.
HEAD = object.__basicsize__ // 8


class Loop(NamedTuple):
    """The address of a C function, and of the data that it is called with.

    Attributes:
        owner: What must stay alive for as long as the function may be called.
    """

    function: int
    data: int = 0
    owner: object = None


class _UFunc(ctypes.Structure):
    """The start of `PyUFuncObject`, from NumPy's public `ufuncobject.h`."""

    _fields_ = (
        ("head", ctypes.c_int64 * HEAD),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.POINTER(ctypes.c_int64)),
    )


@cache
def loop_of(ufunc: np.ufunc, dtypes: tuple[np.dtype, ...]) -> Loop:
    """Raises NotImplementedError unless the loop is for plain numbers, and listed."""
    codes = "".join([dtype.char for dtype in dtypes])
    signature = f"{codes[: ufunc.nin]}->{codes[ufunc.nin :]}"
    if signature in ufunc.types and all(dtype.kind in "biuf" for dtype in dtypes):
        index, fields = ufunc.types.index(signature), _UFunc.from_address(id(ufunc))
        if function := fields.functions[index]:
            return Loop(function, fields.data[index] if fields.data else 0)
    raise NotImplementedError(f"{ufunc.__name__} has no loop for {signature}.")
