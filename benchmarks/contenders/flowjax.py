"""flowjax's coupling and masked autoregressive flows."""

import equinox
import jax
from flowjax.bijections import RationalQuadraticSpline
from flowjax.distributions import StandardNormal
from flowjax.flows import coupling_flow, masked_autoregressive_flow

from ..cases import Case
from ..timing import Job
from . import jax_peer


def job(case: Case) -> Job:
    """Prepare the case."""
    shape = case.shape
    # flowjax counts only the inner knots. Its default transformer is affine.
    spline = RationalQuadraticSpline(knots=shape.bins - 1, interval=5)
    flow = (masked_autoregressive_flow if shape.autoregressive else coupling_flow)(
        jax.random.key(0),
        base_dist=StandardNormal((shape.features,)),
        transformer=None if shape.affine else spline,
        flow_layers=shape.layers,
        nn_width=shape.hidden,
        nn_depth=2,
        nn_activation=jax.nn.relu,
    )
    parameters, rest = equinox.partition(flow, equinox.is_inexact_array)
    return jax_peer.job(
        case,
        parameters,
        lambda p, x: equinox.combine(p, rest).log_prob(x),
        lambda p, key, n: equinox.combine(p, rest).sample(key, (n,)),
    )
