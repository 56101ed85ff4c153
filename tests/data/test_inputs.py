"""A forecast reads what its data says, and its name stands for what it reads."""

import os
import shutil
import warnings
from datetime import UTC, datetime
from functools import partial

import fsspec
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from forms import clean, save_grib
from toys import Function, raw

import sciuq
from sciuq.data import Grid, Needs, Timeline, as_dataset, source_token
from sciuq.exceptions import DataWarning

SAME = sciuq.wrap(Function(lambda x: x), sciuq.Channels(["a"], step="1D"), noise=[])
ZARR_OPENERS = {
    "sciuq": sciuq.open_dataset,
    "xarray": xr.open_zarr,
    "unchunked": partial(xr.open_zarr, chunks=None),
    "edited": lambda path: xr.open_zarr(path).sortby("latitude", ascending=False) * 2,
    "picked": lambda path: xr.open_zarr(path, chunks=None).isel(time=[1, 2, 3, 5]),
}
NETCDF_OPENERS = {
    "sciuq": sciuq.open_dataset,
    "xarray": xr.open_dataset,
    "several": lambda path: xr.open_mfdataset([path]),
    "chunked later": lambda path: xr.open_dataset(path).chunk(time=2),
    "transposed": lambda path: xr.open_dataset(path).transpose("latitude", "time", ...),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata|These members are raw|.*zero spread"
)


def fields(times=8):
    values = 280 + np.arange(times * 12, dtype="f4").reshape(times, 3, 4) / 8
    coords = {
        "time": pd.date_range("2009", periods=times),
        "latitude": [40.0, 50, 60],
        "longitude": [0.0, 10, 20, 30],
    }
    return xr.Dataset({"a": (list(coords), values, {"units": "K"})}, coords)


def forecast(data, times="2009-01-03"):
    return SAME.forecast(data, times=times, steps=1, members=1).a.squeeze()


def name_of(data):
    with data:
        return forecast(data).data.name


@pytest.fixture
def store(tmp_path):
    fields().chunk(time=2).to_zarr(tmp_path / "in.zarr")
    return tmp_path / "in.zarr"


@pytest.mark.parametrize("opener", ZARR_OPENERS.values(), ids=ZARR_OPENERS)
def test_a_name_follows_the_chunks_that_are_read_and_no_others(store, opener):
    first = name_of(opener(store))
    fields(12).isel(time=slice(8, None)).to_zarr(store, append_dim="time")
    zarr.open_array(store / "a")[6] = 0
    assert name_of(opener(store)) == first
    zarr.open_array(store / "a")[2] = 0
    assert name_of(opener(store)) != first


@pytest.mark.parametrize(
    "options", [{"zarr_format": 2}, {"encoding": {"a": {"chunks": (1, 3, 4), "shards": (2, 3, 4)}}}]
)
def test_a_name_follows_a_store_behind_a_url(options):
    url = "memory://rewritten.zarr"
    fields().chunk(time=2).to_zarr(url, mode="w", **options)
    first = name_of(sciuq.open_dataset(url))
    assert name_of(sciuq.open_dataset(url)) == first
    zarr.open_array(f"{url}/a")[2] = 0
    assert name_of(sciuq.open_dataset(url)) != first
    fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.mark.parametrize("opener", NETCDF_OPENERS.values(), ids=NETCDF_OPENERS)
def test_a_name_follows_a_file_that_keeps_its_size_and_time(tmp_path, opener):
    path = tmp_path / "in.nc"
    fields().to_netcdf(path)
    before = path.stat()
    first = name_of(opener(path))
    assert name_of(opener(path)) == first
    (fields() + 1).to_netcdf(tmp_path / "new.nc")
    (tmp_path / "new.nc").replace(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert name_of(opener(path)) != first


def test_a_rewrite_after_the_forecast_was_made_is_pointed_out(store):
    ens = forecast(sciuq.open_dataset(store))
    zarr.open_array(store / "a")[2] = 1
    with pytest.warns(DataWarning, match="was written to after"):
        ens.compute()


@pytest.mark.parametrize("from_file", [False, True])
def test_later_edits_in_memory_do_not_reach_a_forecast(tmp_path, from_file):
    fields().to_netcdf(tmp_path / "in.nc")
    data = xr.open_dataset(tmp_path / "in.nc") if from_file else fields()
    values = data.a.values
    ens = forecast(data, times=slice(None))
    token = source_token(data)
    values += 1
    np.testing.assert_array_equal(ens, fields().a)
    assert source_token(data) != token


def test_the_token_of_a_source_follows_its_values(store):
    token = source_token(sciuq.open_dataset(store).isel(time=slice(4)))
    zarr.open_array(store / "a")[6] = 0
    assert source_token(sciuq.open_dataset(store).isel(time=slice(4))) == token
    zarr.open_array(store / "a")[0] = 0
    assert source_token(sciuq.open_dataset(store).isel(time=slice(4))) != token


def test_the_token_of_grib_ignores_when_it_was_opened(tmp_path, monkeypatch):
    path = save_grib(clean(2)[["msl"]], tmp_path)
    first = sciuq.open_dataset(path)
    monkeypatch.setattr("cfgrib.dataset.__version__", "later")  # It is in `history`, with the time.
    second = sciuq.open_dataset(path)
    assert source_token(first) == source_token(second)
    by_xarray = partial(xr.open_dataset, path, engine="cfgrib", indexpath="", chunks={})
    assert source_token(by_xarray()) == source_token(by_xarray())


@pytest.mark.parametrize("format", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_classic_netcdf_that_lacks_any_byte_is_refused(tmp_path, format, unlimited):
    path = tmp_path / "in.nc"
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{format}") as file:
        file.title = "odd"
        file.createDimension("time", None if unlimited else 5)
        file.createDimension("x", 3)
        for name, dtype in (("short", "i2"), ("a", "f4")):
            file.createVariable(name, dtype, ("time", "x"))[:5] = 1
    whole = path.read_bytes()
    with sciuq.open_dataset(path) as data:
        assert data.a.sum() == 15
    for size in [*range(4, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"in\.nc is cut short"):
            sciuq.open_dataset(path)


def test_a_cut_file_is_refused_in_a_zip_and_from_xarray(tmp_path):
    path = tmp_path / "in.nc"
    fields()[["time", "latitude", "longitude", "a"]].to_netcdf(
        path, format="NETCDF3_64BIT", unlimited_dims=["time"]
    )
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut short"):
        sciuq.open_dataset(shutil.make_archive(tmp_path / "all", "zip", tmp_path, "in.nc"))
    with pytest.raises(ValueError, match="cut short"):
        forecast(xr.open_dataset(path, decode_times=True), times=None)


@pytest.mark.parametrize("kept", [-1, -5, 2, 4, 9])
def test_grib_that_is_cut_near_the_edge_of_a_message_is_refused(tmp_path, kept):
    path = save_grib(clean(2)[["msl"]], tmp_path)
    whole = path.read_bytes()
    path.write_bytes(whole[: kept if kept < 0 else whole.rindex(b"GRIB") + kept])
    with pytest.raises(ValueError, match="Download it again"):
        sciuq.open_dataset(path)


PACKED = {"scale_factor": 0.125, "add_offset": 280.0}
STORED = {  # the type, the attributes, and a stored number that is not data; None is unwritten
    "float": ("f4", {}, None),
    "double": ("f8", {}, None),
    "short": ("i2", {}, None),
    "unsigned": ("u4", {}, None),
    "packed": ("i2", PACKED, None),
    "range": ("f4", {"valid_range": np.float32([150, 350])}, 1e4),
    "least": ("f4", {"valid_min": np.float32(0)}, -999),
    "integer": ("i4", {"valid_max": np.int32(400)}, 999),
    "packed range": ("i2", PACKED | {"valid_range": np.int16([0, 95])}, 96),
    "unpacked range": ("i2", PACKED | {"valid_range": np.float32([150, 350])}, 9000),
    "unpacked integers": ("i2", PACKED | {"valid_range": np.int16([150, 350])}, 9000),
}


def save_with_fault(path, dtype, attrs, fault):
    """It gives the values that the file stands for at the start."""
    expected = fields().a.astype("f4" if "scale_factor" in attrs else dtype).astype(float)
    fields().drop_vars("a").to_netcdf(path)
    with netCDF4.Dataset(path, "a") as file:
        variable = file.createVariable("a", dtype, expected.dims)
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        stored = (expected.values - attrs.get("add_offset", 0)) / attrs.get("scale_factor", 1)
        stored[:, 0, 0] = netCDF4.default_fillvals[dtype] if fault is None else fault
        variable[:] = stored
    expected[:, 0, 0] = np.nan
    return expected[2]


@pytest.mark.parametrize("stored", STORED.values(), ids=STORED)
def test_what_is_not_data_is_nan(tmp_path, stored):
    path = tmp_path / "in.nc"
    expected = save_with_fault(path, *stored)
    np.testing.assert_array_equal(sciuq.open_dataset(path).a[2], expected)
    for opener in (xr.open_dataset, xr.load_dataset, partial(xr.open_dataset, chunks={})):
        np.testing.assert_array_equal(forecast(opener(path)), expected)


def test_a_range_does_not_mask_values_that_were_converted(tmp_path):
    expected = save_with_fault(tmp_path / "in.nc", *STORED["range"]) - 273
    converted = xr.open_dataset(tmp_path / "in.nc", chunks={})
    converted["a"] -= 273
    np.testing.assert_array_equal(forecast(converted), expected)

    stale = fields() - 273
    stale.a.attrs["valid_range"] = [150, 350]
    stale.to_netcdf(tmp_path / "stale.nc")
    with pytest.warns(DataWarning, match="so that is ignored"):
        np.testing.assert_array_equal(sciuq.open_dataset(tmp_path / "stale.nc").a, stale.a)
    with warnings.catch_warnings(action="error", category=DataWarning):
        np.testing.assert_array_equal(forecast(stale), stale.a[2])


@pytest.mark.parametrize(
    "time",
    [
        "2009-01-03T00:00Z",
        "2009-01-03 05:30:00+05:30",
        "2009-01-02T19-0500",
        datetime(2009, 1, 3, tzinfo=UTC),
        pd.Timestamp("2009-01-03 09:00", tz="Asia/Tokyo"),
    ],
)
@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_a_time_with_a_zone_is_its_instant(time, calendar):
    timeline = Timeline.of(fields().convert_calendar(calendar))
    for times in (time, [time], slice(time, time), slice("2009-01-03", time)):
        assert timeline.select(times).equals(timeline.index[[2]])


def test_an_axis_with_a_zone_gives_the_same_members_and_store(tmp_path):
    noise = sciuq.noise.Initial(1)
    channels = sciuq.Channels(["a"], step="1D", std={"a": 1})
    run = partial(raw, sciuq.wrap(Function(lambda x: x), channels, noise=noise).forecast, steps=1)
    local = fields().indexes["time"].tz_localize(UTC).tz_convert("America/New_York")
    zoned = fields().assign_coords(time=local)
    expected = run(fields(), times="2009-01-03", members=2)
    for times in (local[2], zoned.time[2], zoned.time[2:3], local[2:3], "2009-01-02 19:00"):
        assert Timeline.of(as_dataset(zoned)).select(times).equals(expected.indexes["time"])
    ens = run(zoned, times="2009-01-03T00:00Z", members=2)
    xr.testing.assert_identical(ens, expected)
    sciuq.write(ens, tmp_path / "out", planned=[local[1], "2009-01-03T01:00+01:00", "2009-01-04"])
    xr.testing.assert_equal(
        sciuq.open_forecast(tmp_path / "out").a.reset_coords(drop=True),
        ens.a.reset_coords(drop=True),
    )


def test_chunks_of_another_type_than_declared_are_cast():
    data = fields().assign(b=fields().a[0].drop_vars("time"), c=fields().a)
    finer = data.chunk(time=2).interp(latitude=[45.0, 55.0])
    lying = finer.map(lambda x: x.copy(data=x.data.map_blocks(np.float64, dtype="f4")))
    seen = set()
    model = Function(lambda x: seen.add(str(x.dtype)) or x[:, :1])
    uq = sciuq.wrap(model, sciuq.Channels(["a"], static=["b"], forcing=["c"], step="1D"), noise=[])
    for given in (finer, lying):
        ens = raw(uq.forecast, given, times="2009-01-03", steps=1, members=1)
        np.testing.assert_allclose(ens.a.squeeze(), finer.a[2], rtol=1e-6)
    assert seen == {"torch.float32"}


@pytest.mark.parametrize("centre", [0, 180, 8, 90])
@pytest.mark.parametrize("step", [2.5, 7.5])
def test_a_region_at_another_resolution_runs_the_way_of_the_grid(centre, step):
    conventions = [lambda x: x % 360, lambda x: (x + 180) % 360 - 180]
    for way in (1, -1):
        points = centre + np.arange(-15, 16, step)[::way]
        for ours in conventions:
            grid = Grid.parse({"longitude": ours(centre + np.arange(-15.0, 16, 5)[::way])})
            for theirs in conventions:
                data = xr.Dataset({"a": ("longitude", points)}, {"longitude": theirs(points)})
                placed = grid.place(data.sortby("longitude"))
                np.testing.assert_array_equal(placed.a, points)
                np.testing.assert_array_equal(placed.longitude % 360, points % 360)


@pytest.mark.parametrize("west", [0, -180, 180])
def test_a_finer_globe_begins_where_the_grid_does(west):
    points = west + np.arange(0, 360, 15.0)
    grid = Grid.parse({"longitude": points[::2] % 360 if west > 0 else points[::2]})
    data = xr.Dataset({"a": ("longitude", points)}, {"longitude": points % 360})
    np.testing.assert_array_equal(grid.place(data.sortby("longitude")).a, points)


@pytest.mark.parametrize("file", ["zarr.json", "a/zarr.json", "time/c/0", "a/c/1/0/0"])
def test_a_cut_file_of_a_store_is_named(store, file):
    (store / file).write_bytes((store / file).read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{file} .*cut short"):
        forecast(sciuq.open_dataset(store)).compute()


@pytest.mark.parametrize("opener", [sciuq.open_dataset, xr.open_zarr])
def test_a_lost_chunk_is_named(store, opener):
    (store / "a/c/1/0/0").unlink()
    with pytest.warns(DataWarning, match=r"a/c/1/0/0 of .*in\.zarr is missing"):
        SAME.forecast(opener(store), times="2009-01-03", steps=1)


def test_a_place_that_is_always_masked_is_no_lost_chunk(tmp_path):
    sea = fields().where(fields().longitude > 10)
    sea.chunk(time=2, longitude=2).to_zarr(tmp_path / "sea.zarr")
    assert not (tmp_path / "sea.zarr/a/c/1/0/0").exists()
    with warnings.catch_warnings(record=True, action="always") as caught:
        SAME.forecast(sciuq.open_dataset(tmp_path / "sea.zarr"), steps=1)
    assert not [one for one in caught if one.category is DataWarning]


@pytest.mark.parametrize("format", [2, 3])
def test_a_lost_folder_is_named(tmp_path, format):
    store = tmp_path / "in.zarr"
    fields().assign(b=fields().a).to_zarr(store, zarr_format=format)
    shutil.rmtree(store / "a")
    with pytest.warns(DataWarning, match=r"has lost \['a'\]"):
        sciuq.open_dataset(store)
    with pytest.raises(ValueError, match=r"The folder of 'a' in .* is lost"):
        forecast(xr.open_zarr(store))
    shutil.rmtree(store / "latitude")
    with pytest.raises(ValueError, match="lost the coordinate 'latitude'"):
        sciuq.open_dataset(store)
    with pytest.raises(ValueError, match="coordinate 'latitude' is missing"):
        forecast(xr.open_zarr(store))


@pytest.mark.parametrize("count", ["history", "leads"])
def test_a_huge_count_is_refused(count):
    with pytest.raises(ValueError, match=f"{count} is 1,000,000,000, and the limit is"):
        Needs(["a"], ["a"], step="1D", **{count: 10**9})


def test_a_history_longer_than_the_data_is_refused():
    uq = sciuq.wrap(
        Function(lambda x: x), sciuq.Channels(["a"], step="7D", history=10**5), noise=[]
    )
    with pytest.raises(ValueError, match="each needs 100,000, and the data has 8"):
        uq.forecast(fields(), steps=1)
