"""Members, quantiles, bounds and chances are one distribution, for rain beside a Gaussian variable."""

import numpy as np
import pytest
import torch
import xarray as xr
from toys import Function

import sciuq
from sciuq.examples import simulate_rain
from sciuq.exceptions import ExtrapolationWarning

LEVELS = [0.02, 0.1, 0.5, 0.8, 0.9, 0.98]
OPTIONS = {"quantiles": LEVELS, "thresholds": {"rain": [0.1, 5], "humidity": 25}, "coverage": 0.9}
STARTS, MEMBERS = 240, 12


def physics(x):
    """The simulation's own mean humidity, and rain from it that is exactly 0 where the air is dry."""
    anomaly = torch.nn.functional.pad((x[:, 1] - 25) / 4, (2, -2)) * 0.9
    return torch.stack([10 * (anomaly - 0.4).relu() ** 2, 25 + 4 * anomaly], dim=1)


ADAPTER = sciuq.Channels(["rain", "humidity"], step="24h")


@pytest.fixture(scope="module")
def uq():
    noise = [sciuq.noise.Initial(0.2, "field"), sciuq.noise.Residual(0.8)]
    wrapped = sciuq.wrap(Function(physics), ADAPTER, noise=noise)
    return wrapped.calibrate(simulate_rain(300, shape=(6, 8)), steps=2, members=4)


@pytest.fixture(scope="module")
def future():
    return simulate_rain(2 * STARTS + 1, shape=(6, 8), seed=1)


def forecast(uq, future, starts=STARTS, **options):
    return uq.forecast(future, times=future.time[: 2 * starts : 2], steps=2, **options)


@pytest.fixture(scope="module")
def ens(uq, future):
    return forecast(uq, future, members=MEMBERS, **OPTIONS).compute()


@pytest.fixture(scope="module")
def truth(ens, future):
    valid = future.sel(time=ens.time + ens.prediction_timedelta)
    return valid.assign_coords(time=ens.time)


def assert_zero_mean(differences):
    """Within four standard errors, over the starts. The calibration's own error is about as large."""
    by_start = differences.mean(set(differences.dims) - {"time", "quantile", "rain_threshold"})
    standard_error = np.sqrt(2 / by_start.sizes["time"]) * by_start.std("time")
    assert (abs(by_start.mean("time")) <= 4 * standard_error).all()


def test_the_form_is_found_with_no_hint_and_printed(uq, ens):
    assert "rain is at least 0 (7" in repr(uq)
    assert "humidity is" not in repr(uq)
    assert ens.rain.min() == ens.rain_lower.min() == ens.rain_quantile.min() == 0


def test_the_new_variables_have_axes_of_their_own(ens):
    assert set(ens.rain_quantile.dims) == {"quantile", *ens.rain_mean.dims}
    assert set(ens.rain_probability.dims) == {"rain_threshold", *ens.rain_mean.dims}
    assert ens.humidity_threshold.values.tolist() == [25]
    assert ens.rain_threshold.units == ens.rain_quantile.units == "mm"
    assert ens.rain_probability.units == "1"


def test_the_members_and_the_truth_follow_the_quantiles_and_the_chances(ens, truth):
    for values in (ens, truth):
        assert_zero_mean((values.humidity <= ens.humidity_quantile) - ens["quantile"])
        assert_zero_mean((values.rain >= ens.rain_threshold) - ens.rain_probability)
        is_wet = ens.rain_quantile > 0  # A quantile at the mass holds more than its level.
        assert_zero_mean(((values.rain <= ens.rain_quantile) - ens["quantile"]) * is_wet)


def test_quantiles_chances_and_bounds_agree_at_every_point(ens):
    for threshold in ens.rain_threshold:
        chance = ens.rain_probability.sel(rain_threshold=threshold)
        is_reached = ens.rain_quantile >= threshold
        assert (
            (is_reached == (chance >= 1 - ens["quantile"]))
            .where(abs(chance - 1 + ens["quantile"]) > 1e-3, True)
            .all()
        )
    for name in ("rain", "humidity"):
        low, inner_low, inner_high, high = (
            ens[f"{name}_quantile"].sel(quantile=x) for x in (0.02, 0.1, 0.9, 0.98)
        )
        assert ((low <= ens[f"{name}_lower"]) & (ens[f"{name}_lower"] <= inner_low)).all()
        assert ((inner_high <= ens[f"{name}_upper"]) & (ens[f"{name}_upper"] <= high)).all()


def test_totals_over_the_area_and_the_days_are_calibrated(ens, truth):
    """The truth's rank among the members' totals is uniform. Independent points would fail this."""
    for dims in (["latitude", "longitude"], ["latitude", "longitude", "prediction_timedelta"]):
        below = (ens.rain.sum(dims) < truth.rain.sum(dims)).mean("number")
        tied = (ens.rain.sum(dims) == truth.rain.sum(dims)).mean("number")
        assert_zero_mean((below + tied / 2 - 0.5) ** 2 - (MEMBERS + 2) / (12 * MEMBERS))


def test_rain_goes_with_humidity_as_it_does_in_the_truth(ens, truth):
    def product(values):
        wet = (values.rain >= 0.1) - ens.rain_probability.sel(rain_threshold=0.1)
        return wet * (values.humidity - ens.humidity_quantile.sel(quantile=0.5))

    assert product(truth).mean() > 0.2
    assert product(ens).mean() == pytest.approx(product(truth).mean().item(), rel=0.25)


def test_a_member_depends_on_its_own_seed_alone(uq, future, ens):
    alone = uq.forecast(future, times=ens.time[[3]], steps=1, members=2).compute()
    among = ens.isel(time=[3], number=[0, 1], prediction_timedelta=[0])
    np.testing.assert_allclose(alone.rain, among.rain, rtol=1e-4, atol=1e-4)
    other = uq.forecast(future, times=ens.time[[3]], steps=1, members=2, seed=1)
    assert (other.rain != alone.rain).any()


def test_a_single_pass_has_the_same_distribution(uq, future, ens):
    single = forecast(uq, future, members=0, **OPTIONS).compute()
    stated = [f"rain_{kind}" for kind in ("quantile", "probability", "lower", "upper")]
    xr.testing.assert_allclose(single[stated], ens[stated], atol=1e-4)
    assert_zero_mean(single.rain_mean - ens.rain_mean)
    assert_zero_mean(single.humidity_spread**2 - ens.humidity_spread**2)


def test_simultaneous_bounds_hold_whole_fields(uq, future, ens, truth):
    whole = forecast(uq, future, members=0, coverage=0.9, simultaneous=True).compute()
    for name in ("rain", "humidity"):
        held = [
            ((x[f"{name}_lower"] <= truth[name]) & (truth[name] <= x[f"{name}_upper"])).all(
                ["latitude", "longitude"]
            )
            for x in (ens, whole)
        ]
        assert held[0].mean() < 0.7
        assert_zero_mean(held[1] - 0.9)


def test_they_are_saved_written_and_scored(uq, future, ens, tmp_path):
    uq.save(tmp_path / "saved")
    loaded = sciuq.load(tmp_path / "saved", Function(physics))
    sciuq.write(forecast(loaded, future, 4, members=MEMBERS, **OPTIONS), tmp_path / "store")
    stored = sciuq.open_forecast(tmp_path / "store").compute()
    xr.testing.assert_allclose(stored, ens.isel(time=slice(4)), atol=1e-4)
    assert stored.calibration_fingerprint == ens.calibration_fingerprint
    scores = sciuq.verify(stored, future)
    assert scores.rain_quantile_score.notnull().all()


def test_an_update_rescales_rain_and_keeps_it_above_zero(uq, future, ens):
    wetter = future.assign(rain=3 * future.rain)
    updated = uq.update(wetter.isel(time=slice(-120, None)))
    again = forecast(updated, wetter, 120, members=4, coverage=0.9).compute()
    truth = wetter.rain.sel(time=again.time + again.prediction_timedelta)
    truth = truth.assign_coords(time=again.time)
    assert again.rain.min() == 0
    before, after = (truth > ens.rain_upper).mean(), (truth > again.rain_upper).mean()
    assert after < 0.05 < before


def test_a_model_that_goes_far_past_a_learnt_bound_is_told():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 8)).clip(0).astype("f4")
    data = xr.Dataset(
        {"x": (("sample", "s"), x), "y": (("sample", "s"), x * rng.uniform(0.9, 1.1, x.shape))}
    )
    data["y"] = data.y.where(rng.random(x.shape) < 0.95, 0.01)
    uq = sciuq.wrap(
        Function(torch.clone), sciuq.Channels(["x"], ["y"]), noise=sciuq.noise.Initial(0.1)
    )
    with pytest.warns(ExtrapolationWarning) as caught:
        uq.calibrate(data).predict(-20 * data.isel(sample=[0]), members=0).compute()
    assert any("y was at least 0" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": [10, 90]}, "fractions between 0 and 1"),
        ({"quantiles": "median"}, "must be finite numbers"),
        ({"thresholds": [0.1]}, "maps a variable to values"),
        ({"thresholds": {"snow": 1}}, r"\['snow'\], which the forecast lacks"),
        ({"thresholds": {"rain": np.nan}}, "must be finite numbers"),
        ({"simultaneous": True}, "as in coverage=0.9"),
        ({"simultaneous": "yes", "coverage": 0.9}, "True or False"),
    ],
)
def test_bad_arguments_are_named(uq, future, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        forecast(uq, future, 1, **options)


def test_raw_members_have_no_quantiles(future):
    with pytest.raises(ValueError, match="quantiles needs a calibration"):
        forecast(sciuq.wrap(Function(physics), ADAPTER), future, 1, quantiles=0.5)
