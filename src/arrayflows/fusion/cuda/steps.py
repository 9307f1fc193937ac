"""A record of array calls as steps that one block of threads takes in shared memory.

Each array is known by its places: an integer for each entry, which says where it
lies. A call that only moves entries is applied to those integers, and costs nothing.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arrayflows.autodiff.node import Node, Untraceable, history, map_nodes
from arrayflows.fusion.cuda.elementwise import EXPRESSIONS

# A place is a buffer's number times this, plus an index into the buffer.
BUFFER = 2**32
Places: TypeAlias = np.ndarray

_MOVES = frozenset(
    {"broadcast_to", "concat", "expand_dims", "flip", "getitem", "item", "moveaxis"}
    | {"matrix_transpose", "permute", "permute_dims", "reshape", "roll", "split"}
    | {"squeeze", "stack", "stop_gradient", "take", "unstack"}
)
_FILLS = frozenset({"full_like", "ones_like", "zeros_like"})
# Flags are stored as 0 and 1 of the floating type.
FORMULAS = {
    **EXPRESSIONS,
    **{
        name: name + "({})"
        for name in (
            *("sin", "cos", "tan", "sinh", "cosh", "asinh", "atan", "atanh"),
            *("floor", "isnan", "isfinite"),
        )
    },
    "abs": "fabs({})",
    "square": "{0} * {0}",
    "relu": "{0} <= 0 ? 0 : {0}",
    "sigmoid": "1 / (1 + exp(-{}))",
    "logaddexp": "fmax({0}, {1}) + log1p(exp({0} == {1} ? 0 : -fabs({0} - {1})))",
}


class Step(NamedTuple):
    """One computation, which fills new buffers.

    Attributes:
        name: "sum", "any", "matmul", "kernel", or a key of `FORMULAS`.
        operands: Places or numbers. A sum is over the last axis.
        results: The buffers' numbers.
        shape: Of each result.
        kernel: For a step of that name.
    """

    name: str
    operands: list[Any]
    results: list[int]
    shape: tuple[int, ...]
    kernel: Any = None


@dataclass
class Plan:
    """The steps of a program, and its buffers.

    Attributes:
        sizes: Of each buffer.
        constants: The values of those that are known in advance.
    """

    dtype: str
    steps: list[Step] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    constants: dict[int, np.ndarray] = field(default_factory=dict)

    def buffer(self, shape: Sequence[int]) -> Places:
        """Make a buffer, and return its places."""
        self.sizes.append(math.prod(shape))
        start = (len(self.sizes) - 1) * BUFFER
        return np.arange(start, start + self.sizes[-1]).reshape(shape)

    def follow(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> list[Places]:
        """Plan a record, whose inputs get the first buffers, and place its outputs."""
        known: dict[Node, Any] = {node: self.buffer(node.shape) for node in inputs}
        for node in history(outputs):
            if node.name is not None:
                known[node] = self._call(node, map_nodes(node.args, known.__getitem__))
        return [known[node] for node in outputs]

    def _call(self, node: Node, args: Any) -> Any:
        name = node.name or ""
        if name in _MOVES:
            if not _is_static(node):
                raise Untraceable(f"This {name} depends on values.")
            return node.function(*args, **node.kwargs)
        kernel = getattr(node.function, "kernel", None)
        first = node.value[0] if kernel else node.value
        if getattr(first, "dtype", None) not in (self.dtype, np.bool_):
            raise Untraceable(f"{name} gives another type than {self.dtype}.")
        if name in _FILLS and len(node.parents) == 1:  # or the fill varies too
            return self._constant(node.value)
        if name == "astype" and first.dtype == self.dtype:
            return args[0]
        if name in ("sum", "any") and len(args) == 1 and {*node.kwargs} <= {"axis"}:
            x, axis = args[0], node.kwargs.get("axis")
            axes = np.arange(x.ndim) if axis is None else np.atleast_1d(axis)
            count = math.prod([x.shape[each] for each in axes])
            x = np.moveaxis(x, axes, range(-len(axes), 0))
            return self._step(name, [x.reshape(*first.shape, count)], first.shape)[0]
        if node.kwargs or not (kernel or name == "matmul" or name in FORMULAS):
            raise Untraceable(f"There is no step for this {name}.")
        pairs = zip(node.args, args, strict=True)
        operands = [
            x if isinstance(arg, Node) else self._operand(x) for arg, x in pairs
        ]
        results = self._step(name, operands, first.shape, kernel)
        return results if kernel else results[0]

    def _operand(self, value: Any) -> Any:
        return self._constant(value) if np.ndim(value) else float(value)

    def _constant(self, value: np.ndarray) -> Places:
        self.constants[len(self.sizes)] = np.ravel(value)
        return self.buffer(value.shape)

    def _step(
        self, name: str, operands: list[Any], shape: tuple[int, ...], kernel: Any = None
    ) -> tuple[Places, ...]:
        first, count = len(self.sizes), len(kernel.outputs) if kernel else 1
        numbers = list(range(first, first + count))
        self.steps.append(Step(name, operands, numbers, shape, kernel))
        return tuple([self.buffer(shape) for _ in numbers])

    def allocate(
        self, staged: Sequence[int], outputs: Sequence[Places]
    ) -> dict[int, int]:
        """Give the `staged` buffers and all results offsets, reusing finished ones."""
        last = dict.fromkeys(staged, -1)
        for time, step in enumerate(self.steps):
            last |= dict.fromkeys([*step.results, *buffers_in(step.operands)], time)
        last |= dict.fromkeys(buffers_in(outputs), len(self.steps))
        offsets: dict[int, int] = {}
        alive: list[int] = []
        for time, numbers in enumerate([staged, *[x.results for x in self.steps]], -1):
            alive = [number for number in alive if last[number] >= time]
            for number in numbers:
                start = 0
                for other in sorted(alive, key=offsets.__getitem__):
                    if start + self.sizes[number] > offsets[other]:
                        # Aligned, so that four entries can be read at once.
                        end = offsets[other] + 4 * math.ceil(self.sizes[other] / 4)
                        start = max(start, end)
                offsets[number] = start
                alive.append(number)
        return offsets


def buffers_in(operands: Sequence[Any]) -> Iterator[int]:
    """The numbers of the buffers that some operands lie in."""
    for x in operands:
        if not isinstance(x, float):
            yield from np.unique(x // BUFFER).tolist()


def _is_static(node: Node) -> bool:
    """Whether all that a call moves is recorded, and nothing that directs it."""
    moved, *rest = node.args
    entries = moved if isinstance(moved, list | tuple) else [moved]
    directed = history([*rest, *node.kwargs.values()])
    return all(isinstance(x, Node) for x in entries) and not directed
