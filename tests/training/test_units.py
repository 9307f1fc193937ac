"""Distributions assembled by hand reach the maximum likelihood in any units."""

import tracemalloc

import numpy as np
import pytest
from helpers import host
from scipy import stats
from small import small_flow, table, weights_of

import arrayflows as af
from arrayflows.training import units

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
    "fixed shifts": lambda: af.Mixture(
        [af.Shift(af.Const(at))(af.Normal()) for at in (-1.0, 1.0)]
    ),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_a_mixture_finds_both_modes(name):
    low, high = 990 + 3 * noise()[:250], 1010 + 2 * noise()[250:]
    x = np.concatenate([low, high])
    each = [stats.norm(part.mean(), part.std()).pdf(x) for part in (low, high)]
    best = np.log(np.mean(each, axis=0)).mean()
    assert score(fit(MIXTURES[name](), x), x) == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize("scale", [1.0, 10.0])
def test_data_outside_one_components_support(scale):
    x = 100 * noise()
    fitted = fit(af.Mixture([af.LogNormal(), af.Normal(0.0, scale)]), x)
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


@pytest.mark.parametrize("shift", [1.5, 1000])
def test_a_ready_made_flow_keeps_to_its_own_rule(shift):
    fitted, x = fit(small_flow(), table(), epochs=2), table() + shift
    for start in small_flow(), small_flow(base=af.StudentT(4.0)), fitted:
        as_they_stand = fit(start, x, epochs=2, learning_rate=0.003)
        assert (weights_of(fit(start, x, epochs=2)) == weights_of(as_they_stand)).all()


def test_an_image_flow_is_not_searched_for_ends(monkeypatch):
    monkeypatch.delattr(units, "ends_of")
    images = np.random.default_rng(0).integers(0, 256, (4, 4, 4, 1), dtype=np.uint8)
    fit(af.Glow((4, 4, 1), scales=1, steps=1, hidden=4), images, epochs=1)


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


def test_a_fixed_layer_runs_on_the_flows_backend(backend):
    class Sinh(af.ScalarBijection):
        def transform(self, x):
            return backend.xp.sinh(x)

        def untransform(self, y):
            return backend.xp.asinh(y)

        def log_derivative(self, x, y):
            return backend.xp.log(backend.xp.cosh(x))

    z = 12 + 0.5 * noise()
    fitted = fit(Sinh()(af.Normal()).to(backend), np.sinh(z)).base
    assert float(fitted.loc) == pytest.approx(z.mean(), abs=0.005)


def test_a_last_function_gets_its_backends_arrays_and_the_context(backend):
    last = af.Coupling([True, False], lambda _, c: af.Shift(backend.xp.tanh(c)))
    z, context = noise(2), np.linspace(-3, 3, 500)[:, None]
    start = last(af.Normal((2,), (2,))).to(backend)
    x = z + [0, 1] * np.tanh(context)
    _, history = af.fit(
        start, x, context=context, epochs=1, validation=0, progress=False
    )
    expected = -stats.norm.logpdf(z).sum() / len(z)
    assert history.train[0] == pytest.approx(expected, abs=1e-3)


def test_outside_weights_are_refused_before_they_are_called():
    class Network(af.Module):
        weight: np.ndarray

        def __call__(self, x):
            raise AssertionError

    class Through(af.ScalarBijection):
        function: object

        def untransform(self, y):
            return self.function(y)

    network = Network(np.ones(1))
    with pytest.raises(TypeError, match="uses a Network"):
        fit(Through(lambda y: network(y))(af.Normal()), noise())


@pytest.mark.parametrize("x", [5 + noise(), 0.1 * noise()[:3]], ids=["far", "few"])
def test_the_given_weights_compete_with_the_moved_ones(x):
    fitted = fit(af.Normal(), x, validation=noise())
    assert score(fitted, noise()) >= stats.norm.logpdf(noise()).mean() - 1e-12


@pytest.mark.parametrize("start", [1.0, 90.0])
def test_a_positive_location(start):
    x = 100 + 5 * noise()
    fitted = fit(af.Normal(af.positive_parameter(start), 5.0), x)
    assert fitted.loc == pytest.approx(x.mean(), abs=0.05)


def test_a_positive_location_is_not_moved_below_zero():
    x = -100 + noise()
    fitted = fit(af.Normal(af.positive_parameter(1.0)), x, epochs=1)
    assert fitted.loc == pytest.approx(1, abs=0.006)


def test_components_move_in_their_own_spaces():
    x = np.exp(10 + 0.1 * noise())
    start = af.Mixture([af.LogNormal(), af.Normal()])
    logarithmic, plain = fit(start, x, epochs=1).components
    assert logarithmic.loc == pytest.approx(np.log(x).mean(), abs=0.02)
    assert plain.loc == pytest.approx(x.mean(), abs=0.2 * x.std())


def over(layer, width):
    return layer(af.Normal(af.Const(0.0), af.Const(width)))


def with_outliers(every):
    return 0.5 + np.where(np.arange(500) % every == 1, 30, 1e-4) * noise()


NORMAL_FITS = {
    "scale over a narrow base": (over(af.Scale(1.0), 0.01), 0.015 * noise()),
    "affine over a narrow base": (over(af.Affine(0.0, 1.0), 1e-3), 1.5e-3 * noise()),
    "scale undone by the base": (over(af.Affine(0.0, 1e-3), 1e3), 0.5 + noise()),
    "outliers": (af.Normal(), with_outliers(100)),
    "one outlier": (af.Normal(), with_outliers(500)),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", NORMAL_FITS)
def test_data_does_not_set_the_steps_of_a_start_that_stays(name, seed):
    start, x = NORMAL_FITS[name]
    best = stats.norm(x.mean(), x.std()).logpdf(x).mean()
    assert score(fit(start, x, seed=seed), x) == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize("gap", [1e4, 1e6])
def test_distant_components_step_in_their_own_widths(gap):
    low, high = noise()[:250], gap + noise()[250:]
    x = np.concatenate([low, high])
    each = [stats.norm(part.mean(), part.std()).pdf(x) for part in (low, high)]
    fitted = fit(af.Mixture(af.Normal([0.5, gap - 0.5], [2.0, 2.0])), x)
    best = np.log(np.mean(each, axis=0)).mean()
    assert score(fitted, x) == pytest.approx(best, abs=2e-3)


def test_a_shared_location_suits_its_narrowest_column():
    x = 1 + [1, 1e4] * noise(2)
    fitted = fit(af.Normal(0.0, [1.0, 1000.0]), x)
    assert fitted.loc == pytest.approx(x[:, 0].mean(), abs=0.01)
    np.testing.assert_allclose(fitted.scale, x.std(axis=0), rtol=0.01)


def test_a_subclass_is_moved_only_if_it_keeps_the_mathematics():
    class Wide(af.Normal):
        def __init__(self):
            super().__init__(0.0, 2.0)

    class Mirrored(af.Normal):
        def log_density(self, x, context):
            return super().log_density(-x, context)

    x = 100 + 1e3 * noise()
    assert fit(Wide(), x).loc == pytest.approx(x.mean(), abs=10)
    np.testing.assert_allclose(weights_of(fit(Mirrored(), x, epochs=1)), 0, atol=0.006)


@pytest.mark.parametrize("rates", [(None, 0.003), (0.003, None)])
def test_a_checkpoint_knows_whether_its_fit_was_in_units(tmp_path, rates):
    x, saved = 100 + 5 * noise(), {"epochs": 2, "checkpoint": tmp_path / "checkpoint"}
    fit(af.Normal(), x, learning_rate=rates[0], **saved)
    with pytest.raises(ValueError, match="different settings"):
        fit(af.Normal(), x, learning_rate=rates[1], **saved)


@pytest.mark.parametrize(
    "build",
    [
        lambda: af.Normal(np.zeros(2), 100.0),
        lambda: af.Transformed(
            standard(2),
            af.Chain([af.Coupling([True, False], af.Shift), af.Affine((2,), (2,))]),
        ),
        lambda: af.RealNVP(2, layers=1, hidden=(4,)),
    ],
    ids=["at the edge of a move", "with a function", "ready-made"],
)
def test_a_checkpoint_keeps_its_units_when_rows_are_reshuffled(
    backend, tmp_path, build
):
    x = 100 + 100 * noise(2)

    def resumed(seed):
        parts = np.array_split(np.random.default_rng(seed).permutation(x), 5)
        saved = {"epochs": 3, "batch_size": 100, "checkpoint": tmp_path / "checkpoint"}
        return host(fit(build().to(backend), lambda: iter(parts), **saved).log_prob(x))

    first = resumed(0)
    for seed in range(1, 4):
        np.testing.assert_array_equal(resumed(seed), first)


def test_a_fit_in_units_resumes_and_saves(tmp_path):
    x, saved = 100 + 5 * noise(), {"epochs": 20, "checkpoint": tmp_path / "checkpoint"}
    fit(af.Normal(), x, time_limit=1e-9, **saved)
    af.save(fit(af.Normal(), x, **saved), tmp_path / "normal")
    expected = fit(af.Normal(), x, epochs=20)
    assert (weights_of(af.load(tmp_path / "normal")) == weights_of(expected)).all()
