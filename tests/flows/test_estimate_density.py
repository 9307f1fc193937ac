"""estimate_density: units, precision and names."""

import numpy as np
import pytest
from helpers import host
from scipy import stats

import arrayflows as af

MEAN, SPREAD = np.array([1.7e9, 0.0]), np.array([100.0, 1e-10])


def normal(rows=300, columns=2, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


@pytest.fixture(scope="module")
def timestamps():
    x = MEAN + SPREAD * normal()
    return af.estimate_density(x, backend="numpy", progress=False)


def test_it_fits_on_the_backend_of_its_data_and_in_its_units(backend):
    x = backend.asarray(MEAN + SPREAD * normal())
    with af.use_backend("numpy"):
        flow = af.estimate_density(x, progress=False)
    test = MEAN + SPREAD * normal(512, seed=1)
    density = flow.log_prob(test)
    assert af.get_backend(density) is backend
    truth = stats.norm.logpdf(test, MEAN, SPREAD).sum(axis=1).mean()
    assert host(density).mean() == pytest.approx(truth, abs=0.1)
    assert {host(x).dtype.name for x in af.parameters(flow).values()} == {"float32"}


def test_scales_make_no_difference(timestamps):
    plain = af.estimate_density(normal(), progress=False)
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
    single = af.estimate_density(normal(20).astype(np.float32), progress=False)
    assert single.sample(1, rng=0).dtype == np.float32


def test_the_density_is_normalised(timestamps):
    axis = np.linspace(-8, 8, 300)
    grid = MEAN + SPREAD * np.stack(np.meshgrid(axis, axis), axis=-1)
    cell = SPREAD.prod() * (axis[1] - axis[0]) ** 2
    assert np.exp(timestamps.log_prob(grid)).sum() * cell == pytest.approx(1, abs=2e-3)


def test_narrowing_is_refused_only_where_it_loses_the_spread(timestamps, tmp_path):
    af.save(timestamps, tmp_path / "flow")
    with pytest.raises(ValueError, match=r"Column 0.*lose its spread"):
        timestamps.to(dtype="float32")
    with pytest.raises(ValueError, match="lose its spread"):
        af.load(tmp_path / "flow", dtype="float32")
    mild = af.estimate_density(2000 + normal(20), progress=False)
    x = 2000 + normal(5, seed=1)
    narrowed = mild.to(dtype="float32").log_prob(x)
    np.testing.assert_allclose(narrowed, mild.log_prob(x), atol=0.01)


def test_jax_without_double_precision_refuses_such_a_column(timestamps):
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            timestamps.to("jax")
        with pytest.raises(ValueError, match="jax_enable_x64"):
            af.estimate_density(MEAN + SPREAD * normal(), backend="jax")


def test_the_context_is_standardised_and_matched_by_name():
    pd = pytest.importorskip("pandas")
    cause, noise = normal(600).T
    table = pd.DataFrame({"y": cause + 0.2 * noise, "t": 1.7e9 + 100 * cause, "k": 5e9})
    flow = af.estimate_density(table[["y"]], context=table[["t", "k"]], progress=False)
    assert (flow.columns, flow.context_columns) == (("y",), ("t", "k"))
    draws = flow.sample(2000, {"k": 5e9, "t": 1.7e9 + 100}, rng=0)
    assert draws.mean() == pytest.approx(1, abs=0.15)
    assert draws.std() < 0.4


def test_weights_move_the_density():
    x = normal(1000, 1)[:, 0]
    flow = af.estimate_density(x, weights=np.exp(x / 2), progress=False)
    assert flow.sample(4000, rng=0).mean() == pytest.approx(0.5, abs=0.15)


def test_it_reads_batches():
    x = 50 + normal(400)
    flow = af.estimate_density(np.split(x, 4), progress=False)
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
        af.estimate_density(x)
