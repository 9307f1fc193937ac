"""Flows in Pyro's models and guides."""

from typing import Any

from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor

from arrayflows.distributions import Distribution
from arrayflows.interop.torch import (
    FlowDistribution,
    FlowModule,
    as_module,
    as_transform,
)
from arrayflows.interop.torch.memo import Memo
from arrayflows.interop.torch.module import current

__all__ = ["PyroDistribution", "as_distribution", "as_module", "as_transform"]


class PyroDistribution(FlowDistribution, TorchDistributionMixin):  # type: ignore[misc]
    """A flow for `pyro.sample`, which scores its last draw without inverting it."""

    def __init__(self, flow: Any, context: Any = None) -> None:
        super().__init__(flow, context)
        self._density = Memo()

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        x, density = self.rsample_and_log_prob(sample_shape)
        self._density.keep(density, current(self.source), x, self.context)
        return x

    def log_prob(self, value: Tensor) -> Tensor:
        known = self._density.take(current(self.source), value, self.context)
        return super().log_prob(value) if known is None else known


def as_distribution(
    flow: Distribution | FlowModule, context: Any = None
) -> PyroDistribution:
    """View a flow as a Pyro distribution.

    To train it, pass a `FlowModule`, and register that with `pyro.module`.
    """
    return PyroDistribution(flow, context)
