"""Large calls, whose dense layers leave BLAS for a loop of our own.

That loop rounds differently. So it is chosen by the size of a call alone, and results
still do not depend on how warm a process is.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from arrayflows import ops
from arrayflows.autodiff.node import record
from arrayflows.backend import Array, Program
from arrayflows_numpy import native
from arrayflows_numpy.native.routine import Plannable

# A call with fewer rows than this, or fewer bytes to multiply, never waits for the
# compiler.
ROWS, BYTES = 2**9, 2**28
# The numbers of float32 in a line of cache.
LINE = 16

_active = ContextVar("arrayflows_bulk", default=False)


def is_large(rows: int, work: int, itemsize: int) -> bool:
    """Whether a call of so many rows and multiplications runs in bulk."""
    return native.AVAILABLE and rows >= ROWS and work * itemsize >= BYTES


def staggered(size: int) -> int:
    """An odd number of lines, so that a matrix's rows do not compete for the cache."""
    return size | LINE if size >= 4 * LINE else size


def run(program: Program, *args: Any) -> tuple[Array, ...]:
    """Call a program on one chunk of a large call."""
    token = _active.set(True)
    try:
        return program(*args)
    finally:
        _active.reset(token)


def compile_both(compile: Callable[[Program], Program], program: Program) -> Program:
    """Keep the records that are made in bulk apart from the others."""
    usual = compile(program)
    large = compile(lambda fixed, *inputs: program(fixed, *map(_by_columns, inputs)))
    return lambda *args: (large if _active.get() else usual)(*args)


def _by_columns(x: Array | None) -> Array | None:
    """Put the rows of a narrow table innermost, so that every inner loop is long."""
    if x is None or x.ndim != 2 or x.shape[1] > 4 * LINE:
        return x
    return ops.reshape(ops.reshape(x.mT, (x.size,)), x.shape[::-1]).mT


def dense(
    weight: Array, columns: Array, bias: Array, activation: Callable[..., Any] | None
) -> Array | None:
    """Carry out `Backend.dense`, or return None if BLAS is to."""
    if not _active.get() or activation not in (None, ops.relu):
        return None
    from arrayflows_numpy.native.product import suits

    if not suits(weight, columns, bias):
        return None
    result = record("dense", _layer(bool(activation)), (weight, columns, bias))
    # The loop has rectified already. This second entry is for the gradient's sake.
    return record("relu", lambda x: x, (result,)) if activation else result


@cache
def _layer(rectify: bool) -> Callable[..., Array]:
    from arrayflows_numpy.native.product import plan_dense

    layer = Plannable(partial(plan_dense, rectify=rectify))
    return lambda *operands: layer(*operands)[0]
