"""Distributions made of others: their densities, and their batch and event axes."""

import numpy as np
import pytest
from helpers import host, perturbed
from numpy.testing import assert_allclose
from scipy import special, stats

import arrayflows as af

RNG = np.random.default_rng(0)
# Equal sizes, so that confusing two axes gives wrong values and no error.
LOC, X = RNG.normal(size=(3, 3)) * 2, RNG.normal(size=(3, 3, 3))
TRIL = np.tril(RNG.normal(size=(2, 4, 4))) / 2 + np.diag([2.0, -2.0, 1.5, 3.0])
WEIGHTS = np.array([0.2, 0.5, 0.3])


def fits(uniforms):
    return stats.kstest(uniforms, "uniform").pvalue.min() > 1e-3


def conditional(seed=0, **options):
    flow = af.RealNVP(2, 1, layers=2, hidden=(4,), dtype="float64", **options)
    return perturbed(flow, 0.3, seed)


# Transformed


@pytest.mark.parametrize(
    ("bijection", "x", "expected"),
    [
        (
            lambda: af.Chain([af.Scale(2.0), af.Shift(1.0)]),
            [-3.5407958, 1.3779684, -0.46724653],
            [-4.189439, -1.6299431, -1.8811872],
        ),
        (
            lambda: af.Exp(),
            [3.2093997, 1.3008136, 2.2286105],
            [-2.7648983, -1.2165103, -2.0414205],
        ),
    ],
)
def test_reference_values_from_tensorflow_probability(bijection, x, expected, backend):
    x = backend.asarray(np.array(x, np.float32))
    density = host(bijection()(af.Normal(0.0, 1.0)).log_prob(x))
    assert density.dtype == np.float32
    assert_allclose(density, expected, rtol=1e-6)


def test_exp_of_a_normal_is_log_normal():
    x, scale = np.array([[-1.0], [0.0], [0.3], [4.0]]), [0.5, 1.0, 2.0]
    expected = stats.lognorm.logpdf(x, scale, scale=np.exp(LOC[0]))
    assert_allclose(af.Exp()(af.Normal(LOC[0], scale)).log_prob(x), expected)
    assert_allclose(af.LogNormal(LOC[0], scale).scale, scale)


def test_triangular_matrices_make_a_batch_of_multivariate_normals(backend):
    base = af.Repeat(af.Normal(0, 1), (4,))
    assert (base.batch_shape, base.event_shape) == ((), (4,))
    transformed = af.TriangularLinear(TRIL)(base).to(backend)
    assert (transformed.batch_shape, transformed.event_shape) == ((2,), (4,))
    x, density = map(host, transformed.sample_and_log_prob(5, rng=0))
    assert x.shape == (5, 2, 4)
    for i, tril in enumerate(TRIL):
        oracle = stats.multivariate_normal(cov=tril @ tril.T)
        assert_allclose(density[:, i], oracle.logpdf(x[:, i]))
    normal = af.MultivariateNormal(np.zeros(4), TRIL).to(backend)
    assert_allclose(host(normal.log_prob(x)), density)


@pytest.mark.parametrize(
    ("scale", "matrix"),
    [
        (lambda: TRIL[0], TRIL[0]),
        (lambda: (4, 4), np.eye(4)),
        (lambda: af.TriangularOperator(TRIL[0]), TRIL[0]),
        (lambda: af.DiagonalOperator(np.diag(TRIL[0])), np.diag(np.diag(TRIL[0]))),
    ],
    ids=["matrix", "shape", "triangular", "diagonal"],
)
def test_multivariate_normal_matches_scipy(scale, matrix):
    loc = np.arange(4.0)
    normal = af.MultivariateNormal(loc, scale())
    x = normal.sample(2000, rng=0)
    assert fits(stats.norm.cdf(np.linalg.solve(matrix, (x - loc).T).T))
    oracle = stats.multivariate_normal(loc, matrix @ matrix.T)
    assert_allclose(normal.log_prob(x), oracle.logpdf(x))
    assert_allclose(normal.loc, loc)


def test_nested_transforms_absorb_the_batch_axes_that_they_mix(backend):
    inner = af.Scale(np.array([1.0, -2.0, 3.0]))(af.Normal(LOC, 1.0))
    outer = af.Shift(1.0)(af.Permute([2, 0, 1])(inner)).to(backend)
    assert (inner.batch_shape, outer.batch_shape, outer.event_shape) == (
        (3, 3),
        (3,),
        (3,),
    )
    oracle = stats.norm((LOC * [1, -2, 3] + 1)[:, [2, 0, 1]], [3, 1, 2])
    assert_allclose(host(outer.log_prob(X)), oracle.logpdf(X).sum(-1))
    x, density = map(host, outer.sample_and_log_prob(3, rng=0))
    assert_allclose(density, oracle.logpdf(x).sum(-1))


def test_a_bijections_batch_gets_independent_draws_from_a_smaller_base():
    shifted = af.Shift(LOC)(af.Repeat(af.Normal(0.0, 1.0), 3))
    assert (shifted.batch_shape, shifted.event_shape) == ((3,), (3,))
    noise = (shifted.sample(2000, rng=0) - LOC).reshape(2000, 9)
    assert_allclose(np.cov(noise.T), np.eye(9), atol=0.1)


def test_a_shared_scale_counts_once_for_each_entry():
    image = af.Scale(np.full(3, 2.0))(af.Repeat(af.Uniform(0.0, 1.0), (4, 4, 3)))
    assert_allclose(image.log_prob(np.ones((4, 4, 3))), -48 * np.log(2))


def test_bijections_may_change_the_event_shape():
    normal = af.Normal(LOC, 1.0)
    flat = af.Reshape((3, 3), (9,))(normal)
    assert (flat.batch_shape, flat.event_shape) == ((), (9,))
    expected = stats.norm.logpdf(X, LOC)
    assert_allclose(flat.log_prob(X.reshape(3, 9)), expected.sum((1, 2)))
    columns = af.Reshape((3,), (3, 1))(normal)
    assert (columns.batch_shape, columns.event_shape) == ((3,), (3, 1))
    x, density = columns.sample_and_log_prob(3, rng=0)
    assert_allclose(density, stats.norm.logpdf(x[..., 0], LOC).sum(-1))


def test_support_is_the_image_of_the_bases():
    support = af.Affine(1.0, -2.0)(af.Uniform(0.0, 3.0)).support
    assert (support.low, support.high) == (-5, 1)
    support = af.Shift(2.0)(af.LogNormal(0.0, 1.0)).support
    assert (support.low, support.high) == (2, np.inf)


# Independent and Repeat


def test_independent_sums_the_last_batch_axes(backend):
    rows = af.Independent(af.Normal(LOC, 1.0), 1).to(backend)
    assert_allclose(host(rows.log_prob(X)), stats.norm.logpdf(X, LOC).sum(-1))
    x, density = map(host, rows.sample_and_log_prob(3, rng=0))
    assert_allclose(density, stats.norm.logpdf(x, LOC).sum(-1))


def test_repeat_keeps_the_batch_in_front_of_the_repeats(backend):
    base = af.Independent(af.Uniform(LOC, LOC + np.array([[1], [2], [3]])), 1)
    repeated = af.Repeat(base, 3).to(backend)
    assert (repeated.batch_shape, repeated.event_shape) == ((3,), (3, 3))
    x, density = repeated.sample_and_log_prob(500, rng=0)
    assert fits((host(x) - LOC[:, None])[..., 1, 2] / [1, 2, 3])
    assert host(repeated.support.contains(x)).all()
    expected = np.broadcast_to(-9 * np.log([1, 2, 3]), (500, 3))
    assert_allclose(host(density), expected, atol=1e-12)
    assert_allclose(host(repeated.log_prob(x)), expected, atol=1e-12)


# Mixture


@pytest.mark.parametrize("batched", [True, False])
def test_a_mixture_matches_the_weighted_sum(batched, backend):
    parts = af.Normal(LOC, 0.5) if batched else [af.Normal(loc, 0.5) for loc in LOC.T]
    mixture = af.Mixture(parts, 10 * WEIGHTS).to(backend)
    assert (mixture.batch_shape, mixture.event_shape) == ((3,), ())
    x, density = map(host, mixture.sample_and_log_prob(4000, rng=0))
    oracle = stats.norm(LOC, 0.5)
    assert fits(oracle.cdf(x[..., None]) @ WEIGHTS)
    assert_allclose(density, np.log(oracle.pdf(x[..., None]) @ WEIGHTS))


def test_a_mixture_of_vectors_keeps_each_draw_whole_and_weights_may_be_batched():
    centres = np.array([[-50.0, -50.0], [50.0, 50.0]])
    parts = af.MultivariateNormal(centres, np.eye(2))
    mixture = af.Mixture(parts, [[0.9, 0.1], [0.3, 0.7]])
    assert (mixture.batch_shape, mixture.event_shape) == ((2,), (2,))
    positive = mixture.sample(4000, rng=0) > 0
    assert np.all(positive[..., 0] == positive[..., 1])
    assert_allclose(positive[..., 0].mean(0), [0.1, 0.7], atol=0.025)
    assert_allclose(
        mixture.log_prob(centres[1]), np.log([0.1, 0.7]) - np.log(2 * np.pi)
    )


def test_components_may_differ_in_noise_and_nest():
    inner = af.Mixture(af.StudentT([2.0, 5.0], [-3.0, 3.0]))
    mixture = af.Repeat(af.Mixture([inner, af.Uniform([0.0, 5.0], 6.0)], (1, 3)), 2)
    x = mixture.sample(4000, rng=0)
    low = np.array([[0.0], [5.0]])
    heavy = stats.t.cdf(x, 2, -3) / 8 + stats.t.cdf(x, 5, 3) / 8
    assert fits(heavy + 0.75 * stats.uniform.cdf(x, low, 6 - low))


def test_a_mixture_has_finite_gradients_outside_some_or_all_supports(backend):
    mixture = af.Mixture([af.Uniform(-2.0, -1.0), af.LogNormal(0.0, 1.0)]).to(backend)
    x = np.array([-1.5, 1.0, -0.5, np.nan])
    expected = [np.log(0.5), np.log(0.5 / np.sqrt(2 * np.pi)), -np.inf, np.nan]
    assert_allclose(host(mixture.log_prob(x)), expected)
    gradients = af.value_and_grad(lambda m: m.log_prob(x)[0])(mixture)[1]
    assert all(np.isfinite(host(gradient)).all() for gradient in gradients.values())
    assert_allclose(host(gradients["relative_weights.log"]), [0.5, -0.5])
    assert (float(mixture.support.low), float(mixture.support.high)) == (-2, np.inf)


def test_weights_stay_normalised_however_far_they_are_trained():
    mixture = af.Mixture(af.Uniform([0.0, 2.0], [1.0, 3.0]))
    mixture = af.with_parameters(mixture, {"relative_weights.log": [-900.0, 900.0]})
    assert mixture.weights.tolist() == [0, 1]
    assert_allclose(mixture.log_prob([0.5, 2.5]), [-1800, 0])
    assert mixture.support == af.Interval(0.0, 3.0, closed=True)
    fixed = af.Mixture(af.Normal([0.0, 1.0]), af.Const([1.0, 3.0]))
    assert list(af.parameters(fixed)) == ["components.loc", "components.scale.log"]
    assert_allclose(fixed.weights, [0.25, 0.75])


def test_an_ensemble_averages_its_flows_in_their_own_type(backend):
    flows = [conditional(seed).to(dtype="float32") for seed in (0, 1)]
    ensemble, context = af.Mixture(flows), LOC[:, :1]
    x, density = map(host, ensemble.sample_and_log_prob(2, context, rng=0))
    assert x.shape == (2, 3, 2)
    assert (
        x.dtype == host(ensemble.log_prob(x.astype(float), context)).dtype == np.float32
    )
    each = [flow.to("numpy").log_prob(x, context) for flow in flows]
    assert_allclose(density, special.logsumexp(each, axis=0) - np.log(2), rtol=1e-5)


# Context, and the ends of the range of shapes


def test_each_member_of_a_batch_gets_its_own_context():
    flow, context, x = conditional(backend="numpy"), LOC[:, :1], X[..., :2]
    batch = af.Shift(LOC[:, :2])(flow)
    assert batch.batch_shape == (3,)
    # rows[i, j, k] is the density of x[i, j] under member k with context i.
    rows = flow.log_prob(x[:, :, None] - LOC[:, :2], context[:, None, None])
    members = np.einsum("ijj->ij", rows)
    assert_allclose(af.Independent(batch, 1).log_prob(x, context), members.sum(1))
    assert_allclose(af.Repeat(batch, 3).log_prob(x, context), np.einsum("iji->i", rows))
    mixed = special.logsumexp(rows[:, 0], axis=-1) - np.log(3)
    assert_allclose(af.Mixture(batch).log_prob(x[:, 0], context), mixed)
    flat = af.Reshape((3, 2), (6,))(batch)
    assert_allclose(flat.log_prob(x.reshape(3, 6), context), members.sum(1))
    for compound in (
        af.Independent(batch),
        af.Repeat(batch, 3),
        af.Mixture(batch),
        flat,
    ):
        draws, density = compound.sample_and_log_prob(3, context, rng=0)
        assert_allclose(compound.log_prob(draws, context), density)
        assert_allclose(compound.sample(3, context, rng=0), draws)


def test_a_bad_context_spoils_only_its_own_draws(backend):
    flow, context = conditional(), np.array([[0.5], [np.nan], [np.inf]])
    x, density = map(host, flow.sample_and_log_prob((), context, rng=0))
    assert np.isnan(x).tolist() == [[False] * 2, [True] * 2, [True] * 2]
    assert np.isnan(density).tolist() == [False, True, True]
    first = af.value_and_grad(lambda f: f.sample((), context, rng=0)[0, 0])
    assert all(
        np.isfinite(host(gradient)).all() for gradient in first(flow)[1].values()
    )


BASES = {
    "Normal": lambda: af.Normal(1.0, 2.0),
    "Uniform": lambda: af.Uniform(-1.0, 4.0),
    "StudentT": lambda: af.StudentT(3.0),
    "Logistic": lambda: af.Logistic(LOC[0], 1.0),
    "LogNormal": lambda: af.LogNormal(0.0, 1.0),
    "MultivariateNormal": lambda: af.MultivariateNormal(LOC[0], TRIL[0, :3, :3]),
    "Mixture": lambda: af.Mixture(af.Normal([-1.0, 1.0])),
    "Mixture of rows": lambda: af.Mixture(af.Independent(af.Normal(LOC), 1)),
    "Repeat": lambda: af.Repeat(af.Logistic(), 3),
    "Transformed": lambda: af.NICE(3, layers=1, hidden=(2,)),
}


@pytest.mark.parametrize("name", BASES)
def test_any_distribution_is_a_base(name):
    base, x = BASES[name](), X[0]
    flow = af.NSF(3, base=base, layers=2, hidden=(4,), bins=2, dtype="float64")
    assert (flow.batch_shape, flow.event_shape) == ((), (3,))
    expected = base.to(dtype="float64").log_prob(x).reshape(3, -1).sum(-1)
    assert_allclose(flow.log_prob(x), expected, rtol=1e-10)
    flow = perturbed(flow)
    draws, density = flow.sample_and_log_prob(3, rng=0)
    assert_allclose(flow.log_prob(draws), density)


@pytest.mark.parametrize("name", BASES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 1)])
def test_one_point_and_empty_batches(name, shape):
    distribution = BASES[name]()
    x, density = distribution.sample_and_log_prob(shape, rng=0)
    assert x.shape == shape + distribution.batch_shape + distribution.event_shape
    assert density.shape == shape + distribution.batch_shape
    assert_allclose(distribution.log_prob(x), density, rtol=1e-6, strict=True)


def test_fit_trains_weights_and_degrees_of_freedom():
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, (4000, 1)) + rng.choice([-8, 8], (4000, 1), p=[0.2, 0.8])
    start = af.Repeat(af.Mixture(af.StudentT(10.0, [-6.0, 6.0])), 1)
    options = {"epochs": 30, "batch_size": 500, "validation": 0, "progress": False}
    fitted = af.fit(start, x, learning_rate=0.1, **options)[0].base
    assert_allclose(fitted.weights, [0.2, 0.8], atol=0.02)
    assert_allclose(fitted.components.df, 3, atol=0.5)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: af.Mixture([]), ValueError, "one or more"),
        (lambda: af.Mixture(af.Normal()), ValueError, r"batch shape \(\)"),
        (lambda: af.Mixture([af.Normal(), 1.0]), TypeError, r"components\[1\]"),
        (
            lambda: af.Mixture([af.Normal(), af.NICE(2)]),
            ValueError,
            r"\[\(\), \(2,\)\]",
        ),
        (
            lambda: af.Mixture(af.Normal(LOC), [1, 2]),
            ValueError,
            r"\(\.\.\., 3\).*\(2,\)",
        ),
        (
            lambda: af.Mixture(af.Normal(LOC), [1, 2, -1]),
            ValueError,
            "must be positive",
        ),
        (lambda: af.Mixture([af.NICE(2, 1), af.NICE(2, 3)]), ValueError, "widths"),
        (lambda: af.Independent(af.Normal(LOC), 3), ValueError, "at most 2"),
        (lambda: af.Repeat(af.Shift(), 3), TypeError, "base must be a Distribution"),
        (lambda: af.Repeat(af.Normal(), 2.5), TypeError, "shape must be"),
        (lambda: af.Transformed(af.Normal(), np.exp), TypeError, "must be a Bijection"),
        (
            lambda: af.Shift(LOC)(af.Repeat(af.Normal(), 1)),
            ValueError,
            "events of shape",
        ),
        (
            lambda: af.Repeat(af.Normal(), 2).log_prob(X),
            ValueError,
            r"event shape \(2,\)",
        ),
        (lambda: af.MultivariateNormal(LOC[0], TRIL), ValueError, r"\(3,\)"),
        (lambda: af.MultivariateNormal(0.0, np.ones((2, 2))), ValueError, "zero above"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
