"""flowjax's coupling and masked autoregressive flows."""

from typing import Any

import equinox
import jax
from flowjax.bijections import Loc, RationalQuadraticSpline
from flowjax.distributions import StandardNormal
from flowjax.flows import coupling_flow, masked_autoregressive_flow

from ..cases import Case, Shape
from ..timing import Job
from . import jax_peer


def build(shape: Shape) -> Any:
    """A new flow."""
    # flowjax counts only the inner knots. Its default transformer is affine.
    transformer = Loc(0.0) if shape.flow == "additive" else None
    if shape.spline:
        transformer = RationalQuadraticSpline(knots=shape.bins - 1, interval=5)
    return (masked_autoregressive_flow if shape.autoregressive else coupling_flow)(
        jax.random.key(0),
        base_dist=StandardNormal((shape.features,)),
        transformer=transformer,
        cond_dim=shape.context or None,
        flow_layers=shape.layers,
        nn_width=shape.hidden,
        nn_depth=2,
        nn_activation=jax.nn.relu,
        invert=shape.flow != "inverse-autoregressive",
    )


def job(case: Case) -> Job:
    """Prepare the case."""
    parameters, rest = equinox.partition(build(case.shape), equinox.is_inexact_array)
    return jax_peer.job(
        case,
        parameters,
        lambda p, x, c: equinox.combine(p, rest).log_prob(x, c),
        lambda p, key, n, c: equinox.combine(p, rest).sample(key, (n,), c),
        lambda p, key, n, c: equinox.combine(p, rest).sample_and_log_prob(key, (n,), c),
    )
