"""A dense layer as one loop: the product, the bias and ReLU, all in registers.

At every call BLAS repacks both operands, and zeroes the result before it adds to it.
With the pass for the bias, that costs a narrow network a quarter of its time.
"""

import math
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
    load,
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
# A tile of the result fills twelve registers of an x86 processor: six rows of two.
HEIGHT, BYTES = 6, 128 if _FEATURES.get("avx512f") else 64
# A tile's columns of the input must stay in the nearest cache.
MOST_INPUTS = 2**14 // BYTES


def suits(weight: Any, columns: Any, bias: Any) -> bool:
    """Whether the loop can take arrays of these shapes, and beats BLAS on them."""
    inputs, length = columns.shape
    return (
        bool(_FEATURES.get("fma"))
        and weight.dtype == columns.dtype == bias.dtype in ("float32", "float64")
        and weight.size > 0
        and (weight.shape, bias.ndim) == ((bias.size, inputs), 1)  # nothing else checks
        and inputs <= MOST_INPUTS
        and length * columns.dtype.itemsize >= BYTES
    )


def plan_dense(plan: Plan, *operands: Planned, rectify: bool) -> tuple[Planned]:
    """Plan `weight @ columns + bias[:, None]`, and perhaps its maximum with zero."""
    weight, columns, bias = operands
    if columns.strides[1] != columns.itemsize:
        columns = columns.copy()
    length = columns.shape[1]
    # Rows a power of two apart would compete for the cache of the next layer.
    crowded = rectify and length * columns.itemsize % (4 * CACHE_LINE) == 0
    room = len(weight), length + crowded * CACHE_LINE // columns.itemsize
    result = Planned(plan, np.empty(room, columns.dtype))[:, :length]
    strides = *weight.strides, columns.strides[0], *bias.strides, result.strides[0]
    height = math.ceil(len(weight) / math.ceil(len(weight) / HEIGHT))  # even tiles
    views = [x.view for x in (weight, columns, bias, result)]
    sizes = len(weight), *columns.shape
    plan.once(_loop(columns.dtype, height, rectify), views, sizes, strides)
    return (result,)


@cache
def _loop(dtype: np.dtype, height: int, rectify: bool) -> Loop:
    scalar, itemsize = FLOATS[dtype.name], dtype.itemsize
    vector = ir.VectorType(scalar, BYTES // itemsize)
    zero = vector(None)

    def write(builder: Any, addresses: Any, sizes: Any, strides: Any, _: Any) -> None:
        weight, columns, bias, result = words(builder, addresses, 4)
        outputs, inputs, length = words(builder, sizes, 3)
        weight_row, weight_column, columns_row, bias_row, result_row = words(
            builder, strides, 5
        )

        def entry(*place: Any) -> Any:
            return splat(builder, load(builder, step(builder, *place), scalar), vector)

        with (
            covering(builder, length, vector.count) as at,
            covering(builder, outputs, height) as top,
        ):
            source, target = [step(builder, x, at, itemsize) for x in (columns, result)]
            rows = [builder.add(top, WORD(i)) for i in range(height)]
            starts = [step(builder, weight, row, weight_row) for row in rows]
            with counting(builder, inputs) as k:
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
