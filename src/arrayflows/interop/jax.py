"""What JAX, optax and Equinox need beyond a flow being a pytree."""

from typing import Any

import jax
import jax.export
import jax.numpy as jnp

from arrayflows.backend import get_backend, is_array
from arrayflows.interop.common import example_inputs, main_call, moved
from arrayflows.params import Const
from arrayflows.structure import flatten
from arrayflows.tree import Module, walk

__all__ = ["export", "trainable"]

_BACKEND = get_backend("jax")  # loading it makes every Module a pytree


def trainable(tree: Any) -> Any:
    """A pytree of booleans like `tree`: false for its flows' fixed arrays.

    Fixed arrays get zero gradients, but weight decay would still move them. This
    function serves as optax's `mask`, and its result as Equinox's `filter_spec`.
    All other floating and complex arrays are trainable, those of a native network
    inside a flow too.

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
    children, treedef = jax.tree.flatten(node, lambda child: child is not node)
    leaves, structure = flatten(node)  # the first children; native networks follow
    free = {int(x) for _, x in walk(structure.numbered(), skip=Const) if is_array(x)}
    fixed = set(range(len(leaves))) - free
    masks = [
        jax.tree.map(lambda _: False, child) if index in fixed else trainable(child)
        for index, child in enumerate(children)
    ]
    return jax.tree.unflatten(treedef, masks)


def _is_inexact(x: Any) -> bool:
    shaped = is_array(x) or isinstance(x, jax.ShapeDtypeStruct)
    return shaped and jnp.issubdtype(x.dtype, jnp.inexact)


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
