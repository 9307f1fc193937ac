"""The native code that runs a table of steps.

Every loop has the signature of a ufunc's: `loop(addresses, sizes, strides, data)`.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from arrayflows_numpy.native.llvm import (
    WORD,
    compile_function,
    counting,
    larger,
    step,
    store,
    word,
    words,
)
from arrayflows_numpy.native.loops import HEAD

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
