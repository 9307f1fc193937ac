"""Presenting a kernel to XLA as a foreign function.

The offsets, in 8-byte words, are those of the structs in `xla/ffi/api/c_api.h`,
whose layout is fixed within the major version that the handler declares.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from arrayflows.fusion.trace import Kernel
from arrayflows_numpy.native.llvm import WORD, compile_function, load, step, store, word
from arrayflows_numpy.native.loops import Loop
from arrayflows_numpy.native.vectorise import Block, Emitter

_FRAME_EXTENSION, _FRAME_ARGUMENTS, _FRAME_RESULTS = 1, 9, 14
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_VERSION = 1, 3, 3
_BUFFER_DATA, _BUFFER_DIMS = 3, 5
_IS_METADATA = 1
_VERSION = 1 << 32  # major 0 and minor 1, as two 32-bit integers


def compile_handler(kernel: Kernel, shared: Sequence[bool], lanes: int) -> Loop:
    """A handler that runs a kernel on (count, outer, inner) buffers."""

    def write(builder: Any, frame: Any) -> None:
        _answer_for_version(builder, frame)
        buffers = [
            word(builder, frame, offset, index)
            for offset, groups in [
                (_FRAME_ARGUMENTS, kernel.inputs),
                (_FRAME_RESULTS, kernel.outputs),
            ]
            for index in range(len(groups))
        ]
        emitter = Emitter(builder, kernel, lanes)
        blocks = [_block(builder, x, emitter.info.bits // 8) for x in buffers]
        emitter.loops(blocks, shared, *_plane(builder, buffers[-1]))

    return compile_function(1, write)  # the zero that it returns means no error


def _answer_for_version(builder: Any, frame: Any) -> None:
    """XLA first calls with an extension, to ask which version the handler speaks."""
    extension = word(builder, frame, _FRAME_EXTENSION)
    with builder.if_then(builder.icmp_signed("!=", extension, WORD(0))):
        kind = load(builder, step(builder, extension, _EXTENSION_TYPE), ir.IntType(32))
        with builder.if_then(builder.icmp_signed("==", kind, kind.type(_IS_METADATA))):
            metadata = word(builder, extension, _EXTENSION_METADATA)
            store(builder, step(builder, metadata, _METADATA_VERSION), WORD(_VERSION))
            builder.ret(WORD(0))


def _plane(builder: Any, buffer: Any) -> list[Any]:
    return [word(builder, buffer, _BUFFER_DIMS, axis) for axis in (1, 2)]


def _block(builder: Any, buffer: Any, itemsize: int) -> Block:
    outer, inner = _plane(builder, buffer)
    line = builder.mul(inner, WORD(itemsize))
    broadcast = builder.icmp_signed("==", outer, WORD(1))
    return Block(
        word(builder, buffer, _BUFFER_DATA),
        builder.mul(outer, line),
        builder.select(broadcast, WORD(0), line),
    )
