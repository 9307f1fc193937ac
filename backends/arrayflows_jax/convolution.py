"""Convolution under JAX: XLA's own on accelerators, and matrix products on the CPU.

There, XLA's own takes twice as long for a training step.
"""

from functools import partial

import jax

from arrayflows.backend import Array, Backend
from arrayflows.backend.convolution import ProductConvolution


class _PaddingConvolution(ProductConvolution):
    """Shifts by padding, which XLA fuses with its neighbours."""

    def shift(self, planes: Array, down: int, right: int) -> Array:
        edges = [(-offset, offset, 0) for offset in (0, 0, down, right)]
        return jax.lax.pad(planes, planes.dtype.type(0), edges)


@partial(jax.jit, static_argnums=(0, 4))
def convolve(
    backend: Backend,
    weight: Array,
    images: Array,
    bias: Array,
    rectify: bool,
) -> Array:
    """Carry out `Backend.convolve`."""
    if jax.default_backend() == "cpu":
        return _PaddingConvolution(backend)(weight, images, bias, rectify)
    result = bias + jax.lax.conv_general_dilated(
        images, weight, (1, 1), "SAME", dimension_numbers=("NHWC", "OHWI", "NHWC")
    )
    return jax.nn.relu(result) if rectify else result
