"""A flow among scikit-learn's estimators."""

import numpy as np
import pandas as pd
import pytest
from hosted import rows
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import arrayflows as af
from arrayflows.interop.sklearn import FlowDensity


@parametrize_with_checks([FlowDensity(af.RealNVP, layers=1, hidden=(4,), epochs=1)])
def test_it_keeps_the_conventions(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_prefers_the_better_fit():
    x = rows(600, 2)
    x[:, 0] += np.where(np.arange(600) % 2, 4, -4)
    density = FlowDensity(layers=2, hidden=(8,), learning_rate=0.03, random_state=0)
    grid = {"flowdensity__epochs": [1, 60]}
    search = GridSearchCV(make_pipeline(PCA(), density), grid, cv=2).fit(x)
    assert search.best_params_ == {"flowdensity__epochs": 60}
    entropy = np.log(2 * np.pi * np.e) + np.log(2)
    assert search.score(x) / len(x) == pytest.approx(-entropy, abs=0.15)


def test_scores_and_samples_are_in_the_units_of_the_weighted_rows():
    x = 1.7e9 + 100 * rows(2000, 1).astype(np.float64)
    weights = np.arange(2000) % 2
    x[weights == 0] += 1000
    density = FlowDensity(layers=1, hidden=(4,), epochs=2, random_state=0)
    density.fit(x, sample_weight=weights)
    draws = density.sample(5000, random_state=0)
    assert (draws.mean() - 1.7e9, draws.std()) == pytest.approx((0, 100), abs=10)
    peak = -np.log(100 * np.sqrt(2 * np.pi))
    assert density.score([[1.7e9]]) == pytest.approx(peak, abs=0.1)
    alone = [density.score(row[None]) for row in x[:5]]
    np.testing.assert_allclose(density.score_samples(x)[:5], alone, rtol=1e-12)


def test_bounded_and_periodic_columns_are_named_as_in_the_frame():
    share, angle = np.random.default_rng(0).uniform(size=(2, 300))
    frame = pd.DataFrame({"share": share, "angle": 6 * angle})
    ends = {"bounds": {"share": (0, 1)}, "periodic": {"angle": (0, 6)}}
    density = FlowDensity(layers=1, hidden=(4,), epochs=2, random_state=0, **ends)
    density = clone(density).set_params(ensemble=2).fit(frame)
    draws = density.sample(1000, random_state=0)
    assert ((draws >= 0) & (draws <= [1, 6])).all()
    points = pd.DataFrame({"share": [1.01, 0.5, 0.5], "angle": [3, 1e-9, 6 - 1e-9]})
    outside, start, end = density.score_samples(points)
    assert (outside, start) == (-np.inf, pytest.approx(end, abs=1e-4))
    assert density.score(frame) / 300 == pytest.approx(-np.log(6), abs=0.4)
    with pytest.raises(ValueError, match="learning_rate must be left at its default"):
        density.set_params(learning_rate=0.1).fit(frame)


def test_an_ensemble_averages_the_densities_of_different_flows():
    frame = pd.DataFrame(rows(100, 2) * [1, 5], columns=["a", "b"])
    density = FlowDensity(af.RealNVP, layers=1, hidden=(4,), epochs=2, random_state=0)
    alone = density.set_params(validation=0).fit(frame).score_samples(frame)
    scores = density.set_params(ensemble=2).fit(frame).score_samples(frame)
    first, second = [x.log_prob(frame[["b", "a"]]) for x in density.flow_.components]
    np.testing.assert_array_equal(first, alone)
    assert (first != second).all()
    np.testing.assert_allclose(scores, np.logaddexp(first, second) - np.log(2))
