"""With its own settings, estimate_density comes within 0.1 nats of known densities."""

import numpy as np
import pytest
from scipy import integrate, stats

import arrayflows as af

ROWS = 2000


def estimate(x, **options):
    return af.estimate_density(x, backend="numpy", progress=False, **options)


def draws(columns, rows, seed):
    rng = np.random.default_rng(seed)
    return np.stack([column.rvs(rows, random_state=rng) for column in columns], axis=1)


def gap(flow, columns):
    """The Kullback–Leibler divergence from independent columns."""
    x = draws(columns, 5000, seed=1)
    truth = sum(column.logpdf(each) for column, each in zip(columns, x.T, strict=True))
    return np.mean(truth - flow.log_prob(x))


def mass(flow, *axes):
    density = np.exp(
        flow.log_prob(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))
    )
    for axis in axes[::-1]:
        density = integrate.trapezoid(density, axis)
    return density


def test_bounds():
    columns = [stats.uniform(2, 3), stats.expon(0, 10)]
    x = draws(columns, ROWS, 0)
    x[:3] = [[2, 1], [5, 1], [3, 0]]
    flow = estimate(x, bounds={0: (2, 5), 1: (0, None)})
    assert abs(gap(flow, columns)) < 0.1
    for column, end in [(0, 2), (0, 5), (1, 0)]:
        edge = draws(columns, 500, 2)
        edge[:, column] = end
        truth = -np.log(30) - edge[:, 1] / 10
        assert abs(np.mean(truth - flow.log_prob(edge))) < 1
    beyond = [[np.nextafter(2, 0), 1], [np.nextafter(5, 6), 1], [3, -1e-300]]
    assert np.all(flow.log_prob(beyond) == -np.inf)
    assert flow.support.contains(flow.sample(20_000, rng=0)).all()
    # The density may change quickly next to a bound, so the points crowd there.
    crowded = 2 + 3 * stats.logistic.cdf(np.linspace(-20, 20, 500))
    total = mass(flow, crowded, np.geomspace(1e-8, 300, 500))
    assert total == pytest.approx(1, abs=3e-3)


def test_an_upper_bound_where_the_density_is_infinite():
    column = stats.weibull_max(0.5)
    flow = estimate(draws([column], ROWS, 0), bounds={0: (None, 0)})
    assert abs(gap(flow, [column])) < 0.1


def test_an_angle_whose_mode_is_on_the_seam_and_a_column_that_follows_it():
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        angle = rng.vonmises(0, 2, rows) % (2 * np.pi)
        height = rng.normal(np.sin(2 * angle), 0.3)
        truth = stats.vonmises.logpdf(angle, 2) + np.log(np.pi / 180)
        truth += stats.norm.logpdf(height, np.sin(2 * angle), 0.3)
        return np.stack([height, np.degrees(angle)], axis=1), truth

    flow, (test, truth) = (
        estimate(table(ROWS, 0)[0], periodic={1: (0, 360)}),
        table(5000, 1),
    )
    assert abs(np.mean(truth - flow.log_prob(test))) < 0.1
    seam = flow.log_prob([[0.2, 0], [0.2, 1e-4], [0.2, 360 - 1e-4], [0.2, 360]])
    assert np.ptp(seam) < 1e-3
    total = mass(flow, np.linspace(-4, 4, 200), np.linspace(0, 360, 300))
    assert total == pytest.approx(1, abs=2e-3)


def test_a_torus():
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        first = rng.uniform(-np.pi, np.pi, rows)
        second = rng.vonmises(first + 2, 4)
        truth = stats.vonmises.logpdf(second - first - 2, 4) - np.log(2 * np.pi)
        return np.stack([first, second], axis=1), truth

    flow = estimate(table(ROWS, 0)[0], periodic=dict.fromkeys([0, 1], (-np.pi, np.pi)))
    test, truth = table(5000, 1)
    assert abs(np.mean(truth - flow.log_prob(test))) < 0.1
    axis = np.linspace(-np.pi, np.pi, 200)
    assert mass(flow, axis, axis) == pytest.approx(1, abs=2e-3)
    for order in ([0, 1], [1, 0]):
        sides = [
            np.stack([axis, np.full(200, end)], 1)[:, order] for end in axis[[0, -1]]
        ]
        np.testing.assert_allclose(*map(flow.log_prob, sides), atol=2e-3)


def test_cauchy_tails_with_a_huge_offset_and_a_tiny_scale():
    columns = [stats.cauchy(1.7e9, 100), stats.cauchy(0, 1e-10)]
    flow = estimate(draws(columns, ROWS, 0))
    assert abs(gap(flow, columns)) < 0.1
    assert np.isfinite(flow.sample(50_000, rng=0)).all()
    assert np.isfinite(flow.log_prob([1e30, -1e30]))


def test_far_outliers_leave_the_rest_alone():
    columns = [stats.norm(), stats.norm()]
    x = draws(columns, ROWS, 0)
    x[:4] = [[1e12, 0], [0, -1e6], [1e4, 1e4], [-999, 1]]
    assert abs(gap(estimate(x), columns)) < 0.1


def test_one_column_with_two_modes():
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice([-3, 3], 2 * ROWS), 0.5)
    train, test = np.split(x, 2)
    truth = np.logaddexp(*stats.norm.logpdf(test, [[-3], [3]], 0.5)) - np.log(2)
    assert abs(np.mean(truth - estimate(train).log_prob(test))) < 0.1


def test_importance_weights():
    proposal, target = stats.uniform(0, 12), stats.gamma(3, scale=0.5)
    x = draws([proposal], 2 * ROWS, 0)[:, 0]
    assert abs(gap(estimate(x, weights=1e-200 * target.pdf(x)), [target])) < 0.1


def test_counts_and_rounded_measurements_do_not_collapse():
    count, length, rng = stats.poisson(3), stats.norm(5, 0.2), np.random.default_rng(2)
    train, test = [draws([count, length], ROWS, seed).round(1) for seed in (0, 1)]
    flow = estimate(train)
    cells = np.diff(length.cdf(test[:, 1:] + [-0.05, 0.05]))[:, 0] / 0.1
    truth = np.mean(count.logpmf(test[:, 0]) + np.log(cells))
    between = test + [1, 0.1] * rng.uniform(-0.5, 0.5, test.shape)
    assert flow.log_prob(between).mean() == pytest.approx(truth, abs=0.1)
    assert flow.log_prob(test).mean() == pytest.approx(truth, abs=0.1)


def test_a_point_mass_takes_its_share_and_leaves_the_rest():
    columns = [stats.gamma(4), stats.norm()]
    x = draws(columns, ROWS, 0)
    x[: ROWS * 3 // 5, 0] = 0
    flow = estimate(x, bounds={0: (0, None)})
    assert gap(flow, columns) == pytest.approx(-np.log(0.4), abs=0.1)
    assert np.mean(flow.sample(5000, rng=0)[:, 0] < 0.05) == pytest.approx(
        0.6, abs=0.05
    )


def test_a_conditional_density():
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        cause = rng.uniform(-2, 2, (rows, 2))
        mean, spread = 100 * cause[:, 0] + cause[:, 1] ** 2, np.exp(cause[:, 1] / 2)
        x = rng.normal(mean, spread)
        return x, 1e6 + cause * [1e3, 1e-3], stats.norm.logpdf(x, mean, spread)

    (x, context, _), (test, given, truth) = table(ROWS, 0), table(5000, 1)
    assert (
        abs(np.mean(truth - estimate(x, context=context).log_prob(test, given))) < 0.1
    )


def test_a_heavy_tailed_column_does_not_bend_the_relation_of_two_others():
    def table(rows, seed):
        columns = [stats.laplace(), stats.norm(0, 1e-3), stats.cauchy()]
        x = draws(columns, rows, seed)
        truth = sum(each.logpdf(y) for each, y in zip(columns, x.T, strict=True))
        x[:, 1] += x[:, 0]
        return x, truth

    flow, (test, truth) = estimate(table(ROWS, 0)[0]), table(5000, 1)
    assert abs(np.mean(truth - flow.log_prob(test))) < 0.1


def test_few_rows_of_many_columns_do_as_well_as_a_shrunk_gaussian():
    covariance = pytest.importorskip("sklearn.covariance")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2100, 3)) @ rng.normal(size=(3, 40))
    train, test = np.split(x + rng.normal(size=x.shape), [100])
    peer = covariance.LedoitWolf().fit(train).score(test)
    assert estimate(train, epochs=20).log_prob(test).mean() > peer
