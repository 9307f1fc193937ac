"""Seeing a kernel's elements, whatever their shape, as a table of rows and columns."""

import math
from collections.abc import Sequence
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape
from arrayflows.fusion.trace import Kernel


class Layout:
    """How operands of given shapes map to tables. A launcher keeps it for reuse.

    Attributes:
        plane: The elements' shape as (rows, columns).
        result_shapes: The shape of each result, stacked ones with their last axis.
    """

    def __init__(self, kernel: Kernel, shapes: Sequence[Shape]) -> None:
        pairs = zip(shapes, kernel.inputs, strict=True)
        stacks = [(*s,) if isinstance(group, tuple) else (*s, 1) for s, group in pairs]
        shape = ops.broadcast_shapes(*[stack[:-1] for stack in stacks])
        self.plane = math.prod(shape[:-1]), math.prod(shape[-1:])
        self.result_shapes = [
            (*shape, len(group)) if isinstance(group, tuple) else shape
            for group in kernel.outputs
        ]
        self._steps: list[tuple[Shape, Shape | None, Shape]] = []
        for stack in stacks:
            stack = (1,) * (2 - len(stack)) + stack
            rows, last = math.prod(stack[:-2]), stack[-2:]
            # Leading axes that are only partly broadcast cannot merge without a copy.
            partly = rows not in (1, self.plane[0])
            expanded = (*shape[:-1], *last) if partly else None
            self._steps.append(
                (stack, expanded, (self.plane[0] if partly else rows, *last))
            )

    def tables(self, xp: Any, operands: Sequence[Array]) -> list[Array]:
        """View each operand as (rows, columns, count); a broadcast axis has size 1."""
        return [
            (
                x if expanded is None else xp.broadcast_to(x.reshape(stack), expanded)
            ).reshape(table)
            for x, (stack, expanded, table) in zip(operands, self._steps, strict=True)
        ]
