"""normflows' couplings, with plain conditioners.

Its ready-made spline layer also puts a spline on the kept half, so this uses the
coupling inside that layer, facing the same way.
"""

from functools import partial

import normflows
import torch
from normflows.flows.neural_spline.coupling import PiecewiseRationalQuadraticCoupling

from ..cases import Case, Shape
from ..timing import Job
from . import torch_peer


def job(case: Case) -> Job:
    """Prepare the case."""
    shape = case.shape
    torch.manual_seed(0)
    layers = _splines(shape) if shape.spline else _affine(shape)
    base = normflows.distributions.DiagGaussian(shape.features, trainable=False)
    flow = normflows.NormalizingFlow(base, layers)
    return torch_peer.job(
        case,
        flow,
        lambda x, _: flow.log_prob(x),
        lambda n, _: flow.sample(n)[0],
        lambda n, _: flow.sample(n),
    )


def _splines(shape: Shape) -> list[normflows.flows.Flow]:
    conditioner = partial(torch_peer.Conditioner, shape=shape)
    layers = [
        PiecewiseRationalQuadraticCoupling(
            mask, conditioner, num_bins=shape.bins, tails="linear", tail_bound=5.0
        )
        for mask in torch_peer.masks(shape)
    ]
    return [normflows.flows.Reverse(layer) for layer in layers]


def _affine(shape: Shape) -> list[normflows.flows.Flow]:
    """Its first half has the odd feature."""
    layers = []
    for i in range(shape.layers):
        kept = (shape.features + 1 - i % 2) // 2
        network = torch_peer.Conditioner(kept, 2 * (shape.features - kept), shape)
        mode = "channel_inv" if i % 2 else "channel"
        layers.append(normflows.flows.AffineCouplingBlock(network, split_mode=mode))
    return layers
