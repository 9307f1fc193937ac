"""Flows as the density estimators of sbi."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from sbi.neural_nets.estimators import ConditionalDensityEstimator
from sbi.utils.sbiutils import standardizing_net, z_standardization
from torch import Tensor, nn

from arrayflows import checks
from arrayflows.bijections import Affine
from arrayflows.distributions import Distribution
from arrayflows.flows import NSF
from arrayflows.interop.torch import as_module
from arrayflows.params import Const

__all__ = ["FlowEstimator", "builder"]


class FlowEstimator(ConditionalDensityEstimator):  # type: ignore[misc]
    """p(input | condition), as a flow whose context is the embedded condition."""

    def __init__(
        self, flow: Distribution, embedding: nn.Module, condition_shape: torch.Size
    ) -> None:
        super().__init__(as_module(flow), flow.event_shape, condition_shape)
        self._embedding_net = embedding

    @property
    def embedding_net(self) -> nn.Module:
        """Standardises a batch of conditions, and embeds each as a vector."""
        return self._embedding_net

    def _embed(self, condition: Tensor) -> Tensor:
        """Embed each condition once, however many inputs it will meet."""
        self._check_condition_shape(condition)
        batch = condition.shape[: condition.ndim - len(self.condition_shape)]
        rows = condition.reshape(batch.numel(), *self.condition_shape)
        context = self.embedding_net(rows)
        return context.reshape(*batch, context.shape[-1])

    def log_prob(self, input: Tensor, condition: Tensor) -> Tensor:
        """The log-density, of shape `(sample, batch)`."""
        self._check_input_shape(input)
        return torch.atleast_2d(self.net(input, self._embed(condition)))  # type: ignore[no-untyped-call]

    def loss(self, input: Tensor, condition: Tensor) -> Tensor:
        """The negative log-density, of shape `(batch,)`."""
        return -self.log_prob(input, condition)[0]

    def sample(self, sample_shape: torch.Size, condition: Tensor) -> Tensor:
        """Draws of shape `(*sample, batch, *event)`, without gradients."""
        with torch.no_grad():
            return self.net.sample(tuple(sample_shape), self._embed(condition))

    def sample_and_log_prob(
        self, sample_shape: torch.Size, condition: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Draws and their log-densities, in one pass and with gradients."""
        return self.net.sample_and_log_prob(tuple(sample_shape), self._embed(condition))


def builder(
    architecture: Callable[..., Distribution] = NSF,
    *,
    embedding_net: nn.Module | None = None,
    **options: Any,
) -> Callable[[Tensor, Tensor], FlowEstimator]:
    """Make the `density_estimator` argument of sbi's `NPE`.

    Inputs and conditions are standardised with the training data's mean and spread.

    Args:
        architecture: Called as `architecture(features, context, **options)`.
        embedding_net: Maps a batch of conditions to vectors, and trains with the flow.
        options: Such as `layers`, `hidden` and `seed`.
    """
    if isinstance(architecture, Distribution) or not callable(architecture):
        raise TypeError(
            "architecture must make a flow from its sizes, as af.NSF does, "
            f"but is a {type(architecture).__name__}."
        )
    return partial(_build, architecture, embedding_net, options)  # sbi pickles it


def _build(
    architecture: Callable[..., Distribution],
    embedding_net: nn.Module | None,
    options: dict[str, Any],
    inputs: Tensor,
    conditions: Tensor,
) -> FlowEstimator:
    if inputs.ndim != 2:
        raise ValueError(
            f"The inputs must have shape (rows, features), not {tuple(inputs.shape)}."
        )
    own = [] if embedding_net is None else [embedding_net.cpu()]
    embedding = nn.Sequential(standardizing_net(conditions), *own, nn.Flatten())
    modes = {part: part.training for part in embedding.modules()}
    with torch.no_grad():  # and in evaluation mode, so that the probe leaves no trace
        width = embedding.eval()(conditions[:2]).shape[1]
    for part, training in modes.items():
        part.training = training
    flow = architecture(inputs.shape[1], width, **options)
    flow = checks.instance(flow, Distribution, "What architecture returns")
    units = Affine(*map(Const, z_standardization(inputs)))
    flow = units(flow.to("torch", device="cpu", dtype=inputs.dtype))
    return FlowEstimator(flow, embedding, conditions.shape[1:])
