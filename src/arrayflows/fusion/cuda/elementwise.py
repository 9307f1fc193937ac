"""A traced kernel as CUDA C, with one thread for each element."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayflows import ops
from arrayflows.autodiff.node import Node, history
from arrayflows.backend import Array
from arrayflows.fusion.cuda.runtime import Runtime, blocks_for, kernel_source
from arrayflows.fusion.layout import Layout
from arrayflows.fusion.trace import Kernel, scalars

EXPRESSIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "where": "{} ? {} : {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "logical_and": "{} && {}",
    "logical_or": "{} || {}",
    "logical_not": "!{}",
    **{
        name: name + "({})" for name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh")
    },
}


def literal(value: Any) -> str:
    """A number in C, rounded to the kernel's type."""
    value = float(value)
    if math.isfinite(value):
        return f"real({value!r})"
    return f"real(__longlong_as_double({np.float64(value).view(np.int64)}LL))"


def scalar_function(kernel: Kernel, name: str = "apply") -> str:
    """The kernel as `name(in, out)`, on arrays of all its operands' scalars."""
    inputs = [x for group in kernel.inputs for x in scalars(group)]
    names = {node: f"in[{i}]" for i, node in enumerate(inputs)}

    def text(arg: Any) -> str:
        return names[arg] if isinstance(arg, Node) else literal(arg)

    lines: list[str] = []
    for node in history(kernel.outputs):
        if node.name is not None:
            # Numbered afresh, so that equal kernels share a compiler's disk cache.
            names[node] = f"v{len(lines)}"
            value = EXPRESSIONS[node.name].format(*map(text, node.args))
            lines.append(f"const auto {names[node]} = {value};")
    outputs = [x for group in kernel.outputs for x in scalars(group)]
    lines += [f"out[{i}] = {text(x)};" for i, x in enumerate(outputs)]
    body = "".join(f"\n  {line}" for line in lines)
    head = f"__device__ __forceinline__ void {name}(const real* in, real* out)"
    return f"{head} {{{body}\n}}"


def source(kernel: Kernel) -> str:
    """The kernel over a table of elements.

    Its words are the number of elements and the length of the inner axis; each
    operand's address and its outer, inner and stacked strides; each result's address.
    """
    lines, word, count = [], 2, 0
    for group in kernel.inputs:
        at = [f"words.at[{word + i}]" for i in range(4)]
        start = f"((const real*){at[0]} + outer * {at[1]} + inner * {at[2]})"
        for i in range(len(scalars(group))):
            lines.append(f"in[{count + i}] = {start}[{i} * {at[3]}];")
        word, count = word + 4, count + len(scalars(group))
    lines.append("apply(in, out);")
    results = 0
    for group in kernel.outputs:
        for i in range(len(scalars(group))):
            place = f"((real*)words.at[{word}])[{i} * size + index]"
            lines.append(f"{place} = out[{results + i}];")
        word, results = word + 1, results + len(scalars(group))
    body = f"""\
  const word size = words.at[0], index = word(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= size) return;
  const word outer = index / words.at[1], inner = index - outer * words.at[1];
  real in[{count}], out[{results}];
  """ + "\n  ".join(lines)
    return kernel_source(kernel.dtype, word, scalar_function(kernel), body)


class Elementwise:
    """A kernel as a function of one framework's arrays, whatever their strides."""

    def __init__(self, runtime: Runtime, kernel: Kernel) -> None:
        self.runtime, self.kernel, self.source = runtime, kernel, source(kernel)

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        runtime, first, xp = self.runtime, operands[0], ops.namespace(operands[0])
        layout = Layout(self.kernel, [tuple(x.shape) for x in operands])
        plane, tables = layout.plane, layout.tables(xp, operands)
        strides = [broadcast_strides(runtime, x) for x in tables]
        inner = _inner_axis(plane, tables, strides)
        words = [math.prod(plane), plane[inner]]
        for table, steps in zip(tables, strides, strict=True):
            words += runtime.address(table), steps[1 - inner], steps[inner], steps[2]
        blocks = [
            runtime.empty((len(scalars(group)), plane[1 - inner], plane[inner]), first)
            for group in self.kernel.outputs
        ]
        if words[0]:
            words += map(runtime.address, blocks)
            runtime.launch(self.source, blocks_for(words[0]), words, first)
        outward = (2 - inner, 1 + inner, 0)
        pairs = zip(blocks, layout.result_shapes, strict=True)
        return tuple([xp.permute_dims(x, outward).reshape(shape) for x, shape in pairs])


def broadcast_strides(runtime: Runtime, x: Array) -> list[int]:
    """The strides of `x`, with zero along an axis of size one."""
    pairs = zip(x.shape, runtime.strides(x), strict=True)
    return [stride if size > 1 else 0 for size, stride in pairs]


def _inner_axis(
    plane: tuple[int, int], tables: Sequence[Array], strides: Sequence[Sequence[int]]
) -> int:
    """The axis along which neighbouring threads read the most neighbouring memory."""

    def merit(axis: int) -> tuple[int, int]:
        pairs = zip(tables, strides, strict=True)
        direct = [math.prod(x.shape) for x, steps in pairs if abs(steps[axis]) == 1]
        return sum(direct), plane[axis]

    return int(merit(1) >= merit(0))
