"""A flow as a pytree, in a user's own optax loop and under jax.export."""

import copy
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hosted import affine_flow, rows
from jax.tree_util import Partial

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


def shifted_by(network):
    coupling = af.Coupling([1, 0], af.Conditioner(network, af.Shift(), changed=1))
    return coupling(af.Normal(af.Const(np.zeros(2)), (2,))).to("jax")


def wave(slope, function, kept):
    return function(slope * kept)


@jax.tree_util.register_dataclass
@dataclass
class Wave:
    slope: jax.Array

    def predict(self, kept):
        return jnp.sin(self.slope * kept)

    __call__ = predict


@pytest.mark.parametrize(
    "network",
    [
        lambda slope: Partial(wave, slope, jnp.sin),
        Wave,
        lambda slope: Wave(slope).predict,
    ],
    ids=["partial", "dataclass", "method"],
)
def test_gradients_reach_a_pytree_inside_a_flow_and_it_compiles_once(network):
    (a, b), traces = np.float32([0.7, -0.4]), []

    @jax.jit
    @jax.grad
    def gradient(flow):
        traces.append(None)
        return flow.log_prob(jnp.array([a, b]))

    for slope in np.float32([0.5, 2]):
        *_, found = jax.tree.leaves(gradient(shifted_by(network(jnp.array(slope)))))
        expected = (b - np.sin(slope * a)) * np.cos(slope * a) * a
        assert found == pytest.approx(expected, rel=1e-5)
    assert len(traces) == 1


def test_what_is_not_an_array_stays_static_and_is_never_stale():
    shift = jax.jit(lambda flow: flow.bijection.forward(jnp.array([1.0, 0.0]))[1])
    for function in (jnp.sin, jnp.cos):
        flow = shifted_by(Partial(wave, jnp.array(2.0), function))
        assert shift(flow) == pytest.approx(function(2.0))


def test_an_ensemble_of_native_networks_maps_and_scans():
    slopes, x = jnp.array([0.5, 2.0]), jnp.array([1.0, 0.0])
    flows = jax.vmap(lambda slope: shifted_by(Partial(wave, slope, jnp.sin)))(slopes)
    shift = lambda flow: flow.bijection.forward(x)[1]  # noqa: E731
    np.testing.assert_allclose(jax.vmap(shift)(flows), np.sin(slopes), rtol=1e-6)
    np.testing.assert_allclose(jax.lax.map(shift, flows), np.sin(slopes), rtol=1e-6)


def test_the_mask_covers_a_native_network_and_the_modules_in_it():
    inner = af.Affine(0.0, af.Const(2.0)).to("jax")
    flow = shifted_by(Partial(wave, jnp.ones(1), inner, jnp.arange(2), "static"))
    for model in (flow, jax.eval_shape(lambda: flow)):
        mask = trainable(model)
        assert jax.tree.structure(mask) == jax.tree.structure(flow)
        assert jax.tree.leaves(mask) == [False, True, True, True, False, False]


def test_a_copy_of_a_mask_keeps_the_leaves_of_a_native_network():
    mask = trainable(shifted_by(Partial(wave, jnp.ones(1), None)))
    assert jax.tree.leaves(copy.deepcopy(mask)) == jax.tree.leaves(mask)


def test_a_function_keeps_a_network_fixed():
    network = Partial(jnp.multiply, jnp.ones(1))
    assert len(jax.tree.leaves(shifted_by(lambda kept: network(kept)))) == 2


@pytest.mark.parametrize(
    "network",
    [Partial(wave, jnp.ones(1), jnp.sin), Wave(jnp.ones(1)), Wave(jnp.ones(1)).predict],
)
def test_fit_refuses_weights_that_it_would_leave_untrained(network):
    flow = shifted_by(network)
    with pytest.raises(TypeError, match=r"conditioner\.network' uses a (Partial|Wave)"):
        af.fit(flow, rows(20, 2), progress=False)


def test_fit_refuses_a_pytree_of_weights_that_cannot_be_called():
    @jax.tree_util.register_dataclass
    @dataclass(frozen=True, eq=False)
    class Weights:
        shift: jax.Array

    class Moved(af.Bijection):
        weights: Weights

        def pull(self, y, context):
            return y - self.weights.shift, jnp.zeros_like(y)

    flow = af.Transformed(af.Normal(jnp.zeros(2), 1.0), Moved(Weights(jnp.ones(2))))
    with pytest.raises(TypeError, match=r"weights' uses a Weights"):
        af.fit(flow, rows(20, 2), progress=False)


def test_an_exported_flow_takes_any_number_of_rows():
    flow = affine_flow(2)
    exported = export(flow, rows(1, 3), rows(1, 2))
    for count in (1, 20):
        x, context = rows(count, 3), rows(count, 2)
        expected = flow.log_prob(x, context)
        np.testing.assert_allclose(exported.call(x, context), expected, rtol=1e-5)
    with pytest.raises(TypeError, match="must be a Module of arrayflows"):
        export(exported, x)
