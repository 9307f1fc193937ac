"""Writing a C function as LLVM instructions, and compiling it for this processor."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

from arrayflows_numpy.native.loops import Loop

WORD = ir.IntType(64)
POINTER = ir.PointerType()
FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}

_compiling = threading.Lock()

if hasattr(os, "register_at_fork"):  # a child could never finish another thread's work
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


def compile_function(arity: int, write: Callable[..., None]) -> Loop:
    """Compile a function of `arity` words, which returns zero.

    `write(builder, *arguments)` emits its body. An address is a word like any other.
    """
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(WORD, [WORD] * arity), "function")
    builder = ir.IRBuilder(function.append_basic_block())
    write(builder, *function.args)
    builder.ret(WORD(0))
    with _compiling:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(
            binding.get_process_triple()
        ).create_target_machine(
            binding.get_host_cpu_name(),
            binding.get_host_cpu_features().flatten(),
            jit=True,
        )
        parsed = binding.parse_assembly(str(module))
        engine = binding.create_mcjit_compiler(parsed, machine)
        engine.finalize_object()
        return Loop(engine.get_function_address("function"), owner=engine)


def load(builder: Any, address: Any, kind: Any = WORD) -> Any:
    """Read a value from an address of any alignment."""
    return builder.load(builder.inttoptr(address, POINTER), align=1, typ=kind)


def store(builder: Any, address: Any, value: Any) -> None:
    """Write a value to an address of any alignment."""
    builder.store(value, builder.inttoptr(address, POINTER), align=1)


def prefetch(builder: Any, address: Any) -> None:
    """Start to bring an address into the cache. It need not be a valid one."""
    module, flag, name = builder.module, ir.IntType(32), "llvm.prefetch.p0"
    if name not in module.globals:
        ir.Function(
            module, ir.FunctionType(ir.VoidType(), [POINTER, *[flag] * 3]), name
        )
    to_read, nearest, data = flag(0), flag(3), flag(1)
    pointer = builder.inttoptr(address, POINTER)
    builder.call(module.globals[name], [pointer, to_read, nearest, data])


def step(builder: Any, address: Any, count: Any, stride: Any = 8) -> Any:
    """address + count · stride, where the last two may be Python integers."""
    count, stride = [WORD(x) if isinstance(x, int) else x for x in (count, stride)]
    return builder.add(address, builder.mul(count, stride))


def larger(builder: Any, a: Any, b: Any) -> Any:
    """The maximum of two words."""
    return builder.select(builder.icmp_signed(">", a, b), a, b)


def word(builder: Any, address: Any, *indices: Any) -> Any:
    """Index an array of words. Each further index follows the word as an address."""
    for index in indices:
        address = load(builder, step(builder, address, index))
    return address


def words(builder: Any, address: Any, count: int) -> list[Any]:
    """The first words of an array."""
    return [word(builder, address, index) for index in range(count)]


def splat(builder: Any, scalar: Any, vector: Any) -> Any:
    """Fill every lane of a type of vector."""
    first = builder.insert_element(vector(None), scalar, ir.IntType(32)(0))
    lanes = ir.VectorType(ir.IntType(32), vector.count)(None)
    return builder.shuffle_vector(first, first, lanes)


def intrinsic(builder: Any, name: str, *vectors: Any) -> Any:
    """Call one of LLVM's own functions, on vectors of one floating type."""
    module, kind = builder.module, vectors[0].type
    symbol = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    if symbol not in module.globals:
        ir.Function(module, ir.FunctionType(kind, [kind] * len(vectors)), symbol)
    return builder.call(module.globals[symbol], vectors)


@contextmanager
def counting(builder: Any, stop: Any, stride: int = 1) -> Iterator[Any]:
    """Repeat what is emitted inside for each index in `range(0, stop, stride)`."""
    before = builder.block
    test, body, after = [builder.append_basic_block() for _ in range(3)]
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.phi(WORD)
    index.add_incoming(WORD(0), before)
    builder.cbranch(builder.icmp_signed("<", index, stop), body, after)
    builder.position_at_end(body)
    yield index
    index.add_incoming(builder.add(index, WORD(stride)), builder.block)
    builder.branch(test)
    builder.position_at_end(after)


@contextmanager
def covering(builder: Any, length: Any, lanes: int) -> Iterator[Any]:
    """Count by vectors. The last overlaps the one before, so there is no remainder."""
    last = builder.sub(length, WORD(lanes))
    with counting(builder, length, lanes) as at:
        yield builder.select(builder.icmp_signed("<", at, last), at, last)


def carried(builder: Any, index: Any, first: Any) -> Any:
    """A variable of the loop over `index`. `add_incoming` gives it its next value."""
    with builder.goto_block(index.parent):
        builder.position_after(index)
        variable = builder.phi(first.type)
    variable.add_incoming(first, index.incomings[0][1])
    return variable
