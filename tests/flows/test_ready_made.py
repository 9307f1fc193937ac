"""The ready-made coupling flows, and the faults that such flows are known for."""

import inspect
import pydoc

import numpy as np
import pytest
from helpers import host, perturbed
from scipy import stats

import arrayflows as af

FLOWS = [af.NSF, af.RealNVP, af.NICE]
QUIET = {"validation": 0, "progress": False}


@pytest.mark.parametrize("make", FLOWS)
def test_a_new_flow_has_the_density_of_its_base(backend, make):
    x, context = np.split(3 * np.random.default_rng(0).normal(size=(16, 5)), [3], 1)
    flow = make(3, 2, layers=2, hidden=(8,), linear=True)
    expected = stats.norm.logpdf(x).sum(axis=1)
    np.testing.assert_allclose(host(flow.log_prob(x, context)), expected, rtol=1e-5)


def test_a_base_of_one_number_is_repeated_over_the_features():
    flow, x = af.NICE(3, base=af.StudentT(3.0)), np.arange(6.0).reshape(2, 3)
    np.testing.assert_allclose(flow.log_prob(x), stats.t(3).logpdf(x).sum(1), rtol=1e-5)


@pytest.mark.parametrize("make", FLOWS)
def test_one_seed_gives_the_same_flow_on_every_backend(backend, make):
    own, reference = make(4, seed=3), af.parameters(make(4, seed=3, backend="numpy"))
    assert af.parameters(own).keys() == reference.keys()
    for path, value in af.parameters(own).items():
        assert af.get_backend(value) is backend
        np.testing.assert_array_equal(host(value), reference[path])
    other = af.parameters(make(4, seed=4, backend="numpy"))
    assert any((other[path] != reference[path]).any() for path in other)


@pytest.mark.parametrize("width", [0, 1])
def test_one_feature_learns_both_modes_and_stays_normalised(backend, width):
    rng = np.random.default_rng(0)
    x = rng.choice([-2.0, 2.0], 1024) + 0.3 * rng.normal(size=1024)
    context, one = (rng.normal(size=1024), np.zeros(1)) if width else (None, None)
    flow = af.NSF(1, width, layers=1, hidden=(8,))
    flow, _ = af.fit(flow, x, context=context, epochs=60, learning_rate=0.05, **QUIET)
    grid = np.linspace(-16, 16, 8192)
    density = np.exp(host(flow.log_prob(grid, one)))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    for mode in (-2, 2):
        near = abs(grid - mode) < 0.9
        assert np.trapezoid(density[near], grid[near]) == pytest.approx(0.5, abs=0.07)


def test_the_affine_scale_is_bounded_at_first_and_can_reach_fifty(backend):
    x = np.random.default_rng(0).normal(size=(1024, 2)) * [1, 50]
    flow = af.RealNVP(2, layers=2, hidden=(8,))
    shaken, history = af.fit(flow, x[:256], epochs=1, learning_rate=1.0, **QUIET)
    assert history.steps == 1
    assert np.isfinite(host(shaken.log_prob(x))).all()
    fitted, _ = af.fit(flow, x, epochs=100, learning_rate=0.03, **QUIET)
    spread = host(fitted.sample(4096, rng=0)).std(axis=0)
    np.testing.assert_allclose(spread, [1, 50], rtol=0.1)


@pytest.mark.parametrize("make", FLOWS)
def test_quadrature_gives_one(backend, make):
    flow = perturbed(make(2, layers=2, hidden=(8,), linear=True))
    axis = np.linspace(-12, 12, 512)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1)
    total = np.exp(host(flow.log_prob(grid))).sum() * (axis[1] - axis[0]) ** 2
    assert total == pytest.approx(1, abs=2e-3)


def test_a_context_of_the_wrong_form_is_an_error(backend):
    flow, x = perturbed(af.NICE(3, 2, layers=2, hidden=(8,))), np.ones((4, 3))
    with pytest.raises(ValueError, match="needs a context of width 2"):
        flow.log_prob(x)
    with pytest.raises(ValueError, match=r"\(\.\.\., 2\).*\(4, 3\)"):
        flow.sample(context=x, rng=0)
    with pytest.raises(ValueError, match="takes no context"):
        af.NICE(3).log_prob(x, x)
    one, each = flow.log_prob(x, np.ones(2)), flow.log_prob(x, np.ones((4, 2)))
    np.testing.assert_allclose(host(one), host(each), rtol=1e-6)
    assert (host(one) != host(flow.log_prob(x, np.zeros(2)))).all()


@pytest.mark.parametrize("make", FLOWS)
def test_signatures_are_explicit(make):
    names = list(inspect.signature(make).parameters)
    shared = [
        "layers",
        "hidden",
        "activation",
        "linear",
        "base",
        "seed",
        "backend",
        "device",
        "dtype",
    ]
    assert names[:2] == ["features", "context"]
    assert names[-len(shared) :] == shared
    assert "The number of coupling layers" in pydoc.render_doc(make)
    with pytest.raises(TypeError, match=f"{make.__name__} has no argument 'layer'"):
        make(2, layer=3)


@pytest.mark.parametrize("make", [af.NSF, af.MAF])
def test_widths_that_can_be_read_only_once_reach_every_layer(make):
    once = af.parameters(make(2, hidden=map(int, ["8", "4"])))
    np.testing.assert_equal(once, af.parameters(make(2, hidden=(8, 4))))
