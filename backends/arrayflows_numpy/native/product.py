"""A dense layer as one loop: the product, the bias and ReLU, all in registers.

At every call BLAS repacks both operands, and zeroes the result before it adds to it.
With the pass for the bias, that costs a narrow network a quarter of its time.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir

from arrayflows_numpy.native.llvm import (
    FLOATS,
    WORD,
    carried,
    compile_function,
    counting,
    covering,
    intrinsic,
    larger,
    load,
    prefetch,
    splat,
    step,
    store,
    words,
)
from arrayflows_numpy.native.loops import Loop
from arrayflows_numpy.native.plan import Plan
from arrayflows_numpy.native.planned import Planned
from arrayflows_numpy.native.routine import CACHE_LINE

_FEATURES = binding.get_host_cpu_features()
# A tile of the result stays in registers: so many rows, of two vectors of these bytes.
HEIGHT, VECTOR = (8, 64) if _FEATURES.get("avx512f") else (6, 32)


def suits(weight: Any, columns: Any, bias: Any) -> bool:
    """Whether the loop can take these arrays."""
    inputs, length = columns.shape
    return (
        bool(_FEATURES.get("fma"))
        and weight.dtype == columns.dtype == bias.dtype in ("float32", "float64")
        and weight.size > 0
        and (weight.shape, bias.ndim) == ((bias.size, inputs), 1)  # nothing else checks
        and length * columns.dtype.itemsize >= VECTOR
    )


def plan_dense(plan: Plan, *operands: Planned, rectify: bool) -> tuple[Planned]:
    """Plan `weight @ columns + bias[:, None]`, and perhaps its maximum with zero."""
    weight, columns, bias = operands
    if columns.strides[1] != columns.itemsize:
        columns = columns.copy()
    length, lanes = columns.shape[1], VECTOR // columns.itemsize
    # Rows a power of two apart would compete for the cache of the next layer.
    crowded = rectify and length * columns.itemsize % (4 * CACHE_LINE) == 0
    room = len(weight), length + crowded * CACHE_LINE // columns.itemsize
    result = Planned(plan, np.empty(room, columns.dtype))[:, :length]
    strides = *weight.strides, columns.strides[0], *bias.strides, result.strides[0]
    height = math.ceil(len(weight) / math.ceil(len(weight) / HEIGHT))  # even tiles
    for start, stop, width in _strips(length, lanes):
        parts = weight, columns[:, start:stop], bias, result[:, start:stop]
        loop = _loop(columns.dtype, height, width, rectify)
        plan.once(loop, [x.view for x in parts], (*weight.shape, stop - start), strides)
    return (result,)


def _strips(length: int, lanes: int) -> Iterator[tuple[int, int, int]]:
    """Cover some columns with tiles: yield the start, stop and width of each kind."""
    pairs, odd = divmod(math.ceil(length / lanes), 2)
    if length < 2 * lanes:
        yield 0, length, lanes
    elif odd and pairs < 8:  # with more, half a tile's waste is not worth a loop
        yield 0, 2 * lanes * pairs, 2 * lanes
        yield length - lanes, length, lanes
    else:
        yield 0, length, 2 * lanes


@cache
def _loop(dtype: np.dtype, height: int, width: int, rectify: bool) -> Loop:
    scalar, itemsize = FLOATS[dtype.name], dtype.itemsize
    vector = ir.VectorType(scalar, width)
    zero = vector(None)

    def write(builder: Any, addresses: Any, sizes: Any, strides: Any, _: Any) -> None:
        weight, columns, bias, result = words(builder, addresses, 4)
        outputs, inputs, length = words(builder, sizes, 3)
        weight_row, weight_column, columns_row, bias_row, result_row = words(
            builder, strides, 5
        )

        # A large weight arrives too late, unless a later tile's is fetched meanwhile.
        pace = larger(builder, weight_column, WORD(height * itemsize))

        def entry(*place: Any) -> Any:
            return splat(builder, load(builder, step(builder, *place), scalar), vector)

        with (
            covering(builder, length, vector.count) as at,
            covering(builder, outputs, height) as top,
        ):
            source, target = [step(builder, x, at, itemsize) for x in (columns, result)]
            rows = [builder.add(top, WORD(i)) for i in range(height)]
            starts = [step(builder, weight, row, weight_row) for row in rows]
            ahead = step(builder, starts[0], 2 * height, weight_row)
            with counting(builder, inputs) as k:
                prefetch(builder, step(builder, ahead, k, pace))
                line = load(builder, step(builder, source, k, columns_row), vector)
                totals = [carried(builder, k, zero) for _ in rows]
                for total, start in zip(totals, starts, strict=True):
                    terms = entry(start, k, weight_column), line, total
                    total.add_incoming(intrinsic(builder, "fma", *terms), builder.block)
            for row, total in zip(rows, totals, strict=True):
                value = builder.fadd(total, entry(bias, row, bias_row))
                if rectify:  # a NaN is not less than zero, so it comes through
                    negative = builder.fcmp_ordered("<", value, zero)
                    value = builder.select(negative, zero, value)
                store(builder, step(builder, target, row, result_row), value)

    return compile_function(4, write)
