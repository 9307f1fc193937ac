"""zuko's coupling flow with splines. Its own ``NSF`` is autoregressive."""

import torch
import zuko

from ..cases import Case
from ..timing import Job
from . import torch_peer


def job(case: Case) -> Job:
    """Prepare the case."""
    shape = case.shape
    torch.manual_seed(0)
    flow = zuko.flows.NICE(
        shape.features,
        transforms=shape.layers,
        univariate=zuko.transforms.MonotonicRQSTransform,
        shapes=[(shape.bins,), (shape.bins,), (shape.bins - 1,)],
        hidden_features=(shape.hidden, shape.hidden),
        activation=torch.nn.ReLU,
    )
    return torch_peer.job(
        case, flow, lambda x: flow().log_prob(x), lambda n: flow().sample((n,))
    )
