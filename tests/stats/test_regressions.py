"""The cross-validated regressions, against answers that are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sciuq.stats import Design, Folds, PointRegression, Ridge, VarianceRegression
from sciuq.stats.ridge import PENALTIES

CASES, POINTS = 240, 40
DESIGN = Design.independent(CASES, (POINTS,))
VALID = np.ones((CASES, POINTS), bool)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape or (CASES, POINTS))


@given(st.integers(12, 200), st.integers(0, 30))
def test_no_fold_is_fitted_on_cases_that_share_truth_with_its_own(cases, gap):
    folds = Folds.of(np.arange(cases), gap)
    assert np.concatenate([np.arange(cases)[test] for test in folds.tests]).tolist() == [
        *range(cases)
    ]
    for test, train in zip(folds.tests, folds.train, strict=False):
        apart = np.abs(np.flatnonzero(train)[:, None] - np.arange(cases)[test])
        assert apart.min() == 1 + min(gap, (cases - 1) // 6)
    assert folds.train[-1].all()


def test_without_noise_each_point_gets_its_own_slope():
    x, slopes = normal(0), normal(1, POINTS)
    fit = PointRegression([x], [1], VALID, DESIGN).fit(slopes * x)
    # The ridge of 0.1 on a sum of squares near 240 shrinks a slope by 0.04%.
    np.testing.assert_allclose(fit.coefficients[0], slopes, rtol=0, atol=3e-3)
    np.testing.assert_allclose(fit.held_out, slopes * x, atol=0.02)


def test_a_slope_that_all_points_share_is_pooled():
    x = normal(0)
    fit = PointRegression([x], [1], VALID, DESIGN).fit(0.5 * x + normal(1))
    # One point alone has a standard error of 0.065, and all 9,600 values together of 0.01.
    np.testing.assert_allclose(fit.coefficients, 0.5, atol=4 * 0.01)


def test_a_feature_that_tells_nothing_is_shrunk():
    fit = PointRegression([normal(0)], [1], VALID, DESIGN).fit(normal(1))
    # Unshrunk, a slope errs by 1 / √240 = 0.065. A part may pass by chance, and the smooth one, a
    # mean over 2 √π × 2 = 7 points, errs by 0.024.
    assert np.sqrt(np.mean(fit.coefficients**2)) < 0.024


def test_missing_truth_is_left_out():
    x, valid = normal(0), normal(1) > -0.5
    target = np.where(valid, 2 * x, 0)
    fit = PointRegression([x], [1], valid, DESIGN).fit(target)
    np.testing.assert_allclose(fit.coefficients, 2, atol=0.01)


@pytest.mark.parametrize("kind", ["point", "ridge"])
def test_a_held_out_prediction_hardly_knows_its_own_truth(kind):
    def held_out(target):
        if kind == "ridge":
            return Ridge(normal(0, CASES, 100), DESIGN.folds).fit(target, np.ones(POINTS)).held_out
        features = [normal(seed) for seed in range(8)]
        return PointRegression(features, [1] * 8, VALID, DESIGN).fit(target).held_out

    # Least squares on these features would explain 42% and 3% of this pure noise.
    target = normal(99)
    assert np.mean((target - held_out(target)) ** 2) > 0.999 * np.mean(target**2)


def test_ridge_is_the_closed_form_at_one_of_its_penalties():
    x = normal(0, CASES, 5)
    y = x @ normal(1, 5, 3) + normal(2, CASES, 3)
    fit = Ridge(x, DESIGN.folds).fit(y, np.ones(3))
    exact = [np.linalg.solve(x.T @ x + 5 * penalty * np.eye(5), x.T @ y) for penalty in PENALTIES]
    matches = [np.allclose(fit.coefficients, solution) for solution in exact]
    # With coefficients and noise of unit variance the best penalty is 1, or 0.2 for each feature.
    assert PENALTIES[matches.index(True)] <= 1


def test_a_known_log_variance_is_found():
    x, level = normal(0), np.linspace(-2, 2, POINTS)
    squares = np.exp(level + 0.6 * x) * normal(1) ** 2
    fit = VarianceRegression([x], VALID, DESIGN).fit(squares)
    # A log variance from n values has a standard error of √(2 / n): 0.014 pooled, 0.09 at a point.
    assert fit.coefficients[1].mean() == pytest.approx(0.6, abs=4 * 0.014)
    assert np.sqrt(np.mean((fit.coefficients[0] - level) ** 2)) < 1.5 * 0.09
    assert np.mean(squares / np.exp(fit.held_out)) == pytest.approx(1, abs=4 * 0.014)
