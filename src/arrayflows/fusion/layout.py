"""Presenting a kernel's arrays as blocks of shape (count, outer, inner)."""

import math
from collections.abc import Sequence
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape
from arrayflows.fusion.trace import Kernel


def as_tables(
    xp: Any, kernel: Kernel, operands: Sequence[Array]
) -> tuple[Shape, Shape, list[Array]]:
    """View each operand as (rows, columns, count), where a broadcast axis has size 1.

    Returns the shape of the elements, that shape as (rows, columns), and the views.
    """
    pairs = zip(operands, kernel.inputs, strict=True)
    stacks = [x if isinstance(group, tuple) else x[..., None] for x, group in pairs]
    shape = ops.broadcast_shapes(*[x.shape[:-1] for x in stacks])
    plane = (math.prod(shape[:-1]), math.prod(shape[-1:]))

    def table(x: Array) -> Array:
        x = x if x.ndim >= 3 else x[(None,) * (3 - x.ndim)]
        if len(shape) <= 2:
            return x
        if math.prod(x.shape[:-2]) != 1:
            x = xp.broadcast_to(x, (*shape[:-1], *x.shape[-2:]))
        return xp.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))

    return shape, plane, [table(x) for x in stacks]


def from_blocks(
    xp: Any, kernel: Kernel, blocks: Sequence[Array], shape: Shape, inner: int
) -> tuple[Array, ...]:
    """View output blocks in the elements' shape. Table axis `inner` was innermost."""
    axes = (1, 2, 0) if inner else (2, 1, 0)
    return tuple(
        [
            xp.reshape(
                xp.permute_dims(block, axes),
                (*shape, len(group)) if isinstance(group, tuple) else shape,
            )
            for block, group in zip(blocks, kernel.outputs, strict=True)
        ]
    )
