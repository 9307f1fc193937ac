"""Distributions assembled by hand reach the maximum likelihood in any units."""

import tracemalloc

import numpy as np
import pytest
from helpers import host
from scipy import stats
from small import small_flow, table, weights_of

import arrayflows as af

UNITS = pytest.mark.parametrize(
    ("mean", "spread"), [(100, 5), (2.5, 1), (-3e7, 1e6), (1e-5, 1e-6), (0, 1e4)]
)


def fit(flow, x, **options):
    return af.fit(flow, x, **{"validation": 0, "progress": False} | options)[0]


def noise(*shape):
    return np.random.default_rng(0).normal(size=(500, *shape))


def score(flow, x):
    return host(flow.log_prob(x)).mean()


def standard(*shape):
    return af.Normal(af.Const(np.zeros(shape)), af.Const(1.0))


@UNITS
def test_a_normal_gets_the_moments_of_its_data(backend, mean, spread):
    x = mean + spread * noise()
    fitted = fit(af.Normal().to(backend), x)
    assert float(fitted.loc) == pytest.approx(x.mean(), abs=0.01 * spread)
    assert float(fitted.scale) == pytest.approx(x.std(), rel=0.01)
    assert af.parameters(fitted).keys() == {"loc", "scale.log"}


GAUSSIANS = {
    "batch": lambda: af.Normal((2,), (2,)),
    "independent": lambda: af.Independent(af.Normal((2,), (2,))),
    "affine": lambda: af.Affine((2,), (2,))(standard(2)),
    "negative scale": lambda: af.Affine([1.0, 1.0], [-2.0, 2.0])(standard(2)),
    "actnorm": lambda: af.ActNorm(2)(standard(2)),
    "two layers": lambda: af.Chain([af.Scale((2,)), af.Shift((2,))])(standard(2)),
    "fixed end": lambda: af.freeze(af.Affine(3.0, 0.5))(af.Normal((2,), (2,))),
    "diagonal": lambda: af.MultivariateNormal((2,), af.DiagonalOperator((2,))),
}


@pytest.mark.parametrize("name", GAUSSIANS)
def test_columns_that_differ_by_1e12(name):
    x, start = [3e7, 1e-5] + [1e6, 1e-6] * noise(2), GAUSSIANS[name]()
    fitted = fit(start.to(dtype="float64"), x)
    best = stats.norm(x.mean(0), x.std(0)).logpdf(x).sum() / len(x)
    assert fitted.log_prob(x).sum() / len(x) == pytest.approx(best, abs=1e-3)
    assert af.parameters(fitted).keys() == af.parameters(start).keys()


@pytest.mark.parametrize("tril", [(2, 2), np.eye(2)], ids=["shape", "values"])
def test_a_multivariate_normal_gets_the_covariance(backend, tril):
    scale = np.array([1e3, 1e-3])
    z = noise(2) @ [[1, 0.8], [0, 0.6]] + 50
    fitted = fit(af.MultivariateNormal((2,), tril).to(backend), z * scale)
    factor = host(fitted.scale_tril) / scale[:, None]
    np.testing.assert_allclose(factor @ factor.T, np.cov(z.T, ddof=0), atol=0.02)
    np.testing.assert_allclose(host(fitted.loc) / scale, z.mean(0), atol=0.02)


def test_a_log_normal_gets_the_moments_of_the_logarithms():
    z = 11 + 0.5 * noise()
    fitted = fit(af.LogNormal(), np.exp(z))
    np.testing.assert_allclose([fitted.loc, fitted.scale], [z.mean(), z.std()], 0.005)


def test_heavy_tails_do_as_well_as_scipy():
    x = stats.t(2, 1e4, 300).rvs(500, random_state=0)
    best = stats.t(*stats.t.fit(x, 2, loc=1e4, scale=300)).logpdf(x).mean()
    assert score(fit(af.StudentT(4.0), x), x) == pytest.approx(best, abs=2e-3)


def test_repeats_share_the_moments_of_their_batch_entry():
    x = np.array([[100], [-7000]]) + np.array([[1], [50]]) * noise(2, 3)
    fitted = fit(af.Repeat(af.Normal((2,), (2,)), 3), x).base
    np.testing.assert_allclose(fitted.loc, x.mean(axis=(0, 2)), rtol=1e-3)
    np.testing.assert_allclose(fitted.scale, x.std(axis=(0, 2)), rtol=0.01)


MIXTURES = {
    "batch": lambda: af.Mixture(af.Normal([-1.0, 1.0], (2,))),
    "sequence": lambda: af.Mixture([af.Normal(-1.0), af.Normal(1.0)]),
    "well begun": lambda: af.Mixture([af.Normal(990.0, 2.0), af.Normal(1010.0, 2.0)]),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_a_mixture_finds_both_modes(name):
    low, high = 990 + 3 * noise()[:250], 1010 + 2 * noise()[250:]
    x = np.concatenate([low, high])
    each = [stats.norm(part.mean(), part.std()).pdf(x) for part in (low, high)]
    best = np.log(np.mean(each, axis=0)).mean()
    assert score(fit(MIXTURES[name](), x), x) == pytest.approx(best, abs=2e-3)


def test_data_outside_one_components_support():
    x = 100 * noise()
    fitted = fit(af.Mixture([af.LogNormal(), af.Normal()]), x)
    assert score(fitted, x) > stats.norm(x.mean(), x.std()).logpdf(x).mean() - 0.05


def test_what_is_fixed_stays_and_the_rest_suits_it():
    x = 100 + 5 * noise()
    fitted = fit(af.Normal(af.Const(20.0), 1.0), x)
    assert fitted.loc == 20
    assert fitted.scale == pytest.approx(np.sqrt(np.mean((x - 20) ** 2)), rel=0.01)
    fitted = fit(af.Normal(0.0, af.Const(2.0)), x)
    assert (fitted.loc, fitted.scale) == (pytest.approx(x.mean(), abs=0.05), 2)


def test_units_come_from_the_rows_that_have_the_weight():
    x, weights = 1000 + noise(), np.ones(500)
    x[::2], weights[::2] = -1e6, 1e-30
    fitted = fit(af.Normal(), x, weights=weights)
    assert fitted.loc == pytest.approx(x[1::2].mean(), abs=0.01)
    assert fitted.scale == pytest.approx(x[1::2].std(), rel=0.01)


@pytest.mark.parametrize(
    "flow",
    [af.Normal(0.5, 2.0), af.Affine(0.0, 1.0)(af.Normal(100.0, 1.0))],
    ids=["near", "base in the data's units"],
)
def test_a_start_that_suits_the_data_is_kept(flow):
    x = noise() + (0 if isinstance(flow, af.Normal) else 100)
    fitted = fit(flow, x, epochs=1)  # two steps, each of at most 0.003
    np.testing.assert_allclose(weights_of(fitted), weights_of(flow), atol=0.006)


@pytest.mark.parametrize("setting", ["learning_rate", "l2", "weight_decay"])
def test_settings_in_the_parameters_own_units_keep_the_start(setting):
    fitted = fit(af.Normal(), 100 + noise(), epochs=1, **{setting: 0.003})
    np.testing.assert_allclose(weights_of(fitted), 0, atol=0.006)


def test_actnorm_is_not_started_again():
    first = fit(GAUSSIANS["actnorm"](), 100 + noise(2), epochs=1)
    again = fit(first, 200 + noise(2), epochs=1)
    np.testing.assert_allclose(weights_of(again), weights_of(first), atol=0.01)


def test_a_fitted_flow_or_one_on_another_base_follows_the_data():
    x, options = table(), {"epochs": 300}
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    for start in fit(small_flow(), x, epochs=5), small_flow(base=af.StudentT(4.0)):
        near = score(fit(start, x, **options), x)
        far = score(fit(start, 1000 + 50 * x, **options), 1000 + 50 * x)
        assert far + 2 * np.log(50) == pytest.approx(near, abs=0.15)


def test_a_few_large_rows_are_not_repeated():
    x = np.random.default_rng(0).normal(size=(4, 100, 100))
    peaks = []
    for options in {"learning_rate": 0.003}, {}:
        tracemalloc.start()
        fit(af.Repeat(af.Normal(), x.shape[1:]), x, epochs=1, batch_size=2, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20 * x.nbytes


def test_one_heavy_row_does_not_set_the_units():
    x, weights = 1e3 * noise(2), np.ones(500)
    weights[7] = 1e5
    fitted = fit(small_flow(), x, weights=weights, epochs=1, batch_size=500)
    np.testing.assert_allclose(fitted.bijection.layers[-1].scale, 1e3, rtol=0.1)


def test_a_fit_in_units_resumes_and_saves(tmp_path):
    x, saved = 100 + 5 * noise(), {"epochs": 20, "checkpoint": tmp_path / "checkpoint"}
    fit(af.Normal(), x, time_limit=1e-9, **saved)
    af.save(fit(af.Normal(), x, **saved), tmp_path / "normal")
    expected = fit(af.Normal(), x, epochs=20)
    assert (weights_of(af.load(tmp_path / "normal")) == weights_of(expected)).all()
