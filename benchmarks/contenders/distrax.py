"""distrax's split couplings. It has no networks, so the MLP is here."""

from functools import partial
from itertools import pairwise
from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from ..cases import Case, Shape
from ..timing import Job
from . import jax_peer

Network = list[tuple[np.ndarray, np.ndarray]]


def job(case: Case) -> Job:
    """Prepare the case."""
    shape = case.shape
    rng = np.random.default_rng(0)
    return jax_peer.job(
        case,
        [_network(shape, i % 2 == 1, rng) for i in range(shape.layers)],
        lambda p, x, c: _flow(shape, p, c).log_prob(x),
        lambda p, key, n, c: _flow(shape, p, c).sample(seed=key, sample_shape=(n,)),
        lambda p, key, n, c: _flow(shape, p, c).sample_and_log_prob(
            seed=key, sample_shape=(n,)
        ),
    )


def _affine(params: jax.Array) -> distrax.Bijector:
    if params.shape[-1] == 1:
        return distrax.Shift(params[..., 0])
    return distrax.ScalarAffine(params[..., 0], log_scale=params[..., 1])


def _network(shape: Shape, swap: bool, rng: np.random.Generator) -> Network:
    kept = (shape.features + swap) // 2
    outputs = (shape.features - kept) * shape.each
    return [
        (
            rng.uniform(-1, 1, (m, n)).astype(shape.dtype) / m**0.5,
            np.zeros(n, shape.dtype),
        )
        for m, n in pairwise(
            (kept + shape.context, shape.hidden, shape.hidden, outputs)
        )
    ]


def _flow(shape: Shape, networks: list[Network], context: Any) -> distrax.Transformed:
    def conditioner(network: Network, x: jax.Array) -> jax.Array:
        if context is not None:
            spread = jnp.broadcast_to(context, (*x.shape[:-1], shape.context))
            x = jnp.concat([x, spread], axis=-1)
        *hidden, (last_weight, last_bias) = network
        for weight, bias in hidden:
            x = jax.nn.relu(x @ weight + bias)
        x = x @ last_weight + last_bias
        return x.reshape(*x.shape[:-1], -1, shape.each)

    spline = partial(distrax.RationalQuadraticSpline, range_min=-5.0, range_max=5.0)
    inner = spline if shape.spline else _affine
    layers = [
        distrax.SplitCoupling(
            shape.features // 2, 1, partial(conditioner, network), inner, i % 2 == 1
        )
        for i, network in enumerate(networks)
    ]
    base = distrax.Independent(distrax.Normal(jnp.zeros(shape.features), 1.0), 1)
    # Inverted, so that training gets the spline's cheaper direction.
    return distrax.Transformed(base, distrax.Inverse(distrax.Chain(layers)))
