"""What the torch peers share: a conditioner, masks, and the kinds of work."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .. import frameworks
from ..cases import Case, Shape, target
from ..timing import Job

# nflows and normflows offer to rescale a conditioner's output, which costs them time.
warnings.filterwarnings("ignore", "Inputs to the softmax are not scaled down")


class Conditioner(nn.Module):
    """A plain MLP, in place of the residual networks of nflows and normflows."""

    def __init__(self, inputs: int, outputs: int, shape: Shape) -> None:
        super().__init__()
        hidden = shape.hidden
        self.layers = nn.Sequential(
            nn.Linear(inputs + shape.context, hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, outputs),
        )

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        if context is not None:
            x = torch.cat([x, context.expand(len(x), -1)], dim=1)
        return self.layers(x)


def masks(shape: Shape) -> list[Tensor]:
    """One mask for each layer, alternating between the two halves."""
    first_half = torch.arange(shape.features) < shape.features // 2
    return [~first_half if i % 2 else first_half for i in range(shape.layers)]


def job(
    case: Case,
    flow: nn.Module,
    log_prob: Callable[[Tensor, Any], Tensor],
    sample: Callable[[int, Any], Tensor],
    scored: Callable[[int, Any], tuple[Tensor, Tensor]],
) -> Job:
    """Prepare the case for an eager torch flow. Each function takes a context last."""
    flow = flow.to(case.device, getattr(torch, case.shape.dtype))
    parameters = list(flow.parameters())
    size = sum(parameter.numel() for parameter in parameters)
    wait = partial(frameworks.wait, "torch", case.device)
    context = frameworks.from_numpy("torch", case.context(), case.device)

    if case.work == "sample":
        return Job(partial(torch.no_grad()(sample), case.rows, context), wait, size)
    x = frameworks.from_numpy("torch", case.data(), case.device)
    if case.work == "log_prob":
        return Job(partial(torch.no_grad()(log_prob), x, context), wait, size)

    def loss() -> Tensor:
        if case.work == "step":
            return -log_prob(x, context).mean()
        draws, log_q = scored(case.rows, context)
        return (log_q - target(draws)).mean()

    optimizer = torch.optim.Adam(parameters, lr=1e-3, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()

    return Job(step, wait, size, pipelined=True)
