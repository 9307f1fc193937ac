"""Copying a matrix into the opposite layout, a square of entries at a time."""

from functools import cache
from typing import Any

from llvmlite import ir

from arrayflows_numpy.native.llvm import (
    WORD,
    compile_function,
    covering,
    load,
    step,
    store,
    words,
)
from arrayflows_numpy.native.loops import Loop
from arrayflows_numpy.native.plan import Plan, View

SIDE = 8
# With fewer entries, a copy never saves the time that the loop takes to compile.
FEWEST = 2**10


def suits(source: View, target: View) -> bool:
    """Whether these are matrices of one shape, one by rows and one by columns."""
    a, b = source.array, target.array
    return (
        source.buffer is not target.buffer
        and a.ndim == 2
        and a.shape == b.shape
        and min(a.shape) >= SIDE
        and a.size >= FEWEST
        and a.itemsize in (4, 8)
        and any(a.strides[i] == b.strides[1 - i] == a.itemsize for i in range(2))
    )


def plan_copy(plan: Plan, source: View, target: View) -> None:
    """Plan `target[...] = source`, for views that `suits` accepts."""
    a, b = source.array, target.array
    if not a.strides[1] == b.strides[0] == a.itemsize:
        a, b = a.T, b.T
    strides = a.strides[0], b.strides[1]
    plan.once(_loop(a.itemsize), [source, target], a.shape, strides)


@cache
def _loop(itemsize: int) -> Loop:
    vector = ir.VectorType(ir.IntType(8 * itemsize), SIDE)

    def write(builder: Any, addresses: Any, sizes: Any, strides: Any, _: Any) -> None:
        (source, target), (rows, columns), (source_row, target_row) = [
            words(builder, x, 2) for x in (addresses, sizes, strides)
        ]

        def square(start: Any, top: Any, stride: Any, left: Any) -> list[Any]:
            corner = step(builder, step(builder, start, top, stride), left, itemsize)
            return [step(builder, corner, WORD(i), stride) for i in range(SIDE)]

        with covering(builder, columns, SIDE) as j, covering(builder, rows, SIDE) as i:
            lines = [load(builder, x, vector) for x in square(source, i, source_row, j)]
            for _ in range(SIDE.bit_length() - 1):
                lines = _riffled(builder, lines)
            for pair in zip(square(target, j, target_row, i), lines, strict=True):
                store(builder, *pair)

    return compile_function(4, write)


def _riffled(builder: Any, lines: list[Any]) -> list[Any]:
    """Interleave a square's two halves. Doing so log₂(side) times transposes it."""
    order = [lane + offset for lane in range(SIDE) for offset in (0, SIDE)]
    halves = [
        ir.VectorType(ir.IntType(32), SIDE)(order[i : i + SIDE]) for i in (0, SIDE)
    ]
    pairs = zip(lines[: SIDE // 2], lines[SIDE // 2 :], strict=True)
    return [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
