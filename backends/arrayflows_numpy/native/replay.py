"""Replays that turn native once they have cost about as much as that does."""

import math
from collections.abc import Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from arrayflows.autodiff.node import Node, call_on, history, map_nodes
from arrayflows.autodiff.replay import Function, follow, straight_line
from arrayflows_numpy.native.plan import Detour, Plan
from arrayflows_numpy.native.planned import Planned
from arrayflows_numpy.native.routine import Routine

# The seconds that a replay may spend in Python: in all, and for each of its calls.
PATIENCE, PATIENCE_PER_CALL = 0.03, 3e-5


def record_natively(
    cls: type[Node], function: Function, arrays: Sequence[Any]
) -> Function | None:
    """The recorder of `replaying`."""
    if not (record := follow(cls, function, arrays)):
        return None
    replay, calls = straight_line(*record), len(history(record[1]))
    left = PATIENCE + PATIENCE_PER_CALL * calls

    def run(*arrays: Any) -> Any:
        nonlocal replay, left
        if left == math.inf:
            return replay(*arrays)
        if left <= 0:
            left = math.inf  # other threads go on in Python meanwhile
            replay = native_replay(cls, function, arrays) or replay
        start = perf_counter()
        results = replay(*arrays)
        left -= perf_counter() - start
        return results

    return run


def native_replay(
    cls: type[Node], function: Function, arrays: Sequence[Any]
) -> Function | None:
    """Plan a function for arrays like these, if that gives the very same results."""
    if not (record := follow(cls, function, arrays)):
        return None
    nodes, outputs = [x for x in record[0] if x is not None], record[1]
    plan, expected = Plan(), [x.value for x in outputs]
    known: dict[Node, Any] = {x: Planned(plan, np.asarray(x.value)) for x in nodes}
    # What cannot be planned, or comes out otherwise, is still right as a replay.
    with suppress(NotImplementedError, ValueError), np.errstate(all="ignore"):
        for node in history(outputs):
            if node.name is not None:
                # The plan's arrays take the place of the record's in memory.
                known[node], node.value = _planned(plan, node, known), None
        views = [[known[x].view for x in each] for each in (nodes, outputs)]
        routine = Routine(plan, *views)
        if all(map(_is_same, routine(*[x.value for x in nodes]), expected)):
            return lambda *arrays: routine(*[x for x in arrays if x is not None])
    return None


def _planned(plan: Plan, node: Node, known: dict[Node, Any]) -> Any:
    """Add one call to a plan: as steps if it can be, and else as a detour."""
    length = len(plan)
    with suppress(Exception):
        result = call_on(node.function, node.args, node.kwargs, known.__getitem__)
        pairs = zip(_parts(result), _parts(node.value), strict=True)
        if all(type(x) is Planned and x.shape == y.shape for x, y in pairs):
            return result
    del plan[length:]
    return _detour(plan, node, known)


def _detour(plan: Plan, node: Node, known: dict[Node, Any]) -> Any:
    sources = list(dict.fromkeys(node.parents))
    # Stand-ins hold no values, so that the routine keeps none alive.
    inputs = {x: Node(None) for x in sources}
    args = map_nodes(node.args, inputs.__getitem__)
    kwargs = {key: map_nodes(x, inputs.__getitem__) for key, x in node.kwargs.items()}
    result = Node(None, True, node.name, node.function, args, kwargs)
    call, count = straight_line([*inputs.values()], [result]), len(sources)

    def fill(*arrays: np.ndarray) -> None:
        # NumPy's own results are scalars where they have no axes.
        (values,) = call(*[x[()] for x in arrays[:count]])
        for target, value in zip(arrays[count:], _parts(values), strict=True):
            target[...] = value

    results = [Planned(plan, np.empty_like(x)) for x in _parts(node.value)]
    plan.append(
        Detour(fill, [known[x].view for x in sources] + [x.view for x in results])
    )
    return results if isinstance(node.value, tuple | list) else results[0]


def _parts(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else [value]


def _is_same(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True)
