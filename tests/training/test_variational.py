"""Variational fits recover evidences that are known in closed form."""

import math

import numpy as np
import pytest
from helpers import host
from scipy import stats

import arrayflows as af

LOG_TAU = math.log(2 * math.pi)
MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[1.0, 1.8], [1.8, 4.0]])


def small(**options):
    return af.RealNVP(2, layers=2, hidden=(16,), activation="tanh", **options)


def fit(flow, log_density, **options):
    options = {"steps": 400, "learning_rate": 0.03, "progress": False, **options}
    return af.fit_variational(flow, log_density, **options)


def funnel(x):
    v, y = x[:, 0], x[:, 1]
    return -(v**2) / 18 - (y**2 * af.namespace(x).exp(-v) + v) / 2


def bowl(x):
    return -2 * (x - 1) ** 2


def test_evidence_of_a_funnel(backend):
    _, history = fit(small(), funnel)
    truth = LOG_TAU + math.log(3)
    assert history.log_evidence == pytest.approx(truth, abs=0.03)
    assert truth - 0.1 < history.elbo < history.log_evidence
    assert history.effective_sample_size > 0.3 * history.draws
    assert -history.train[-1] == pytest.approx(history.elbo, abs=0.02)


def test_evidence_of_a_correlated_gaussian(backend):
    mean, precision = [
        backend.asarray(x.astype(np.float32)) for x in (MEAN, np.linalg.inv(COVARIANCE))
    ]

    def log_density(x):
        return -backend.xp.sum((x - mean) @ precision * (x - mean), axis=1) / 2

    flow, history = fit(small(), log_density)
    truth = LOG_TAU + np.linalg.slogdet(COVARIANCE)[1] / 2
    assert history.log_evidence_error < 0.003
    assert abs(history.log_evidence - truth) < 4 * history.log_evidence_error
    x = host(flow.sample(16_384, rng=1))
    np.testing.assert_allclose(x.mean(axis=0), MEAN, atol=0.1)
    np.testing.assert_allclose(np.cov(x.T), COVARIANCE, rtol=0.1)


def test_estimates_match_their_formulas():
    # For q = N(0, s²) and p = N(0, 1), E[w²] = s² / √(2s² − 1).
    s, n = 2.0, 100_000
    second_moment = s**2 / math.sqrt(2 * s**2 - 1)
    evidence = af.estimate_evidence(
        af.Normal(0.0, s), lambda x: stats.norm.logpdf(x) - 1e5, draws=n, batch_size=999
    )
    error = math.sqrt((second_moment - 1) / n)
    assert evidence.log_evidence == pytest.approx(-1e5, abs=4 * error)
    assert evidence.log_evidence_error == pytest.approx(error, rel=0.02)
    assert evidence.effective_sample_size == pytest.approx(n / second_moment, rel=0.02)
    divergence = (s**2 - 1) / 2 - math.log(s)
    assert evidence.elbo == pytest.approx(-1e5 - divergence, abs=0.03)


def test_a_poor_proposal_is_reported():
    with pytest.warns(RuntimeWarning, match="unreliable"):
        af.estimate_evidence(af.Normal(0.0, 1.0), lambda x: -((x - 9) ** 2))


def test_a_target_may_change_between_and_within_fits(backend):
    state = {"calls": 0}

    def moving(x):
        state["calls"] += 1
        return -2 * (x - state["centres"][state["calls"] > 20]) ** 2

    for centres in [(1.0, 1.0), (1.0, -1.0)]:
        state.update(calls=0, centres=centres)
        normal, _ = fit(af.Normal((), ()), moving, steps=200, learning_rate=0.1)
        assert float(normal.loc) == pytest.approx(centres[1], abs=0.05)
        assert float(normal.scale) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("beyond", [-math.inf, math.nan])
def test_draws_outside_the_support_are_pushed_in(backend, beyond):
    def truncated(x):  # the root's gradient is NaN outside, too
        xp = af.namespace(x)
        return xp.where(x > 0, -2 * (xp.sqrt(x) ** 2 - 1) ** 2, beyond)

    with pytest.warns(RuntimeWarning, match="not finite at"):
        normal, history = fit(af.Normal((), ()), truncated, steps=200)
    truth = math.log(math.sqrt(math.pi / 2) * stats.norm.cdf(2))
    assert history.log_evidence == pytest.approx(truth, abs=0.02)
    assert 0 < history.outside < 0.05 * history.draws
    assert (history.elbo, history.skipped) == (-math.inf, 0)
    assert float(normal.loc) == pytest.approx(1, abs=0.15)


def test_a_bijection_onto_the_support_leaves_nothing_outside():
    start = af.Transformed(af.Normal((2,), (2,)), af.Exp())
    _, history = fit(start, lambda x: np.sum(4 * np.log(x) - x, axis=1))
    assert history.log_evidence == pytest.approx(2 * math.lgamma(5), abs=0.02)
    assert history.outside == 0


def test_a_function_without_a_gradient_is_refused(backend):
    def outside(x):
        plain = host(backend.stop_gradient(x))
        return backend.asarray(stats.norm.logpdf(plain, 1.0, 0.5))

    with pytest.raises(TypeError, match="gradient="):
        fit(af.Normal((), ()), outside)
    normal, history = fit(af.Normal((), ()), outside, gradient=lambda x: 4 * (1 - x))
    assert history.log_evidence == pytest.approx(0, abs=0.005)
    assert float(normal.scale) == pytest.approx(0.5, abs=0.02)


def test_the_weights_of_a_mixture_stay_as_they_are():
    target = af.Mixture(af.Normal([-4.0, 4.0], 0.5), weights=[1.0, 3.0])
    start = af.Mixture(af.Normal([-3.0, 3.0], [1.0, 1.0]))
    mixture, history = fit(start, target.log_prob)
    np.testing.assert_array_equal(mixture.weights, start.weights)
    np.testing.assert_allclose(mixture.components.loc, [-4, 4], atol=0.05)
    assert list(af.parameters(mixture)) == list(af.parameters(start))
    assert history.log_evidence == pytest.approx(0, abs=0.02)


def test_a_conditional_flow_is_fitted_at_one_context():
    def target(x):
        return bowl(x).sum(axis=1)

    flow, history = fit(small(context=3), target, context=[1.0, 0.0, 2.0])
    assert history.log_evidence == pytest.approx(math.log(math.pi / 2), abs=0.01)
    with pytest.raises(ValueError, match="needs a context"):
        fit(flow, target)
    with pytest.raises(ValueError, match="one row"):
        fit(flow, target, context=np.zeros((2, 3)))


def test_steps_are_exact_and_seeds_repeat():
    runs = [fit(af.Normal(), bowl, steps=130, seed=seed)[1] for seed in (0, 0, 1)]
    assert (runs[0].steps, len(runs[0].train), runs[0].stopped) == (130, 2, "epochs")
    assert runs[0] == runs[1] != runs[2]


def test_a_time_limit_ends_the_fit():
    _, history = fit(af.Normal(1.0, 0.6), bowl, time_limit=1e-9)
    assert (history.stopped, history.steps) == ("time_limit", 1)


@pytest.mark.parametrize(
    ("log_density", "options", "error", "message"),
    [
        (af.Normal(), {}, TypeError, "log_prob"),
        (lambda x: x.sum(), {}, ValueError, r"shape \(256,\)"),
        (lambda x: x[:, None], {}, ValueError, r"returned shape \(256, 1\)"),
        (lambda x: [0.0] * len(x), {}, TypeError, "array of the flow's backend"),
        (lambda x: x - np.inf, {}, ValueError, "not finite at any"),
        (lambda x: np.where(x > 0, -np.sqrt(x), x), {}, ValueError, "unused side"),
        (stats.norm.logpdf, {}, TypeError, "cannot be differentiated by numpy"),
        (bowl, {"gradient": lambda x: x[:1]}, ValueError, "gradient must return"),
        (bowl, {"steps": 0}, ValueError, "steps"),
        (bowl, {"draws": 1}, ValueError, "draws"),
    ],
)
def test_mistakes_are_named(log_density, options, error, message):
    with pytest.raises(error, match=message):
        fit(af.Normal(), log_density, **options)
