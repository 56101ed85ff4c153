import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from toys import Function, Mixer, check_family, raw, weather

import sciuq
from sciuq import Channels
from sciuq.adapters import Stepper
from sciuq.data import Layout
from sciuq.exceptions import DataWarning, UncalibratedWarning
from sciuq.inference.collect_dataset import input_order
from sciuq.noise import Initial


def bare(function, adapter, data, **options):
    uq = sciuq.wrap(Function(function), adapter, noise=[])
    return raw(uq.forecast, data, **{"steps": 1, "members": 1} | options)


def seen_by_model(adapter, data, outputs=1, **options):
    seen = []
    uq = sciuq.wrap(Function(lambda x: seen.append(x.clone()) or x[:, :outputs]), adapter, noise=[])
    with pytest.warns(UncalibratedWarning):
        ens = uq.forecast(data, **{"steps": 1, "members": 1} | options)
    seen.clear()  # of the probe
    ens.compute()
    return seen


@pytest.fixture
def counting():
    """Every value says where it is from: 1000 × day + level, or 1000 × day + a code."""
    base = xr.zeros_like(weather(6).a).drop_attrs(deep=False)
    day = 1000 * (base.time.dt.day + base)
    levels = xr.DataArray([500, 850], coords={"level": [500, 850]})
    fields = {
        "z": day + levels,
        "msl": day + 1,
        "sun": day + 2,
        "lsm": base[0].drop_vars("time") + 3,
    }
    return xr.Dataset(fields).assign(viscosity=4.0)


def test_channels_run_by_time_then_variable_then_level(counting):
    adapter = Channels(
        ["z", "msl"], history=2, step="1D", static=["lsm", "viscosity"], forcing=["sun"]
    )
    first, second = seen_by_model(adapter, counting, outputs=3, steps=2)
    assert first[0, :, 0, 0].tolist() == [3500, 3850, 3001, 4500, 4850, 4001, 3, 4, 5002]
    assert second[0, :, 0, 0].tolist() == [4500, 4850, 4001, 3500, 3850, 3001, 3, 4, 6002]


def test_a_step_may_span_several_times_of_the_data(counting):
    (x,) = seen_by_model(Channels(["msl"], history=2, step="48h"), counting)
    assert x[0, :, 0, 0].tolist() == [4001, 6001]


def test_forcing_functions_get_each_start_its_own_time(counting):
    forcing = {"day": lambda time: time.day, "slope": lambda time: counting.latitude[::-1]}
    adapter = Channels(["msl"], step="1D", forcing=forcing)
    _, last = seen_by_model(adapter, counting, steps=2, times=counting.time[[1, 5]])
    assert last[:, 1, 0, 0].tolist() == [4, 8]
    assert last[0, 2, :, 0].tolist() == [60, 40, 20]


def test_forcing_past_the_data_is_an_error(counting):
    with pytest.raises(ValueError, match=r"2001-01-07.*functions of time"):
        bare(torch.sin, Channels(["msl"], step="1D", forcing=["sun"]), counting, times="2001-01-06")


def test_scaling_is_by_level_and_by_label(counting):
    mean = {"z": xr.DataArray([6800, 6400], coords={"pressure_level": [850, 500]})}
    adapter = Channels(["z"], step="1D", mean=mean, std={"z": [10, 25]})
    assert seen_by_model(adapter, counting, outputs=2)[0][0, :, 0, 0].tolist() == [10, 2]
    assert bare(lambda x: x + 1, adapter, counting).z[0, 0, 0, :, 0, 0].values.tolist() == [
        6510,
        6875,
    ]


def test_increments_apply_to_fed_back_outputs_alone(counting):
    scaling = {"mean": {"msl": 6007, "rain": 3}, "std": {"msl": 10, "rain": 2}}
    adapter = Channels(["msl"], ["rain", "msl"], step="1D", increments=True, **scaling)
    ens = bare(lambda x: torch.ones_like(x).repeat(1, 2, 1, 1), adapter, counting, steps=2)
    assert ens.msl[0, 0, :, 0, 0].values.tolist() == [6011, 6021]
    assert (ens.rain == 5).all()


def test_initial_noise_is_in_model_units_and_spares_static_fields(counting):
    adapter = Channels(["msl"], ["msl", "copy"], step="1D", std={"msl": 50}, static=["lsm"])
    uq = sciuq.wrap(Function(lambda x: x), adapter, noise=Initial(0.1))
    ens = raw(uq.forecast, counting, steps=2, members=200)
    assert ens.msl.std().item() == pytest.approx(5, rel=4 / np.sqrt(2 * 200 * 12))
    np.testing.assert_allclose(ens.msl[:, :, 0], ens.msl[:, :, 1], rtol=1e-6)
    assert (ens["copy"] == 3).all()


def test_members_and_bounds_keep_within_limits(data):
    rain = data.clip(min=0)
    adapter = Channels(["a"], step="1D", limits={"a": (0, None)})
    uq = sciuq.wrap(Function(lambda x: x - 0.2), adapter, noise=Initial(1)).calibrate(rain)
    ens = uq.forecast(rain, steps=1, times=rain.time, coverage=0.9).compute()
    assert ens.a.min() == ens.a_lower.min() == 0


def test_masked_points_are_filled_for_the_model_and_masked_again(data):
    sea = data.where((data.latitude > 30) | (data.longitude < 0))
    adapter = Channels(["a", "b"], step="1D", mean=sea.mean("time"))
    uq = sciuq.wrap(Mixer(2, 2), adapter).calibrate(sea, steps=2)
    ens = uq.forecast(sea, steps=2, times=sea.time[:-2], coverage=0.9).compute()
    assert ens.novelty.notnull().all()
    for array in ens.drop_vars(
        ["novelty", "out_of_distribution", "out_of_distribution_reason"]
    ).values():
        assert (array.isnull() == sea.a[0].drop_vars("time").isnull()).all()
    assert 0.85 < sciuq.verify(ens, sea).a_coverage.min() < 0.95


SAME_WEATHER = {
    "south first": lambda d: d.isel(latitude=slice(None, None, -1)),
    "0 to 360": lambda d: d.assign_coords(longitude=d.longitude % 360).sortby("longitude"),
    "transposed": lambda d: d.transpose("longitude", "time", "latitude"),
    "float32": lambda d: d.assign_coords(latitude=(d.latitude + 1e-6).astype("f4")),
    "other names": lambda d: d.rename(time="valid_time", latitude="lat", longitude="lon", a="A"),
    "time reversed": lambda d: d.isel(time=slice(None, None, -1)),
    "larger domain": lambda d: d.reindex(longitude=np.arange(-40.0, 50, 10), fill_value=9),
    "Celsius": lambda d: d.assign(a=(d.a.astype(float) - 273.15).assign_attrs(units="degC")),
    "seconds": lambda d: d.assign_coords(time=d.time.astype("datetime64[s]")),
}


@pytest.mark.parametrize("form", SAME_WEATHER)
def test_the_same_weather_gives_the_same_forecast(calibrated, data, form):
    expected, got = (
        calibrated.forecast(d, steps=2).compute() for d in (data, SAME_WEATHER[form](data))
    )
    xr.testing.assert_allclose(got, expected, atol=1e-4)


def test_a_given_grid_sets_the_order_of_axes_and_levels(counting):
    grid = {"level": [850], "lon": [350, 0], "lat": [20, 40, 60]}
    counting["z"] = counting.z + counting.latitude + counting.longitude / 10
    (x,) = seen_by_model(Channels(["z"], step="1D", grid=grid), counting)
    assert (x - 6850).tolist() == [[[[19, 39, 59], [20, 40, 60]]]]
    with pytest.raises(ValueError, match=r"levels \[300\] are missing"):
        seen_by_model(Channels(["z"], step="1D", grid={"level": [300, 500]}), counting)


def test_data_off_a_given_grid_warns(counting):
    with pytest.warns(DataWarning, match="not the adapter's"):
        seen_by_model(Channels(["msl"], step="1D", grid={"latitude": [1, 2, 3]}), counting)


def test_names_match_by_alias_and_units_are_converted(counting):
    pressure = counting.msl.assign_attrs(units="hPa").to_dataset(name="mean_sea_level_pressure")
    ens = bare(lambda x: x, Channels(["msl"], step="1D", units={"msl": "Pa"}), pressure)
    assert (ens.msl == 600100).all()
    assert ens.msl.units == "Pa"
    with pytest.raises(ValueError, match="cannot be converted"):
        bare(lambda x: x, Channels(["msl"], step="1D", units={"msl": "^"}), pressure)
    with pytest.raises(ValueError, match="'hPa', which cannot be converted to 'K'"):
        bare(lambda x: x, Channels(["msl"], step="1D", units={"msl": "K"}), pressure)


def test_a_climate_calendar_is_kept_through_to_the_scores(tmp_path):
    times = xr.date_range("2001-01-01", periods=60, calendar="360_day", use_cftime=True)
    data = weather(60).assign_coords(time=times)
    uq = sciuq.wrap(Mixer(2, 1), Channels(["a"], history=2, step="1D"), noise=Initial(1, "field"))
    ens = uq.calibrate(data, steps=2).forecast(data, steps=2, times=["2001-02-28"])
    sciuq.write(ens, tmp_path / "store")
    stored = sciuq.open_forecast(tmp_path / "store")
    assert stored.time.values.tolist() == [times[57]]
    error = stored.a_mean[0, 1].values - data.a.sel(time="2001-02-30").values
    assert sciuq.verify(stored, data).a_rmse[1] <= np.abs(error).max()


def test_time_may_be_a_number():
    data = weather(40).assign_coords(time=np.arange(40, dtype="f4") * 0.1)
    uq = sciuq.wrap(Mixer(2, 1), Channels(["a"], history=2, step=0.1), noise=Initial(1))
    uq = uq.calibrate(data, steps=2)
    ens = uq.forecast(data, steps=2, times=[0.3, 3.7])
    assert "37 cases" in repr(uq)
    assert ens.prediction_timedelta.values.tolist() == [0.1, 0.2]
    assert sciuq.verify(ens, data).a_crps.notnull().all()


def test_starts_may_be_a_slice_and_default_to_the_last(calibrated, data):
    sliced = calibrated.forecast(data, steps=1, times=slice("2001-01", "2001-01"))
    assert list(sliced.indexes["time"]) == list(pd.date_range("2001-01-02", "2001-01-31"))
    assert calibrated.forecast(data, steps=1).time.values == data.time.values[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": []}, "at least one input"),
        ({"static": ["u"]}, "two channels"),
        ({"outputs": ["u", "u_mean"]}, "collide"),
        ({"history": 0}, "1 or more"),
        ({"step": "6"}, "such as '6h'"),
        ({"step": "-6h"}, "positive"),
        ({"step": "often"}, "such as '6h'"),
        ({"std": {"u": 0}}, "not positive"),
        ({"mean": {"U": 0}}, "nothing for"),
        ({"limits": {"u": (1, 0)}}, "least, greatest"),
        ({"limits": {"v": (0, 1)}}, "can only name"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(ValueError, match=message):
        Channels(**{"inputs": ["u"]} | settings)


def test_an_input_that_is_never_predicted_allows_one_step_only(data):
    with pytest.raises(ValueError, match=r"reads \['b'\] but does not predict"):
        bare(torch.sin, Channels(["a", "b"], ["a"], step="1D"), data, steps=2)


def test_a_series_at_one_point_is_calibrated(tmp_path):
    point = weather(40).isel(latitude=0, longitude=0, drop=True)
    model, adapter = Function(lambda x: 0.8 * x), Channels(["a", "b"], step="1D")
    quiet = check_family(model, adapter, point, tmp_path, steps=1, noise=Initial(0.5))
    assert quiet.a == pytest.approx(0.8 * point.a[-2].item())


@pytest.mark.parametrize(
    ("inputs", "outputs", "order"),
    [(["a", "b"], ["b", "a"], (1, 0)), (["a"], ["a", "b"], None), (["a"], ["b"], (0,))],
)
def test_the_adapter_says_which_input_an_output_continues(data, inputs, outputs, order):
    adapter = sciuq.Channels(inputs, outputs, step="1D")
    needs = adapter.needs(None, data)
    assert input_order(Stepper(adapter, needs, Layout.of(data, needs), 1)) == order
