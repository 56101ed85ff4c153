"""A store of very many chunks is selected from first, and gives what a small one gives."""

import copy
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from toys import Function, raw

import sciuq
from sciuq.data import lazy, source_token

DIMS = ("time", "level", "latitude", "longitude")
RAIN = "total_precipitation"
DAY = slice("2020-01-02", "2020-01-02")
START = "2020-01-02T06"
pytestmark = pytest.mark.filterwarnings("ignore:These members are raw|.*zero spread")


def hours(count=72):
    """Simulated, under ARCO-ERA5's names."""
    coords = {
        "time": pd.date_range("2020", periods=count, freq="h"),
        "level": [500, 700, 850],
        "latitude": [60.0, 50, 40],
        "longitude": [0.0, 10, 20, 30],
    }
    t = np.random.default_rng(0).random((count, 3, 3, 4), dtype="f4")
    fields = {"t": (DIMS, t, {"units": "K"}), RAIN: (("time", *DIMS[2:]), t[:, 0] / 7)}
    return xr.Dataset(fields, coords, {"valid_time_start": "2020-01-01"})


def saved(data, path, **chunks):
    data.chunk({"time": 1} | chunks).to_zarr(path, zarr_format=2)
    return path


def forecast(data, names=("t", RAIN), times=START, step="1h"):
    uq = sciuq.wrap(Function(lambda x: x), sciuq.Channels(names, step=step), noise=[])
    return uq.forecast(data, times=times, steps=1, members=1)


@pytest.fixture
def large(monkeypatch):
    """Every store counts as large."""
    monkeypatch.setattr("sciuq.data.zarr_stores._MOST_LAID_OUT", 0)


@pytest.fixture(scope="module", params=[{}, {"time": 5, "level": 2}], ids=["hourly", "in fives"])
def store(request, tmp_path_factory):
    return saved(hours(), tmp_path_factory.mktemp("large") / "in.zarr", **request.param)


def assigned(data):
    data = data.copy(deep=True)
    data.t[3] = 0
    return data.isel(time=slice(2, 5))


WORK = {
    "as it is": lambda x: x,
    "a day": lambda x: x.sel(time=DAY).rename(t="u"),
    "one time": lambda x: x.isel(time=-2, level=1),
    "no time": lambda x: x.isel(time=slice(0)),
    "no listed time": lambda x: x.isel(time=[]),
    "backwards": lambda x: x.isel(time=slice(None, None, -7)).isel(time=slice(1, 5)),
    "listed": lambda x: x.isel(time=[9, 3, 3, -1, 4], level=[2, 0], longitude=[3, 1]),
    "masked": lambda x: x.sel(time=x.time.dt.hour % 5 == 0, level=850),
    "transposed": lambda x: x.transpose("time", "longitude", ...).isel(longitude=1, time=[4, 8]),
    "time last": lambda x: x.transpose(..., "time").sel(time=DAY),
    "points": lambda x: x.isel(time=("point", [1, 6]), latitude=("point", [2, 0])),
    "arithmetic": lambda x: (2 * x.sel(time=DAY) - x) ** 2 - x.max("time"),
    "resampled": lambda x: x.sel(time=DAY).resample(time="12h").max(),
    "joined": lambda x: xr.concat([x.isel(time=[5]), x.sel(time=DAY)], "time"),
    "pickled": lambda x: pickle.loads(pickle.dumps(x.sel(time=DAY))),
    "beside a result": lambda x: x.assign(u=x.t.where(x.t > 0.5, 2 * x.t)),
    "applied": lambda x: xr.apply_ufunc(np.hypot, x, x + 1, dask="parallelized"),
    "assigned": assigned,
}


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_xarrays_work_stays_lazy_and_gives_the_values(large, store, work):
    result = work(sciuq.open_dataset(store))
    assert all(isinstance(array.data, da.Array) for array in result.values())
    xr.testing.assert_allclose(result.compute(), work(hours()))


@pytest.mark.parametrize("lacking", [[], [30]], ids=["every hour", "a gap"])
def test_totals_are_those_of_a_small_store(lacking, tmp_path, monkeypatch):
    path = saved(hours().isel(time=np.setdiff1d(range(72), lacking)), tmp_path / "in.zarr", time=5)
    small = sciuq.open_dataset(path, accumulate="6h").compute()
    assert small.sizes["time"] == 67 - 6 * len(lacking)
    monkeypatch.setattr("sciuq.data.zarr_stores._MOST_LAID_OUT", 0)
    opened = sciuq.open_dataset(path, accumulate="6h")
    for part in ({}, {"time": slice(1, None, 6), "latitude": 1}, {"time": 28}):
        xr.testing.assert_identical(opened.isel(part).compute(), small.isel(part))


@pytest.mark.parametrize("accumulate", [None, "6h"])
def test_a_name_follows_the_chunks_that_are_read_and_no_others(large, tmp_path, accumulate):
    path = saved(hours(), tmp_path / "in.zarr")

    def names():
        data = sciuq.open_dataset(path, accumulate=accumulate)
        ensembles = forecast(data), forecast(data.sel(time=DAY))
        return *(ens.t.data.name for ens in ensembles), source_token(data.sel(time=[START]))

    first = names()
    assert first[0] == first[1]
    rain = zarr.open_group(path)[RAIN]
    rain[31] = 1
    assert names() == first
    rain[25 if accumulate else 30] = 1
    assert not set(names()) & set(first)


def test_levels_and_leads_share_the_read_of_a_chunk(large, tmp_path, monkeypatch):
    reads = []
    read = lazy.Stored.__getitem__
    monkeypatch.setattr(lazy.Stored, "__getitem__", lambda *x: reads.append(x) or read(*x))
    data = sciuq.open_dataset(saved(hours(), tmp_path / "in.zarr", time=24))
    adapter = sciuq.Channels(["t500", "t850"], forcing=["t700"], step="1h")
    uq = sciuq.wrap(Function(lambda x: x[:, :2] + x[:, 2:]), adapter, noise=[])
    ens = raw(uq.forecast, data, times=START, steps=3, members=1)
    t = hours().t
    expected = t[30, 2] + t[31:34, 1].sum("time")
    np.testing.assert_allclose(ens.t850[0, 0, -1], expected, rtol=1e-6)
    assert len(reads) == 1


def test_only_the_times_in_use_are_laid_out(tmp_path, monkeypatch):
    path = saved(hours(), tmp_path / "in.zarr")
    group, count = zarr.open_group(path, use_consolidated=False), 20_000
    for name in ("t", RAIN):
        group[name].resize((count, *group[name].shape[1:]))
    times = xr.Dataset(coords={"time": pd.date_range("2020", periods=count, freq="h")})
    del group["time"]
    times.assign_attrs(hours().attrs).to_zarr(path, mode="a", zarr_format=2, consolidated=False)
    laid_out = []
    rows_of = lazy._rows_of
    monkeypatch.setattr(lazy, "_rows_of", lambda *x: laid_out.append(x[-1]) or rows_of(*x))

    data = sciuq.open_dataset(path, accumulate="6h", rename={"t": "u"}).sel(level=[850, 500])
    assert data.sizes["time"] == count - 5
    assert "dask.array" in repr(data.copy(deep=True))
    assert copy.copy(data.u.data).shape == data.u.shape
    assert "dask.array" in data._repr_html_()
    assert not laid_out

    adapter = sciuq.Channels(["u", RAIN], step="6h")
    uq = sciuq.wrap(Function(lambda x: x), adapter, noise=[sciuq.noise.Initial(0.1)])
    uq = uq.calibrate(data, times=data.time[:12], members=2)
    ens = uq.forecast(data, times=START, steps=1, members=2, coverage=0.8)
    assert sciuq.verify(ens, data)[f"{RAIN}_crps"].notnull().all()
    uq.update(data, issued=ens)
    assert 0 < max(len(rows.positions) for rows in laid_out) < 24
