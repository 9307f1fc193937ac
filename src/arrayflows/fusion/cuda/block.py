"""A plan of steps as one CUDA kernel, in which each block takes a few rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayflows.autodiff.node import Untraceable
from arrayflows.fusion.cuda.elementwise import literal, scalar_function
from arrayflows.fusion.cuda.runtime import THREADS, blocks_for, kernel_source
from arrayflows.fusion.cuda.steps import (
    BUFFER,
    FORMULAS,
    Places,
    Plan,
    Step,
    buffers_in,
)
from arrayflows.fusion.trace import scalars

ROWS = 4
SHARED_BYTES = 48 * 1024
MAX_DEPTH = 512  # of a product, whose right factor the threads hold in registers
# More would take the compiler many seconds.
MAX_FUNCTIONS, MAX_TABLE_ENTRIES = 100, 2**16

_LOOP = "for (unsigned i = threadIdx.x; i < {}; i += THREADS)"

# Neighbouring threads share a row of the matrix, so that they read it together.
_MATMUL = """\
  const unsigned lane = threadIdx.x % {lanes};
  real right[{each}][ROWS];
  #pragma unroll
  for (unsigned t = 0, k = lane; t < {each}; t++, k += {lanes})
    #pragma unroll
    for (unsigned j = 0; j < ROWS; j++) right[t][j] = k < {depth} ? {right} : 0;
  #pragma unroll {turns}
  for (unsigned top = 0; top < {height}; top += THREADS / {lanes}) {{
    const unsigned row = top + threadIdx.x / {lanes}, i = min(row, {height}u - 1);
    real sums[ROWS] = {{}};
    #pragma unroll
    for (unsigned t = 0, k = lane; t < {each}; t++, k += {lanes}) {{
      const real left = k < {depth} ? {left} : 0;
      #pragma unroll
      for (unsigned j = 0; j < ROWS; j++) sums[j] += left * right[t][j];
    }}
    #pragma unroll
    for (unsigned j = 0; j < ROWS; j++) {{
      #pragma unroll
      for (int gap = {lanes} / 2; gap; gap /= 2)
        sums[j] += __shfl_xor_sync(~0u, sums[j], gap);
      if (lane == j && row == i) {result} = sums[j];
    }}
  }}"""


class Writer:
    """Writes a function for each step. Steps that differ only in addresses share one.

    The kernel's words are the number of rows; each fixed array's address; each input's
    address and two strides; and each output's address.
    """

    def __init__(
        self, plan: Plan, fixed: int, inputs: int, outputs: Sequence[Places]
    ) -> None:
        self.plan, self.fixed, self.outputs = plan, fixed, outputs
        self.staged = range(fixed, fixed + inputs)
        self.offsets = plan.allocate(self.staged, outputs)
        self.names: dict[str, str] = {}  # of the definitions so far, by their text
        self.arguments: list[tuple[str, str]] = []  # of the function being written
        self.table_entries = 0

    def source(self) -> str:
        """The whole kernel."""
        lines, word = ["  const word first = word(blockIdx.x) * ROWS;"], 1 + self.fixed
        for number in self.staged:
            lines.append(self._load(number, word))
            word += 3
        lines += ["__syncthreads();", *map(self._call, self.plan.steps)]
        for places in self.outputs:
            lines.append(self._store(places, word))
            word += 1

        size = max(self.offsets[n] + self.plan.sizes[n] for n in self.offsets)
        shared = size * np.dtype(self.plan.dtype).itemsize
        functions = sum("__noinline__" in text for text in self.names)
        if shared > SHARED_BYTES or functions > MAX_FUNCTIONS:
            raise Untraceable("The program is too large for one block.")
        helpers = [
            f"#define ROWS {ROWS}",
            f"__shared__ __align__(16) real memory[{max(size, 1)}];",
        ]
        helpers += [text.replace("@", name) for text, name in self.names.items()]
        body = "\n  ".join(lines)
        return kernel_source(self.plan.dtype, word, "\n".join(helpers), body)

    def _load(self, number: int, word: int) -> str:
        """Copy an input's rows in. A block that passes the end repeats the last."""
        size, offset = self.plan.sizes[number], self.offsets[number]
        width, at = max(size // ROWS, 1), [f"words.at[{word + i}]" for i in range(3)]
        row = f"min(first + i / {width}, words.at[0] - 1)"
        value = f"((const real*){at[0]})[{row} * {at[1]} + i % {width} * {at[2]}]"
        return f"{_LOOP.format(size)} memory[{offset} + i] = {value};"

    def _store(self, places: Places, word: int) -> str:
        """Copy an output's rows out, as far as the end."""
        width, loop = places.size // ROWS, _LOOP.format(places.size)
        value = self._read(places, _unravel(places.shape))
        target = self._argument("real*", f"(real*)words.at[{word}] + first * {width}")
        limit = self._argument("word", f"(words.at[0] - first) * {width}")
        return self._function(f"{loop} if (i < {limit}) {target}[i] = {value};")

    def _call(self, step: Step) -> str:
        results = [
            self._argument("int", self.offsets[number]) for number in step.results
        ]
        if step.name == "matmul":
            return self._function(self._matmul(step, results[0]))
        if step.name in ("sum", "any"):
            lines, values = self._reduction(step)
        else:
            lines, values = self._kernel(step) if step.kernel else self._formula(step)
        pairs, size = zip(results, values, strict=True), math.prod(step.shape)
        lines += [f"memory[{at} + i] = {x};" for at, x in pairs]
        # Unrolling overlaps the waits for memory, but slows the compiler.
        turns = 1 if step.kernel else min(blocks_for(size, THREADS), 4) or 1
        head = f"  #pragma unroll {turns}\n  {_LOOP.format(size)} {{"
        return self._function("\n    ".join([head, *lines]) + "\n  }")

    # Each of these three gives the statements for entry `i`, and its results.

    def _formula(self, step: Step) -> tuple[list[str], list[str]]:
        reads = [self._read(x, _unravel(step.shape), step.shape) for x in step.operands]
        names = [f"x{i}" for i in range(len(reads))]
        lines = list(map("const real {} = {};".format, names, reads))
        return lines, [FORMULAS[step.name].format(*names)]

    def _reduction(self, step: Step) -> tuple[list[str], list[str]]:
        (x,), update = step.operands, "+=" if step.name == "sum" else "= total ||"
        term = self._read(x, [*_unravel(step.shape), "k"])
        loop = f"for (unsigned k = 0; k < {x.shape[-1]}; k++) total {update} {term};"
        return ["real total = 0;", loop], ["total"]

    def _kernel(self, step: Step) -> tuple[list[str], list[str]]:
        lines: list[str] = []
        count, results, index = 0, len(step.results), [*_unravel(step.shape), "k"]
        for x, group in zip(step.operands, step.kernel.inputs, strict=True):
            size = len(scalars(group))
            x = x if isinstance(group, tuple) or isinstance(x, float) else x[..., None]
            value = self._read(x, index, (*step.shape, size))
            loop = f"for (unsigned k = 0; k < {size}; k++) in[{count} + k] = {value};"
            lines, count = [*lines, "#pragma unroll", loop], count + size
        name = self._define(scalar_function(step.kernel, "@"))
        lines = [f"real in[{count}], out[{results}];", *lines, f"{name}(in, out);"]
        return lines, [f"out[{i}]" for i in range(results)]

    def _matmul(self, step: Step, result: str) -> str:
        a, b = step.operands
        matrices = np.ndim(a) == np.ndim(b) == 2
        if not (matrices and ROWS in step.shape and a.shape[1] <= MAX_DEPTH):
            raise Untraceable("A product must be of a matrix and the block's rows.")
        place = f"i * {ROWS} + j"
        if b.shape[1] != ROWS:
            a, b, place = b.T, a.T, f"j * {b.shape[1]} + i"
        height, depth = a.shape
        lanes = next(
            n for n in (ROWS, 8, 16, 32) if depth <= (16 * n if n > ROWS else 16)
        )
        each = max(blocks_for(depth, lanes), 1)
        return _MATMUL.format(
            height=height,
            depth=depth,
            lanes=lanes,
            each=each,
            turns=max(min(blocks_for(height * lanes, THREADS), 64 // each, 4), 1),
            left=self._read(a, ["i", "k"]),
            right=self._read(b, ["k", "j"]),
            result=f"memory[{result} + {place}]",
        )

    def _read(self, x: Any, index: Sequence[str], shape: Any = None) -> str:
        """An expression for an operand's entry at `index`, broadcast to `shape`."""
        if isinstance(x, float):
            return literal(x)
        x = np.broadcast_to(x, x.shape if shape is None else shape)
        numbers = list(buffers_in([x]))
        if not numbers:
            return "0"
        if all(number in self.offsets for number in numbers):
            starts = np.array([self.offsets[number] for number in numbers])
            offsets = starts[np.searchsorted(numbers, x // BUFFER)] + x % BUFFER
            return f"memory[{self._offset(offsets, index)}]"
        number, *others = numbers
        if others:
            raise Untraceable("An operand is joined from different kinds of memory.")
        if number < self.fixed:
            start = f"(const real*)words.at[{1 + number}]"
        else:
            start = self._table("real", [*map(literal, self.plan.constants[number])])
        pointer = self._argument("const real*", start)
        return f"__ldg({pointer} + {self._offset(x % BUFFER, index)})"

    def _offset(self, offsets: np.ndarray, index: Sequence[str]) -> str:
        """An expression for `offsets[index]`: by strides if possible, or a table."""
        start, axes = offsets.flat[0], np.indices(offsets.shape, sparse=True)
        corners = [
            tuple(int(i == axis) % n for i, n in enumerate(offsets.shape))
            for axis in range(offsets.ndim)
        ]
        strides = [offsets[corner] - start for corner in corners]
        regular = np.array_equal(offsets, sum(map(np.multiply, axes, strides), start))
        if not regular:
            strides = [
                math.prod(offsets.shape[axis + 1 :]) for axis in range(offsets.ndim)
            ]
        terms = "".join(
            f" + int({i}) * {n}" for i, n in zip(index, strides, strict=True) if n
        )
        if regular:
            return f"({self._argument('int', start)}{terms})"
        table = self._table("int", [*map(str, offsets.ravel().tolist())])
        return f"__ldg({self._argument('const int*', table)}{terms})"

    def _table(self, kind: str, entries: list[str]) -> str:
        self.table_entries += len(entries)
        if self.table_entries > MAX_TABLE_ENTRIES:
            raise Untraceable("The program has too many constants for one kernel.")
        return self._define(f"__device__ const {kind} @[] = {{{', '.join(entries)}}};")

    def _define(self, text: str) -> str:
        return self.names.setdefault(text, f"name{len(self.names)}")

    def _argument(self, kind: str, value: object) -> str:
        self.arguments.append((kind, str(value)))
        return f"a{len(self.arguments) - 1}"

    def _function(self, body: str) -> str:
        """Define a function of the arguments so far, and return the call of it."""
        arguments, self.arguments = self.arguments, []
        parameters = ", ".join(f"{kind} a{i}" for i, (kind, _) in enumerate(arguments))
        head = f"__device__ __noinline__ void @({parameters})"
        name = self._define(f"{head} {{\n{body}\n  __syncthreads();\n}}")
        return f"{name}({', '.join(value for _, value in arguments)});"


def _unravel(shape: Sequence[int]) -> list[str]:
    """Expressions for the index of entry `i` along each axis."""
    return [
        f"i / {max(math.prod(shape[axis + 1 :]), 1)} % {max(size, 1)}"
        for axis, size in enumerate(shape)
    ]
