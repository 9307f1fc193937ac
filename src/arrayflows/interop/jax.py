"""What JAX, optax and Equinox need beyond a flow being a pytree."""

from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from arrayflows.backend import get_backend, is_array
from arrayflows.interop.common import example_inputs, main_call, moved
from arrayflows.params import Const
from arrayflows.tree import Module, flatten, walk

__all__ = ["export", "trainable"]

_BACKEND = get_backend("jax")  # loading it makes every Module a pytree


def trainable(tree: Any) -> Any:
    """A pytree of booleans like `tree`: false for its flows' fixed arrays.

    Fixed arrays get zero gradients, but weight decay would still move them. This
    function serves as optax's `mask`, and its result as Equinox's `filter_spec`.
    Outside flows, floating and complex arrays are trainable. A native network inside a
    flow is a TypeError, as no optimiser would reach it.

    >>> import optax
    >>> optimiser = optax.adamw(1e-3, mask=af.interop.jax.trainable)
    >>> af.interop.jax.trainable({"flow": af.Shift(1.0)})["flow"].shift
    True
    """
    return jax.tree.map(_mask, tree, is_leaf=lambda node: isinstance(node, Module))


def _mask(node: Any) -> Any:
    if not isinstance(node, Module):
        return _is_inexact(node)
    # JAX puts anything in the place of an array: its shape, None, or a whole subtree.
    leaves, structure = flatten(node)
    numbered = structure.build(np.arange(len(leaves)))
    _refuse_networks(numbered)
    free = {int(x) for _, x in walk(numbered, skip=Const) if is_array(x)}
    return structure.build(
        jax.tree.map(_is_inexact if index in free else lambda _: False, leaf)
        for index, leaf in enumerate(leaves)
    )


def _is_inexact(x: Any) -> bool:
    shaped = is_array(x) or isinstance(x, jax.ShapeDtypeStruct)
    return shaped and jnp.issubdtype(x.dtype, jnp.inexact)


def _refuse_networks(flow: Module) -> None:
    for path, node in walk(flow):
        foreign = callable(node) and not isinstance(node, Module)
        if foreign and any(map(_is_inexact, jax.tree.leaves(node))):
            raise TypeError(
                f"The field {path!r} holds a {type(node).__name__}, whose weights are "
                "not leaves of the flow, so they would stay untrained. Keep it beside "
                "the flow and build the flow inside the loss, or use "
                "interop.nnx.as_module. To keep it fixed, wrap it in a function."
            )


def export(
    flow: Module, x: Any, context: Any = None, *, platforms: Any = None
) -> jax.export.Exported:
    """Export `log_prob`, or `forward_and_log_det`, for any number of rows.

    The result holds the weights, and runs without arrayflows.

    Args:
        flow: A distribution or a bijection.
        x, context: Example rows, which fix the other axes and the floating type.
        platforms: Such as `("cpu", "cuda")`; by default, JAX's present one.
    """
    call = main_call(moved(flow, Module, "flow", "jax"))
    rows = jax.export.symbolic_shape("rows")
    inputs = [
        jax.ShapeDtypeStruct((*rows, *example.shape[1:]), example.dtype)
        for example in example_inputs(x, context, _BACKEND)
    ]
    return jax.export.export(jax.jit(call), platforms=platforms)(*inputs)
