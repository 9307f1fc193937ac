"""The native code that runs a table of steps, and the few loops that NumPy lacks.

Every loop has the signature of a ufunc's: `loop(addresses, sizes, strides, data)`.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from arrayflows_numpy.native.llvm import (
    FLOATS,
    POINTER,
    WORD,
    compile_function,
    counting,
    larger,
    load,
    step,
    store,
    word,
    words,
)
from arrayflows_numpy.native.loops import HEAD, Loop

_LOOP = ir.FunctionType(ir.VoidType(), [WORD] * 4)


@cache
def interpreter() -> Callable[[int, int, list[np.ndarray]], object]:
    """`run(table, count, buffers)` takes `count` steps, and releases the GIL.

    The table lists each step's address. There follow its loop and the loop's data,
    how often to repeat it, the addresses of its sizes and strides, the number of its
    operands, and for each a buffer, an offset, and how far that moves at each repeat.
    """

    def write(builder: Any, table: Any, count: Any, buffers: Any) -> None:
        room = builder.alloca(WORD, _most_operands(builder, table, count))
        addresses = builder.ptrtoint(room, WORD)
        arrays = word(builder, buffers, HEAD + 1)  # a list's `ob_item`
        with counting(builder, count) as index:
            entry = word(builder, table, index)
            loop, data, repeats, sizes, strides, operands = words(builder, entry, 6)
            with counting(builder, repeats) as turn:
                with counting(builder, operands) as i:
                    own = step(builder, entry, i, 3 * 8)
                    buffer, offset, advance = [word(builder, own, k) for k in (6, 7, 8)]
                    start = word(builder, arrays, buffer, HEAD)  # an array's `data`
                    address = step(builder, builder.add(start, offset), turn, advance)
                    store(builder, step(builder, addresses, i), address)
                function = builder.inttoptr(loop, _LOOP.as_pointer())
                builder.call(function, [addresses, sizes, strides, data])

    arguments = ctypes.c_int64, ctypes.c_int64, ctypes.py_object
    compiled = compile_function(3, write)
    run = ctypes.CFUNCTYPE(None, *arguments)(compiled.function)
    vars(run)["owner"] = compiled
    return run


def _most_operands(builder: Any, table: Any, count: Any) -> Any:
    """There is no limit, since a kernel may take every parameter of a model."""
    most = builder.alloca(WORD)
    builder.store(WORD(0), most)
    with counting(builder, count) as index:
        operands = word(builder, table, index, 5)
        builder.store(larger(builder, operands, builder.load(most)), most)
    return builder.load(most)


def _entrywise(kinds: list[Any], compute: Callable[..., Any]) -> Loop:
    """The loop that stores `compute(builder, *entries)`, for entries of these kinds."""

    def write(builder: Any, addresses: Any, sizes: Any, strides: Any, _: Any) -> None:
        lines = [
            (word(builder, addresses, i), word(builder, strides, i))
            for i in range(len(kinds) + 1)
        ]
        with counting(builder, word(builder, sizes, 0)) as index:
            *sources, target = [step(builder, x, index, stride) for x, stride in lines]
            entries = map(load, [builder] * len(kinds), sources, kinds)
            store(builder, target, compute(builder, *entries))

    return compile_function(4, write)


def _is_set(builder: Any, flag: Any) -> Any:
    return builder.icmp_unsigned("!=", flag, flag.type(0))


@cache
def where(itemsize: int) -> Loop:
    """The loop of `numpy.where`."""
    bits = ir.IntType(8 * itemsize)
    return _entrywise(
        [ir.IntType(8), bits, bits],
        lambda builder, flag, a, b: builder.select(_is_set(builder, flag), a, b),
    )


@cache
def cast(source: str, target: str) -> Loop:
    """The loop from flags, or from one floating type, to another."""
    kind = FLOATS[target]
    if source == "bool":
        return _entrywise([ir.IntType(8)], lambda b, x: b.uitofp(_is_set(b, x), kind))
    convert = "fpext" if target == "float64" else "fptrunc"
    return _entrywise([FLOATS[source]], lambda b, x: getattr(b, convert)(x, kind))


@cache
def gather() -> Loop:
    """target[i] = source[indices[i]] for `sizes[0]` rows of `sizes[1]` bytes."""

    def write(builder: Any, addresses: Any, sizes: Any, *_: Any) -> None:
        source, indices, target = words(builder, addresses, 3)
        length, volatile = word(builder, sizes, 1), ir.IntType(1)(0)
        kind = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, WORD, volatile.type])
        copy = ir.Function(builder.module, kind, "llvm.memcpy.p0.p0.i64")
        with counting(builder, word(builder, sizes, 0)) as i:
            ends = (target, i), (source, word(builder, indices, i))
            pointers = [
                builder.inttoptr(step(builder, *end, length), POINTER) for end in ends
            ]
            builder.call(copy, [*pointers, length, volatile])

    return compile_function(4, write)
