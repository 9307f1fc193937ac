"""NumPy's namespace, with shortcuts for the calls that a replay makes most."""

from typing import Any

import numpy as np

from arrayflows.backend import Array, Shape


class Shortcuts:
    """Everything not defined here is NumPy's own."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    @staticmethod
    def reshape(x: Array, shape: Shape, **options: Any) -> Array:
        return x.reshape(shape, **options)

    @staticmethod
    def sum(x: Array, axis: Any = None, **options: Any) -> Array:
        # BLAS adds up short rows many times faster. Long ones need NumPy's pairwise sum.
        if not options and x.ndim == 2 and axis in ((1,), (-1,)):
            length = x.shape[1]
            if x.dtype in (np.float32, np.float64) and 0 < length <= 1024:
                return x @ np.ones(length, x.dtype)
        return np.add.reduce(x, axis, **options)
