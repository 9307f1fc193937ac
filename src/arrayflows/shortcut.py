"""Small calls, for which placing and checking would cost more than the mathematics.

Those steps depend only on shapes and types, so they are compiled along with the rest.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from arrayflows.backend import Array, Backend, Program, backend_of, is_array
from arrayflows.backend.registry import is_compiling
from arrayflows.placement import holdings
from arrayflows.portable import host_views, is_portable
from arrayflows.structure import Structure, flatten
from arrayflows.tree import Module

Method = Callable[..., tuple[Array, ...]]

# The most entries that a small input has.
SMALL = 128
# Whether a whole call is being compiled, so that its parts must not be.
whole = ContextVar("arrayflows_whole", default=False)


def call(
    method: Method, module: Module, x: Any, context: Any, *options: Any
) -> tuple[Array, ...]:
    """Evaluate `method(module, x, context, *options)`, as one program if small."""
    inputs = [x] if context is None else [x, context]
    if is_compiling() or whole.get() or not _is_small(module, inputs):
        return method(module, x, context, *options)
    backend, structure = backend_of(x), flatten(module).structure
    program = _compiled(backend.stand_in(), method, structure, options)
    context = None if context is None else backend.to_numpy(context)
    return backend.adopt(program(host_views(module), backend.to_numpy(x), context))


def as_whole(method: Method, *args: Any) -> tuple[Array, ...]:
    """Evaluate the body of a program. Public calls inside it run as written."""
    token = whole.set(True)
    try:
        return method(*args)
    finally:
        whole.reset(token)


def _is_small(module: Module, inputs: list[Any]) -> bool:
    """Whether the inputs are small, and any backend would place them as NumPy does."""
    first = inputs[0]
    if not (hasattr(first, "__dlpack__") and is_array(first)):
        return False
    if hasattr(first, "filled") or type(inputs[-1]) is not type(first):
        return False
    if not is_portable(module):
        return False
    backend, held = backend_of(first), holdings(module)
    if held.place and (held.hosted or held.place != (backend, "cpu")):
        return False
    own = flatten(module).leaves if held.place else ()
    if backend.is_traced([*inputs, *own]) or not backend.stand_in():
        return False
    # Whether a module may be narrowed can depend on its values.
    wide = "float64" in held.dtypes and (held.place or not held.only_numbers)
    dtypes = [backend.xp.float64] + [backend.xp.float32] * (not wide)
    return all(
        math.prod(x.shape) <= SMALL
        and x.dtype in dtypes
        and backend.device_of(x) == "cpu"
        for x in inputs
    )


@lru_cache(maxsize=256)
def _compiled(
    backend: Backend, method: Method, structure: Structure, options: tuple[Any, ...]
) -> Program:
    def program(leaves: tuple[Array, ...], *inputs: Array) -> tuple[Array, ...]:
        return as_whole(method, structure.build(leaves), *inputs, *options)

    return backend.compile(program)
