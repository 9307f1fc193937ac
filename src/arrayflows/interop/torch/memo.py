"""Keeping a result for a host that asks for it in a second call."""

from typing import Any

import torch
from torch import Tensor

from arrayflows.structure import flatten
from arrayflows.tree import Module


class Memo:
    """Gives a result back once, if the tensors that it belongs to have not changed."""

    def __init__(self) -> None:
        self._kept: tuple[Any, ...] | None = None

    def keep(self, result: Tensor, flow: Module, *tensors: Any) -> None:
        """Hold a result of `flow`, in place of any other."""
        if stamp := _stamp(flow, tensors):
            self._kept = stamp, result, flow, tensors  # alive, so that ids stay theirs

    def take(self, flow: Module, *tensors: Any) -> Tensor | None:
        """Return the result for these very tensors, or None."""
        if not (stamp := _stamp(flow, tensors)):
            return None
        kept, self._kept = self._kept, None
        return kept[1] if kept and kept[0] == stamp else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


def _stamp(flow: Module, tensors: tuple[Any, ...]) -> list[Any] | None:
    """What tells these tensors from others, and from their later selves, if known."""
    if torch.compiler.is_compiling() or flatten(flow).structure.opaque:
        return None
    every = [x for x in (*tensors, *flatten(flow).leaves) if x is not None]
    if not all(isinstance(x, Tensor) and not x.is_inference() for x in every):
        return None
    return [torch.is_grad_enabled(), *[(id(x), x._version) for x in every]]
