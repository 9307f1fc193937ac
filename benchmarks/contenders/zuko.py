"""zuko's coupling and masked autoregressive flows, which are affine by default."""

import torch
import zuko

from ..cases import Case
from ..timing import Job
from . import torch_peer


def job(case: Case) -> Job:
    """Prepare the case."""
    shape = case.shape
    torch.manual_seed(0)
    spline = {
        "univariate": zuko.transforms.MonotonicRQSTransform,
        "shapes": [(shape.bins,), (shape.bins,), (shape.bins - 1,)],
    }
    flow = (zuko.flows.MAF if shape.autoregressive else zuko.flows.NICE)(
        shape.features,
        transforms=shape.layers,
        hidden_features=(shape.hidden, shape.hidden),
        activation=torch.nn.ReLU,
        **({} if shape.affine else spline),
    )
    return torch_peer.job(
        case, flow, lambda x: flow().log_prob(x), lambda n: flow().sample((n,))
    )
