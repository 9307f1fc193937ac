"""Elementwise functions under JAX: as traced kernels on the CPU, or left to XLA.

XLA's CPU compiler cannot fuse a function that has many results, such as the
spline's gradient, and takes seconds to compile each copy of it.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from arrayflows import ops
from arrayflows.backend import Array
from arrayflows.fusion.elementary import as_arithmetic
from arrayflows.fusion.layout import Layout
from arrayflows.fusion.trace import Fused, Kernel, scalars
from arrayflows_numpy.kernels import LANES


class Launcher:
    """A kernel as a function of JAX arrays on the CPU, with their rows innermost."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = as_arithmetic(kernel)
        self.targets: dict[tuple[bool, ...], str] = {}

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        layout = Layout(self.kernel, [x.shape for x in operands])
        rows, columns = layout.plane
        blocks = [x.T for x in layout.tables(jnp, operands)]
        shapes = [
            jax.ShapeDtypeStruct(
                (len(scalars(group)), columns, rows), self.kernel.dtype
            )
            for group in self.kernel.outputs
        ]
        target = self._target(tuple([x.shape[2] == 1 for x in blocks]))
        results = jax.ffi.ffi_call(target, shapes)(*blocks)
        pairs = zip(results, layout.result_shapes, strict=True)
        return tuple([x.T.reshape(shape) for x, shape in pairs])

    def _target(self, shared: tuple[bool, ...]) -> str:
        if shared not in self.targets:
            from arrayflows_jax.xla_handler import compile_handler

            handler = compile_handler(self.kernel, shared, LANES)
            name = f"arrayflows_kernel_{next(_NUMBERS)}"
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler.ctypes))
            _HANDLERS.append(handler)
            self.targets[shared] = name
        return self.targets[shared]


_HANDLERS: list[Any] = []  # XLA may call one for as long as the process lives
_NUMBERS = itertools.count()


def suits_a_kernel(operands: Sequence[Array], stacked: Sequence[bool]) -> bool:
    """Whether the function has many operands, and there are rows to fill a vector."""
    shapes = [
        x.shape[: x.ndim - split] for x, split in zip(operands, stacked, strict=True)
    ]
    shape = ops.broadcast_shapes(*shapes)
    return any(stacked) and len(shape) > 1 and shape[0] >= LANES and 0 not in shape


def call_fused(fused: Fused, operands: Sequence[Array]) -> tuple[Array, ...]:
    """Launch a kernel, with its backward kernel as its gradient."""

    @jax.custom_vjp
    def call(*operands: Array) -> tuple[Array, ...]:
        return fused(*operands)

    def backward(operands: Sequence[Array], seeds: Sequence[Array]) -> Any:
        pairs = zip(fused.pull_back(seeds, *operands), operands, strict=True)
        return tuple([ops.sum_to(gradient, x.shape) for gradient, x in pairs])

    call.defvjp(lambda *operands: (fused(*operands), operands), backward)
    return call(*operands)


@partial(jax.jit, static_argnums=(0, 2, 3))
def call_unfused(
    function: Callable[..., tuple[Array, ...]],
    operands: tuple[Array, ...],
    stacked: tuple[bool, ...],
    options: tuple[Any, ...],
) -> tuple[Array, ...]:
    """Evaluate with the axes reversed, which puts rows innermost for XLA.

    The transposes cancel against those that made the operands.
    """
    if not any(stacked):
        return function(*operands, *options)
    pairs = list(zip(operands, stacked, strict=True))
    ndim = max(x.ndim - split for x, split in pairs)
    arguments = []
    for x, split in pairs:
        flipped = jnp.expand_dims(x, range(ndim + split - x.ndim)).T
        arguments.append(jnp.unstack(flipped) if split else flipped)
    return tuple([x.T for x in function(*arguments, *options)])
