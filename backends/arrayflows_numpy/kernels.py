"""Running traced kernels on NumPy arrays.

A kernel first runs as one NumPy call for each operation, and is compiled only once
that has cost enough. Both do the same IEEE arithmetic in the same order, so no
result depends on which ran.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from arrayflows.autodiff.node import history
from arrayflows.autodiff.replay import straight_line
from arrayflows.backend import Array
from arrayflows.fusion.elementary import as_arithmetic
from arrayflows.fusion.layout import Layout
from arrayflows.fusion.trace import Kernel, scalars

AVAILABLE = find_spec("numba") is not None
LANES = 16
# How many operations on elements a kernel may do uncompiled: about 0.2 s of them.
PATIENCE = 2**27
CALL_COST = 2**10  # the overhead of one NumPy call, in elements


class Launcher:
    """A kernel as a function of NumPy arrays."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = as_arithmetic(kernel)
        self.operations, self.spent = len(history(self.kernel.outputs)), 0
        self.plans: dict[Any, Plan] = {}
        self.loops: dict[tuple[bool, ...], Callable[..., None]] = {}
        self.stepwise = straight_line(
            [x for group in self.kernel.inputs for x in scalars(group)],
            [x for group in self.kernel.outputs for x in scalars(group)],
        )

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        key = tuple([(x.shape, x.strides) for x in operands])
        plan = self.plans.get(key)
        if plan is None:
            if len(self.plans) > 64:
                self.plans.clear()
            plan = self.plans[key] = Plan(self.kernel, operands)
        inputs, outputs = plan.blocks(operands), plan.allocate()
        self.spent += self.operations * (plan.elements + CALL_COST)
        # The first compilation loads numba, and costs many times as much as the rest.
        patience = PATIENCE // 16 if "numba" in sys.modules else PATIENCE
        if self.spent > patience and plan.elements:
            self._loop(plan.shared)(plan.loadable(inputs), outputs)
        else:
            self._run_stepwise(inputs, [block[..., : plan.length] for block in outputs])
        return plan.results(outputs)

    def _run_stepwise(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        with np.errstate(all="ignore"):
            values = self.stepwise(*[plane for block in inputs for plane in block])
        planes = [plane for block in outputs for plane in block]
        for plane, value in zip(planes, values, strict=True):
            plane[...] = value

    def _loop(self, shared: tuple[bool, ...]) -> Callable[..., None]:
        if shared not in self.loops:
            from arrayflows_numpy.vectorise import compile_loop

            self.loops[shared] = compile_loop(self.kernel, shared, LANES)
        return self.loops[shared]


class Plan:
    """How operands of given shapes and strides become (count, outer, inner) blocks.

    Attributes:
        length: The number of elements along the inner axis.
        shared: Whether an operand has one value for that whole axis.
    """

    def __init__(self, kernel: Kernel, operands: Sequence[Array]) -> None:
        self.layout = Layout(kernel, [x.shape for x in operands])
        plane, tables = self.layout.plane, self.layout.tables(np, operands)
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

    def blocks(self, operands: Sequence[Array]) -> list[Array]:
        """View the operands as blocks."""
        return [x.transpose(self.inward) for x in self.layout.tables(np, operands)]

    def loadable(self, blocks: list[Array]) -> tuple[Array, ...]:
        """Make each inner axis that is not shared contiguous, and a vector long."""
        for i, block in enumerate(blocks):
            if self.shared[i]:
                continue
            if self.length < LANES:
                blocks[i] = np.zeros((*block.shape[:2], LANES), self.dtype)
                blocks[i][..., : self.length] = block
            elif block.strides[2] != block.itemsize:
                blocks[i] = np.ascontiguousarray(block)
        return tuple(blocks)

    def allocate(self) -> tuple[Array, ...]:
        """Make the output blocks."""
        return tuple([np.empty(shape, self.dtype) for shape in self.shapes])

    def results(self, blocks: Sequence[Array]) -> tuple[Array, ...]:
        """View the output blocks in the elements' shape."""
        if self.length < LANES:
            blocks = [block[..., : self.length] for block in blocks]
        pairs = zip(blocks, self.layout.result_shapes, strict=True)
        return tuple([x.transpose(self.outward).reshape(shape) for x, shape in pairs])
