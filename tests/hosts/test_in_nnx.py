"""A flow as a module of Flax NNX."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from hosted import rows
from jax.tree_util import Partial

import arrayflows as af
from arrayflows.interop.nnx import as_module


class Slope(nnx.Module):
    def __init__(self):
        self.slope = nnx.Param(2.0)

    def predict(self, x):
        return self.slope * x

    __call__ = predict


def shifted_by(network):
    return af.Coupling([1, 0], af.Conditioner(network, af.Shift(), changed=1))


WAYS = pytest.mark.parametrize(
    "held",
    [lambda net: net, lambda net: net.predict, lambda net: Partial(Slope.predict, net)],
    ids=["module", "method", "partial"],
)


def test_nnx_trains_the_flow_and_a_native_conditioner_inside_it():
    network = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    coupling = shifted_by(network)
    base = af.Normal(af.Const(np.zeros(2)), af.Const(1.0))
    module = as_module(af.Chain([coupling, af.Scale((2,))])(base).to(dtype="float32"))
    optimiser = nnx.Optimizer(
        module, optax.adamw(0.05, weight_decay=0.01), wrt=nnx.Param
    )
    x = rows(2000, 2) @ np.float32([[1, 3], [0, 2]])

    @nnx.jit
    def step(module, optimiser):
        optimiser.update(module, nnx.grad(lambda module: -module(x).mean())(module))

    for _ in range(150):
        step(module, optimiser)
    flow = module.unwrap()
    np.testing.assert_allclose(flow.bijection.layers[1].scale, [1, 2], atol=0.08)
    assert network.kernel[0, 0] == pytest.approx(1.5, abs=0.08)
    assert flow.base.scale == 1


def test_an_unwrapped_flow_outlives_a_step_that_donates_the_weights():
    module = as_module(af.Shift([1.0, 2.0]))
    best = module.unwrap()
    nnx.jit(lambda module: module, donate_argnums=0)(module)
    assert best.shift.tolist() == [1, 2]


@WAYS
def test_gradients_reach_a_network_however_it_is_held(held):
    flow, x = shifted_by(held(Slope())), jnp.array([3.0, 0.0])
    gradient = nnx.grad(lambda module: module.unwrap().forward(x)[1])(as_module(flow))
    assert jax.tree.leaves(gradient) == [3]
    for grad in (jax.grad, nnx.grad):
        assert jax.tree.leaves(grad(lambda flow: flow.forward(x)[1])(flow)) == [3]


@WAYS
def test_jit_sees_weights_that_changed_in_place(held):
    network, x = Slope(), jnp.array([3.0, 0.0])
    flow, shift = shifted_by(held(network)), jax.jit(lambda flow: flow.forward(x)[1])
    assert shift(flow) == 6
    network.slope.set_value(5.0)
    assert shift(flow) == 15


def test_jit_sees_a_change_in_a_flow_that_jax_rebuilt():
    flow = jax.tree.map(jnp.zeros_like, shifted_by(nnx.Linear(1, 1, rngs=nnx.Rngs(0))))
    shift = jax.jit(lambda flow: flow.forward(jnp.zeros(2))[1])
    assert shift(flow) == 0
    flow.conditioner.network.bias = nnx.Param(jnp.ones(1))
    assert shift(flow) == 1


def test_nnx_jit_updates_the_state_of_a_network_inside_a_flow():
    network, x = nnx.BatchNorm(1, momentum=0.5, rngs=nnx.Rngs(0)), rows(8, 2)
    nnx.jit(lambda flow: flow.forward(jnp.asarray(x)))(shifted_by(network))
    assert network.mean[0] == pytest.approx(x[:, 0].mean() / 2, rel=1e-5)


def test_a_model_that_would_contain_itself_is_refused():
    class Model(Slope):
        def __init__(self):
            super().__init__()
            self.flow = nnx.data(shifted_by(self.predict))

    with pytest.raises(TypeError, match="cannot contain itself"):
        jax.tree.leaves(Model())


def test_weights_that_nnx_would_not_train_are_refused():
    with pytest.raises(TypeError, match=r"'conditioner\.network' uses a Partial"):
        as_module(shifted_by(Partial(jnp.multiply, jnp.ones(1))))
