"""A flow as a field of an Equinox module, and an Equinox network inside a flow."""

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


def test_a_network_inside_a_flow_trains_as_it_does_outside():
    network = eqx.nn.MLP(1, 1, 4, 1, key=jax.random.key(0))
    conditioner = af.Conditioner(eqx.filter_vmap(network), af.Shift(), changed=1)
    base = af.Normal(af.Const(np.zeros(2)), af.Const(1.0))
    x, optimiser = rows(16, 2), optax.adamw(0.1, weight_decay=0.1, mask=trainable)

    def train(model, loss):
        @jax.jit
        def step(model, moments):
            updates, moments = optimiser.update(jax.grad(loss)(model), moments, model)
            return optax.apply_updates(model, updates), moments

        return step(*step(model, optimiser.init(model)))[0]

    def squared_error(weights):
        return (
            (x[:, 1:] - jax.vmap(eqx.combine(weights, network))(x[:, :1])) ** 2
        ).sum()

    flow = af.Coupling([1, 0], conditioner)(base).to("jax")
    flow = train(flow, lambda flow: -2 * flow.log_prob(x).sum())
    expected = train(eqx.filter(network, eqx.is_array), squared_error)
    pairs = zip(jax.tree.leaves(flow)[2:], jax.tree.leaves(expected), strict=True)
    for inside, outside in pairs:
        np.testing.assert_allclose(inside, outside, atol=1e-5)
    assert flow.base.scale == 1


def test_the_tools_of_equinox_reach_a_network_inside_a_flow(tmp_path):
    def coupling(seed):
        network = eqx.nn.MLP(1, 1, 4, 1, key=jax.random.key(seed))
        return af.Coupling([1, 0], af.Conditioner(network, af.Shift(), 1)).to("jax")

    def bias(flow):
        return flow.conditioner.network.layers[1].bias

    flow, x = coupling(0), jax.numpy.array([1.0, 0.0])
    weights, fixed = eqx.partition(flow, trainable(flow))
    shift = eqx.filter_jit(lambda weights: eqx.combine(weights, fixed).forward(x)[1])
    assert bias(eqx.filter_grad(shift)(weights)) == 1
    raised = eqx.tree_at(bias, flow, bias(flow) + 1)
    eqx.tree_serialise_leaves(tmp_path / "flow.eqx", raised)
    loaded = eqx.tree_deserialise_leaves(tmp_path / "flow.eqx", coupling(1))
    assert shift(loaded) == pytest.approx(flow.conditioner.network(x[:1])[0] + 1)
