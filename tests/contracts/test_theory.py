"""Contract 7, and its kin: simulated systems whose best forecast is known."""

import math

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn
from toys import Function, randn, seeded, slow, weather

import sciuq
from sciuq.noise import Initial, Residual

CASES = 1000
# Four standard errors of a deviation, estimated once to fit and once to score, over 12 points
# whose cases overlap by up to three steps.
TOLERANCE = 4 * math.sqrt(2 * 3 / (2 * CASES * 12))
DAILY = sciuq.Channels(["a"], step="1D")


def fit_and_score(model, change=lambda data: data, noise=None, steps=1, members=16, by=None):
    past, future = (change(weather(CASES + steps, seed)) for seed in (1, 2))
    uq = sciuq.wrap(model, DAILY, noise=noise).calibrate(past, steps=steps)
    ens = uq.forecast(future, steps=steps, times=future.time[:CASES], members=members, coverage=0.9)
    ens = ens.compute()
    return ens, sciuq.verify(ens, future, by=by)


@pytest.mark.parametrize("noise", [None, slow(Initial(0.01)), slow(Residual())], ids=repr)
def test_linear_gaussian_spread_coverage_and_crps_match_theory(noise):
    ens, scores = fit_and_score(Function(lambda x: 0.8 * x), noise=noise, steps=3)
    sigma = np.sqrt(np.cumsum(0.64 ** np.arange(3)))
    spread = np.sqrt((ens.a_spread**2).mean(["time", "latitude", "longitude"]))
    width = (ens.a_upper - ens.a_lower).mean(["time", "latitude", "longitude"])
    np.testing.assert_allclose(spread, sigma, rtol=TOLERANCE)
    np.testing.assert_allclose(width, 2 * 1.645 * sigma, rtol=TOLERANCE)
    np.testing.assert_allclose(scores.a_crps, sigma / math.sqrt(math.pi), rtol=TOLERANCE)
    np.testing.assert_allclose(scores.a_coverage, 0.9, atol=0.3 * math.sqrt(2) * TOLERANCE)
    np.testing.assert_allclose(scores.a_rank_histogram, 1 / 17, atol=0.24 * TOLERANCE)


@pytest.mark.slow
def test_a_biased_and_sluggish_model_is_corrected_to_the_best_forecast():
    _, scores = fit_and_score(Function(lambda x: 0.3 * x + 5), noise=Initial())
    np.testing.assert_allclose(scores.a_crps, 1 / math.sqrt(math.pi), rtol=TOLERANCE)
    np.testing.assert_allclose(scores.a_bias, 0, atol=TOLERANCE)


@pytest.mark.slow
def test_noise_that_moves_the_mean_is_fitted_jointly():
    model = Function(lambda x: 0.8 * x[:, :1] + x[:, 1:] ** 2)  # Its second input is zero.
    past, future = (weather(CASES + 1, seed).assign(b=lambda d: 0 * d.b) for seed in (1, 2))
    uq = sciuq.wrap(model, sciuq.Channels(["a", "b"], ["a"], step="1D"), noise=Initial(1))
    ens = uq.calibrate(past).forecast(future, steps=1, times=future.time[:CASES])
    scores = sciuq.verify(ens, future)
    np.testing.assert_allclose(scores.a_bias, 0, atol=TOLERANCE)
    np.testing.assert_allclose(scores.a_spread_skill, 1, rtol=TOLERANCE)


def test_bounds_hold_in_every_season_and_place():
    def stormy_winters(data):
        season = np.exp(0.6 * np.cos(2 * np.pi * data.time.dt.dayofyear / 365))
        return data * season * (data.latitude / 20) ** 2

    ens, scores = fit_and_score(
        Function(lambda x: 0.8 * x), stormy_winters, Initial(1), by="time.season"
    )
    np.testing.assert_allclose(scores.a_coverage, 0.9, atol=2 * 0.3 * math.sqrt(2) * TOLERANCE)
    np.testing.assert_allclose(scores.a_spread_skill, 1, rtol=2 * TOLERANCE)
    by_latitude = ens.a_spread.mean(["time", "longitude"]).squeeze()
    np.testing.assert_allclose(by_latitude / by_latitude[-1], [9, 4, 1], rtol=2 * TOLERANCE)


@pytest.mark.slow
def test_the_hour_of_day_is_fitted_where_the_data_spans_it():
    def stormy_noons(data):
        data["time"] = data.time.values[0] + np.arange(data.sizes["time"]) * np.timedelta64(6, "h")
        return data * np.exp(0.6 * np.cos(2 * np.pi * data.time.dt.hour / 24))

    past, future = (stormy_noons(weather(CASES + 1, seed, memory=0)) for seed in (1, 2))
    uq = sciuq.wrap(Function(lambda x: x / 100), sciuq.Channels(["a"], step="6h"), noise=Initial(1))
    ens = uq.calibrate(past).forecast(future, steps=1, times=future.time[:CASES], coverage=0.9)
    coverage = sciuq.verify(ens, future, by="time.hour").a_coverage
    np.testing.assert_allclose(coverage, 0.9, atol=2 * 0.3 * math.sqrt(2) * TOLERANCE)


def test_white_noise_is_given_the_spread_of_the_area_mean():
    def shared_error(data):
        return data.assign(a=data.a + data.b.isel(latitude=0, longitude=0, drop=True))

    _, scores = fit_and_score(Function(lambda x: 0.8 * x), shared_error, Initial(1))
    np.testing.assert_allclose(scores.a_area_spread_skill, 1, rtol=4 / math.sqrt(CASES))
    np.testing.assert_allclose(scores.a_spread_skill, 1, rtol=4 / math.sqrt(CASES))


def test_bounds_do_not_depend_on_the_members(calibrated, data):
    two, many = (
        calibrated.forecast(data, steps=2, members=n, seed=n, coverage=0.8) for n in (2, 50)
    )
    xr.testing.assert_allclose(two[["a_lower", "b_upper"]], many[["a_lower", "b_upper"]])


@pytest.mark.slow
def test_few_cases_still_cover_on_average():
    uq, future, covered = (
        sciuq.wrap(Function(lambda x: 0.8 * x), DAILY, noise=Initial(1)),
        weather(201),
        [],
    )
    for seed in range(1, 13):
        ens = uq.calibrate(weather(21, seed)).forecast(
            future, steps=1, times=future.time[:-1], members=2, coverage=0.8
        )
        covered.append(sciuq.verify(ens, future).a_coverage.item())
    assert np.mean(covered) >= 0.8 - 2 * np.std(covered) / math.sqrt(len(covered))
    assert np.mean(covered) < 0.9


def test_calibration_on_tensors_matches_theory():
    model, sigma = seeded(nn.Linear(3, 2)), torch.tensor([0.1, 3.0])
    x = randn(CASES, 3)
    y = model(x).detach() + 1 + sigma * randn(CASES, 2, seed=1)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=300)
    new = randn(500, 3, seed=2)
    errors = sciuq.wrap(model).calibrate(loader).sample(new, members=8) - model(new).detach() - 1
    torch.testing.assert_close(errors.std((0, 1)), sigma, rtol=4 / math.sqrt(CASES), atol=0)
    assert (errors.mean((0, 1)).abs() < 5 * sigma / math.sqrt(CASES)).all()
