"""Random numbers from a `numpy.random.Generator`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrayflows.backend import Array, Shape

# A draw of more numbers than this is made in blocks, which threads can share.
BLOCK = 2**15


@dataclass(frozen=True)
class NumpyRandom:
    """The same generator gives the same draws, whatever the number of threads."""

    generator: np.random.Generator
    in_parallel: Callable[[Callable[[int], None], range], None]

    def normal(self, shape: Shape, dtype: Any) -> Array:
        return self._draw(np.random.Generator.standard_normal, shape, dtype)

    def uniform(self, shape: Shape, dtype: Any) -> Array:
        return self._draw(np.random.Generator.random, shape, dtype)

    def permutation(self, n: int) -> Array:
        return self.generator.permutation(n)

    def _draw(self, method: Any, shape: Shape, dtype: Any) -> Array:
        if (size := math.prod(shape)) <= BLOCK:
            return method(self.generator, shape, dtype)
        numbers, count = np.empty(size, dtype), 2 * math.ceil(size / BLOCK / 4)
        blocks = np.array_split(numbers, count)
        seeds = self.generator.integers(2**32, size=(count, 4), dtype=np.uint32)

        def fill(i: int) -> None:
            generator = np.random.Generator(np.random.SFC64(seeds[i]))
            method(generator, dtype=dtype, out=blocks[i])

        self.in_parallel(fill, range(count))
        return numbers.reshape(shape)
