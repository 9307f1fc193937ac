"""nflows' coupling and autoregressive layers, with plain conditioners."""

from functools import partial
from typing import Any

import torch
from nflows import distributions, flows, transforms

from ..cases import Case, Shape
from ..timing import Job
from . import torch_peer


def job(case: Case) -> Job:
    """Prepare the case."""
    shape = case.shape
    torch.manual_seed(0)
    layers = _autoregressive(shape) if shape.autoregressive else _couplings(shape)
    transform = transforms.CompositeTransform(layers)
    if shape.flow == "inverse-autoregressive":
        transform = transforms.InverseTransform(transform)
    flow = flows.Flow(transform, distributions.StandardNormal([shape.features]))

    def scored(rows: int, context: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """As ``flow.sample_and_log_prob``, which draws in float32 alone."""
        like = next(flow.parameters())
        noise = like.new_empty(rows, shape.features).normal_()
        context = None if context is None else context.expand(rows, -1)
        x, log_det = transform.inverse(noise, context)
        return x, -(noise**2).sum(1) / 2 - log_det

    return torch_peer.job(case, flow, flow.log_prob, lambda *x: scored(*x)[0], scored)


def _spline(shape: Shape) -> dict[str, Any]:
    return {"num_bins": shape.bins, "tails": "linear", "tail_bound": 5.0}


def _couplings(shape: Shape) -> list[transforms.Transform]:
    conditioner = partial(torch_peer.Conditioner, shape=shape)
    layer = transforms.AffineCouplingTransform
    if shape.flow == "additive":
        layer = transforms.AdditiveCouplingTransform
    if shape.spline:
        layer = partial(
            transforms.PiecewiseRationalQuadraticCouplingTransform, **_spline(shape)
        )
    return [layer(mask, conditioner) for mask in torch_peer.masks(shape)]


def _autoregressive(shape: Shape) -> list[transforms.Transform]:
    """One plain block after the first layer makes two hidden layers."""
    layer = transforms.MaskedAffineAutoregressiveTransform
    if shape.spline:
        layer = partial(
            transforms.MaskedPiecewiseRationalQuadraticAutoregressiveTransform,
            **_spline(shape),
        )
    return [
        step
        for _ in range(shape.layers)
        for step in (
            layer(
                shape.features,
                shape.hidden,
                shape.context or None,
                num_blocks=1,
                use_residual_blocks=False,
            ),
            transforms.ReversePermutation(shape.features),
        )
    ]
