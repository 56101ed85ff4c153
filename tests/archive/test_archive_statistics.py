"""Archives whose errors are known: what is learnt, and what the members are."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

import sciuq
from sciuq.examples import simulate_archive, simulate_observations
from sciuq.exceptions import DataWarning
from sciuq.stats import PointMoments

LEAD, DAY = "prediction_timedelta", pd.Timedelta("1D")
RUN = simulate_archive(730).isel({LEAD: [0]})
OBSERVED = simulate_observations(730, stations=50)
KNOWN, UNSEEN = OBSERVED.isel(station=slice(40)), OBSERVED.isel(station=slice(40, None))
NEW = RUN.sel(time="2002")


@pytest.fixture(scope="module")
def calibration():
    return sciuq.calibrate(RUN.sel(time="2001"), KNOWN)


def errors(ens, truth):
    observed = truth.t2m.sel(time=ens.time + DAY).assign_coords(time=ens.time)
    return observed - ens.t2m_mean.squeeze(LEAD)


def test_one_run_is_calibrated_at_stations_with_their_own_bias_and_spread(calibration):
    ens = calibration.apply(NEW, coverage=0.9).compute()
    assert ens.t2m.sizes == {"time": 365, "number": 16, LEAD: 1, "station": 40}
    scores, missed = sciuq.verify(ens, KNOWN), errors(ens, KNOWN)
    # The 365 fields have about 6 independent errors each, and so had the calibration's. Then a
    # coverage has a standard error of 0.009, a deviation one of 2.1%, and one of area means 5%.
    assert scores.t2m_coverage == pytest.approx(0.9, abs=3 * 0.009)
    assert scores.t2m_spread_skill == pytest.approx(1, abs=3 * 0.021)
    assert scores.t2m_area_spread_skill == pytest.approx(1, abs=3 * 0.05)
    # A station's bias, fitted and measured on 290 errors of 1.8 K, is known to 0.15 K. It was 2 K.
    assert np.sqrt((missed.mean("time") ** 2).mean()) < 1.5 * 0.15
    assert xr.corr(missed.std("time"), ens.t2m_spread.mean(["time", LEAD])) > 0.85


def test_a_new_station_gets_the_pools_fit_for_its_height(calibration):
    higher = UNSEEN.assign_coords(elevation=UNSEEN.elevation + 1000)
    ens, aloft, known = (
        calibration.apply(NEW, members=0, stations=x) for x in (UNSEEN, higher, KNOWN)
    )
    # The lapse rate is fitted to 40 biases of 1.5 K, at heights that vary by 144 m: to 1.65 K a km.
    assert (aloft.t2m_mean - ens.t2m_mean).mean().values == pytest.approx(-6.5, abs=3 * 1.65)
    added = (ens.t2m_spread**2).mean() - (known.t2m_spread**2).mean()
    assert added.values == pytest.approx(1.5**2, rel=3 * np.sqrt(2 / 40))


def test_each_seed_is_an_independent_draw_of_any_size(calibration):
    day = NEW.isel(time=[0])
    many = calibration.apply(day, members=2000, quantiles=[0.1, 0.5, 0.9]).compute()
    shares = (many.t2m <= many.t2m_quantile).mean("number").isel(station=0).squeeze()
    np.testing.assert_allclose(shares, shares["quantile"], atol=4 * 0.5 / np.sqrt(2000))
    one, other = (calibration.apply(NEW.isel(time=[5, 0]), members=1, seed=x).t2m for x in (0, 1))
    np.testing.assert_allclose(one.sel(time=day.time), many.t2m[:, :1], rtol=1e-6)
    assert (one != other).all()


def test_simultaneous_bounds_hold_every_station(calibration):
    ens = calibration.apply(NEW, members=0, coverage=0.8, simultaneous=True)
    # A share of 365 fields, fitted on as many, has a standard error of 0.03.
    assert sciuq.verify(ens, KNOWN).t2m_coverage == pytest.approx(0.8, abs=3 * 0.03)


def test_updates_learn_a_change_and_a_new_station_and_count_a_start_once(calibration, tmp_path):
    moved, spring, later = (
        OBSERVED.assign(t2m=OBSERVED.t2m + 2),
        NEW.isel(time=slice(253)),
        NEW.isel(time=slice(253, None)),
    )
    updated = calibration.update(spring.isel(time=slice(250)), moved)
    for day in (251, 252, 253):
        updated = updated.update(spring.isel(time=slice(day - 2, day)), moved)
    updated.save(tmp_path)
    ens, at_once = (
        x.apply(later, members=0) for x in (sciuq.load(tmp_path), calibration.update(spring, moved))
    )
    np.testing.assert_allclose(ens.t2m_mean, at_once.t2m_mean, atol=1e-3)
    before = calibration.apply(later, members=0, stations=OBSERVED)
    change = (ens.t2m_mean - before.t2m_mean).mean(["time", LEAD])
    assert change[:40].mean().values > 0.5  # Half of the weight is new, but none is of this season.
    biases = [abs(errors(x, moved).mean("time")[40:]).mean().values for x in (ens, before)]
    assert biases[0] < biases[1] / 2
    with pytest.warns(DataWarning, match="nothing was updated"):
        updated.update(spring, moved)


def one_place(seed, days=400):
    """Two good members' worth of noise, a poor model, and an error that the cloud explains."""
    rng = np.random.default_rng(seed)
    signal, cloud, noise = rng.normal(size=(3, days))
    size = np.exp(0.5 * rng.normal(size=days))
    members = 3 * signal[:, None] + size[:, None] * rng.normal(size=(days, 20))
    coords = {"time": pd.date_range("2001", periods=days), LEAD: [DAY]}
    forecasts = xr.Dataset(
        {
            "t": (("time", LEAD, "number"), members[:, None], {"units": "K"}),
            "cloud": (("time", LEAD), cloud[:, None], {"units": "1"}),
        },
        coords,
    )
    truth = 3 * signal + 1 + 2 * cloud + 2 * size * noise
    return forecasts, xr.Dataset({"t": ("time", truth)}, {"time": coords["time"] + DAY}), 2 * size


def test_the_spread_and_another_variable_are_predictors_for_an_ensemble_of_any_size():
    (past, record, _), (new, truth, deviation) = one_place(0), one_place(1)
    ideal = deviation.mean() / np.sqrt(np.pi)
    crps = {}
    for method in (None, "emos", "idr"):
        ens = sciuq.calibrate(past, record, method=method).apply(new.isel(number=slice(17)))
        crps[method] = sciuq.verify(ens, truth).t_crps.item()
    # A mean CRPS of 400 values has a relative standard error of 0.05.
    assert crps[None] == pytest.approx(ideal, rel=3 * 0.05)
    assert 1.2 * crps[None] < crps["emos"] < crps["idr"] < 1.2 * crps["emos"]


def test_the_better_of_two_models_counts_for_more():
    (past, record, _), (new, truth, _) = one_place(0), one_place(1)

    def models(forecasts, truth, seed):
        noise = np.random.default_rng(seed).normal(size=(2, 400, 1))
        exact = forecasts[["t"]].isel(number=0).copy(data={"t": truth.t.values[:, None]})
        return {"good": exact + 0.3 * noise[0], "poor": exact + 3 * noise[1]}

    ens = sciuq.calibrate(models(past, record, 0), record).apply(models(new, truth, 1), members=0)
    assert sciuq.verify(ens, truth).t_rmse < 0.4  # Their mean errs by 1.5.


@pytest.fixture(scope="module")
def rainy():
    """Rain on part of a grid, from the simulated temperatures. One point is always 0."""

    def rain(data):
        values = (data.t2m.isel(latitude=slice(3), longitude=slice(4)) - 277).clip(0) ** 2 / 4
        return values.where((values.latitude < 55) | (values.longitude > -3), 0).to_dataset(
            name="x"
        )

    forecasts = rain(simulate_archive(60, members=5).isel({LEAD: [0, 1]}))
    truth = rain(simulate_observations(60, stations=None))
    return forecasts, truth, sciuq.calibrate(forecasts, truth)


def test_members_keep_their_order_their_bound_and_a_fixed_point(rainy):
    forecasts, _, calibration = rainy
    assert "at least 0" in repr(calibration)
    members = calibration.apply(forecasts).x.transpose("number", ...).values
    raw = forecasts.x.transpose("number", ...).values
    assert ((raw[:, None] - raw) * (members[:, None] - members) >= 0).all()
    assert members.min() == 0 == members[..., 0, 0].max()
    assert members[raw == 0].max() > 0


def test_one_member_of_an_ensemble_is_a_fair_draw(rainy):
    forecasts, _, calibration = rainy
    day = forecasts.isel(
        time=[int(forecasts.x[:, :, 0, 2, 2].mean("number").argmax("time"))],
        prediction_timedelta=[0],
    )
    levels = np.linspace(0.005, 0.995, 100)
    quantiles = calibration.apply(day, members=0, quantiles=levels).x_quantile[0, :, 0, 2, 2].values
    drawn = [calibration.apply(day, members=1, seed=x).x.values[0, 0, 0, 2, 2] for x in range(40)]
    assert kstest(np.interp(drawn, quantiles, levels), "uniform").pvalue > 0.01


def test_a_region_in_any_order_gets_its_own_points_fit(rainy):
    forecasts, _, calibration = rainy
    whole = calibration.apply(forecasts, members=0)
    part = forecasts.isel(latitude=[2, 1], longitude=[1, 2]).transpose(..., "longitude", "latitude")
    ens = calibration.apply(part, members=0)
    xr.testing.assert_allclose(ens.x_mean, whole.x_mean[..., 1:, 1:3])


@given(st.integers(1, 11), st.integers(0, 2**16))
def test_moments_add_up_and_come_apart(cut, seed):
    rng = np.random.default_rng(seed)
    forecast, truth, other = rng.normal(size=(3, 12, 4))
    truth[rng.random(truth.shape) < 0.3] = np.nan
    seasons = rng.normal(size=(12, 2))

    def of(rows):
        ones = np.ones(12)[rows]
        return PointMoments.of(forecast[rows], truth[rows], other[None, rows], seasons[rows], ones)

    first, second, whole = of(slice(cut)), of(slice(cut, None)), of(slice(None))
    for one, expected in ((first + second, whole), (whole + second.times(-1), first)):
        for name, values in vars(one).items():
            np.testing.assert_allclose(values, getattr(expected, name), atol=1e-9)
