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
    base = distributions.StandardNormal([shape.features])
    flow = flows.Flow(transforms.CompositeTransform(layers), base)
    return torch_peer.job(case, flow, flow.log_prob, flow.sample)


def _spline(shape: Shape) -> dict[str, Any]:
    return {"num_bins": shape.bins, "tails": "linear", "tail_bound": 5.0}


def _couplings(shape: Shape) -> list[transforms.Transform]:
    conditioner = partial(torch_peer.Conditioner, hidden=shape.hidden)
    layer = transforms.AffineCouplingTransform
    if not shape.affine:
        layer = partial(
            transforms.PiecewiseRationalQuadraticCouplingTransform, **_spline(shape)
        )
    return [layer(mask, conditioner) for mask in torch_peer.masks(shape)]


def _autoregressive(shape: Shape) -> list[transforms.Transform]:
    """One plain block after the first layer makes two hidden layers."""
    layer = transforms.MaskedAffineAutoregressiveTransform
    if not shape.affine:
        layer = partial(
            transforms.MaskedPiecewiseRationalQuadraticAutoregressiveTransform,
            **_spline(shape),
        )
    return [
        step
        for _ in range(shape.layers)
        for step in (
            layer(
                shape.features, shape.hidden, num_blocks=1, use_residual_blocks=False
            ),
            transforms.ReversePermutation(shape.features),
        )
    ]
