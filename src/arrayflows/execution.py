"""Running a public call: compiled, and in chunks of rows, wherever that is safe."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Backend, Program, Shape, backend_of
from arrayflows.tree import Module, Structure, flatten


def run(
    function: Callable[..., tuple[Array, ...]],
    module: Module,
    inputs: Sequence[Array | None],
    rows: Shape | None,
    *options: Any,
) -> tuple[Array, ...]:
    """Evaluate `function(module, *inputs, *options)`.

    Args:
        function: Pure, defined once, and returning a tuple of arrays.
        module: In the same place as the inputs.
        inputs: Arrays, or None after the first.
        rows: The leading shape of every input and output, over which the function
            treats entries separately. None if there is no such shape.
        options: Hashable values.
    """
    backend = backend_of(inputs[0])
    leaves, structure = flatten(module)
    arrays = [x for x in inputs if x is not None]
    if rows is None or structure.opaque or backend.is_traced([*arrays, *leaves]):
        return backend.call(function, module, *inputs, *options)  # type: ignore[no-any-return]

    count, ndim = math.prod(rows), len(rows)
    tables = [
        x if x is None else ops.reshape(x, (count, *x.shape[ndim:])) for x in inputs
    ]
    width = max(_widest_layer(module), *(math.prod(x.shape[ndim:]) for x in arrays))
    program = _compiled(backend, function, structure, options)
    outputs = backend.map_rows(program, leaves, tables, width)
    return tuple([ops.reshape(x, (*rows, *x.shape[1:])) for x in outputs])


def _widest_layer(module: Module) -> int:
    """A matrix makes as many entries of each row as its longer side."""
    if "width" not in module._derived:
        sides = [max(leaf.shape, default=1) for leaf in flatten(module).leaves]
        module._derived["width"] = max(sides, default=1)
    return module._derived["width"]  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def _compiled(
    backend: Backend,
    function: Callable[..., tuple[Array, ...]],
    structure: Structure,
    options: tuple[Any, ...],
) -> Program:
    def program(leaves: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        return function(structure.build(leaves), *inputs, *options)

    return backend.compile(program)
