"""Running a traced kernel on an NVIDIA GPU, through Pallas.

Left to XLA, the spline is several launches, and takes seconds to compile each copy.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

from arrayflows.autodiff.node import Node, history
from arrayflows.backend import Array
from arrayflows.fusion.trace import Kernel, scalars

BLOCK = 128  # elements, one for each thread


@cache
def is_supported() -> bool:
    """Whether there are NVIDIA GPUs, all new enough for Triton to compile for them."""
    versions = [getattr(gpu, "compute_capability", "") for gpu in jax.local_devices()]
    majors = [version.partition(".")[0] for version in versions]
    return all(major.isdigit() and int(major) >= 8 for major in majors)


def launch(
    kernel: Kernel,
    blocks: Sequence[Array],
    shapes: Sequence[Any],
    interpret: bool = False,
) -> list[Array]:
    """Map blocks of shape (count, outer, inner) to blocks of the given shapes."""
    from jax.experimental import pallas
    from jax.experimental.pallas import triton

    _, outer, inner = shapes[0].shape
    extra = -inner % BLOCK
    if extra:
        padding = (0, 0), (0, 0), (0, extra)
        blocks = [x if x.shape[2] == 1 else jnp.pad(x, padding) for x in blocks]
    steps = (inner + extra) // BLOCK

    def body(*refs: Any) -> None:
        # The grid is flat, because only its first axis may be long.
        index, count = pallas.program_id(0), jnp.int32(steps)
        line, step = jax.lax.div(index, count), jax.lax.rem(index, count)
        span = pallas.ds(step * BLOCK, BLOCK)
        values = [
            ref[k, line if ref.shape[1] > 1 else 0, span if ref.shape[2] > 1 else 0]
            for ref in refs[: len(blocks)]
            for k in range(ref.shape[0])
        ]
        for ref, group in zip(
            refs[len(blocks) :], _evaluate(kernel, values), strict=True
        ):
            for k, value in enumerate(group):
                ref[k, line, span] = jnp.broadcast_to(value, BLOCK).astype(ref.dtype)

    results = pallas.pallas_call(
        body,
        [x.update(shape=(x.shape[0], outer, inner + extra)) for x in shapes],
        grid=(outer * steps,),
        compiler_params=triton.CompilerParams(num_warps=BLOCK // 32, num_stages=1),
        interpret=interpret,
    )(*blocks)
    return [x[..., :inner] for x in results]


def _evaluate(kernel: Kernel, values: Sequence[Array]) -> list[list[Array]]:
    inputs = [node for group in kernel.inputs for node in scalars(group)]
    known = dict(zip(inputs, values, strict=True))

    def value(arg: Any) -> Any:
        return (
            known[arg] if isinstance(arg, Node) else jnp.dtype(kernel.dtype).type(arg)
        )

    for node in history(kernel.outputs):
        if node.name:
            known[node] = getattr(jnp, node.name)(*map(value, node.args))
    return [[value(x) for x in scalars(group)] for group in kernel.outputs]
