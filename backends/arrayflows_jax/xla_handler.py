"""Presenting a kernel to XLA as a foreign function, compiled by numba.

The offsets, in 8-byte words, are those of the structs in `xla/ffi/api/c_api.h`,
whose layout is fixed within the major version that the handler declares.
"""

from collections.abc import Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from arrayflows.fusion.trace import Kernel
from arrayflows_numpy.vectorise import Block, Emitter

_FRAME_EXTENSION, _FRAME_ARGUMENTS, _FRAME_RESULTS = 1, 9, 14
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_VERSION = 1, 3, 3
_BUFFER_DATA, _BUFFER_DIMS = 3, 5
_IS_METADATA = 1
_VERSION = 1 << 32  # major 0 and minor 1, as two 32-bit integers
_WORD = ir.IntType(64)


def compile_handler(kernel: Kernel, shared: Sequence[bool], lanes: int) -> Any:
    """Compile a C function that runs a kernel on (count, outer, inner) buffers."""

    @intrinsic
    def respond(context: Any, frame: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            _respond(Emitter(builder, kernel, lanes), shared, args[0])

        return types.void(frame), generate

    @numba.cfunc(types.int64(types.int64))
    def handler(frame: int) -> int:
        respond(frame)  # type: ignore[call-arg]
        return 0  # a null error

    return handler


def _respond(emitter: Emitter, shared: Sequence[bool], frame: Any) -> None:
    builder, kernel = emitter.builder, emitter.kernel

    def field(struct: Any, offset: int) -> Any:
        return builder.gep(
            builder.inttoptr(struct, _WORD.as_pointer()), [_WORD(offset)]
        )

    def read(struct: Any, *offsets: int) -> Any:
        for offset in offsets:
            struct = builder.load(field(struct, offset))
        return struct

    def blocks(offset: int, count: int) -> list[Block]:
        found = []
        for index in range(count):
            buffer = read(frame, offset, index)
            outer, inner = read(buffer, _BUFFER_DIMS, 1), read(buffer, _BUFFER_DIMS, 2)
            stride = builder.mul(inner, _WORD(emitter.info.bits // 8))
            data = builder.inttoptr(
                read(buffer, _BUFFER_DATA), emitter.scalar.as_pointer()
            )
            found.append(Block(data, outer, inner, builder.mul(outer, stride), stride))
        return found

    # XLA first calls with an extension, to ask which version the handler speaks.
    extension = read(frame, _FRAME_EXTENSION)
    asking = builder.alloca(ir.IntType(1))
    builder.store(ir.IntType(1)(0), asking)
    with builder.if_then(builder.icmp_signed("!=", extension, _WORD(0))):
        kind = builder.trunc(read(extension, _EXTENSION_TYPE), ir.IntType(32))
        builder.store(builder.icmp_signed("==", kind, kind.type(_IS_METADATA)), asking)
    with builder.if_else(builder.load(asking)) as (answer, work):
        with answer:
            metadata = read(extension, _EXTENSION_METADATA)
            builder.store(_WORD(_VERSION), field(metadata, _METADATA_VERSION))
        with work:
            sources = blocks(_FRAME_ARGUMENTS, len(kernel.inputs))
            emitter.loops(sources, blocks(_FRAME_RESULTS, len(kernel.outputs)), shared)
