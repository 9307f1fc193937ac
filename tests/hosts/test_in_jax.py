"""A flow as a pytree, in a user's own optax loop and under jax.export."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hosted import affine_flow, rows

import arrayflows as af
from arrayflows.interop.jax import export, trainable


def test_an_ensemble_trains_under_jit_vmap_and_scan():
    flow = af.NICE(2, layers=1, hidden=(4,), backend="jax")
    optimiser = optax.adamw(0.05, weight_decay=0.01, mask=trainable)

    def train(x):
        def step(state, _):
            flow, moments = state
            gradient = jax.grad(lambda flow: -flow.log_prob(x).mean())(flow)
            updates, moments = optimiser.update(gradient, moments, flow)
            return (optax.apply_updates(flow, updates), moments), None

        return jax.lax.scan(step, (flow, optimiser.init(flow)), length=300)[0][0]

    scales = np.float32([0.5, 2.0])
    tables = 1 + scales[:, None, None] * rows(2, 1000, 2)
    flows = jax.jit(jax.vmap(train))(tables)
    losses = jax.jit(jax.vmap(lambda flow, x: -flow.log_prob(x).mean()))(flows, tables)
    np.testing.assert_allclose(losses, np.log(2 * np.pi * np.e * scales**2), atol=0.08)
    # Weight decay has left the base alone.
    np.testing.assert_array_equal(jax.vmap(lambda flow: flow.base.scale)(flows), 1)


def test_the_mask_covers_a_larger_model():
    model = {
        "head": jnp.ones(2),
        "count": jnp.arange(2),
        "flow": af.Affine(0.0, af.Const(2.0)),
    }
    mask = trainable(model)
    assert jax.tree.structure(mask) == jax.tree.structure(model)
    assert jax.tree.leaves(mask) == [False, True, False, True]


def test_the_mask_takes_whatever_stands_for_an_array():
    flow = af.Affine(0.0, af.Const(2.0)).to("jax")
    model = [flow, jnp.ones(2, complex), jax.random.key(0)]
    shapes = jax.eval_shape(lambda: model)
    assert jax.tree.leaves(trainable(shapes)) == [True, False, True, False]
    weights = jax.tree.map(lambda x, on: x if on else None, model, trainable(model))
    assert jax.tree.structure(trainable(weights)) == jax.tree.structure(weights)
    assert jax.tree.leaves(trainable(weights)) == [True, True]


def test_the_mask_refuses_weights_that_no_optimiser_would_reach():
    def coupling(network):
        return af.Coupling([1, 0], af.Conditioner(network, af.Shift(), changed=1))

    network = jax.tree_util.Partial(jnp.multiply, jnp.ones(1))
    with pytest.raises(TypeError, match=r"'conditioner\.network' holds a Partial"):
        trainable(coupling(network))
    assert jax.tree.leaves(trainable(coupling(lambda x: network(x)))) == []


def test_an_exported_flow_takes_any_number_of_rows():
    flow = affine_flow(2)
    exported = export(flow, rows(1, 3), rows(1, 2))
    for count in (1, 20):
        x, context = rows(count, 3), rows(count, 2)
        expected = flow.log_prob(x, context)
        np.testing.assert_allclose(exported.call(x, context), expected, rtol=1e-5)
    with pytest.raises(TypeError, match="must be a Module of arrayflows"):
        export(exported, x)
