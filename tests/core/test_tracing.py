"""A flow under the frameworks' own transformations."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import host, perturbed

import arrayflows as af

FLOW = perturbed(
    af.NSF(3, 1, layers=2, hidden=(4,), bins=2, linear=True, dtype="float64")
)
X = np.random.default_rng(0).standard_normal((20, 3))
C = X[:, :1] ** 2
EXPECTED = FLOW.log_prob(X, C)


def differences(function, x, step=1e-5):
    shifts = step * np.eye(x.shape[-1])
    return np.stack([function(x + h) - function(x - h) for h in shifts], -1) / (
        2 * step
    )


SCORE = differences(lambda x: FLOW.log_prob(x, C), X)


def close(got, expected, rtol=1e-12):
    np.testing.assert_allclose(host(got), expected, rtol=rtol, atol=rtol)


def test_jax_transformations():
    jax = pytest.importorskip("jax")
    flow = FLOW.to("jax")
    close(jax.jit(lambda flow, x: flow.log_prob(x, C))(flow, X), EXPECTED)
    close(jax.jit(lambda: flow.log_prob(X, C))(), EXPECTED)
    close(jax.vmap(flow.log_prob)(X, C), EXPECTED)
    close(jax.jit(jax.vmap(jax.jacfwd(flow.log_prob)))(X, C), SCORE, 1e-7)
    close(jax.grad(lambda x: flow.log_prob(x, C).sum())(X), SCORE, 1e-7)
    key = jax.random.key(1)
    close(
        jax.jit(lambda k: flow.sample(3, C[0], rng=k))(key),
        host(flow.sample(3, C[0], rng=key)),
    )


def test_jax_differentiates_and_exports_a_kernel_in_every_way():
    jax = pytest.importorskip("jax")
    spline = perturbed(af.RationalQuadraticSpline.trainable(bins=2), 1.0)
    x, spline = X[:, 0], spline.to("jax", dtype="float64")
    total = lambda x: spline.forward(x).sum()  # noqa: E731
    slope = lambda x: np.exp(host(spline.forward_log_det(x)))  # noqa: E731
    curvature = (slope(x + 1e-5) - slope(x - 1e-5)) / 2e-5
    close(jax.grad(total)(x), slope(x))
    close(jax.jit(jax.jacfwd(total))(x), slope(x))
    close(jax.jit(jax.hessian(total))(x), np.diag(curvature), 1e-7)
    close(jax.jit(jax.grad(lambda x: jax.grad(total)(x).sum()))(x), curvature, 1e-7)
    exported = jax.export.export(jax.jit(jax.grad(total)))(x)
    assert "arrayflows_kernel" not in exported.mlir_module()
    close(exported.call(x), slope(x))


@pytest.mark.parametrize(
    "source", ["af.Shift(jnp.ones(2))", "pickle.load(stdin.buffer)"]
)
def test_a_module_of_jax_arrays_is_a_pytree_before_any_call(source):
    jax = pytest.importorskip("jax")
    script = (
        "import pickle, jax, jax.numpy as jnp, arrayflows as af; from sys import stdin;"
        f"assert jax.tree.leaves({source})[0].shape == (2,)"
    )
    sent = pickle.dumps(af.Shift(jax.numpy.ones(2)))
    subprocess.run([sys.executable, "-c", script], input=sent, check=True)


def test_a_pickle_keeps_leaves_that_are_not_arrays():
    jax = pytest.importorskip("jax")
    mask = jax.tree.map(lambda _: True, FLOW.to("jax"))
    assert jax.tree.flatten(pickle.loads(pickle.dumps(mask))) == jax.tree.flatten(mask)


def test_a_flow_is_a_jax_pytree():
    jax = pytest.importorskip("jax")
    flow = FLOW.to("jax")
    loss = lambda flow: flow.log_prob(X, C).sum()  # noqa: E731
    gradients = af.parameters(jax.jit(jax.grad(loss))(flow))
    for path, expected in af.value_and_grad(loss)(FLOW)[1].items():
        close(gradients[path], expected, 1e-10)
    mask = jax.tree.map(lambda _: True, flow)
    assert jax.tree.structure(mask) == jax.tree.structure(flow)


def test_jax_knows_each_leaf_by_its_dotted_path():
    jax = pytest.importorskip("jax")
    shapes = jax.eval_shape(lambda: FLOW.to("jax"))
    pairs = jax.tree.leaves_with_path(shapes)
    named = {jax.tree_util.keystr(path, simple=True): x.shape for path, x in pairs}
    assert named.items() >= {(k, x.shape) for k, x in af.parameters(FLOW).items()}


def test_torch_transformations():
    torch = pytest.importorskip("torch")
    flow, x, c = FLOW.to("torch"), torch.tensor(X), torch.tensor(C)
    close(torch.func.vmap(flow.log_prob)(x, c), EXPECTED)
    close(torch.func.vmap(torch.func.grad(flow.log_prob))(x, c), SCORE, 1e-7)
    close(torch.func.jacfwd(flow.log_prob)(x[0], c[0]), SCORE[0], 1e-7)
    assert torch.autograd.gradgradcheck(
        lambda x: flow.log_prob(x, c[:2]), x[:2].requires_grad_()
    )
    jacobian = torch.autograd.functional.jacobian(
        lambda x: flow.log_prob(x, c), x.detach(), vectorize=True
    )
    close(jacobian.sum(0), SCORE, 1e-7)


def test_torch_compiles_one_graph_once():
    torch = pytest.importorskip("torch")
    flow, graphs = FLOW.to("torch"), []

    def count(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(flow.log_prob, fullgraph=True, backend=count)
    for _ in range(3):
        close(compiled(torch.tensor(X), torch.tensor(C)), EXPECTED)
    assert len(graphs) == 1
    close(flow.log_prob(X, C), EXPECTED)


def test_torch_fits_in_inference_mode_as_it_does_on_a_gpu(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(af.get_backend("torch"), "stand_in", lambda: None)
    monkeypatch.setattr(af.training.batches, "workplace", af.placement.Place)
    flow, x = af.RealNVP(2, layers=1, hidden=(4,), backend="torch"), torch.randn(200, 2)
    expected = af.fit(flow, x, epochs=4, progress=False)[1].train
    with torch.inference_mode():
        assert af.fit(flow, x, epochs=4, progress=False)[1].train == expected


def test_torch_inference_mode_does_not_spoil_training():
    torch = pytest.importorskip("torch")
    with torch.inference_mode():
        flow = perturbed(af.NSF(7, layers=3, hidden=(4,), backend="torch"))
        for _ in range(3):
            flow.log_prob(torch.ones(2, 7))
    x = torch.ones(2, 7, requires_grad=True)
    flow.log_prob(x).sum().backward()
    assert x.grad.isfinite().all()
    assert x.grad.abs().sum() > 0


def test_torch_autocast_keeps_float32_results():
    torch = pytest.importorskip("torch")
    flow = FLOW.to("torch", dtype="float32")
    with torch.autocast("cpu", torch.bfloat16):
        result = flow.log_prob(X, C)
    assert result.dtype == torch.float32
    close(result, EXPECTED, 0.02)  # the networks alone run in eight bits
