"""A whole program that treats rows separately, as a single launch.

On a small batch even a graph spends its time between kernels. But a block of threads
can take a few rows through every layer, without waiting for any other block. The
program is therefore recorded on the host for those few rows, and compiled whole.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.autodiff.backend import TapeBackend
from arrayflows.autodiff.node import Node, RecordingNamespace, Untraceable, record
from arrayflows.backend import Array, Backend, Program, Random, Shape
from arrayflows.backend.registry import claim_arrays
from arrayflows.backend.transfer import dtype_name
from arrayflows.fusion.cuda.block import ROWS, Writer
from arrayflows.fusion.cuda.elementwise import broadcast_strides
from arrayflows.fusion.cuda.runtime import Compiled, Runtime, blocks_for
from arrayflows.fusion.cuda.steps import Plan
from arrayflows.fusion.layout import Layout
from arrayflows.fusion.trace import Kernel, trace

# Every block reads all the weights, which bounds both them and the batch.
MAX_ROWS, MAX_WEIGHTS, MAX_READS = 2**13, 2**22, 2**28
MAX_ARRAYS = 400  # a kernel's arguments must fit in 4 KiB
MAX_STEPS = 2000


class _Symbol(Node):
    __slots__ = ()
    xp = RecordingNamespace(np)


@dataclass(frozen=True)
class _StandIn:
    """Puts a traced kernel in a record, without running it."""

    kernel: Kernel

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        shapes = Layout(self.kernel, [x.shape for x in operands]).result_shapes
        return tuple([np.zeros(shape, self.kernel.dtype) for shape in shapes])


class _Tracer(TapeBackend):
    """Records in the few operations that a `Plan` knows, on arrays of zeros."""

    name, version = "CUDA tracer", ""
    native = np
    node = _Symbol
    xp = _Symbol.xp
    array_types = (_Symbol,)
    dense = Backend.dense  # without a kernel for the activation

    def asarray(self, x: Array, device: str | None = None) -> Array:
        return x

    def to_numpy(self, x: Array) -> np.ndarray:
        raise Untraceable("The program depends on the values of its arrays.")

    def random(self, rng: Any, device: str | None) -> Random:
        raise Untraceable("The program draws random numbers.")

    def elementwise(
        self,
        function: Callable[..., tuple[Array, ...]],
        operands: Sequence[Array],
        stacked: Sequence[bool],
        options: tuple[Any, ...],
    ) -> tuple[Array, ...]:
        pairs = zip(operands, stacked, strict=True)
        sizes = tuple([x.shape[-1] if split else None for x, split in pairs])
        if kernel := _trace(function, sizes, options, dtype_name(operands[0])):
            return record("kernel", _StandIn(kernel), tuple(operands))
        return super().elementwise(function, operands, stacked, options)


_trace = lru_cache(maxsize=256)(trace)
claim_arrays(_Tracer())


@dataclass(frozen=True)
class RowKernel:
    """A program's source, and the shape of one row of each output."""

    source: str
    shapes: list[Shape]

    def __call__(
        self, runtime: Runtime, fixed: Sequence[Array], inputs: Sequence[Array]
    ) -> tuple[Array, ...]:
        rows = inputs[0].shape[0]
        words = [rows, *map(runtime.address, fixed)]
        tables = [ops.reshape(x, (x.shape[0], math.prod(x.shape[1:]))) for x in inputs]
        for x in tables:
            words += runtime.address(x), *broadcast_strides(runtime, x)
        outputs = [runtime.empty((rows, *shape), inputs[0]) for shape in self.shapes]
        words += map(runtime.address, outputs)
        runtime.launch(self.source, blocks_for(rows, ROWS), words, inputs[0])
        return tuple(outputs)


def in_one_launch(
    runtime: Runtime, program: Program, fixed: Sequence[Array], inputs: Sequence[Any]
) -> tuple[Array, ...] | None:
    """Carry out `Backend.map_rows` with one kernel, or return None if that is unfit."""
    rows, given = inputs[0].shape[0], [x for x in inputs if x is not None]
    if not isinstance(program, Compiled) or not 0 < rows <= MAX_ROWS:
        return None
    if len({x.dtype for x in (*fixed, *given)}) > 1 or not runtime.contiguous(fixed):
        return None
    shapes = tuple([x.shape for x in fixed])
    row_shapes = tuple([x if x is None else x.shape[1:] for x in inputs])
    most, kernel = _prepared(program.plain, shapes, row_shapes, dtype_name(inputs[0]))
    ready = kernel() if rows <= most else None
    return ready(runtime, fixed, given) if ready else None


@lru_cache(maxsize=256)
def _prepared(
    program: Program, fixed: Sequence[Shape], rows: Sequence[Shape | None], dtype: str
) -> tuple[int, Callable[[], RowKernel | None]]:
    """The most rows that one kernel suits, and a function that makes it once."""
    weights = sum(map(math.prod, fixed))
    fits = weights <= MAX_WEIGHTS and len(fixed) <= MAX_ARRAYS
    fits = fits and dtype in ("float32", "float64")
    most = MAX_READS // max(weights, 1) * ROWS if fits else 0
    return most, cache(partial(_row_kernel, program, fixed, rows, dtype))


def _row_kernel(
    program: Program, fixed: Sequence[Shape], rows: Sequence[Shape | None], dtype: str
) -> RowKernel | None:
    def symbol(shape: Shape) -> Node:
        return _Symbol(np.zeros(shape, dtype), symbolic=True)

    weights = tuple(map(symbol, fixed))
    inputs = [None if shape is None else symbol((ROWS, *shape)) for shape in rows]
    given, plan = [x for x in inputs if x is not None], Plan(dtype)
    try:
        with np.errstate(all="ignore"):
            outputs = program(weights, *inputs)
        if not all(isinstance(x, Node) and x.dtype == dtype for x in outputs):
            return None
        places = plan.follow([*weights, *given], outputs)
        if len(plan.steps) > MAX_STEPS:
            return None
        source = Writer(plan, len(weights), len(given), places).source()
    except Exception:
        # It needs real values, or an operation that a block lacks. If it is at fault,
        # the ordinary run will say so.
        return None
    return RowKernel(source, [x.shape[1:] for x in outputs])
