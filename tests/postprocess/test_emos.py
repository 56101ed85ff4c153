"""Gaussian EMOS, on cases that follow its own model, and as a Forecaster's method."""

from dataclasses import replace

import numpy as np
import pytest
from arrays import calibration_set, fitted, inputs_of
from toys import Function, weather

import sciuq
from sciuq.stats import harmonics
from sciuq.workflows import calibrated

CASES, POINTS = 2000, 6


def simulated(seed, slopes):
    rng = np.random.default_rng(seed)
    clock = np.column_stack([np.arange(CASES) / 365 % 1, np.zeros(CASES)])
    seasons = harmonics(clock, (0,), CASES)
    forecast, log_spread, noise = rng.normal(size=(3, CASES, 1, POINTS))
    mean = 1000 + 2 + slopes * forecast + seasons[:, :1, None]
    deviation = np.exp(0.2 + 0.3 * log_spread + 0.2 * seasons[:, 1:, None])
    members = 1000 + forecast[:, None] + 0.3 + 0.1 * rng.normal(size=(CASES, 4, 1, POINTS))
    inputs = inputs_of(1000 + forecast, seasons=seasons, spread=np.exp(log_spread))
    return calibration_set(inputs, mean + deviation * noise, members=members), mean, deviation


@pytest.mark.parametrize("pooled", [False, True])
def test_known_coefficients_are_found_and_members_follow_the_gaussian(pooled):
    slopes = 0.5 if pooled else np.linspace(0.2, 1, POINTS)
    past, _, _ = simulated(0, slopes)
    past.truth[::7, :, 0] = np.nan
    new, mean, deviation = simulated(1, slopes)
    prediction = fitted(past, "emos").apply(replace(new.inputs, pooled=pooled))

    # Each equation has four coefficients. From n values they err by √(4 / n) deviations in the mean,
    # and by √(4 / 2n) in the log deviation. Minimum CRPS is less efficient, but by less than twice.
    count = CASES * (POINTS if pooled else 1)
    distribution = prediction.distribution
    assert np.std((distribution.location - mean) / deviation) < 2 * np.sqrt(4 / count)
    assert np.sqrt(np.mean(np.log(distribution.scale / deviation) ** 2)) < 2 * np.sqrt(2 / count)
    members = prediction.transform(new.members, new.inputs.area)
    scores = (members - distribution.location[:, None]) / distribution.scale[:, None]
    # 48,000 values, and as many behind their standardisation: the standard error is 0.0065.
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=4 * 0.0065)


def test_it_is_fitted_saved_loaded_and_applied_like_any_step(tmp_path):
    model, new = Function(lambda x: 0.5 * x), weather(300, seed=1)
    uq = sciuq.wrap(model, sciuq.Channels(["a"], step="1D"), noise=sciuq.noise.Initial(0.3))
    sciuq.Forecaster(calibrated(uq._wrapped, weather(400), members=2, method="emos")).save(tmp_path)
    uq = sciuq.load(tmp_path, model)
    assert "a Gaussian at each point" in repr(uq)
    ens = uq.forecast(new, steps=1, times=new.time[:-1], members=4, coverage=0.9)
    scores = sciuq.verify(ens, new)
    # 3,588 errors are scored, and 4,788 were fitted. The best forecast is 0.8 x, with an error of 1.
    assert scores.a_coverage == pytest.approx(0.9, abs=4 * 0.3 * np.sqrt(1 / 3588 + 1 / 4788))
    assert scores.a_spread_skill == pytest.approx(1, abs=4 * np.sqrt(1 / 7176 + 1 / 9576))
    assert scores.a_crps == pytest.approx(1 / np.sqrt(np.pi), rel=4 / np.sqrt(3588))
