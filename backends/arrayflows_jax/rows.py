"""Running a jitted program on any number of rows, with few compilations."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from arrayflows.backend import Array, Program
from arrayflows.backend.rows import CACHE_ENTRIES, GPU_ENTRIES, chunk_rows, map_chunks
from arrayflows_numpy.threads import share


def map_rows(
    program: Program, fixed: tuple[Array, ...], inputs: Sequence[Any], width: int
) -> tuple[Array, ...]:
    """Pad to a power of two of rows, or go through chunks of one size."""
    rows, sharding = inputs[0].shape[0], inputs[0].sharding
    device, *others = sharding.device_set
    on_host = device.platform == "cpu"
    size = chunk_rows(width, CACHE_ENTRIES if on_host else GPU_ENTRIES)
    padded = 1 << max(rows - 1, 0).bit_length()
    if (
        others
        or not rows
        or rows == padded <= size
        or not jax.core.trace_ctx.is_top_level()
    ):
        return program(fixed, *inputs)
    if not on_host:
        return _on_accelerator(program, fixed, inputs, min(padded, size))

    # NumPy slices and pads the same memory without compiling anything.
    def on_arrays(fixed: tuple[Array, ...], *chunk: Any) -> tuple[Array, ...]:
        count = len(chunk[0])
        chunk = tuple(_pad(np, x, min(padded, size)) for x in chunk)
        return tuple(
            [
                np.asarray(x)[:count]
                for x in program(fixed, *jax.device_put(chunk, sharding))
            ]
        )

    tables = [x if x is None else np.asarray(x) for x in inputs]
    outputs = map_chunks(
        np,
        on_arrays,
        fixed,
        tables,
        width,
        for_each=lambda task, items: share(task, items, 2),
    )
    return jax.device_put(outputs, sharding)  # type: ignore[no-any-return]


def _pad(xp: Any, x: Any, rows: int) -> Any:
    if x is None or len(x) == rows:
        return x
    return xp.pad(x, [(0, rows - len(x))] + [(0, 0)] * (x.ndim - 1))


def _on_accelerator(
    program: Program, fixed: tuple[Array, ...], inputs: Sequence[Any], size: int
) -> tuple[Array, ...]:
    rows = len(inputs[0])
    parts = [
        program(
            fixed,
            *(
                x if x is None else _pad(jnp, x[start : start + size], size)
                for x in inputs
            ),
        )
        for start in range(0, rows, size)
    ]
    return tuple([jnp.concat(column)[:rows] for column in zip(*parts, strict=True)])
