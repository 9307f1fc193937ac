"""Finding a batch, and checking a context and lining it up with one."""

from collections.abc import Iterable
from typing import Any

from arrayflows import ops
from arrayflows.backend import Array, Shape
from arrayflows.tree import Module

# A `context_size` is a width, 0 for no context, or None where a user's function
# decides.


def context_size_of(function: Any) -> int | None:
    """The context that any callable takes. Only a module can say."""
    if isinstance(function, Module):
        return getattr(function, "context_size", None)
    return None


def joint_context_size(sizes: Iterable[int | None]) -> int | None:
    """The context that a module takes, given those that its parts take."""
    sizes = list(sizes)
    widths = sorted({size for size in sizes if size})
    if len(widths) > 1:
        raise ValueError(f"The parts expect contexts of different widths: {widths}.")
    if widths:
        return widths[0]
    return None if None in sizes else 0


def check_context(module: Any, context: Array | None) -> Array | None:
    """Return the context as `(..., C)`, or say how it differs from what is expected."""
    size, name = module.context_size, type(module).__name__
    if context is None:
        if size:
            raise ValueError(
                f"This {name} needs a context of width {size}, but got none."
            )
        return None
    shape = tuple(context.shape)
    if size == 0:
        raise ValueError(f"This {name} takes no context, but got one of shape {shape}.")
    if not shape or (size == 1 and len(shape) == 1 and shape != (1,)):
        context = context[..., None]
    if size is not None and context.shape[-1] != size:
        raise ValueError(
            f"context must have shape (..., {size}), but has shape {shape}."
        )
    return context


def batch_before(event: Shape, shape: Shape, owner: Any) -> Shape:
    """The batch of an input of `shape`, which `owner` needs to end in `event`."""
    split = len(shape) - len(event)
    if split < 0 or shape[split:] != event:
        raise ValueError(
            f"{type(owner).__name__} acts on events of shape {event}, "
            f"but the input has shape {shape}."
        )
    return shape[:split]


def joint_batch(batch: Shape, context: Array | None) -> Shape:
    """The shape that a batch and the batch of its context broadcast to."""
    if context is None:
        return batch
    try:
        return ops.broadcast_shapes(batch, context.shape[:-1])
    except ValueError:
        raise ValueError(
            f"context has shape {tuple(context.shape)}, which does not match a batch "
            f"of shape {batch}. Give one context, or one for each point."
        ) from None


def spread(context: Array | None, batch: Shape) -> Array | None:
    """Give every point of a batch its context."""
    if context is None:
        return None
    return ops.broadcast_to(context, (*batch, context.shape[-1]))
