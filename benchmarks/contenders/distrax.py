"""distrax's split couplings. It has no networks, so the MLP is here."""

from functools import partial
from itertools import pairwise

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
        lambda p, x: _flow(shape, p).log_prob(x),
        lambda p, key, n: _flow(shape, p).sample(seed=key, sample_shape=(n,)),
    )


def _each(shape: Shape) -> int:
    return 2 if shape.affine else 3 * shape.bins + 1


def _affine(params: jax.Array) -> distrax.Bijector:
    return distrax.ScalarAffine(params[..., 0], log_scale=params[..., 1])


def _network(shape: Shape, swap: bool, rng: np.random.Generator) -> Network:
    kept = (shape.features + swap) // 2
    outputs = (shape.features - kept) * _each(shape)
    return [
        (rng.uniform(-1, 1, (m, n)).astype("f4") / m**0.5, np.zeros(n, "f4"))
        for m, n in pairwise((kept, shape.hidden, shape.hidden, outputs))
    ]


def _flow(shape: Shape, networks: list[Network]) -> distrax.Transformed:
    def conditioner(network: Network, x: jax.Array) -> jax.Array:
        *hidden, (last_weight, last_bias) = network
        for weight, bias in hidden:
            x = jax.nn.relu(x @ weight + bias)
        x = x @ last_weight + last_bias
        return x.reshape(*x.shape[:-1], -1, _each(shape))

    spline = partial(distrax.RationalQuadraticSpline, range_min=-5.0, range_max=5.0)
    inner = _affine if shape.affine else spline
    layers = [
        distrax.SplitCoupling(
            shape.features // 2, 1, partial(conditioner, network), inner, i % 2 == 1
        )
        for i, network in enumerate(networks)
    ]
    base = distrax.Independent(distrax.Normal(jnp.zeros(shape.features), 1.0), 1)
    # Inverted, so that training gets the spline's cheaper direction.
    return distrax.Transformed(base, distrax.Inverse(distrax.Chain(layers)))
