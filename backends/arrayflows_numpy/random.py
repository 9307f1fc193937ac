"""Random numbers from a `numpy.random.Generator`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrayflows.backend import Array, Shape

# A draw of more than a few numbers is made in blocks, which threads can share.
FEW, BLOCK = 2**13, 2**15

Fill = Callable[[np.random.Generator, np.ndarray], None]


@dataclass(frozen=True)
class NumpyRandom:
    """The same generator gives the same draws, whatever the number of threads."""

    generator: np.random.Generator
    in_parallel: Callable[[Callable[[int], None], range], None]

    def normal(self, shape: Shape, dtype: Any) -> Array:
        if math.prod(shape) <= FEW:
            return self.generator.standard_normal(shape, dtype)
        return self._in_blocks(_fill_normal, shape, dtype)

    def uniform(self, shape: Shape, dtype: Any) -> Array:
        if math.prod(shape) <= FEW:
            return self.generator.random(shape, dtype)
        return self._in_blocks(_fill_uniform, shape, dtype)

    def permutation(self, n: int) -> Array:
        return self.generator.permutation(n)

    def _in_blocks(self, fill: Fill, shape: Shape, dtype: Any) -> Array:
        numbers = np.empty(math.prod(shape), dtype)
        blocks = np.array_split(numbers, math.ceil(len(numbers) / BLOCK))
        seeds = self.generator.integers(2**32, size=(len(blocks), 4), dtype=np.uint32)
        self.in_parallel(
            lambda i: fill(np.random.Generator(np.random.SFC64(seeds[i])), blocks[i]),
            range(len(blocks)),
        )
        return numbers.reshape(shape)


def _fill_uniform(generator: np.random.Generator, block: np.ndarray) -> None:
    generator.random(dtype=block.dtype, out=block)


def _fill_normal(generator: np.random.Generator, block: np.ndarray) -> None:
    """Box and Muller's method takes a third of the time, where sines are vectorised."""
    if block.dtype != np.float32:
        generator.standard_normal(out=block)
        return
    pairs = math.ceil(len(block) / 2)
    words = generator.bit_generator.random_raw(pairs).view(np.uint32)
    level, turn = (words.reshape(2, pairs).astype(np.float32) + 0.5) * 2.0**-32
    radius, angle = np.sqrt(-2 * np.log(level)), 2 * math.pi * turn
    block[:pairs], block[-pairs:] = radius * np.cos(angle), radius * np.sin(angle)
