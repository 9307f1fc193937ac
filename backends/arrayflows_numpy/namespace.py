"""NumPy's namespace, with shortcuts for the calls that a replay makes most."""

from typing import Any

import numpy as np

from arrayflows.backend import Array, Shape

_ONES = {np.dtype(kind): np.ones(1024, kind) for kind in (np.float32, np.float64)}


class Shortcuts:
    """Everything not defined here is NumPy's own."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    @staticmethod
    def reshape(x: Array, shape: Shape, **options: Any) -> Array:
        return x.reshape(shape, **options)

    @staticmethod
    def broadcast_to(x: Array, shape: Shape) -> Array:
        # The gradient of every sum comes this way, from a last axis of size one.
        column = type(x) is np.ndarray and x.ndim == 2 and x.shape == (*shape[:-1], 1)
        if column and x.size and x.flags.c_contiguous:
            view = np.ndarray(shape, x.dtype, x, 0, (*x.strides[:-1], 0))
            view.flags.writeable = False
            return view
        return np.broadcast_to(x, shape)

    @staticmethod
    def sum(x: Array, axis: Any = None, **options: Any) -> Array:
        # BLAS adds up short rows many times faster. Long ones need a pairwise sum.
        ones = _ONES.get(x.dtype)
        if ones is not None and x.ndim == 2 and not options:
            if axis in ((1,), (-1,)) and 1 < x.shape[1] <= len(ones):
                if len(x) > 1 and not x.strides[0]:  # one row, broadcast
                    return np.broadcast_to(x[:1] @ ones[: x.shape[1]], len(x)).copy()
                return x @ ones[: x.shape[1]]
            if axis in (0, (0,)) and x.shape[0] <= len(ones):
                return ones[: x.shape[0]] @ x
        return np.add.reduce(x, axis, **options)
