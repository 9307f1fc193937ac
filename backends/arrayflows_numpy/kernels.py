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
        inputs = [x.transpose(plan.inward) for x in plan.layout.tables(np, operands)]
        outputs = tuple([np.empty(shape, plan.dtype) for shape in plan.shapes])
        if plan.loop or self._compile_when_due(plan):
            plan.loop(tuple(inputs if plan.direct else plan.loadable(inputs)), outputs)
        else:
            self._run_stepwise(inputs, [block[..., : plan.length] for block in outputs])
        return plan.results(outputs)

    def _compile_when_due(self, plan: "Plan") -> bool:
        self.spent += self.operations * (plan.elements + CALL_COST)
        # The first compilation loads numba, and costs many times as much as the rest.
        patience = PATIENCE // 16 if "numba" in sys.modules else PATIENCE
        if self.spent <= patience or not plan.elements:
            return False
        if plan.shared not in self.loops:
            from arrayflows_numpy.vectorise import compile_loop

            self.loops[plan.shared] = compile_loop(self.kernel, plan.shared, LANES)
        plan.loop = self.loops[plan.shared]
        return True

    def _run_stepwise(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        with np.errstate(all="ignore"):
            values = self.stepwise(*[plane for block in inputs for plane in block])
        planes = [plane for block in outputs for plane in block]
        for plane, value in zip(planes, values, strict=True):
            plane[...] = value


class Plan:
    """How operands of given shapes and strides become (count, outer, inner) blocks.

    Attributes:
        length: The number of elements along the inner axis.
        shared: Whether an operand has one value for that whole axis.
        direct: Whether a compiled loop can read every operand in place.
        loop: That loop, once there is one.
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
        self.direct = self.length >= LANES and all(
            shared or x.strides[inner] == x.itemsize
            for x, shared in zip(tables, self.shared, strict=True)
        )
        self.dtype = np.dtype(kernel.dtype)
        self.loop: Any = None
        self.shapes = [
            (len(scalars(group)), plane[1 - inner], max(self.length, LANES))
            for group in kernel.outputs
        ]

    def loadable(self, blocks: Sequence[Array]) -> list[Array]:
        """Make each inner axis that is not shared contiguous, and a vector long."""
        pairs = zip(blocks, self.shared, strict=True)
        return [block if shared else self._streamed(block) for block, shared in pairs]

    def _streamed(self, block: Array) -> Array:
        if self.length >= LANES:
            return block if block.strides[2] == block.itemsize else block.copy()
        padded = np.zeros((*block.shape[:2], LANES), self.dtype)
        padded[..., : self.length] = block
        return padded

    def results(self, blocks: Sequence[Array]) -> tuple[Array, ...]:
        """View the output blocks in the elements' shape."""
        if self.length < LANES:
            blocks = [block[..., : self.length] for block in blocks]
        pairs = zip(blocks, self.layout.result_shapes, strict=True)
        return tuple([x.transpose(self.outward).reshape(shape) for x, shape in pairs])
