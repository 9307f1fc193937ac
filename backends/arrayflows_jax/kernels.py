"""Elementwise functions under JAX: as traced kernels on the CPU, or left to XLA.

XLA's CPU compiler cannot fuse a function that has many results, such as the
spline's gradient, and takes seconds to compile each copy of it.
"""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp

from arrayflows import ops
from arrayflows.backend import Array
from arrayflows.fusion.elementary import as_arithmetic
from arrayflows.fusion.layout import Layout
from arrayflows.fusion.trace import Fused, Kernel, fuse, scalars
from arrayflows_jax.primitive import Forms, accelerated
from arrayflows_numpy import kernels as host
from arrayflows_numpy import native


class Launcher:
    """A kernel as a function of JAX arrays on the CPU, with their rows innermost."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = as_arithmetic(kernel)
        self.targets: dict[tuple[bool, ...], str] = {}

    def __call__(self, *operands: Array) -> tuple[Array, ...]:
        layout = Layout(self.kernel, [x.shape for x in operands])
        # A vector is a table of one row, and is not turned.
        turned = layout.plane[0] > 1
        outer, inner = layout.plane[::-1] if turned else layout.plane
        inward, outward = ((2, 1, 0), (2, 1, 0)) if turned else ((2, 0, 1), (1, 2, 0))
        blocks = [x.transpose(inward) for x in layout.tables(jnp, operands)]
        shared = tuple([x.shape[2] == 1 for x in blocks])
        spare = max(host.LANES - inner, 0)  # a loop takes at least one whole vector
        padding = (0, 0), (0, 0), (0, spare)
        blocks = [x if x.shape[2] == 1 else jnp.pad(x, padding) for x in blocks]
        shapes = [(len(scalars(x)), outer, inner + spare) for x in self.kernel.outputs]
        types = [jax.ShapeDtypeStruct(shape, self.kernel.dtype) for shape in shapes]
        results = jax.ffi.ffi_call(self._target(shared), types)(*blocks)
        return tuple(
            [
                x[..., :inner].transpose(outward).reshape(shape)
                for x, shape in zip(results, layout.result_shapes, strict=True)
            ]
        )

    def _target(self, shared: tuple[bool, ...]) -> str:
        if shared not in self.targets:
            from arrayflows_jax.xla_handler import compile_handler

            handler = compile_handler(self.kernel, shared, host.LANES)
            name = f"arrayflows_kernel_{next(_NUMBERS)}"
            capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(handler.function))
            jax.ffi.register_ffi_target(name, capsule)
            _HANDLERS.append(handler)
            self.targets[shared] = name
        return self.targets[shared]


_HANDLERS: list[Any] = []  # XLA may call one for as long as the process lives
_NUMBERS = itertools.count()


def elementwise(
    function: Callable[..., tuple[Array, ...]],
    operands: tuple[Array, ...],
    stacked: tuple[bool, ...],
    options: tuple[Any, ...],
) -> tuple[Array, ...]:
    """Carry out `Backend.elementwise`. Only a stacked operand calls for a kernel."""
    if not any(stacked):
        return function(*operands, *options)
    if _suits_a_kernel(operands, stacked):
        fused = fuse(Launcher, function, operands, stacked, options)
        if fused:
            return tuple(_forms(fused, function, stacked, options)(*operands))
    return _unfused(function, stacked, options, *operands)


def _suits_a_kernel(operands: Sequence[Array], stacked: Sequence[bool]) -> bool:
    """Whether the first operand has the results' shape, which is fixed."""
    pairs = zip(operands, stacked, strict=True)
    shapes = {x.shape[: x.ndim - split] for x, split in pairs}
    shape = ops.broadcast_shapes(*shapes)
    # Under `shard_map`, a broadcast operand may not vary over devices as the rest do.
    alike = len(shapes) == 1 or jax.sharding.get_abstract_mesh().empty
    fixed = all(isinstance(size, int) and size for size in shape)
    return (
        native.AVAILABLE
        and alike
        and fixed
        and operands[0].shape == shape
        and not jax.config.values["jax_disable_jit"]
    )


@lru_cache(maxsize=256)
def _forms(fused: Fused, function: Any, stacked: Any, options: Any) -> Forms:
    arity = len(stacked)

    def pull_back(*arrays: Array) -> list[Array]:
        gradients = fused.pull_back(arrays[arity:], *arrays[:arity])
        return [ops.sum_to(g, x.shape) for g, x in zip(gradients, arrays, strict=False)]

    reference = partial(_unfused, function, stacked, options)
    return accelerated(reference, fused, pull_back, arity, fused.results)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _unfused(function: Any, stacked: Any, options: Any, *operands: Array) -> Any:
    """Evaluate with the axes reversed, which puts rows innermost for XLA.

    The transposes cancel against those that made the operands.
    """
    pairs = list(zip(operands, stacked, strict=True))
    ndim = max(x.ndim - split for x, split in pairs)
    arguments = []
    for x, split in pairs:
        flipped = jnp.expand_dims(x, range(ndim + split - x.ndim)).T
        arguments.append(jnp.unstack(flipped) if split else flipped)
    return tuple([x.T for x in function(*arguments, *options)])
