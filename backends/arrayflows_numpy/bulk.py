"""Work in bulk: a large call or a training step, which is worth waiting to compile.

Its dense layers leave BLAS for a loop of our own, which rounds differently. So the
choice rests on sizes alone, and results still do not depend on how warm a process is.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.autodiff.node import record
from arrayflows.autodiff.rectified import already_rectified
from arrayflows.backend import Array, Program
from arrayflows_numpy import native
from arrayflows_numpy.native.routine import Plannable

# A large call has at least so many rows, and so many bytes to multiply.
ROWS, BYTES = 2**9, 2**28
# The most columns of a table that is quicker to work on once it is transposed.
NARROW = 64
# The outputs of a layer that repay transposing its input, for its weight's gradient.
TALL = 24

_active = ContextVar("arrayflows_bulk", default=False)


def is_large(table: Array, work: int) -> bool:
    """Whether a call that takes so many multiplications for a table is in bulk."""
    return len(table) >= ROWS and work * table.itemsize >= BYTES


@contextmanager
def running(in_bulk: bool) -> Iterator[None]:
    """Say whether the work in hand is in bulk."""
    token = _active.set(in_bulk and native.AVAILABLE)
    try:
        yield
    finally:
        _active.reset(token)


def compile_both(compile: Callable[[Program], Program], program: Program) -> Program:
    """Keep the records that are made in bulk apart from the others."""
    usual = compile(program)
    in_bulk = compile(lambda fixed, *inputs: program(fixed, *map(_by_columns, inputs)))
    return lambda *args: (in_bulk if _active.get() else usual)(*args)


def in_full(x: Array | None, rows: int) -> Array | None:
    """View a row that all share as a table, so that it too is laid out by columns."""
    return (
        x if x is None or len(x) == rows else np.broadcast_to(x, (rows, *x.shape[1:]))
    )


def _by_columns(x: Array | None) -> Array | None:
    """Put the rows of a narrow table innermost, so that every inner loop is long."""
    if x is None or x.ndim != 2 or x.shape[1] > NARROW:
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
    return already_rectified(result) if activation else result


class _Layer:
    """The loop, whose gradient is two more products."""

    def __init__(self, rectify: bool) -> None:
        from arrayflows_numpy.native.product import plan_dense

        self._run = Plannable(partial(plan_dense, rectify=rectify))

    def __call__(self, *operands: Array) -> Array:
        return self._run(*operands)[0]

    def pull_back(self, g: Array, weight: Array, columns: Array, _: Array) -> Any:
        return (
            _product(g, columns.mT) if len(weight) >= TALL else g @ columns.mT,
            _product(weight.mT, g),
            g @ np.ones(g.shape[1], g.dtype),
        )


_layer = cache(_Layer)


def _product(left: Array, right: Array) -> Array:
    result = dense(left, right, np.zeros(len(left), left.dtype), None)
    return left @ right if result is None else result
