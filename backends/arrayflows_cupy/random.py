"""Random numbers on the device."""

from numbers import Integral
from typing import Any

import cupy

from arrayflows.backend import Array, Random, Shape
from arrayflows_cupy import kernels
from arrayflows_cupy.runtime import RUNTIME


class CupyRandom:
    """Draws from a CuPy generator, or from CuPy's global one."""

    def __init__(self, source: Any, device: Any) -> None:
        self.source, self.device = source, device

    def normal(self, shape: Shape, dtype: Any) -> Array:
        with self.device:
            return self.source.standard_normal(shape, dtype=dtype)

    def uniform(self, shape: Shape, dtype: Any) -> Array:
        modern = isinstance(self.source, cupy.random.Generator)
        draw = self.source.random if modern else self.source.random_sample
        with self.device:
            # A float32 draw can round to 1.
            return draw(shape, dtype=dtype) % 1

    def permutation(self, n: int) -> Array:
        with self.device:
            return cupy.argsort(self.uniform((n,), cupy.float64))


class SeededRandom(CupyRandom):
    """Draws from a seed. CuPy's generators take far longer to seed than to use."""

    drawn = 0

    def normal(self, shape: Shape, dtype: Any) -> Array:
        return self._draw(shape, dtype, normal=True)

    def uniform(self, shape: Shape, dtype: Any) -> Array:
        return self._draw(shape, dtype, normal=False)

    def _draw(self, shape: Shape, dtype: Any, normal: bool) -> Array:
        with self.device:
            result = cupy.empty(shape, dtype)
        kernels.draw(RUNTIME, result, self.source, self.drawn, normal)
        self.drawn += result.size
        return result


def open_random(rng: Any, device: Any) -> Random:
    """Carry out `Backend.random` on a `cupy.cuda.Device`."""
    if isinstance(rng, Integral):
        return SeededRandom(int(rng), device)
    if rng is None:
        return CupyRandom(cupy.random, device)
    if not isinstance(rng, cupy.random.Generator | cupy.random.RandomState):
        raise TypeError(f"rng must be an integer or a CuPy generator, not {rng!r}.")
    return CupyRandom(rng, device)
