"""Traced kernels against the functions that they were traced from."""

from functools import partial

import numpy as np
import pytest
from helpers import forget_programs, host, perturbed

import arrayflows as af
from arrayflows.fusion import trace
from arrayflows_numpy import kernels

pytest.importorskip("llvmlite")
NUMPY = af.get_backend("numpy")
xp = NUMPY.xp


def elementary(x):
    results = xp.exp(x), xp.expm1(x), xp.log(x), xp.log1p(x), xp.tanh(x)
    return *results, xp.logaddexp(x, 1.0), xp.maximum(x, 0.5)


def mixed(x, y, stack):
    return (x * stack[0] + y * stack[1],)


def stepwise_and_compiled(monkeypatch, compute):
    results = []
    for patience in (2**80, 0):
        monkeypatch.setattr(kernels, "PATIENCE", patience)
        trace._fused.cache_clear()  # forget what is compiled already
        forget_programs()
        results.append(compute())
    return results


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_match_libm(monkeypatch, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = np.exp(rng.uniform(np.log(info.smallest_subnormal), np.log(info.max), 2000))
    special = [0, 1, -1, np.inf, -np.inf, np.nan, info.max, np.log(info.max) - 0.01]
    middling = rng.uniform(-80, 80, 2000), rng.uniform(-2, 2, 2000)
    x = np.concatenate([sizes, -sizes, *middling, special]).astype(dtype)
    stepwise, compiled = stepwise_and_compiled(
        monkeypatch, lambda: NUMPY.elementwise(elementary, [x], [False], ())
    )
    assert trace.fuse(kernels.Launcher, elementary, [x], [False], ())
    np.testing.assert_array_equal(stepwise, compiled)
    with np.errstate(all="ignore"):
        for got, expected in zip(compiled, elementary(x.astype(float)), strict=True):
            atol = 2 * info.smallest_normal
            np.testing.assert_allclose(got, expected.astype(dtype), 3 * info.eps, atol)


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), (2,)],
        [(37,), (), (37, 2)],
        [(3, 5), (5,), (3, 1, 2)],
        [(40, 3), (40, 1), (3, 2)],
        [(2, 1, 19), (4, 1), (2, 4, 19, 2)],
        [(0, 3), (3,), (3, 2)],
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_operands_broadcast_in_any_layout(monkeypatch, shapes, order):
    rng = np.random.default_rng(0)
    x, y, stack = [np.array(rng.standard_normal(s), order=order) for s in shapes]
    x = np.flip(x)
    compute = partial(NUMPY.elementwise, mixed, [x, y, stack], [False, False, True], ())
    for (result,) in stepwise_and_compiled(monkeypatch, compute):
        np.testing.assert_array_equal(result, x * stack[..., 0] + y * stack[..., 1])


def test_a_multiply_add_is_rounded_once(monkeypatch):
    def multiply_add(a, b, c):
        return (a * b + c,)

    # The product, 1 + 2⁻¹¹ + 2⁻²⁴, lies halfway between two floats, and c tips it.
    a, c = np.float32([1 + 2**-12] * 2), np.float32([2**-80, -(2**-80)])
    compute = partial(NUMPY.elementwise, multiply_add, [a, a, c], [False] * 3, ())
    for (result,) in stepwise_and_compiled(monkeypatch, compute):
        assert result.tolist() == [1 + 2**-11 + 2**-23, 1 + 2**-11]


def test_compiling_a_flow_changes_no_bit(monkeypatch):
    flow = perturbed(af.NSF(5, layers=2, hidden=(8,), activation="silu"), 0.5)
    x = 3 * np.random.default_rng(0).standard_normal((100, 5))
    gradient = af.value_and_grad(lambda flow: flow.log_prob(x).mean())
    stepwise, compiled = stepwise_and_compiled(
        monkeypatch, lambda: (flow.log_prob(x), flow.sample(100, rng=0), gradient(flow))
    )
    np.testing.assert_equal(stepwise, compiled)


def test_a_function_with_other_operations_runs_unfused(backend):
    def sine(x):
        return (af.namespace(x).sin(x),)

    x = np.linspace(0, 1, 20)
    assert trace.fuse(kernels.Launcher, sine, [x], [False], ()) is None
    (result,) = backend.elementwise(sine, [backend.asarray(x)], [False], ())
    np.testing.assert_allclose(host(result), np.sin(x), rtol=1e-15)
