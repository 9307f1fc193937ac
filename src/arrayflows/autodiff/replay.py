"""Running a record again as straight-line Python.

A replay makes the same array calls as the function did, and nothing else: no tree
is walked, no shape is checked and no tape is built.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from arrayflows.autodiff.node import Node, history, nodes_in
from arrayflows.backend import Array, Program
from arrayflows.backend.protocol import Settled

Function = Callable[..., Any]


def straight_line(
    inputs: Sequence[Any], outputs: Sequence[Any], effects: Sequence[Node] = ()
) -> Function:
    """Make the function from the values of `inputs` to those of `outputs`.

    `effects` are calls that must be made although no output depends on their results.
    """
    scope: dict[str, Any] = {}

    def text(arg: Any) -> str:
        if isinstance(arg, Node):
            return f"v{arg.time}"
        if nodes_in([arg]):
            items = "".join(f"{text(item)}, " for item in arg)
            return f"[{items}]" if isinstance(arg, list) else f"({items})"
        scope[f"c{len(scope)}"] = arg
        return f"c{len(scope) - 1}"

    lines = [f"return ({''.join(f'{text(x)}, ' for x in outputs)})"]
    needed = set(nodes_in(outputs))
    for node in reversed(history([*outputs, *effects])):
        if node.name is not None:
            # Freed arrays make room in the cache for the next ones.
            finished = set(node.parents) - needed
            lines += [f"del {text(parent)}" for parent in finished]
            needed |= finished
            args = [text(arg) for arg in node.args]
            args += [f"{key}={text(arg)}" for key, arg in node.kwargs.items()]
            lines.append(f"{text(node)} = {text(node.function)}({', '.join(args)})")
    names = [text(x) if isinstance(x, Node) else f"_{i}" for i, x in enumerate(inputs)]
    body = "".join(f"\n    {line}" for line in reversed(lines))
    exec(f"def replay({', '.join(names)}):{body}", scope)
    return scope.pop("replay")


def replaying(
    program: Program,
    recorder: Callable[[Function, Sequence[Any]], Function | None],
    describe: Callable[[Array], Any] = attrgetter("shape", "dtype"),
) -> Program:
    """Record a program when a set of shapes comes again, and replay it from then on.

    Args:
        program: What to run.
        recorder: Makes a replay of a function on given arrays, or None if it cannot.
        describe: What a replay assumes of each array.
    """

    @lru_cache(maxsize=32)
    def versions(*signature: Any) -> list[Function]:
        return []

    def run(fixed: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        arrays, count = (*fixed, *inputs), len(fixed)
        layouts = fixed.layouts if type(fixed) is Settled else None
        others = inputs if layouts else arrays
        known = versions(layouts, *[x if x is None else describe(x) for x in others])
        if not known:
            known.append(lambda *arrays: program(arrays[:count], *arrays[count:]))
        elif len(known) == 1:
            known.append(recorder(known[0], arrays) or known[0])
        return known[-1](*arrays)

    return run


def follow(
    cls: type[Node], function: Function, arrays: Sequence[Any]
) -> tuple[list[Any], Sequence[Node]] | None:
    """A function's inputs and outputs as nodes, or None if it cannot be recorded."""
    nodes = [x if x is None else cls(x, symbolic=True) for x in arrays]
    try:
        outputs = function(*nodes)
    except Exception:
        return None  # a user's layer needs real arrays; a true error will come again
    return (nodes, outputs) if all(isinstance(x, Node) for x in outputs) else None


def record_on_tape(
    cls: type[Node], function: Function, arrays: Sequence[Any]
) -> Function | None:
    """The recorder of `replaying` for backends that use the tape."""
    record = follow(cls, function, arrays)
    return record and straight_line(*record)
