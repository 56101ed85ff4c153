"""The Mahalanobis distance, against its definition."""

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

from sciuq.stats import Folds, Mahalanobis

CASES = 3000
FOLDS = Folds.of(np.arange(CASES), 0)
CORRELATION = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]])
UNITS, NO_FLOOR = np.array([1, 1e3, 1e-3]), np.zeros(3)


def features(seed, count=CASES):
    return np.random.default_rng(seed).multivariate_normal([0, 0, 0], CORRELATION, count)


@pytest.fixture(scope="module")
def distance():
    return Mahalanobis.fit(5 + UNITS * features(0), NO_FLOOR, FOLDS)


def test_it_is_the_distance_under_the_regularised_covariance_in_any_units(distance):
    new = 3 * features(1, 20)
    precision = np.linalg.inv(CORRELATION + 0.03 * np.eye(3))
    expected = [mahalanobis(x, np.zeros(3), precision) for x in new]
    # A deviation from 2,500 cases has a relative standard error of 0.014.
    np.testing.assert_allclose(distance(5 + UNITS * new) * distance.median, expected, rtol=0.056)


def test_new_cases_like_the_calibrations_have_a_median_of_one_even_with_many_features():
    rng, folds = np.random.default_rng(0), Folds.of(np.arange(120), 0)
    distance = Mahalanobis.fit(rng.normal(size=(120, 200)), np.zeros(200), folds)
    # Such a distance varies by about 7%, so the median of 120 has a standard error of 0.008.
    assert np.median(distance(rng.normal(size=(2000, 200)))) == pytest.approx(1, abs=0.032)


def test_a_feature_that_never_varied_is_measured_against_its_floor():
    constant = features(0) * [1, 1, 0]
    distance = Mahalanobis.fit(constant, np.array([0, 0, 0.1]), FOLDS)
    moved = distance(np.array([[0, 0, 1.0]])).item() * distance.median
    assert moved == pytest.approx(10 / np.sqrt(0.03), rel=1e-3)


def test_nan_counts_as_usual_and_infinity_as_far(distance):
    usual, missing, infinite = distance(np.array([[5, 5, 5], [np.nan, 5, 5], [np.inf, 5, 5]]))
    assert missing == pytest.approx(usual, abs=0.05)
    assert 1e5 < infinite < np.inf
