"""Compiling a traced kernel with numba.

The loop's body is built from explicit vector instructions, in a numba intrinsic.
That guarantees SIMD without fast-math, and spares numba from inferring the types
of a thousand statements, so it compiles too quickly to need a cache on disk.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from arrayflows.autodiff.node import Node, history, parents
from arrayflows.fusion.trace import Kernel, scalars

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
    """An array of shape (count, outer, inner), as values in the code being built."""

    data: Any
    outer: Any
    inner: Any
    count_stride: Any  # in bytes
    outer_stride: Any


def compile_loop(
    kernel: Kernel, shared: Sequence[bool], lanes: int
) -> Callable[..., None]:
    """Compile `loop(inputs, outputs)` for tuples of arrays, as `Emitter.loops` says."""

    @intrinsic
    def run(context: Any, inputs: Any, outputs: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def block(value: Any) -> Block:
                array = context.make_array(inputs.dtype)(context, builder, value)
                shape = cgutils.unpack_tuple(builder, array.shape)
                strides = cgutils.unpack_tuple(builder, array.strides)
                return Block(array.data, *shape[1:], *strides[:2])

            sources, targets = [
                [*map(block, cgutils.unpack_tuple(builder, x))] for x in args
            ]
            Emitter(builder, kernel, lanes).loops(sources, targets, shared)

        return types.void(inputs, outputs), generate

    @numba.njit(nogil=True)
    def loop(inputs: Any, outputs: Any) -> None:
        run(inputs, outputs)  # type: ignore[call-arg]

    array = types.Array(getattr(types, kernel.dtype), 3, "A", readonly=True)
    signature = [types.UniTuple(array, len(x)) for x in (kernel.inputs, kernel.outputs)]
    return loop.compile(tuple(signature))


class Emitter:
    """Writes a kernel's operations as instructions on vectors."""

    def __init__(self, builder: Any, kernel: Kernel, lanes: int) -> None:
        self.builder, self.kernel, self.lanes = builder, kernel, lanes
        self.info = np.finfo(kernel.dtype)
        self.scalar = ir.FloatType() if self.info.bits == 32 else ir.DoubleType()
        self.floats = ir.VectorType(self.scalar, lanes)
        self.integers = ir.VectorType(ir.IntType(self.info.bits), lanes)
        self.values: dict[Node, Any] = {}

    def loops(
        self, sources: Sequence[Block], targets: Sequence[Block], shared: Sequence[bool]
    ) -> None:
        """Emit the loops over the outer and the inner axis.

        The inner axis is contiguous and at least a vector long, except in the sources
        marked `shared`, where it has one entry. An outer axis of one is broadcast.
        """
        builder, kernel = self.builder, self.kernel
        with cgutils.for_range(builder, targets[0].outer) as outer:
            loads, stores = [], []
            for group, block, once in zip(kernel.inputs, sources, shared, strict=True):
                for node, start in self._starts(group, block, outer.index):
                    if once:
                        self.values[node] = self._splat(builder.load(start, align=1))
                    else:
                        loads.append((node, start))
            for group, block in zip(kernel.outputs, targets, strict=True):
                stores += self._starts(group, block, outer.index)
            self._inner_loop(loads, stores, targets[0].inner)

    def _starts(self, group: Any, block: Block, line: Any) -> list[tuple[Any, Any]]:
        """Pair each scalar of a block with the address at which its line begins."""
        builder, index = self.builder, line.type
        single = builder.icmp_signed("==", block.outer, index(1))
        offset = builder.select(single, index(0), builder.mul(line, block.outer_stride))
        starts = [cgutils.pointer_add(builder, block.data, offset)]
        while len(starts) < len(scalars(group)):
            starts.append(cgutils.pointer_add(builder, starts[-1], block.count_stride))
        return list(zip(scalars(group), starts, strict=True))

    def _inner_loop(self, loads: Any, stores: Any, length: Any) -> None:
        builder, lanes = self.builder, length.type(self.lanes)
        last = builder.sub(length, lanes)
        with cgutils.for_range_slice(builder, length.type(0), length, lanes) as (at, _):
            # The last vector overlaps the one before, so there is no remainder.
            at = builder.select(builder.icmp_signed("<", at, last), at, last)

            def vector(start: Any) -> Any:
                return builder.bitcast(
                    builder.gep(start, [at]), self.floats.as_pointer()
                )

            for node, start in loads:
                self.values[node] = builder.load(vector(start), align=1)
            for node in _by_depth(self.kernel):
                self.values[node] = self._emit(node.name, *map(self._value, node.args))
            for node, start in stores:
                builder.store(self._value(node), vector(start), align=1)

    def _splat(self, scalar: Any) -> Any:
        first = self.builder.insert_element(
            self.floats(None), scalar, ir.IntType(32)(0)
        )
        lanes = ir.VectorType(ir.IntType(32), self.lanes)(None)
        return self.builder.shuffle_vector(first, first, lanes)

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
            kind = ir.FunctionType(self.floats, [self.floats] * len(args))
            symbol = f"llvm.{_INTRINSICS[name]}.v{self.lanes}f{self.info.bits}"
            function = cgutils.get_or_insert_function(builder.module, kind, symbol)
            return builder.call(function, args)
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
        depths[node] = 1 + max(map(depths.__getitem__, parents(node)), default=0)
    return sorted((node for node in depths if node.name), key=depths.__getitem__)
