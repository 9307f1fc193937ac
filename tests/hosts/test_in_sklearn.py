"""A flow among scikit-learn's estimators."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hosted import rows
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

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


def brief(**options):
    return FlowDensity(layers=1, hidden=(4,), epochs=1, random_state=0, **options)


@pytest.mark.parametrize("routing", [False, True])
def test_a_weighted_search_scores_by_the_weights(routing):
    x, weights = rows(60, 1), np.arange(60) % 3
    x[weights == 0] += 1000
    train, test = np.arange(30), np.arange(30, 60)
    with sklearn.config_context(enable_metadata_routing=routing):
        density = brief()
        if routing:
            density.set_fit_request(sample_weight=True)
            density.set_score_request(sample_weight=True)
        search = GridSearchCV(density, {}, cv=[(train, test)], refit=False)
        search.fit(x, sample_weight=weights)
    density.fit(x[train], sample_weight=weights[train])
    repeated = np.repeat(x[test], weights[test], axis=0)
    assert search.best_score_ == pytest.approx(density.score(repeated))


def test_integer_labels_mean_what_they_do_to_estimate_density():
    x = rows(30, 2)
    frame = pd.DataFrame({1: abs(x[:, 0]), 0: x[:, 1]})
    density = brief(bounds={1: (0, None)}).fit(frame)
    points = [[1, -1], [-1, 1]]
    assert np.isfinite(density.score_samples(points)).tolist() == [True, False]
    assert density.score(points, sample_weight=[1, 0]) == density.score(points[:1])


@pytest.mark.parametrize("options", [{}, {"bounds": {"a": (-9, 9)}}])
def test_a_failed_fit_names_the_column_and_leaves_no_model(options):
    frame = pd.DataFrame(rows(30, 2), columns=["a", "b"])
    density = brief(**options).fit(frame)
    with pytest.raises(ValueError, match="constant column 'b'"):
        density.fit(frame.assign(b=5.0))
    with pytest.raises(NotFittedError):
        check_is_fitted(density)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="validation must be a fraction, not 'auto'"):
        brief(validation="auto").fit(rows(30, 2))
    with pytest.raises(ValueError, match=r"sample_weight must be .* holds -1"):
        brief().fit(rows(30, 2), sample_weight=-1)
