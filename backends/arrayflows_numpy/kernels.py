"""Running traced kernels on NumPy arrays.

A kernel first runs as one NumPy call for each operation, and is compiled only once
that has cost enough. Both do the same IEEE arithmetic in the same order, so no
result depends on which ran.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from arrayflows.autodiff.node import history
from arrayflows.autodiff.replay import straight_line
from arrayflows.backend import Array
from arrayflows.fusion.elementary import as_arithmetic
from arrayflows.fusion.layout import Layout
from arrayflows.fusion.trace import Kernel, scalars
from arrayflows_numpy.native.loops import Loop
from arrayflows_numpy.native.plan import Plan, strides_of
from arrayflows_numpy.native.planned import Planned
from arrayflows_numpy.native.routine import Plannable

LANES = 16
# How many operations on elements a kernel may do uncompiled: about 0.05 s of them.
PATIENCE = 2**25
CALL_COST = 2**10  # the overhead of one NumPy call, in elements


class Launcher:
    """A kernel as a function of NumPy arrays, or of planned ones."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = as_arithmetic(kernel)
        self.operations, self.spent = len(history(self.kernel.outputs)), 0
        self.loops: dict[tuple[bool, ...], Loop] = {}
        self._compiled = Plannable(self._plan)

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        if self.spent <= PATIENCE and Planned not in map(type, operands):
            blocks = Blocks(self.kernel, operands)
            self.spent += self.operations * (blocks.elements + CALL_COST)
            if self.spent <= PATIENCE:
                return self._run_stepwise(blocks, operands)
        return self._compiled(*operands)

    def _plan(self, plan: Plan, *operands: Planned) -> tuple[Array, ...]:
        from arrayflows_numpy.native.vectorise import compile_loop

        blocks = Blocks(self.kernel, operands)
        if blocks.shared not in self.loops:
            self.loops[blocks.shared] = compile_loop(self.kernel, blocks.shared, LANES)
        outputs = [Planned(plan, x) for x in blocks.outputs()]
        arrays = [*blocks.loadable(blocks.inputs(operands)), *outputs]
        strides = [stride for x in arrays for stride in strides_of(x.array)[:2]]
        loop, sizes = self.loops[blocks.shared], outputs[0].shape[1:]
        spans = [strides_of(x.array)[2] for x in arrays]
        plan.once(loop, [x.view for x in arrays], sizes, strides, 1, spans)
        return blocks.results(outputs)

    @cached_property
    def _stepwise(self) -> Callable[..., tuple[Array, ...]]:
        return straight_line(
            [x for group in self.kernel.inputs for x in scalars(group)],
            [x for group in self.kernel.outputs for x in scalars(group)],
        )

    def _run_stepwise(
        self, blocks: "Blocks", operands: Sequence[Array]
    ) -> tuple[Array, ...]:
        inputs, outputs = blocks.inputs(operands), blocks.outputs()
        with np.errstate(all="ignore"):
            values = self._stepwise(*[plane for block in inputs for plane in block])
        planes = [plane for block in outputs for plane in block]
        for plane, value in zip(planes, values, strict=True):
            plane[:, : blocks.length] = value
        return blocks.results(outputs)


class Blocks:
    """How operands of given shapes and strides become (count, outer, inner) blocks.

    Attributes:
        length: The number of elements along the inner axis.
        shared: Whether an operand has one value for that whole axis.
    """

    def __init__(self, kernel: Kernel, operands: Sequence[Array]) -> None:
        self.layout = Layout(kernel, [x.shape for x in operands])
        layouts = [x.array if type(x) is Planned else x for x in operands]
        plane, tables = self.layout.plane, self.layout.tables(np, layouts)
        widest = max(tables, key=lambda x: (x.shape[2], x.size))

        def merit(axis: int) -> tuple[Any, ...]:
            """Prefer to fill a vector, then to need no copy, then the longer axis."""
            direct = widest.shape[axis] == 1 or widest.strides[axis] == widest.itemsize
            return plane[axis] >= LANES, direct, plane[axis]

        inner = int(merit(1) >= merit(0))
        self.inward, self.outward = (2, 1 - inner, inner), (2 - inner, 1 + inner, 0)
        self.length, self.elements = plane[inner], plane[0] * plane[1]
        self.shared = tuple([x.shape[inner] == 1 < self.length for x in tables])
        self.dtype = np.dtype(kernel.dtype)
        self.shapes = [
            (len(scalars(group)), plane[1 - inner], max(self.length, LANES))
            for group in kernel.outputs
        ]

    def inputs(self, operands: Sequence[Array]) -> list[Array]:
        """View the operands as blocks."""
        return [x.transpose(self.inward) for x in self.layout.tables(np, operands)]

    def outputs(self) -> list[Array]:
        """Make the blocks that a kernel fills."""
        return [np.empty(shape, self.dtype) for shape in self.shapes]

    def loadable(self, blocks: Sequence[Array]) -> list[Array]:
        """Make each inner axis that is not shared contiguous, and a vector long."""
        pairs = zip(blocks, self.shared, strict=True)
        return [block if shared else self._streamed(block) for block, shared in pairs]

    def _streamed(self, block: Array) -> Array:
        if self.length >= LANES:
            return block if block.strides[2] == block.itemsize else block.copy()
        padded = np.zeros_like(block, shape=(*block.shape[:2], LANES), order="C")
        padded[..., : self.length] = block
        return padded

    def results(self, blocks: Sequence[Array]) -> tuple[Array, ...]:
        """View the output blocks in the elements' shape."""
        if self.length < LANES:
            blocks = [block[..., : self.length] for block in blocks]
        pairs = zip(blocks, self.layout.result_shapes, strict=True)
        return tuple([x.transpose(self.outward).reshape(shape) for x, shape in pairs])
