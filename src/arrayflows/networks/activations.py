"""Activation functions by name, so that a network stays a plain, savable tree."""

from collections.abc import Callable

from arrayflows import ops
from arrayflows.backend import Array, backend_of


def _elu(x: Array) -> Array:
    positive = ops.relu(x)
    return positive + ops.namespace(x).expm1(x - positive)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": ops.relu,
    "silu": lambda x: x * ops.sigmoid(x),
    "gelu": lambda x: x * backend_of(x).ndtr(x),
    "tanh": lambda x: ops.namespace(x).tanh(x),
    "softplus": ops.softplus,
    "elu": _elu,
}


def check_activation(name: str) -> str:
    """Return `name` if it is an activation's."""
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {[*ACTIVATIONS]}, not {name!r}.")
    return name
