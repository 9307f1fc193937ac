"""Bijections with native networks, and under torch's and JAX's own transformations."""

from functools import partial

import numpy as np
import pytest
from helpers import host, perturbed
from numpy.testing import assert_allclose

import arrayflows as af

MASK = af.masks.half(4)
X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
# The summed log-determinant of an affine coupling whose network is one dense layer is
# the sum of that layer's last two outputs.
WEIGHT_GRADIENT = np.outer([0, 0, 1, 1], X[:, :2].sum(0))


def native(network):
    return af.Coupling(MASK, af.Conditioner(network, af.Affine(), changed=2))


def by_hand(network):
    def conditioner(kept):
        output = network(kept)
        return af.Affine(output[..., :2], af.namespace(kept).exp(output[..., 2:]))

    return af.Coupling(MASK, conditioner)


def mixed_chain(backend):
    spline = af.RationalQuadraticSpline.trainable(bins=2)
    layers = [
        af.Coupling(MASK, af.Conditioner.mlp(MASK, spline, hidden=(4,))),
        af.Permute([2, 0, 3, 1]),
        af.TriangularLinear((4, 4)),
        af.Reshape((4,), (2, 2)),
        af.Softplus(),
        af.Power((2,)),
    ]
    return perturbed(af.Chain(layers)).to(backend)


@pytest.mark.parametrize("build", [native, by_hand])
def test_a_torch_network_gets_gradients_and_is_never_stale(build):
    torch = pytest.importorskip("torch")
    network, x = torch.nn.Linear(2, 4), torch.tensor(X)
    layer = build(network)
    layer.forward_log_det(x).sum().backward()
    assert_allclose(network.weight.grad, WEIGHT_GRADIENT, atol=1e-6)
    with torch.no_grad():
        for value in (1, 2, 3):
            network.weight.zero_()
            network.bias.fill_(value)
            assert_allclose(layer.forward_log_det(x), 2 * value, rtol=1e-6)


@pytest.mark.parametrize("build", [native, by_hand])
def test_an_nnx_network_gets_gradients(build):
    nnx = pytest.importorskip("flax.nnx")

    @nnx.jit
    @nnx.grad
    def gradient(network, x):
        with af.use_backend("jax"):
            return build(network).forward_log_det(x).sum()

    gradients = gradient(nnx.Linear(2, 4, rngs=nnx.Rngs(0)), X)
    assert_allclose(gradients["kernel"][...].T, WEIGHT_GRADIENT, atol=1e-6)


@pytest.mark.parametrize("build", [native, by_hand])
def test_a_linen_network_gets_gradients(build):
    linen, jax = pytest.importorskip("flax.linen"), pytest.importorskip("jax")
    network, x = linen.Dense(4), jax.numpy.asarray(X)
    weights = {"params": {"kernel": np.ones((2, 4), "f4"), "bias": np.ones(4, "f4")}}

    def loss(weights):
        return build(partial(network.apply, weights)).forward_log_det(x).sum()

    gradients = jax.jit(jax.grad(loss))(weights)
    assert_allclose(gradients["params"]["kernel"].T, WEIGHT_GRADIENT, atol=1e-6)


def test_jit_vmap_and_jacobian_of_a_pytree():
    jax = pytest.importorskip("jax")

    @jax.jit
    @partial(jax.vmap, in_axes=(None, 0))
    def both(chain, x):
        return chain.forward_log_det(x), jax.jacfwd(chain.forward)(x).reshape(4, 4)

    log_det, jacobian = both(mixed_chain("jax"), X)
    assert_allclose(log_det, mixed_chain("numpy").forward_log_det(X), atol=1e-5)
    assert_allclose(log_det, np.linalg.slogdet(jacobian)[1], atol=1e-5)


def test_torch_func():
    torch = pytest.importorskip("torch")
    chain, x = mixed_chain("torch"), torch.tensor(X)
    jacobian = torch.func.vmap(torch.func.jacrev(chain.forward))(x).reshape(3, 4, 4)
    log_det = torch.func.vmap(chain.forward_log_det)(x)
    assert_allclose(log_det, mixed_chain("numpy").forward_log_det(X), atol=1e-5)
    assert_allclose(log_det, np.linalg.slogdet(jacobian)[1], atol=1e-5)


def test_torch_compile_needs_no_graph_break():
    torch = pytest.importorskip("torch")
    chain = mixed_chain("torch")
    function = torch.compile(
        lambda x: chain.forward_log_det(x), fullgraph=True, backend="eager"
    )
    expected = mixed_chain("numpy").forward_log_det(X)
    assert_allclose(function(torch.tensor(X)), expected, atol=1e-5)


def test_autocast_leaves_the_transformer_in_single_precision(kernel):
    torch = pytest.importorskip("torch")
    chain, x = mixed_chain("torch"), torch.tensor(X)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        y, log_det = chain.forward_and_log_det(x)
        back = chain.inverse(y)
    assert y.dtype == log_det.dtype == torch.float32
    assert_allclose(back, X, atol=1e-5)


def test_the_device_is_kept():
    torch = pytest.importorskip("torch")
    chain = mixed_chain("torch").to(device="meta")
    results = chain.inverse_and_log_det(torch.ones(3, 2, 2, device="meta"))
    assert [result.device.type for result in results] == ["meta", "meta"]


def test_the_type_follows_the_input(backend):
    chain = mixed_chain(backend)
    for dtype in (np.float32, np.float64):
        results = chain.forward_and_log_det(X.astype(dtype))
        assert [host(result).dtype for result in results] == [dtype, dtype]
