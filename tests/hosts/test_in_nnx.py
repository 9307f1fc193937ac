"""A flow as a module of Flax NNX."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from hosted import rows

import arrayflows as af
from arrayflows.interop.nnx import as_module


def test_nnx_trains_the_flow_and_a_native_conditioner_inside_it():
    network = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    coupling = af.Coupling([1, 0], af.Conditioner(network, af.Shift(), changed=1))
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


def test_gradients_reach_a_network_through_its_method():
    class Network(nnx.Module):
        def __init__(self):
            self.slope = nnx.Param(np.float32(2))

        def predict(self, x):
            return self.slope[...] * x

    conditioner = af.Conditioner(Network().predict, af.Shift(), changed=1)
    module, x = as_module(af.Coupling([1, 0], conditioner)), jnp.array([3.0, 0.0])
    gradient = nnx.grad(lambda module: module.unwrap().forward(x)[1])(module)
    assert jax.tree.leaves(gradient) == [3]
