"""Loops for the selections and copies that NumPy has no ufunc for."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from arrayflows_numpy.native.llvm import (
    FLOATS,
    POINTER,
    WORD,
    compile_function,
    counting,
    covering,
    load,
    splat,
    step,
    store,
    word,
    words,
)
from arrayflows_numpy.native.loops import Loop

LANES = 16
FLAG = ir.IntType(8)


class _Line(NamedTuple):
    """Entries of one kind, a stride apart, as words in the code being built."""

    kind: Any
    start: Any
    stride: Any

    def read(self, builder: Any, index: Any) -> Any:
        return load(builder, step(builder, self.start, index, self.stride), self.kind)

    def has_stride(self, builder: Any, size: int) -> Any:
        return builder.icmp_signed("==", self.stride, WORD(size))

    def in_vectors(self, builder: Any) -> "_Line":
        """For a line that is contiguous, or one entry repeated."""
        vector = ir.VectorType(self.kind, LANES)
        repeated = builder.ptrtoint(builder.alloca(vector), WORD)
        store(builder, repeated, splat(builder, self.read(builder, 0), vector))
        start = builder.select(self.has_stride(builder, 0), repeated, self.start)
        return _Line(vector, start, self.stride)


def _entrywise(
    kinds: list[Any], widths: list[int], compute: Callable[..., Any]
) -> Loop:
    """The loop that stores `compute(builder, kind, *entries)` in a new array.

    The kinds and their widths in bytes are the entries', and last the result's.
    """

    def write(builder: Any, addresses: Any, sizes: Any, strides: Any, _: Any) -> None:
        places = [words(builder, x, len(kinds)) for x in (addresses, strides)]
        lines, length = list(map(_Line, kinds, *places)), word(builder, sizes, 0)

        def apply(index: Any, *lines: _Line) -> None:
            *sources, (kind, start, stride) = lines
            value = compute(builder, kind, *[x.read(builder, index) for x in sources])
            store(builder, step(builder, start, index, stride), value)

        plain = builder.icmp_signed(">=", length, WORD(LANES))
        for line, width in zip(lines, widths, strict=True):
            either = [line.has_stride(builder, size) for size in (0, width)]
            plain = builder.and_(plain, builder.or_(*either))
        vectors = [line.in_vectors(builder) for line in lines]
        with builder.if_else(plain) as (by_vectors, one_by_one):
            with by_vectors, covering(builder, length, LANES) as index:
                apply(index, *vectors)
            with one_by_one, counting(builder, length) as index:
                apply(index, *lines)

    return compile_function(4, write)


def _is_set(builder: Any, flag: Any) -> Any:
    return builder.icmp_unsigned("!=", flag, flag.type(None))


@cache
def where(itemsize: int) -> Loop:
    """The loop of `numpy.where`."""
    return _entrywise(
        [FLAG, *[ir.IntType(8 * itemsize)] * 3],
        [1, *[itemsize] * 3],
        lambda builder, _, flag, a, b: builder.select(_is_set(builder, flag), a, b),
    )


@cache
def cast(source: np.dtype, target: np.dtype) -> Loop:
    """The loop from flags, or from one floating type, to another."""

    def convert(builder: Any, kind: Any, x: Any) -> Any:
        if source.kind == "b":
            return builder.uitofp(_is_set(builder, x), kind)
        return (builder.fpext if target == np.float64 else builder.fptrunc)(x, kind)

    kinds = [FLAG if source.kind == "b" else FLOATS[source.name], FLOATS[target.name]]
    return _entrywise(kinds, [source.itemsize, target.itemsize], convert)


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
