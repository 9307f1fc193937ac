"""The rational-quadratic spline, fused and unfused."""

from functools import cache

import numpy as np
import pytest
from helpers import host
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import arrayflows as af
from arrayflows.bijections.spline import BOUNDARY_SLOPES

BINS, ROWS = 3, 64


def spline(params, mode="unconstrained"):
    return af.RationalQuadraticSpline(params, -2.0, 3.0, mode)


def random_params(spread):
    return spread * np.random.default_rng(0).standard_normal((ROWS, 3 * BINS + 1))


def knots(raw):
    sizes = 1e-4 + (5 - BINS * 1e-4) * special.softmax(np.float64(raw), axis=-1)
    return -2 + np.cumulative_sum(sizes, axis=-1, include_initial=True)


@cache
def from_distrax(mode):
    distrax, jax = pytest.importorskip("distrax"), pytest.importorskip("jax")

    def both(params, x):
        oracle = distrax.RationalQuadraticSpline(params, -2.0, 3.0, mode)
        return *oracle.forward_and_log_det(x), *oracle.inverse_and_log_det(x)

    x = np.linspace(-3, 4, ROWS)
    return x, jax.jit(both)(random_params(1), x)


@pytest.mark.parametrize("mode", BOUNDARY_SLOPES)
def test_matches_distrax(backend, kernel, mode):
    x, expected = from_distrax(mode)
    ours, x = spline(random_params(1), mode), backend.asarray(x)
    results = *ours.forward_and_log_det(x), *ours.inverse_and_log_det(x)
    assert_allclose([host(each) for each in results], expected, rtol=0, atol=1e-12)


def test_zeros_give_the_identity(backend, compiled):
    x = np.linspace(-8, 8, ROWS, dtype=np.float32)
    fresh = af.RationalQuadraticSpline.trainable((ROWS,), BINS, -2.0, 3.0)
    for y, log_det in (fresh.forward_and_log_det(x), fresh.inverse_and_log_det(x)):
        assert_allclose(host(y), x, atol=1e-6)
        assert_allclose(host(log_det), 0, atol=1e-6)


def test_the_ends_map_to_themselves(backend, compiled):
    wild = spline(np.float32(random_params(10)))
    x = backend.asarray(np.resize(np.float32([-2, 3]), ROWS))
    for y, log_det in (wild.forward_and_log_det(x), wild.inverse_and_log_det(x)):
        assert_array_equal(host(y), host(x))
        assert np.isfinite(host(log_det)).all()


def test_the_inverse_holds_at_knots(backend, compiled):
    params = np.float32(random_params(10))
    on_knots = np.float32(knots(params[:, BINS : 2 * BINS])).T
    nearby = [np.nextafter(on_knots, np.float32(side)) for side in (-9, 9)]
    exact, slack = spline(np.float64(params)), 4e-6  # a few floats of the range
    for y in np.concat([on_knots, *nearby]):
        x, log_det = map(host, spline(params).inverse_and_log_det(backend.asarray(y)))
        assert np.isfinite([x, log_det]).all()
        # The exact map passes through y within a rounding error of x.
        assert np.all(exact.forward(np.float64(x) - slack) <= y + slack)
        assert np.all(exact.forward(np.float64(x) + slack) >= y - slack)


@pytest.mark.parametrize("method", ["forward_and_log_det", "inverse_and_log_det"])
def test_gradients_are_finite_in_the_tails(backend, compiled, method):
    def loss(pair):
        y, log_det = getattr(pair.layers[0], method)(pair.layers[1].shift)
        return (y + log_det).sum()

    one_far = np.append(np.linspace(-1, 1, ROWS - 1), 1e6)
    for x in (one_far, np.resize([-1e6, 7, 1e6], ROWS)):
        pair = af.Chain([spline(random_params(2)), af.Shift(x)])
        _, gradients = af.value_and_grad(loss)(pair.to(backend, dtype="float32"))
        for gradient in gradients.values():
            assert np.isfinite(host(gradient)).all()
            assert host(gradient).any()


def test_one_bad_entry_affects_no_other(backend, compiled):
    bijection = spline(np.float32(random_params(1)))
    x = np.linspace(-3, 4, ROWS, dtype=np.float32)
    clean = host(bijection.forward_and_log_det(backend.asarray(x.copy()))[0])
    x[:3] = np.nan, np.inf, -np.inf
    y = host(bijection.forward_and_log_det(backend.asarray(x))[0])
    assert_array_equal(y, [*x[:3], *clean[3:]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((9,), 0, 1), "params must have shape"),
        (((10,), 1, 1), "range_min must be"),
        (((10,), 0, 1, "flat"), "boundary_slopes must be"),
        (((10,), 0, 1, "identity", 0.5), "min_bin_size must be"),
        (((10,), 0, 1, "identity", 0.1, 1.0), "min_knot_slope must be"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        af.RationalQuadraticSpline(*arguments)


@pytest.mark.parametrize("bins", [1, 3])
def test_an_inner_spline_is_the_identity_mode_without_its_outer_slopes(bins):
    params = np.random.default_rng(0).normal(size=3 * bins + 1)
    full = af.RationalQuadraticSpline(params, -2.0, 2.0, "identity")
    inner = af.InnerSpline(np.delete(params, [2 * bins, 3 * bins]), -2.0, 2.0)
    x = np.linspace(-3, 3, 25)
    for method in ("forward_and_log_det", "inverse_and_log_det"):
        np.testing.assert_array_equal(
            getattr(inner, method)(x), getattr(full, method)(x)
        )
    with pytest.raises(ValueError, match="3·bins − 1"):
        af.InnerSpline(params, -2.0, 2.0)
