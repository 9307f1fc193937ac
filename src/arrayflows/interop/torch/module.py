"""A flow as a `torch.nn.Module`."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from arrayflows.backend import get_backend, is_array
from arrayflows.interop.common import example_inputs, main_call, moved
from arrayflows.params import parameters
from arrayflows.placement import holdings
from arrayflows.structure import flatten
from arrayflows.tree import Module, map_arrays, walk


class FlowModule(nn.Module):
    """Holds a flow's trainable arrays as parameters, and its fixed ones as buffers.

    They are named by their dotted paths. Native networks inside the flow become
    submodules. `as_module` makes one.
    """

    def __init__(self, flow: Module) -> None:
        super().__init__()
        flow = moved(flow, Module, "flow", "torch")
        trainable = parameters(flow)
        self._structure = flatten(flow).structure
        self._places: list[tuple[list[str], str]] = []
        self._built: tuple[Any, Any] = None, None
        for path, node in walk(flow):
            *branches, name = path.split(".")
            if isinstance(node, nn.Module):
                self._grow(branches).add_module(name, node)
            elif is_array(node):
                self._places.append((branches, name))
                own = node.detach().clone()
                if path in trainable:
                    self._grow(branches).register_parameter(name, nn.Parameter(own))
                else:
                    self._grow(branches).register_buffer(name, own)

    def _grow(self, branches: list[str]) -> nn.Module:
        owner: nn.Module = self
        for branch in branches:
            if branch not in owner._modules:
                owner.add_module(branch, nn.Module())
            owner = owner.get_submodule(branch)
        return owner

    def _leaves(self) -> list[Tensor]:
        leaves = []
        for branches, name in self._places:
            owner: Any = self
            for branch in branches:
                owner = owner._modules[branch]  # far quicker than getattr
            leaves.append(getattr(owner, name))
        return leaves

    @property
    def live(self) -> Any:
        """The flow on this module's own tensors, so that gradients reach them."""
        leaves = self._leaves()
        if torch.compiler.is_compiling():
            return self._structure.build(leaves)
        # A flow remembers facts about itself, so keep it until its tensors change.
        key = [(id(x), x.dtype, x.device, x.shape) for x in leaves]
        known, flow = self._built
        if key != known:
            flow = self._structure.build(leaves)
            self._built = key, flow
        return flow

    def unwrap(self) -> Any:
        """Return the flow with a copy of the present weights."""
        return map_arrays(self.live, lambda x: x.detach().clone())

    def forward(self, x: Any, context: Any = None) -> Any:
        """A distribution's `log_prob`, or a bijection's `forward_and_log_det`."""
        call = main_call(self.live)
        return call(x) if context is None else call(x, context)

    def log_prob(self, x: Any, context: Any = None) -> Tensor:
        """As `Distribution.log_prob`."""
        return self.live.log_prob(x, context)

    def sample(self, *args: Any, **kwargs: Any) -> Tensor:
        """As `Distribution.sample`. Gradients flow through the draws."""
        return self.live.sample(*args, **kwargs)

    def sample_and_log_prob(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """As `Distribution.sample_and_log_prob`."""
        return self.live.sample_and_log_prob(*args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Refuse a cast that `Module.to` would refuse."""
        wide = [x for x in self._leaves() if x.dtype == torch.float64 and not x.is_meta]
        if wide and fn(wide[0].new_zeros(())).dtype != torch.float64:
            self.unwrap().to(dtype="float32")
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_built": (None, None)}  # type: ignore[no-untyped-call]

    def __repr__(self) -> str:
        return f"FlowModule({self.live!r})"


def as_module(flow: Module) -> FlowModule:
    """Copy a distribution, a bijection or a network into a `torch.nn.Module`.

    >>> module = af.interop.torch.as_module(af.NSF(2, layers=1))
    >>> (-module(np.ones((8, 2))).mean()).backward()
    >>> type(module.unwrap()).__name__
    'NSF'
    """
    return FlowModule(flow)


def in_torch(given: Any, expected: type, name: str) -> Any:
    """Check a flow or a `FlowModule`, and bring a flow to torch."""
    flow = moved(current(given), expected, name, "torch")
    return given if isinstance(given, FlowModule) else flow


def current(source: Any) -> Any:
    """The flow that a `FlowModule` now holds, or else the flow itself."""
    return source.live if isinstance(source, FlowModule) else source


def export(flow: Any, x: Any, context: Any = None) -> torch.export.ExportedProgram:
    """Export `FlowModule.forward` for any number of rows.

    The program runs without arrayflows.

    Args:
        flow: A distribution, a bijection or a `FlowModule`.
        x, context: Example rows, which fix the other axes and the floating type.
    """
    module = flow if isinstance(flow, FlowModule) else FlowModule(flow)
    place = holdings(module.live).place
    # torch would take a batch of one example for a constant.
    inputs = tuple(
        torch.cat([example[:1].detach()] * 2).to(place and place.device)
        for example in example_inputs(x, context, get_backend("torch"))
    )
    rows = {0: torch.export.Dim("rows")}
    return torch.export.export(module, inputs, dynamic_shapes=[rows] * len(inputs))
