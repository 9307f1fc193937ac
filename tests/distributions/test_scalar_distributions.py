"""Distributions of single numbers, against SciPy."""

import numpy as np
import pytest
from helpers import host
from scipy import special, stats

import arrayflows as af

LOC, SCALE, DF = np.array([-1.0, 0.5, 2.0]), np.array([0.5, 1.0, 3.0]), [0.5, 3.0, 50.0]
CASES = {
    "Normal": ((LOC, SCALE), stats.norm(LOC, SCALE)),
    "Logistic": ((LOC, SCALE), stats.logistic(LOC, SCALE)),
    "StudentT": ((DF, LOC, SCALE), stats.t(DF, LOC, SCALE)),
    "Uniform": ((LOC, LOC + SCALE), stats.uniform(LOC, SCALE)),
    "LogNormal": ((LOC, SCALE), stats.lognorm(SCALE, scale=np.exp(LOC))),
}
each = pytest.mark.parametrize("name", CASES)


def built(name, backend):
    arguments, oracle = CASES[name]
    return getattr(af, name)(*arguments).to(backend), oracle


@each
def test_densities_match_scipy(name, backend):
    distribution, oracle = built(name, backend)
    points = [-np.inf, -800, -1, -0.5, 0, 0.5, 1.5, 2, 5, 800, np.inf, np.nan]
    x = np.array(points)[:, None]
    assert (distribution.batch_shape, distribution.event_shape) == ((3,), ())
    np.testing.assert_allclose(host(distribution.log_prob(x)), oracle.logpdf(x), 1e-12)


@each
def test_samples_fit_and_carry_their_density(name, backend):
    distribution, oracle = built(name, backend)
    x, density = distribution.sample_and_log_prob(4000, rng=0)
    assert host(distribution.support.contains(x)).all()
    assert stats.kstest(oracle.cdf(host(x)), "uniform").pvalue.min() > 1e-3
    np.testing.assert_allclose(host(density), oracle.logpdf(host(x)), atol=1e-11)


@each
def test_support_matches_scipy(name):
    distribution, oracle = built(name, "numpy")
    assert np.all(distribution.support.low == oracle.support()[0])
    assert np.all(distribution.support.high == oracle.support()[1])


class Extremes:
    """A stream that gives the least and the greatest uniform numbers."""

    def uniform(self, shape, dtype):
        return np.broadcast_to(np.array([[0], [1 - 2**-24]], dtype), shape)


@pytest.mark.parametrize("name", ["Logistic", "StudentT", "Uniform"])
def test_extreme_noise_gives_draws_of_finite_density_and_gradient(name):
    distribution = built(name, "numpy")[0].to(dtype="float32")
    noise = distribution.draw_noise(Extremes(), (2, 3), np.float32)
    assert np.isfinite(
        distribution.log_prob(distribution.from_noise(noise, None))
    ).all()
    _, gradients = af.value_and_grad(lambda d: d.from_noise(noise, None).sum())(
        distribution
    )
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())


def test_student_t_is_accurate_in_float32_for_any_df_and_far_out(backend):
    df = np.array([0.1, 1, 7, 19.9, 20.1, 100, 1e4, 1e8], np.float32)
    x = np.array([0, 1e-3, -1, 3, 100, -1e10, 1e30], np.float32)[:, None]
    density = host(af.StudentT(df).to(backend).log_prob(x))
    assert density.dtype == np.float32
    expected = stats.t.logpdf(x.astype(float), df.astype(float))
    np.testing.assert_allclose(density, expected, rtol=3e-6)


def test_student_t_has_the_gradient_of_its_formula_in_df(backend):
    df, x = np.array([0.5, 19.0, 21.0, 500.0]), np.array([0.0, 2.0, -30.0, 1.0])
    student = af.StudentT(df).to(backend)
    gradient = af.value_and_grad(lambda t: t.log_prob(x).sum())(student)[1]["df.log"]
    slope = special.digamma((df + 1) / 2) - special.digamma(df / 2) - 1 / df
    slope += (df + 1) * x**2 / (df * (df + x**2)) - np.log1p(x**2 / df)
    np.testing.assert_allclose(host(gradient), df * slope / 2, rtol=1e-8)


def test_student_t_draws_are_differentiable_in_df(backend):
    # The variance is df/(df − 2), whose slope in log df is −2·df/(df − 2)².
    variance = af.value_and_grad(lambda t: (t.sample(50_000, rng=0) ** 2).mean())
    value, gradients = variance(af.StudentT(10.0).to(backend))
    assert float(value) == pytest.approx(1.25, rel=0.03)
    assert float(gradients["df.log"]) == pytest.approx(-20 / 64, rel=0.1)


@pytest.mark.parametrize("name", ["Uniform", "LogNormal"])
def test_rows_outside_the_support_leave_other_gradients_alone(name, backend):
    distribution = getattr(af, name)(0.0, 2.0).to(backend)
    first = af.value_and_grad(lambda d, x: d.log_prob(x)[0])
    clean = first(distribution, np.array([0.5, 1.0, 1.0, 1.0, 1.0]))[1]
    dirty = first(distribution, np.array([0.5, -1.0, 0.0, np.nan, np.inf]))[1]
    assert {k: float(g) for k, g in dirty.items()} == {
        k: float(g) for k, g in clean.items()
    }


@each
def test_any_parameter_values_give_a_valid_distribution(name):
    distribution = built(name, "numpy")[0]
    flipped = {path: -3 * x for path, x in af.parameters(distribution).items()}
    distribution = af.with_parameters(distribution, flipped)
    assert np.all(distribution.support.low < distribution.support.high)
    assert np.isfinite(np.median(distribution.log_prob(distribution.sample(9, rng=0))))


def test_uniform_keeps_its_ends_exactly_and_each_may_be_fixed():
    uniform = af.Uniform(0.1, af.Const(3.3))
    assert (uniform.low, uniform.high) == (0.1, 3.3)
    assert uniform.support == af.Interval(0.1, 3.3, closed=True)
    assert list(af.parameters(uniform)) == ["a"]


def test_shapes_give_standard_distributions(backend):
    x = np.array([0.25, 0.75])
    np.testing.assert_allclose(
        host(af.Normal((2,), (2,)).log_prob(x)), stats.norm.logpdf(x)
    )
    np.testing.assert_allclose(host(af.Uniform((2,), (2,)).log_prob(x)), 0)


def test_numbers_mix_with_arrays_of_any_backend(backend):
    uniform = af.Uniform(0.0, backend.asarray(np.array([1.0, 2.0])))
    np.testing.assert_array_equal(host(uniform.low), [0, 0])
    np.testing.assert_allclose(host(uniform.log_prob(1.5)), [-np.inf, -np.log(2)])


def test_a_numpy_distribution_follows_a_jax_key():
    jax = pytest.importorskip("jax")
    assert isinstance(af.Normal(0.0, 1.0).sample(2, rng=jax.random.key(0)), jax.Array)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: af.Normal(0.0, -1.0), "scale must be positive"),
        (lambda: af.LogNormal(0.0, 0.0), "scale must be positive"),
        (lambda: af.StudentT(0.0), "df must be positive"),
        (lambda: af.StudentT(np.inf), "df must be finite"),
        (lambda: af.Uniform(2.0, [3.0, 2.0]), "high - low must be positive"),
        (lambda: af.Uniform(0.0, np.inf), "and finite"),
        (lambda: af.Logistic(LOC, [1.0, 2.0]), r"'loc': \(3,\), 'scale': \(2,\)"),
        (lambda: af.Normal(LOC).log_prob(np.ones(2)), r"x has shape \(2,\).*\(3,\)"),
        (lambda: af.Normal().log_prob(0.0, np.ones(2)), "takes no context"),
        (lambda: af.Normal().sample(-1), "shape must be at least 0"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_intervals_take_arrays_as_ends():
    low = np.array([-np.inf, -np.inf, -np.inf, -7.0, 5.0, 1.0])
    high = np.array([np.inf, -5.0, 5.0, np.inf, np.inf, 1.5])
    interval = af.Interval(low, high)
    assert interval.contains(interval.interior).all()
    ends = zip(low.tolist(), high.tolist(), strict=True)
    assert interval.interior.tolist() == [af.Interval(*pair).interior for pair in ends]
    assert interval == af.Interval(low.copy(), high.copy()) != af.Interval()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: af.Normal(0.0, [1.0, np.nan]), "scale must be positive.*nan"),
        (lambda: af.Mixture([af.Normal()], [np.inf]), "weights must be finite"),
        (lambda: af.Scale(np.nan), "scale must be nonzero.*nan"),
        (lambda: af.TriangularLinear([[np.nan]]), "diagonal of matrix must be nonzero"),
        (lambda: af.Uniform((0, 0), (1, 1)), r"shape of low.*the list \[0, 0\]"),
    ],
)
def test_a_parameter_that_would_quietly_give_nothing_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
