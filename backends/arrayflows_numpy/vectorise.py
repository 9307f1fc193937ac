"""Compiling a traced kernel with numba.

The loop's body is built from explicit vector instructions, in a numba intrinsic.
That guarantees SIMD without fast-math, and spares numba from inferring the types
of a thousand statements, so it compiles too quickly to need a cache on disk.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from arrayflows.autodiff.node import Node, history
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


def compile_loop(
    kernel: Kernel, shared: Sequence[bool], lanes: int
) -> Callable[..., None]:
    """Compile `loop(inputs, outputs)` for tuples of (count, outer, inner) blocks.

    The inner axis is contiguous and at least `lanes` long, except in the inputs
    marked `shared`, where it has one entry. An outer axis of one is broadcast.
    """

    @intrinsic
    def run_line(context: Any, inputs: Any, outputs: Any, line: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            sources, targets = [
                [
                    context.make_array(kind.dtype)(context, builder, block)
                    for block in cgutils.unpack_tuple(builder, blocks)
                ]
                for kind, blocks in zip(signature.args[:2], args[:2], strict=True)
            ]
            _Emitter(builder, kernel, lanes).line(sources, targets, shared, args[2])

        return types.void(inputs, outputs, line), generate

    @numba.njit(nogil=True, _nrt=False)
    def loop(inputs: Any, outputs: Any) -> None:
        for line in range(outputs[0].shape[1]):
            run_line(inputs, outputs, line)

    block = types.Array(getattr(types, kernel.dtype), 3, "A", readonly=True)
    signature = [types.UniTuple(block, len(x)) for x in (kernel.inputs, kernel.outputs)]
    return loop.compile(tuple(signature))  # type: ignore[no-any-return]


class _Emitter:
    """Writes a kernel's operations as instructions on vectors."""

    def __init__(self, builder: Any, kernel: Kernel, lanes: int) -> None:
        self.builder, self.kernel, self.lanes = builder, kernel, lanes
        self.info = np.finfo(kernel.dtype)
        self.scalar = ir.FloatType() if self.info.bits == 32 else ir.DoubleType()
        self.floats = ir.VectorType(self.scalar, lanes)
        self.integers = ir.VectorType(ir.IntType(self.info.bits), lanes)
        self.values: dict[Node, Any] = {}

    def line(
        self, sources: Any, targets: Any, shared: Sequence[bool], line: Any
    ) -> None:
        """Emit the loop over one line of the blocks."""
        builder, kernel, index = self.builder, self.kernel, line.type
        streams = []
        for group, block, once in zip(kernel.inputs, sources, shared, strict=True):
            for node, start in zip(
                scalars(group), self._starts(group, block, line), strict=True
            ):
                if once:
                    self.values[node] = self._splat(builder.load(start, align=1))
                else:
                    streams.append((node, start))
        stores = [
            pair
            for group, block in zip(kernel.outputs, targets, strict=True)
            for pair in zip(
                scalars(group), self._starts(group, block, line), strict=True
            )
        ]
        length = builder.extract_value(targets[0].shape, 2)
        last = builder.sub(length, index(self.lanes))
        with cgutils.for_range_slice(builder, index(0), length, index(self.lanes)) as (
            at,
            _,
        ):
            # The last vector overlaps the one before, so there is no remainder.
            at = builder.select(builder.icmp_signed("<", at, last), at, last)

            def vector(start: Any) -> Any:
                return builder.bitcast(
                    builder.gep(start, [at]), self.floats.as_pointer()
                )

            for node, start in streams:
                self.values[node] = builder.load(vector(start), align=1)
            for node in history(kernel.outputs):
                if node.name is not None:
                    self.values[node] = self._emit(
                        node.name, *map(self._value, node.args)
                    )
            for node, start in stores:
                builder.store(self._value(node), vector(start), align=1)

    def _starts(self, group: Any, block: Any, line: Any) -> list[Any]:
        """Where this line begins, for each scalar of a block."""
        builder, index = self.builder, line.type
        step, stride, _ = cgutils.unpack_tuple(builder, block.strides)
        single = builder.icmp_signed(
            "==", builder.extract_value(block.shape, 1), index(1)
        )
        offset = builder.select(single, index(0), builder.mul(line, stride))
        return [
            cgutils.pointer_add(
                builder, block.data, builder.add(offset, builder.mul(step, index(k)))
            )
            for k in range(len(scalars(group)))
        ]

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
