"""estimate_density: units, precision and names."""

import numpy as np
import pytest
from brief import estimate
from helpers import host
from scipy import stats

import arrayflows as af

MEAN, SPREAD = np.array([1.7e9, 0.0]), np.array([100.0, 1e-10])


def normal(rows=300, columns=2, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


@pytest.fixture(scope="module")
def timestamps():
    x = MEAN + SPREAD * normal()
    return estimate(x, backend="numpy")


def test_it_fits_on_the_backend_of_its_data_and_in_its_units(backend):
    x = backend.asarray(MEAN + SPREAD * normal())
    with af.use_backend("numpy"):
        flow = estimate(x)
    test = MEAN + SPREAD * normal(512, seed=1)
    density = flow.log_prob(test)
    assert af.get_backend(density) is backend
    truth = stats.norm.logpdf(test, MEAN, SPREAD).sum(axis=1).mean()
    assert host(density).mean() == pytest.approx(truth, abs=0.1)
    assert {host(x).dtype.name for x in af.parameters(flow).values()} == {"float32"}


def test_scales_make_no_difference(timestamps):
    plain = estimate(normal())
    z = normal(50, seed=1)
    expected = plain.log_prob(z) - np.log(SPREAD).sum()
    np.testing.assert_allclose(
        timestamps.log_prob(MEAN + SPREAD * z), expected, atol=0.02
    )


def test_samples_keep_the_precision_of_the_data(timestamps):
    x, density = timestamps.sample_and_log_prob(2000, rng=0)
    assert x.dtype == np.float64
    assert len(np.unique(x[:, 0])) > 1990
    np.testing.assert_allclose(x.std(axis=0), SPREAD, rtol=0.15)
    np.testing.assert_allclose(timestamps.log_prob(x), density, atol=1e-3)
    single = estimate(normal(20).astype(np.float32))
    assert single.sample(1, rng=0).dtype == np.float32


def test_the_density_is_normalised(timestamps):
    axis = np.linspace(-8, 8, 300)
    grid = MEAN + SPREAD * np.stack(np.meshgrid(axis, axis), axis=-1)
    cell = SPREAD.prod() * (axis[1] - axis[0]) ** 2
    assert np.exp(timestamps.log_prob(grid)).sum() * cell == pytest.approx(1, abs=2e-3)


def test_narrowing_is_refused_only_where_it_loses_the_spread(timestamps, tmp_path):
    af.save(timestamps, tmp_path / "flow")
    with pytest.raises(ValueError, match=r"1.7e\+09 ± .*lose its spread"):
        timestamps.to(dtype="float32")
    with pytest.raises(ValueError, match="lose its spread"):
        af.load(tmp_path / "flow", dtype="float32")
    mild = estimate(2000 + normal(20))
    x = 2000 + normal(5, seed=1)
    narrowed = mild.to(dtype="float32").log_prob(x)
    np.testing.assert_allclose(narrowed, mild.log_prob(x), atol=0.01)


def test_jax_without_double_precision_refuses_such_a_column(timestamps):
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            timestamps.to("jax")
        with pytest.raises(ValueError, match="jax_enable_x64"):
            estimate(MEAN + SPREAD * normal(), backend="jax")


def test_the_context_is_standardised_and_matched_by_name():
    pd = pytest.importorskip("pandas")
    cause, noise = normal(600).T
    table = pd.DataFrame({"y": cause + 0.2 * noise, "t": 1.7e9 + 100 * cause, "k": 5e9})
    flow = estimate(table[["y"]], context=table[["t", "k"]])
    assert (flow.columns, flow.context_columns) == (("y",), ("t", "k"))
    draws = flow.sample(2000, {"k": 5e9, "t": 1.7e9 + 100}, rng=0)
    assert draws.mean() == pytest.approx(1, abs=0.15)
    assert draws.std() < 0.4


def test_it_reads_batches():
    x = 50 + normal(400)
    flow = estimate(np.split(x, 4))
    np.testing.assert_allclose(flow.sample(2000, rng=0).mean(axis=0), 50, atol=0.25)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (normal(5), "too few rows: 5"),
        (normal() * [1, 0], "constant column 1"),
        (normal() * [1, np.nan], "row 0, column 1"),
        (np.ones((20, 2, 2)), r"shape \(20, 2, 2\)"),
    ],
)
def test_bad_tables_are_refused(x, message):
    with pytest.raises(ValueError, match=message):
        estimate(x)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bounds": {1: (0, None)}}, ValueError, "from 0.0 to inf.*row 0, column 1"),
        ({"periodic": {0: (-1, 1)}}, ValueError, "from -1.0 to 1.0.*column 0"),
        ({"bounds": {2: (0, 1)}}, ValueError, "position from 0 to 1, not 2"),
        ({"bounds": {"a": (0, 1)}}, ValueError, "position from 0 to 1, not 'a'"),
        ({"bounds": {1: (-9, 9), -1: (-9, 9)}}, ValueError, "column 1 twice"),
        ({"bounds": [(0, 1), (0, 1)]}, TypeError, "bounds must map columns"),
        ({"bounds": {0: 1}}, TypeError, r"bounds\[0\] must be \(low, high\)"),
        ({"bounds": {0: (1, 0)}}, ValueError, "low below high"),
        ({"periodic": {0: (0, None)}}, ValueError, "two finite ends"),
        ({"bounds": {0: (-9, 9)}, "periodic": {0: (-9, 9)}}, ValueError, "both name"),
        ({"ensemble": 0}, ValueError, "ensemble must be at least 1"),
        ({"epochs": 0}, ValueError, "epochs must be at least 1"),
        ({"time_limit": -1}, ValueError, "time_limit must be positive"),
        ({"weights": -np.ones(300)}, ValueError, "not negative.*row 0"),
        ({"context": np.ones(7)}, ValueError, "context has 7 rows"),
        ({"embedding": af.MLP(2, 2)}, ValueError, "there is none"),
        ({"context": normal(), "embedding": np.tanh}, TypeError, "callable af.Module"),
        ({"context": normal(), "embedding": af.MLP(3, 2)}, ValueError, "of width 2"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        estimate(normal(), **options)


def test_every_form_of_a_table_gives_the_same_flow():
    x = np.random.default_rng(0).poisson(20, size=(60, 2))
    locked = x.astype(float)
    locked.flags.writeable = False
    expected = estimate(x.astype(float), epochs=2).log_prob(x)
    for form in (x, x.tolist(), np.asfortranarray(x), x[::-1].copy()[::-1], locked):
        np.testing.assert_array_equal(estimate(form, epochs=2).log_prob(form), expected)


def test_an_ensemble_is_an_equal_mixture_that_matches_names(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(np.exp(normal()) * [1, 100], columns=["a", "b"])
    fitted = estimate(frame, bounds={"b": (0, None)}, ensemble=2)
    af.save(fitted, tmp_path / "flow")
    mixture = af.load(tmp_path / "flow")
    first, second = [flow.log_prob(frame) for flow in mixture.components]
    assert isinstance(mixture, af.Mixture)
    assert not np.allclose(first, second)
    expected = np.logaddexp(first, second) - np.log(2)
    np.testing.assert_allclose(mixture.log_prob(frame[["b", "a"]]), expected, atol=1e-5)
    assert mixture.sample(1000, rng=0)[:, 1].min() >= 0


def test_repeated_rows_are_not_memorised():
    """A chain that sticks repeats its rows, which must not serve to validate."""
    x, test = np.repeat(normal(100, 4), 10, axis=0), normal(2000, 4, seed=1)
    truth = stats.norm.logpdf(test).sum(axis=1).mean()
    assert af.estimate_density(x, progress=False).log_prob(test).mean() > truth - 0.3


def test_a_small_table_is_learned_to_the_last_row(monkeypatch):
    """The first fit leaves rows out to validate on, and the second takes them all."""
    lengths = []

    def fit(flow, x, **options):
        lengths.append(len(x))
        return af.fit(flow, x, **options)

    monkeypatch.setattr("arrayflows.estimation.estimator.fit", fit)
    estimate(np.exp(normal()))
    assert lengths == [270, 300]
