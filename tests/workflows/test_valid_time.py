"""An ensemble says when each of its fields is valid, and keeps the cells of its mesh."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from toys import Mixer, archive_of, raw, weather

import sciuq

LEAD = "prediction_timedelta"


def forecast(data, step="1D", **options):
    uq = sciuq.wrap(Mixer(1, 1), sciuq.Channels("a", step=step), noise=sciuq.noise.Initial(1))
    return raw(uq.forecast, data, steps=2, members=2, **options)


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (pd.date_range("2004-02-27", periods=6), "1D"),
        (pd.date_range("2404-02-27", periods=6, unit="s"), "1D"),
        (xr.date_range("2004-02-27", periods=6, calendar="360_day", use_cftime=True), "1D"),
        (np.arange(6) / 4, 0.25),
    ],
)
def test_it_is_the_start_plus_the_lead_in_any_calendar(times, step):
    data = weather(6).assign_coords(time=times)
    ens = forecast(data, step, times=times[1:3], initial=True)
    assert ens.valid_time.dims == ("time", LEAD)
    assert (ens.valid_time.values == [np.array(times[1:4]), np.array(times[2:5])]).all()


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_it_follows_a_store_that_grows(calendar, tmp_path):
    data = weather(6).assign_coords(time=xr.date_range("2004-02-27", periods=6, calendar=calendar))
    ens = forecast(data, times=data.time)
    sciuq.write(ens.isel(time=[3]), tmp_path / "earlier", planned=data.time[2:])
    sciuq.write(ens.isel(time=1), tmp_path / "earlier", planned=data.time)
    sciuq.write(ens.isel(time=[1]), tmp_path / "later", planned=data.time[:2])
    sciuq.write(ens.isel(time=[3]), tmp_path / "later", planned=data.time)
    sciuq.write(ens.isel(time=3), tmp_path / "appended", append=True)
    sciuq.write(ens.isel(time=[1]), tmp_path / "appended", append=True)
    sciuq.write(ens.isel(time=[1, 3]), tmp_path / "file.nc")
    expected = ens.valid_time.isel(time=[1, 3])
    for name in ("earlier", "later", "appended", "file.nc"):
        assert sciuq.open_forecast(tmp_path / name).valid_time.variable.equals(expected.variable)
        with xr.open_dataset(tmp_path / name, engine=None if "." in name else "zarr") as plain:
            assert plain.valid_time.sel(time=expected.time).equals(expected)


def test_it_follows_starts_that_were_edited(tmp_path):
    ens = forecast(weather(3))
    later = ens.assign_coords(time=ens.time.copy(data=ens.time + pd.Timedelta("1D")))
    sciuq.write(later, tmp_path / "a")
    assert (sciuq.open_forecast(tmp_path / "a").valid_time == later.time + later[LEAD]).all()


def test_a_store_that_has_lost_it_is_mended(tmp_path):
    sciuq.write(ens := forecast(weather(3)), tmp_path / "a")
    (tmp_path / "a/valid_time/c/0/0").unlink()
    with pytest.warns(sciuq.exceptions.StoreWarning, match="valid_time"):
        sciuq.write(ens, tmp_path / "a")
    assert sciuq.open_forecast(tmp_path / "a").valid_time.equals(ens.valid_time)


def test_one_of_the_users_own_is_stored_as_it_is(tmp_path):
    ens = forecast(weather(3))
    own = ens.assign_coords(valid_time=(("time", LEAD), [[7, 8]]))
    sciuq.write(own, tmp_path / "a")
    assert sciuq.open_forecast(tmp_path / "a").valid_time.values.tolist() == [[7, 8]]


def test_an_archives_ensemble_has_it_and_is_an_archive_itself():
    data = weather(30)
    ens = sciuq.calibrate(archive_of(data), data).apply(archive_of(data), members=2)
    assert (ens.valid_time[:-1, 0].values == data.time[1:].values).all()
    assert sciuq.calibrate(ens, data).apply(ens).valid_time.equals(ens.valid_time)


@pytest.mark.parametrize("along", ["point", "cell"])
def test_a_forecast_and_its_store_keep_the_cells(along, tmp_path):
    mesh = {
        "x": ("point", [0.0, 1, 0, 1, 2]),
        "y": ("point", [0.0, 0, 1, 1, 0]),
        "cell_points": (("cell", "vertex"), [[0, 1, 3, 2], [1, 4, 3, -1]]),
        "cell_type": ("cell", [9, 5]),
    }
    values = np.random.default_rng(0).normal(size=(3, {"point": 5, "cell": 2}[along]))
    data = xr.Dataset({"f": (("sample", along), values), "u": (("sample", along), values)}, mesh)
    uq = sciuq.wrap(Mixer(1, 1), sciuq.Channels("f", "u"), noise=sciuq.noise.Initial(1))
    sciuq.write(raw(uq.predict, data, members=2), tmp_path / "a")
    stored = sciuq.open_forecast(tmp_path / "a")
    assert "valid_time" not in stored.coords
    for name in mesh:
        xr.testing.assert_equal(stored[name].variable, data[name].variable)
