"""Compiling a traced kernel.

The loop's body is built from explicit vector instructions. That guarantees SIMD without
fast-math, and needs no optimiser, so it compiles too quickly to need a cache on disk.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from arrayflows.autodiff.node import Node, history
from arrayflows.fusion.trace import Kernel, scalars
from arrayflows_numpy.native.llvm import (
    FLOATS,
    WORD,
    compile_function,
    counting,
    covering,
    intrinsic,
    load,
    splat,
    step,
    store,
    word,
    words,
)
from arrayflows_numpy.native.loops import Loop

_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
}
_INTRINSICS = {"sqrt": "sqrt", "multiply_add": "fmuladd"}
_INSTRUCTIONS = {
    "add": "fadd",
    "subtract": "fsub",
    "multiply": "fmul",
    "divide": "fdiv",
    "negative": "fneg",
    "where": "select",
    "logical_and": "and_",
    "logical_or": "or_",
    "logical_not": "not_",
}


class Block(NamedTuple):
    """An array of shape (count, outer, inner), as words in the code being built."""

    address: Any
    count_stride: Any  # in bytes
    outer_stride: Any


def compile_loop(kernel: Kernel, shared: Sequence[bool], lanes: int) -> Loop:
    """A loop whose sizes are (outer, inner), and whose strides are each `Block`'s."""

    def write(builder: Any, addresses: Any, sizes: Any, strides: Any, _: Any) -> None:
        blocks = [
            Block(
                word(builder, addresses, i),
                *[word(builder, strides, 2 * i + axis) for axis in range(2)],
            )
            for i in range(len(kernel.inputs) + len(kernel.outputs))
        ]
        outer, inner = words(builder, sizes, 2)
        Emitter(builder, kernel, lanes).loops(blocks, shared, outer, inner)

    return compile_function(4, write)


class Emitter:
    """Writes a kernel's operations as instructions on vectors."""

    def __init__(self, builder: Any, kernel: Kernel, lanes: int) -> None:
        self.builder, self.kernel, self.lanes = builder, kernel, lanes
        self.info = np.finfo(kernel.dtype)
        self.scalar = FLOATS[kernel.dtype]
        self.floats = ir.VectorType(self.scalar, lanes)
        self.integers = ir.VectorType(ir.IntType(self.info.bits), lanes)
        self.values: dict[Node, Any] = {}

    def loops(
        self, blocks: Sequence[Block], shared: Sequence[bool], outer: Any, inner: Any
    ) -> None:
        """Emit the loops over both axes, given the inputs' blocks and the outputs'.

        The inner axis is contiguous and at least a vector long, except in the inputs
        marked `shared`, where it has one entry.
        """
        builder, kernel = self.builder, self.kernel
        sources, targets = blocks[: len(shared)], blocks[len(shared) :]
        with counting(builder, outer) as line:
            loads, stores = [], []
            for group, block, once in zip(kernel.inputs, sources, shared, strict=True):
                for node, start in self._starts(group, block, line):
                    if once:
                        scalar = load(builder, start, self.scalar)
                        self.values[node] = splat(builder, scalar, self.floats)
                    else:
                        loads.append((node, start))
            for group, block in zip(kernel.outputs, targets, strict=True):
                stores += self._starts(group, block, line)
            self._inner_loop(loads, stores, inner)

    def _starts(self, group: Any, block: Block, line: Any) -> list[tuple[Any, Any]]:
        """Pair each scalar of a block with the address at which its line begins."""
        first = step(self.builder, block.address, line, block.outer_stride)
        return [
            (node, step(self.builder, first, index, block.count_stride))
            for index, node in enumerate(scalars(group))
        ]

    def _inner_loop(self, loads: Any, stores: Any, length: Any) -> None:
        builder = self.builder
        with covering(builder, length, self.lanes) as at:
            offset = builder.mul(at, WORD(self.info.bits // 8))
            for node, start in loads:
                address = builder.add(start, offset)
                self.values[node] = load(builder, address, self.floats)
            for node in _by_depth(self.kernel):
                self.values[node] = self._emit(node.name, *map(self._value, node.args))
            for node, start in stores:
                store(builder, builder.add(start, offset), self._value(node))

    def _value(self, arg: Any) -> Any:
        if isinstance(arg, Node):
            return self.values[arg]
        if isinstance(arg, bool | np.bool_):
            return self._constant(ir.VectorType(ir.IntType(1), self.lanes), int(arg))
        return self._constant(self.floats, float(self.info.dtype.type(arg)))

    def _constant(self, kind: Any, value: float) -> Any:
        return kind([value] * self.lanes)

    def _emit(self, name: str, *args: Any) -> Any:
        builder = self.builder
        if name in _INSTRUCTIONS:
            return getattr(builder, _INSTRUCTIONS[name])(*args)
        if name in _COMPARISONS:
            return builder.fcmp_ordered(_COMPARISONS[name], *args)
        if name == "not_equal":
            return builder.fcmp_unordered("!=", *args)
        if name in _INTRINSICS:
            return intrinsic(builder, _INTRINSICS[name], *args)
        return self._emit_on_bits(name, builder.bitcast(args[0], self.integers))

    def _emit_on_bits(self, name: str, bits: Any) -> Any:
        """The three operations of `fusion.elementary` that take a float apart."""
        builder, digits = self.builder, self.info.nmant
        shift = self._constant(self.integers, digits)
        if name == "into_exponent":
            return builder.bitcast(builder.shl(bits, shift), self.floats)
        if name == "exponent":
            return builder.sitofp(builder.lshr(bits, shift), self.floats)
        fraction = builder.and_(bits, self._constant(self.integers, (1 << digits) - 1))
        one = builder.bitcast(self._value(1.0), self.integers)
        return builder.bitcast(builder.or_(fraction, one), self.floats)


def _by_depth(kernel: Kernel) -> list[Any]:
    """Interleave independent chains of operations, so that their latencies overlap."""
    depths: dict[Node, int] = {}
    for node in history(kernel.outputs):
        depths[node] = 1 + max(map(depths.__getitem__, node.parents), default=0)
    return sorted((node for node in depths if node.name), key=depths.__getitem__)
