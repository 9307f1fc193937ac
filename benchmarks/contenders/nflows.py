"""nflows' spline couplings, with plain conditioners."""

from functools import partial

import torch
from nflows import distributions, flows, transforms

from ..cases import Case
from ..timing import Job
from . import torch_peer


def job(case: Case) -> Job:
    """Prepare the case."""
    shape = case.shape
    torch.manual_seed(0)
    conditioner = partial(torch_peer.Conditioner, hidden=shape.hidden)
    layers = [
        transforms.PiecewiseRationalQuadraticCouplingTransform(
            mask, conditioner, num_bins=shape.bins, tails="linear", tail_bound=5.0
        )
        for mask in torch_peer.masks(shape)
    ]
    base = distributions.StandardNormal([shape.features])
    flow = flows.Flow(transforms.CompositeTransform(layers), base)
    return torch_peer.job(case, flow, flow.log_prob, flow.sample)
