"""flowjax's coupling flow with splines."""

import equinox
import jax
from flowjax.bijections import RationalQuadraticSpline
from flowjax.distributions import StandardNormal
from flowjax.flows import coupling_flow

from ..cases import Case
from ..timing import Job
from . import jax_peer


def job(case: Case) -> Job:
    """Prepare the case."""
    shape = case.shape
    flow = coupling_flow(
        jax.random.key(0),
        base_dist=StandardNormal((shape.features,)),
        # flowjax counts only the inner knots.
        transformer=RationalQuadraticSpline(knots=shape.bins - 1, interval=5),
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
