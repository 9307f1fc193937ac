"""Dropout, with no training mode: a copy of a tree that holds one step's masks."""

from typing import Any, TypeVar

from arrayflows import ops
from arrayflows.backend import Array, backend_of
from arrayflows.networks.masked import MaskedMLP
from arrayflows.tree import Module, assemble, stored, substitute, walk

M = TypeVar("M", bound=Module)


class Dropout:
    """A factor for each hidden unit and row.

    It is not a Module, so that it is neither trained nor saved, and so that its
    holder runs unchunked, on all the rows that it was drawn for.
    """

    def __init__(self, factors: list[Array]) -> None:
        self._factors = factors

    def scales(self, level: int, like: Array) -> Array:
        """The factors of one hidden layer, for columns such as `like`."""
        factors = self._factors[level]
        if factors.shape[1] != like.shape[1]:
            raise ValueError(
                f"Dropout was drawn for {factors.shape[1]} rows, "
                f"but the input has {like.shape[1]}."
            )
        return ops.astype(factors, like.dtype)


def _widths(module: Module) -> list[int]:
    nodes = [node for _, node in walk(module) if isinstance(node, MaskedMLP)]
    return [width for network in nodes for width in network.hidden]


def dropout_units(module: Module) -> int:
    """Count the hidden units of all the masked networks in a module.

    >>> af.dropout_units(af.MAF(3, layers=2, hidden=(8, 8)))
    32
    """
    return sum(_widths(module))


def with_dropout(module: M, uniform: Array, rate: float) -> M:
    """Return a copy whose masked networks drop hidden units, for one batch of rows.

    Call it inside the loss. A unit is dropped for a row where `uniform < rate`, and
    scaled by 1 / (1 − rate) elsewhere. For each row the copy is still an exact flow.

    Args:
        module: Any tree.
        uniform: Draws from [0, 1), of shape `(dropout_units(module), rows)`.
        rate: The share of units to drop.

    >>> flow, x = af.MAF(3), np.zeros((5, 3))
    >>> uniform = np.random.default_rng(0).random((af.dropout_units(flow), 5))
    >>> af.with_dropout(flow, uniform, 0.1).log_prob(x).shape
    (5,)
    """
    widths, backend = _widths(module), backend_of(uniform)
    if not 0 <= rate < 1:
        raise ValueError(f"rate must be in [0, 1), not {rate}.")
    if uniform.ndim != 2 or uniform.shape[0] != sum(widths):
        raise ValueError(
            f"uniform must have shape ({sum(widths)}, rows), "
            f"not {tuple(uniform.shape)}."
        )
    if not widths:
        return module
    kept = backend.xp.astype(uniform >= rate, uniform.dtype)
    factors = iter(backend.split(kept * (1 / (1 - rate)), tuple(widths)))

    def drop(_: str, node: Any) -> Any:
        if not isinstance(node, MaskedMLP):
            return node
        dropout = Dropout([next(factors) for _ in node.layers])
        return assemble(type(node), {**stored(node), "dropout": dropout})

    return substitute(module, drop)
