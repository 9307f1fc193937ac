"""A flow as a field of an Equinox module."""

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from hosted import TINY, rows

import arrayflows as af
from arrayflows.interop.jax import trainable


class Model(eqx.Module):
    embed: eqx.nn.Linear
    flow: af.Distribution

    def loss(self, x, context):
        return -self.flow.log_prob(x, jax.vmap(self.embed)(context)).mean()


def test_it_trains_jointly_with_an_embedding_network(tmp_path):
    context = rows(512, 6)
    x = context.sum(1, keepdims=True) + 0.5 * rows(512, 2, seed=1)
    embed = eqx.nn.Linear(6, 1, key=jax.random.key(0))
    start = Model(embed, af.RealNVP(2, 1, **TINY, backend="jax"))
    weights, fixed = eqx.partition(start, trainable(start))
    optimiser = optax.adamw(0.02, weight_decay=0.01)

    @eqx.filter_jit
    def step(weights, moments):
        loss = eqx.filter_grad(lambda w: eqx.combine(w, fixed).loss(x, context))
        updates, moments = optimiser.update(loss(weights), moments, weights)
        return eqx.apply_updates(weights, updates), moments

    moments = optimiser.init(weights)
    for _ in range(300):
        weights, moments = step(weights, moments)
    eqx.tree_serialise_leaves(tmp_path / "model.eqx", eqx.combine(weights, fixed))
    model = eqx.tree_deserialise_leaves(tmp_path / "model.eqx", start)
    entropy = np.log(2 * np.pi * np.e * 0.25)
    assert model.loss(x, context) == pytest.approx(entropy, abs=0.15)
    np.testing.assert_array_equal(model.flow.base.scale, 1)
