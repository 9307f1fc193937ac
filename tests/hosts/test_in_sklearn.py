"""A flow among scikit-learn's estimators."""

import numpy as np
import pytest
from hosted import rows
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
