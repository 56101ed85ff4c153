"""Scores, averages, seasons, coarsening and the small networks."""

import numpy as np
import pytest
import xarray as xr
from scipy.integrate import quad
from scipy.stats import norm
from scores.probability import crps_for_ensemble

from sciuq.stats import (
    Perceptrons,
    PooledMean,
    Training,
    cycles_spanned,
    fair_crps,
    gaussian_crps,
    harmonics,
    known_mean,
    masked_like,
    quantile_mapped,
    standardised,
)


def test_the_fair_crps_is_that_of_the_scores_package():
    errors = np.random.default_rng(0).normal(size=(5, 7))
    members, truth = (
        xr.DataArray(errors, dims=("case", "member")),
        xr.DataArray(np.zeros(5), dims="case"),
    )
    expected = crps_for_ensemble(members, truth, "member", method="fair", preserve_dims="all")
    np.testing.assert_allclose(fair_crps(errors), expected)


def test_the_gaussian_crps_is_its_integral_and_has_the_right_derivatives():
    def integral(mean, deviation):
        below = quad(lambda x: norm.cdf(x, mean, deviation) ** 2, -30, 0)[0]
        return below + quad(lambda x: norm.sf(x, mean, deviation) ** 2, 0, 30)[0]

    step = 1e-4
    by_mean = (integral(1 + step, 2) - integral(1 - step, 2)) / (2 * step)
    by_deviation = (integral(1, 2 + step) - integral(1, 2 - step)) / (2 * step)
    expected = integral(1, 2), by_mean, by_deviation
    np.testing.assert_allclose(gaussian_crps(np.array(1.0), np.array(2.0)), expected, atol=1e-6)


def test_standardised_values_are_cut_off_and_missing_ones_count_as_the_mean():
    values = np.array([3.0, 100.0, np.nan, -np.inf, 7.0])
    deviation = np.array([2, 2, 2, 2, np.inf])
    assert standardised(values, 1.0, deviation, 4).tolist() == [1, 4, 0, -4, 0]


def test_masks_pass_on_and_means_leave_them_out():
    masked = masked_like(np.array([1.0, 2.0, 6.0]), np.array([5, np.nan, 5]))
    assert known_mean(masked, np.array([3, 9, 1])) == pytest.approx(2.25)
    assert known_mean(np.array([np.nan])) == 0
    valid = np.array([[True, True], [True, False]])
    values = np.array([[1, 7], [1, np.nan]])
    assert PooledMean(valid, np.array([0.5, 0.5]))(values) == pytest.approx(3)


def test_harmonics_need_a_whole_cycle_and_have_unit_variance():
    year = np.column_stack([np.arange(365) / 365, np.zeros(365)])
    six_hourly = np.column_stack([np.zeros(8), np.arange(8) / 4 % 1])
    assert [cycles_spanned(x) for x in (year, year[:250], six_hourly, None)] == [(0,), (), (1,), ()]
    seasons = harmonics(year, (0,), 365)
    np.testing.assert_allclose(seasons.T @ seasons / 365, np.eye(2), atol=1e-12)


def test_each_network_learns_from_its_own_points():
    x = np.random.default_rng(0).uniform(-1, 1, (4000, 1))
    first = np.arange(len(x)) < 2000
    targets = np.where(first[:, None], np.abs(x), -np.abs(x))
    training = Training(width=16, most_updates=200, feature_limit=5.0, passes=30)
    networks = Perceptrons.fit(
        x, targets, np.stack([first, ~first]), lambda y, target: (y - target) ** 2, training
    )
    outputs = Perceptrons.from_state(networks.state())(x)
    # A straight line would leave 0.29, the deviation of |x|.
    assert np.sqrt(np.mean((outputs - [np.abs(x), -np.abs(x)]) ** 2)) < 0.1


def test_a_quantile_map_meets_its_knots_and_goes_straight_on():
    source, target = np.array([-1.0, 0, 0.5, 1, 3]), np.array([0.0, 2, 3, 7, 8])
    values = np.array([-4, *source, 2, 8, np.nan], np.float32)
    # Past each end, the slope is that from the middle to the end: 3 / 1.5, and 5 / 2.5.
    expected = [-6, *target, 7.5, 18, np.nan]
    np.testing.assert_allclose(quantile_mapped(values, source, target), expected, atol=5e-3)
