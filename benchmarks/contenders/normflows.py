"""normflows' spline couplings, with plain conditioners.

Its ready-made layer also puts a spline on the kept half, so this uses the coupling
inside that layer, facing the same way.
"""

from functools import partial

import normflows
import torch
from normflows.flows.neural_spline.coupling import PiecewiseRationalQuadraticCoupling

from ..cases import Case
from ..timing import Job
from . import torch_peer


def job(case: Case) -> Job:
    """Prepare the case."""
    shape = case.shape
    torch.manual_seed(0)
    conditioner = partial(torch_peer.Conditioner, hidden=shape.hidden)
    layers = [
        PiecewiseRationalQuadraticCoupling(
            mask, conditioner, num_bins=shape.bins, tails="linear", tail_bound=5.0
        )
        for mask in torch_peer.masks(shape)
    ]
    base = normflows.distributions.DiagGaussian(shape.features, trainable=False)
    flow = normflows.NormalizingFlow(base, map(normflows.flows.Reverse, layers))
    return torch_peer.job(case, flow, flow.log_prob, lambda n: flow.sample(n)[0])
