"""zuko's coupling and masked autoregressive flows, which are affine by default."""

import torch
import zuko
from zuko import transforms

from ..cases import Case, Shape
from ..timing import Job
from . import torch_peer


def build(shape: Shape) -> zuko.flows.Flow:
    """A new flow."""
    torch.manual_seed(0)
    transformer = {}
    if shape.spline:
        sizes = [(shape.bins,), (shape.bins,), (shape.bins - 1,)]
        transformer = {"univariate": transforms.MonotonicRQSTransform, "shapes": sizes}
    elif shape.flow == "additive":
        transformer = {"univariate": transforms.AdditiveTransform, "shapes": [()]}
    flow = (zuko.flows.MAF if shape.autoregressive else zuko.flows.NICE)(
        shape.features,
        shape.context,
        transforms=shape.layers,
        hidden_features=(shape.hidden, shape.hidden),
        activation=torch.nn.ReLU,
        **transformer,
    )
    inverted = shape.flow == "inverse-autoregressive"
    return zuko.flows.Flow(flow.transform.inv, flow.base) if inverted else flow


def job(case: Case) -> Job:
    """Prepare the case."""
    flow = build(case.shape)
    return torch_peer.job(
        case,
        flow,
        lambda x, c: flow(c).log_prob(x),
        lambda n, c: flow(c).sample((n,)),
        lambda n, c: flow(c).rsample_and_log_prob((n,)),
    )
