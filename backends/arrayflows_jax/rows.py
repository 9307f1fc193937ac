"""Running a jitted program on any number of rows, with few compilations.

On the CPU, NumPy slices, pads and joins JAX's memory without compiling anything.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from arrayflows.backend import Array, Program, Shape
from arrayflows.backend.rows import (
    CACHE_ENTRIES,
    GPU_ENTRIES,
    chunk_rows,
    cut,
    join_blocks,
    map_chunks,
    round_up,
)
from arrayflows.shortcut import SMALL
from arrayflows_jax.tracing import is_tracing
from arrayflows_numpy.threads import cores, share

# `jit` places a small array soonest, but compiles for each shape and keeps the code.
FREQUENT, MOST_FREQUENT = 256, 8
_adopted: Counter[Shape] = Counter()
_frequent: set[Shape] = set()


def is_on_host(x: Array) -> bool:
    """Whether an array that is not a tracer lies on one CPU device."""
    device, *others = x.sharding.device_set
    return device.platform == "cpu" and not others


def adopt(x: np.ndarray, device: Any) -> Array:
    """`jax.device_put` for an array that nobody else holds, in much less time."""
    sharding, identity = _entrance(device)
    if not _may_place_implicitly():
        return jax.device_put(x, sharding)
    if x.size <= SMALL and len(_frequent) < MOST_FREQUENT:
        _adopted[x.shape] += 1
        if _adopted[x.shape] > FREQUENT:
            _frequent.add(x.shape)
    if x.shape in _frequent:
        return identity(x)
    return jax.make_array_from_callback(x.shape, sharding, lambda _: x)


def _may_place_implicitly() -> bool:
    """Whether `jit` is on, and free to move a NumPy array to one device."""
    settings: Any = jax.config
    guard = settings.jax_transfer_guard_host_to_device
    unguarded = guard in (None, "allow") and not settings.jax_disable_jit
    return unguarded and jax.sharding.get_abstract_mesh().empty


@cache
def _entrance(device: Any) -> tuple[Any, Callable[[np.ndarray], Array]]:
    sharding = jax.sharding.SingleDeviceSharding(device)
    return sharding, jax.jit(lambda x: x, out_shardings=sharding)


def map_rows(
    program: Program, fixed: tuple[Array, ...], inputs: Sequence[Any], width: int
) -> tuple[Array, ...]:
    """Pad to a power of two of rows, or go through chunks of one size."""
    rows, sharding, on_host = len(inputs[0]), inputs[0].sharding, is_on_host(inputs[0])
    size = min(
        round_up(rows), chunk_rows(width, CACHE_ENTRIES if on_host else GPU_ENTRIES)
    )
    # XLA makes one quick loop of a program on single numbers, so chunks only cost.
    one_loop = width == 1 and rows >= 4096
    if rows in (0, size) or len(sharding.device_set) > 1 or one_loop:
        return program(fixed, *inputs)
    if not on_host:
        return _on_accelerator(program, fixed, inputs, size)

    def on_chunk(fixed: tuple[Array, ...], *chunk: Any) -> tuple[Array, ...]:
        padded = [_pad(np, x, size) for x in chunk]
        if not (fixed and fixed[0].committed):  # else `jit` places them, far sooner
            padded = jax.device_put(padded, sharding)
        return tuple([np.asarray(x)[: len(chunk[0])] for x in program(fixed, *padded)])

    tables = [x if x is None else np.asarray(x) for x in inputs]
    outputs = map_chunks(_ALIGNED, on_chunk, fixed, tables, size, _in_parallel)
    return jax.device_put(outputs, sharding)


def join_rows(blocks: Iterable[tuple[Array, ...]], rows: int) -> tuple[Array, ...]:
    """Carry out `Backend.join_rows`."""
    blocks = iter(blocks)
    first = next(blocks)
    blocks = chain([first], blocks)
    if is_tracing() or not is_on_host(first[0]):
        return tuple([jnp.concat(column) for column in zip(*blocks, strict=True)])
    tables = (tuple(map(np.asarray, block)) for block in blocks)
    return jax.device_put(join_blocks(_ALIGNED, tables, rows), first[0].sharding)


def _empty(shape: Shape, dtype: np.dtype, device: Any) -> np.ndarray:
    """JAX takes over host memory without a copy if it is aligned to 64 bytes."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


_ALIGNED = SimpleNamespace(empty=_empty)


def _in_parallel(task: Callable[[int], None], items: range) -> None:
    # Double precision and the like may be set for this thread alone.
    x64, precision = jax.enable_x64.value, jax.default_matmul_precision.value

    def configured(item: int) -> None:
        with jax.enable_x64(x64), jax.default_matmul_precision(precision):
            task(item)

    share(configured, items, cores())


def _pad(xp: Any, x: Any, rows: int) -> Any:
    """Repeat the last row: unlike zeros, it is as valid an input as the others."""
    if x is None or len(x) in (1, rows):
        return x
    return xp.concat([x, xp.broadcast_to(x[-1], (rows - len(x), *x.shape[1:]))])


def _on_accelerator(
    program: Program, fixed: tuple[Array, ...], inputs: Sequence[Any], size: int
) -> tuple[Array, ...]:
    rows = len(inputs[0])
    if rows < size:
        padded = [_pad(jnp, x, size) for x in inputs]
        return tuple([x[:rows] for x in program(fixed, *padded)])
    # The last chunk overlaps its neighbour, so that all chunks have one shape.
    starts = [*range(0, rows - size, size), rows - size]
    parts = [program(fixed, *[cut(x, i, i + size) for x in inputs]) for i in starts]
    parts[-1] = tuple([x[-rows % size :] for x in parts[-1]])
    return tuple([jnp.concat(column) for column in zip(*parts, strict=True)])
