"""Running a public call: compiled, and in chunks of rows, wherever that is safe."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Backend, Program, Shape, backend_of, is_array
from arrayflows.backend.rows import HOST_ENTRIES, row_work
from arrayflows.context import spread
from arrayflows.portable import host_views, stand_in_for
from arrayflows.pullback import MOST_WORK, HostCall
from arrayflows.shortcut import as_whole, whole
from arrayflows.structure import Structure, flatten
from arrayflows.tree import Module, remembered, walk

Function = Callable[..., tuple[Array, ...]]


def run(
    function: Function,
    module: Module,
    inputs: Sequence[Array | None],
    rows: Shape | None,
    *options: Any,
) -> tuple[Array, ...]:
    """Evaluate `function(module, *inputs, *options)`.

    Args:
        function: Pure, defined once, and returning a tuple of arrays.
        module: In the same place as the inputs.
        inputs: Arrays, and last of all a context from `line_up`, or None.
        rows: The leading shape of every input and output, over which the function
            treats entries separately. None if there is no such shape.
        options: Hashable values.
    """
    *arrays, context = inputs
    backend, ndim = backend_of(arrays[0]), len(rows or ())
    leaves, structure = flatten(module)
    present = [x for x in inputs if x is not None]
    if rows is None or structure.opaque:
        return _as_written(function, module, inputs, rows, options)
    # The gradients that are wanted, or None if whatever watches must see every step.
    wanted: tuple[bool, ...] | None = ()
    if backend.is_traced([*present, *leaves]):
        wanted = backend.needs_gradients([*leaves, *present])
    if wanted is None or whole.get():
        return _as_written(function, module, inputs, rows, options)

    host = stand_in_for(module, backend, backend.device_of(arrays[0]))
    width = max(widest_layer(module), *[math.prod(x.shape[ndim:]) for x in present])
    work = math.prod(rows) * row_work(leaves, width) if wanted else 0
    if wanted and not (host and work <= MOST_WORK):
        return _as_written(function, module, inputs, rows, options)
    if ndim != 1:
        inputs = [x if x is None else _as_rows(x, ndim) for x in inputs]
    plain, program = _compiled(host or backend, function, structure, options)
    if not host:
        outputs = backend.map_rows(program, leaves, inputs, width)
    elif wanted:
        layout = len(leaves), (None,) * (context is None)
        call = HostCall(backend, host, plain, program, *layout, wanted, work)
        outputs = backend.attach(call, [*leaves, *inputs[: len(present)]])
    else:
        views = [x if x is None else backend.to_numpy(x) for x in inputs]
        outputs = host.map_rows(program, host_views(module), views, width)
        outputs = backend.adopt(outputs)
    if ndim == 1:
        return outputs
    return tuple([ops.reshape(x, (*rows, *x.shape[1:])) for x in outputs])


def _as_written(
    function: Function,
    module: Module,
    inputs: Sequence[Any],
    rows: Shape | None,
    options: tuple[Any, ...],
) -> tuple[Array, ...]:
    *arrays, context = inputs
    context = _across_rows(context, rows or ())
    return backend_of(arrays[0]).call(function, module, *arrays, context, *options)


def is_bulky(module: Module, x: Any, context: Any, event: Shape) -> bool:
    """Whether `x` is a table on the host that is too large to cast or move whole.

    Its rows must be single events, with one context each or one for all.
    """
    if not is_array(x) or x.ndim != len(event) + 1 or backend_of(x).is_traced([x]):
        return False
    if math.prod(x.shape) <= HOST_ENTRIES or backend_of(x).device_of(x) != "cpu":
        return False
    arrays, structure = flatten(module)
    if context is not None:
        shape, rows = tuple(context.shape) if is_array(context) else (0, 0), x.shape[0]
        if shape[:-1] not in ((), (1,), (rows,)) or shape == (rows,):
            return False
        arrays = (*arrays, context)
    return not (structure.opaque or any(backend_of(y).is_traced([y]) for y in arrays))


def line_up(context: Array | None, batch: Shape, rows: Shape | None) -> Array | None:
    """Broadcast a context to a batch, but keep just one where all rows share it."""
    if context is None:
        return None
    ndim = len(rows or ())
    own = (1,) * (len(batch) + 1 - context.ndim) + tuple(context.shape[:-1])
    shared = math.prod(own[:ndim]) == 1
    return spread(context, own[:ndim] + batch[ndim:] if shared else batch)


def _as_rows(x: Array, ndim: int) -> Array:
    return ops.reshape(x, (math.prod(x.shape[:ndim]), *x.shape[ndim:]))


def _across_rows(context: Array | None, rows: Shape) -> Array | None:
    if context is None:
        return None
    return ops.broadcast_to(context, (*rows, *context.shape[len(rows) :]))


@remembered
def widest_layer(module: Module) -> int:
    """A matrix makes as many entries of each row as its longer side.

    A layer that makes more, as a convolution does, states its `row_entries`.
    """
    sides = [max(x.shape, default=1) for x in flatten(module).leaves]
    return max(sides + [getattr(node, "row_entries", 1) for _, node in walk(module)])


@lru_cache(maxsize=256)
def _compiled(
    backend: Backend, function: Function, structure: Structure, options: tuple[Any, ...]
) -> tuple[Program, Program]:
    """The call as a program: as written, and compiled."""

    def program(leaves: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        *arrays, context = inputs
        if context is None and _is_entrywise(leaves, arrays):
            operands = (*arrays, *leaves)
            return backend_of(arrays[0]).elementwise(
                on_entries, operands, [False] * len(operands), (len(arrays),)
            )
        context = _across_rows(context, arrays[0].shape[:1])
        return as_whole(function, structure.build(leaves), *arrays, context, *options)

    def on_entries(*arguments: Any) -> tuple[Array, ...]:
        *operands, count = arguments
        module = structure.build(operands[count:])
        return function(module, *operands[:count], None, *options)

    return program, backend.compile(program)


def _is_entrywise(leaves: Sequence[Array], arrays: Sequence[Array]) -> bool:
    """Whether a whole call maps numbers to numbers, and is worth making one kernel."""
    numbers = all(x.ndim == 0 for x in leaves) and all(x.ndim == 1 for x in arrays)
    return numbers and arrays[0].shape[0] >= 4096
