"""A calibrated forecast relaxes to the climate as its skill runs out. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from toys import Function, rain_by_a_desert

import sciuq
from sciuq.exceptions import ExtrapolationWarning, ModelWarning
from sciuq.stats import fair_crps, gaussian_crps

MEMORY, CORRELATION, SHAPE = 0.6, 0.7, (6, 12)
ADAPTER = sciuq.Channels(["a", "b"], step="1D")
NOISE = sciuq.noise.Initial(0.5, "white")
STRIPES = torch.tensor([1.0, -1.0]).repeat(SHAPE[1] // 2)


def season(times):
    return 3 * np.cos(2 * np.pi * pd.DatetimeIndex(np.ravel(times)).day_of_year.values / 365.25)


def smooth_weather(days, seed=0, start="2001-01-01"):
    """Two correlated, smooth variables of variance 1 about a seasonal mean, with some memory."""
    white = np.random.default_rng(seed).normal(size=(days, 2, *SHAPE))
    x = gaussian_filter(white, 1.5, axes=(2, 3), mode="wrap")
    x /= x.std()
    x[:, 1] = CORRELATION * x[:, 0] + np.sqrt(1 - CORRELATION**2) * x[:, 1]
    for day in range(1, days):
        x[day] = MEMORY * x[day - 1] + np.sqrt(1 - MEMORY**2) * x[day]
    times = pd.date_range(start, periods=days)
    x = (x + season(times)[:, None, None, None]).astype(np.float32)
    dims = ("time", "y", "x")
    return xr.Dataset({"a": (dims, x[:, 0]), "b": (dims, x[:, 1])}, {"time": times})


def drifting(x):
    """Persistence, with stripes that grow from each case's own values, though not without end."""
    return x + 0.15 * torch.tanh(x[..., 5:7].mean(-1, keepdim=True)) * STRIPES * (
        x.std((2, 3), keepdim=True) < 3
    )


def forecast(uq, data, steps, **options):
    options = {"times": data.time[:-steps:6], "members": 6, "coverage": 0.9} | options
    with pytest.warns(ExtrapolationWarning, match="beyond the calibration"):
        ens = uq.forecast(data, steps=steps, **options)
    return ens.compute()


def anomalies(ens, data, lead):
    """From the true seasonal mean: the members' ``(case, member, variable, y, x)``, and the truth's."""
    ens = ens.isel(prediction_timedelta=lead - 1)
    valid = ens.time.values + ens.prediction_timedelta.values
    members = np.stack([ens[x].transpose("time", "number", ...).values for x in "ab"], 2)
    truth = np.stack([data[x].sel(time=valid).values for x in "ab"], 1)
    mean = season(valid)[:, None, None, None]
    return members - mean[:, None], truth - mean


def roughness(fields):
    return np.sqrt(np.square(np.diff(fields, 2)).mean())


@pytest.fixture(scope="module")
def two_days():
    uq = sciuq.wrap(Function(drifting), ADAPTER, noise=NOISE)
    return uq.calibrate(smooth_weather(730), steps=2, members=2)


@pytest.fixture(scope="module")
def later(two_days):
    data = smooth_weather(730, 1, "2003-01-01")
    return forecast(two_days, data, 12), data


@pytest.mark.parametrize("lead", [2, 4, 12])
def test_a_drifting_model_is_never_worse_than_the_climate_and_its_members_look_true(later, lead):
    ens, data = later
    members, truth = anomalies(ens, data, lead)
    of_climate = gaussian_crps(truth, np.ones(()))[0].mean()
    # 120 cases of about 6 independent values, with 6 members: a standard error of 0.015 in the ratio.
    # A mean that is fitted to two years adds 0.01.
    assert fair_crps(members - truth[:, None]).mean() / of_climate < 1.01 + 3 * 0.015
    assert roughness(members) / roughness(truth) == pytest.approx(1, abs=0.15)
    both = np.moveaxis(members, 2, 0).reshape(2, -1)
    assert np.corrcoef(both)[0, 1] == pytest.approx(CORRELATION, abs=0.05)
    at = ens.isel(prediction_timedelta=lead - 1)
    true = data.a.sel(time=at.time.values + at.prediction_timedelta.values).values
    held = (at.a_lower.values <= true) & (true <= at.a_upper.values)
    assert held.mean() == pytest.approx(0.9, abs=3 * 0.3 / np.sqrt(120 * 4))


def test_the_bare_model_of_that_test_is_far_too_rough():
    data = smooth_weather(60)
    x = torch.tensor(data.to_dataarray().transpose("time", ...).values)
    for _ in range(12):
        x = drifting(x)
    assert roughness(x.numpy()) > 10 * roughness(data.a.values)


def test_a_member_far_past_its_skill_follows_one_stretch_of_weather(later):
    one, next_day = (anomalies(*later, lead)[0].ravel() for lead in (11, 12))
    assert np.corrcoef(one, next_day)[0, 1] == pytest.approx(MEMORY, abs=0.08)


def test_far_leads_have_the_season_of_the_valid_time(two_days):
    data = smooth_weather(200, 2, "2003-01-01")
    ens = forecast(two_days, data, 90, times=data.time[:1], members=0, coverage=None)
    last = ens.isel(time=0, prediction_timedelta=-1)
    assert float(last.a_mean.mean()) == pytest.approx(season("2003-04-01")[0], abs=0.3)
    assert float(last.a_spread.mean()) == pytest.approx(1, abs=0.1)


def test_it_is_saved_whole(two_days, later, tmp_path):
    two_days.save(tmp_path)
    ens, data = later
    loaded = sciuq.load(tmp_path, two_days._wrapped.model)
    again = forecast(loaded, data, 12, times=ens.time[:2])
    xr.testing.assert_allclose(again, ens.isel(time=[0, 1]), atol=1e-4)


def without_seasons(data):
    return data - xr.DataArray(season(data.time), dims="time").astype("f4")


@pytest.fixture(scope="module")
def fragile():
    """A model that is sound, but for a greatest value of 1, 2 or 3: a step later it blows up."""

    def model(x):
        flat, each = x.flatten(1), np.s_[:, None, None, None]
        result = MEMORY * x
        for mark, wild in enumerate((1e4, torch.inf, torch.nan), 1):
            result = torch.where((flat.amax(1) == mark)[each], mark / 8, result)
            result = torch.where((flat == mark / 8).all(1)[each], wild, result)
        return result

    uq = sciuq.wrap(Function(model), ADAPTER, noise=NOISE)
    return uq.calibrate(without_seasons(smooth_weather(200)), steps=3, members=2)


@pytest.mark.parametrize("mark", [1, 2, 3], ids=["large", "infinite", "NaN"])
def test_a_run_that_blows_up_becomes_the_climate(fragile, mark):
    uq, data = fragile, without_seasons(smooth_weather(3, 1))
    data.a[0], data.b[0] = data.a[0].clip(max=mark), data.b[0].clip(max=mark)
    data.a[0, 0, 0] = mark
    with pytest.warns(ModelWarning) as caught:
        ens = uq.forecast(data, steps=3, times=data.time[:2], members=40, coverage=0.9).compute()
    assert any("their forecast is the climate" in str(x.message) for x in caught)
    blown = ens.isel(time=0, prediction_timedelta=[1, 2])
    assert all(np.isfinite(x).all() for x in blown.values())
    assert float(blown.a.std()) == pytest.approx(1, abs=0.2)
    assert float((blown.a_upper - blown.a_lower).mean()) == pytest.approx(2 * 1.645, rel=0.15)
    alone = uq.forecast(data, steps=3, times=data.time[1:2], members=40, coverage=0.9).compute()
    xr.testing.assert_allclose(ens.isel(time=[1]), alone, atol=1e-4)


@pytest.mark.parametrize("truth_grows", [False, True])
def test_growth_past_the_calibration_is_a_blow_up_unless_the_truth_grew_too(truth_grows):
    def runs(samples, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(samples, 1, 24)) * (1.3 if truth_grows else 1) ** np.arange(3)[:, None]
        x += 0.01 * rng.normal(size=x.shape)
        return xr.Dataset({"u": (("sample", "time", "x"), x.astype("f4"))}, {"time": [0.0, 1, 2]})

    uq = sciuq.wrap(Function(lambda x: 1.3 * x), sciuq.Channels(["u"], step=1.0), noise=NOISE)
    uq = uq.calibrate(runs(40, 0), steps=2, members=2)
    with pytest.warns(sciuq.exceptions.SciuqWarning) as caught:
        ens = uq.forecast(runs(4, 1), times=[0.0], steps=8, members=0).compute()
    assert any("blew up" in str(x.message) for x in caught) != truth_grows
    size = float(ens.u_mean.isel(prediction_timedelta=-1).std())
    assert size > 1.3**7 if truth_grows else size < 1.3**4


def test_a_member_that_blows_up_alone_becomes_a_draw_of_the_right_size():
    def model(x):
        """Only noise takes a start of zeros anywhere, and only so small a state blows up."""
        size = x.flatten(1).std(1)[:, None, None, None]
        return torch.where((size > 0) & (size < 0.1), torch.inf, MEMORY * x)

    uq = sciuq.wrap(Function(model), ADAPTER, noise=sciuq.noise.Initial(0.01, "white"))
    uq = uq.calibrate(without_seasons(smooth_weather(100)), members=2)
    with pytest.warns(sciuq.exceptions.SciuqWarning) as caught:
        ens = uq.forecast(0 * smooth_weather(1), steps=1, members=40, coverage=0.9).compute()
    assert any("became NaN or infinite" in str(x.message) for x in caught)
    assert np.isfinite(ens.a).all()
    assert float(((ens.a_lower < ens.a) & (ens.a < ens.a_upper)).mean()) == pytest.approx(
        0.9, abs=0.06
    )


@pytest.mark.slow
def test_a_longer_record_gives_the_seasons_that_the_calibration_lacks():
    winter, record = smooth_weather(70), smooth_weather(1100, 3, "1990-01-01")
    uq = sciuq.wrap(Function(drifting), ADAPTER, noise=NOISE)
    uq = uq.calibrate(winter, steps=2, members=2, climate=record.drop_isel(time=[400, 401]))
    assert "a longer record's climate" in repr(uq)
    data = smooth_weather(130, 4, "2002-01-20")
    ens = forecast(uq, data, 120, times=data.time[:1], members=0, coverage=None)
    mean = float(ens.a_mean.isel(prediction_timedelta=-1).mean())
    assert mean == pytest.approx(season("2002-05-20")[0], abs=0.3)


@pytest.mark.parametrize(
    ("record", "error", "message"),
    [
        (lambda: smooth_weather(5), ValueError, "climate has too few fields"),
        (lambda: smooth_weather(90), ValueError, "climate does not. Give a record of every season"),
        (lambda: smooth_weather(400)[["a"]], (KeyError, ValueError), "'b'"),
        (lambda: smooth_weather(400).isel(x=slice(6)), ValueError, "grid"),
        (lambda: smooth_weather(400) * np.nan, ValueError, "climate is NaN"),
        (lambda: np.zeros(3), TypeError, "climate is a Dataset"),
    ],
)
def test_a_record_that_will_not_do_is_refused(record, error, message):
    uq = sciuq.wrap(Function(drifting), ADAPTER, noise=NOISE)
    with pytest.raises(error, match=message):
        uq.calibrate(smooth_weather(366), members=2, climate=record())


def test_a_model_with_no_skill_gives_the_climate_and_says_so():
    uq = sciuq.wrap(Function(lambda x: torch.sin(1e3 * x)), ADAPTER, noise=NOISE)
    data = without_seasons(smooth_weather(150))
    data = data.isel(time=np.random.default_rng(0).permutation(150)).assign_coords(time=data.time)
    uq = uq.calibrate(data, steps=2, members=2)
    assert "where held-out skill ends" in repr(uq)


@pytest.mark.slow
def test_rain_far_past_its_skill_is_dry_as_often_as_its_climate():
    data = rain_by_a_desert(500)
    uq = sciuq.wrap(Function(lambda x: x), sciuq.Channels(["rain", "b"], step="1D"), noise=NOISE)
    uq = uq.calibrate(data, steps=2, members=3)
    new = rain_by_a_desert(100, seed=1)
    rain = forecast(uq, new, 20, members=20).rain.isel(prediction_timedelta=-1)
    assert rain.min() == 0
    assert not rain.isel(latitude=0, longitude=0).any()
    # The record has about 11 · 500 / 9 independent values.
    assert float((rain == 0).mean()) == pytest.approx(float((data.rain == 0).mean()), abs=0.06)
    assert float(rain.mean()) == pytest.approx(float(data.rain.mean()), rel=0.25)
