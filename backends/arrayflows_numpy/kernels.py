"""Running traced kernels on NumPy arrays.

A kernel first runs one NumPy call for each operation, and is compiled only once
that has cost enough. Both do the same IEEE arithmetic in the same order, so no
result depends on which ran.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from arrayflows.autodiff.replay import straight_line
from arrayflows.backend import Array
from arrayflows.fusion.elementary import ELEMENTARY
from arrayflows.fusion.layout import as_tables, from_blocks
from arrayflows.fusion.trace import Kernel, scalars

AVAILABLE = find_spec("numba") is not None
LANES = 16
# Elements that a kernel may process uncompiled, and what a call's overhead is worth.
PATIENCE = 2**19
CALL_COST = 2**12


class Launcher:
    """A kernel as a function of NumPy arrays."""

    def __init__(self, kernel: Kernel) -> None:
        with np.errstate(all="ignore"):
            self.kernel = kernel.rewritten(ELEMENTARY)
        self.spent = 0
        self.loops: dict[tuple[bool, ...], Callable[..., None]] = {}
        self.stepwise = straight_line(
            [x for group in self.kernel.inputs for x in scalars(group)],
            [x for group in self.kernel.outputs for x in scalars(group)],
        )

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        shape, plane, tables = as_tables(np, self.kernel, operands)
        inner = _inner_axis(plane, max(tables, key=lambda x: x.shape[2]))
        outer, length = plane[1 - inner], plane[inner]
        inputs = [x.transpose(2, 1 - inner, inner) for x in tables]
        outputs = [
            np.empty(
                (len(scalars(group)), outer, max(length, LANES)), self.kernel.dtype
            )
            for group in self.kernel.outputs
        ]
        results = [block[..., :length] for block in outputs]
        self.spent += math.prod(plane) + CALL_COST
        if self.spent > PATIENCE and outer and length:
            self._run_compiled(inputs, outputs, length)
        else:
            self._run_stepwise(inputs, results)
        return from_blocks(np, self.kernel, results, shape, inner)

    def _run_stepwise(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        with np.errstate(all="ignore"):
            values = self.stepwise(*[plane for block in inputs for plane in block])
        planes = [plane for block in outputs for plane in block]
        for plane, value in zip(planes, values, strict=True):
            plane[...] = value

    def _run_compiled(
        self, inputs: Sequence[Array], outputs: Sequence[Array], length: int
    ) -> None:
        # A value that the whole inner loop shares is loaded once, outside it.
        shared = tuple([length > 1 and x.shape[2] == 1 for x in inputs])
        if shared not in self.loops:
            from arrayflows_numpy.vectorise import compile_loop

            self.loops[shared] = compile_loop(self.kernel, shared, LANES)
        blocks = [
            x if once else _loadable(x) for x, once in zip(inputs, shared, strict=True)
        ]
        self.loops[shared](tuple(blocks), tuple(outputs))


def _inner_axis(plane: Sequence[int], widest: Array) -> int:
    """Prefer an axis that fills a vector, then one that needs no copy, then the longer."""

    def merit(axis: int) -> tuple[Any, ...]:
        direct = widest.shape[axis] == 1 or widest.strides[axis] == widest.itemsize
        return plane[axis] >= LANES, direct, plane[axis]

    return int(merit(1) >= merit(0))


def _loadable(block: Array) -> Array:
    """Make the inner axis contiguous, and at least one vector long."""
    length = block.shape[2]
    if length >= LANES:
        return (
            block if block.strides[2] == block.itemsize else np.ascontiguousarray(block)
        )
    padded = np.zeros((*block.shape[:2], LANES), block.dtype)
    padded[..., :length] = block
    return padded


launcher = lru_cache(maxsize=256)(Launcher)
