import numpy as np
import pytest
import xarray as xr

import sciuq


def write_all(folder, parts):
    for index, part in enumerate(parts):
        part.to_netcdf(folder / f"part{index}.nc")
    return folder


def assert_same(opened, data):
    assert all(array.chunks for array in opened.data_vars.values())
    xr.testing.assert_allclose(opened.compute(), data, atol=1e-3, check_dim_order=False)


def test_every_kind_of_source_opens_lazily(data, tmp_path):
    folder = tmp_path / "era [new] é"
    folder.mkdir()
    write_all(folder, [data[["a"]], data[["b"]]])
    data.to_zarr(tmp_path / "all.zarr", zarr_format=2)
    for source in (
        folder,
        tmp_path / "*" / "part?.nc",
        [str(folder / "part1.nc"), folder / "part0.nc"],
        tmp_path / "all.zarr",
        (tmp_path / "all.zarr").as_uri(),
    ):
        assert_same(sciuq.open_dataset(source), data)


def test_files_join_by_label_whatever_their_order_packing_and_units(data, tmp_path):
    odd, even = data.isel(time=slice(1, None, 2)), data.isel(time=slice(0, None, 2))
    odd = odd.assign(a=(odd.a * 1000).assign_attrs(units="mK")).isel(latitude=[2, 1, 0])
    odd = odd.assign_coords(longitude=(odd.longitude % 360).astype("f4")).rename(time="valid_time")
    even.b.encoding = {
        "dtype": "int16",
        "scale_factor": 1e-3,
        "add_offset": 2,
        "_FillValue": -32768,
    }
    opened = sciuq.open_dataset(write_all(tmp_path, [even, odd]))
    assert_same(opened, data)
    assert not opened.b.encoding


def test_files_may_divide_by_level_and_hold_static_fields(data, tmp_path):
    low, high = (data.a.assign_coords(level=level) + level for level in (850, 500))
    mask = data.b.isel(time=[0]).rename("lsm")
    opened = sciuq.open_dataset(write_all(tmp_path, [low, high, mask]))
    np.testing.assert_allclose(opened.a.sel(level=850), data.a + 850)
    assert opened.lsm.dims == ("latitude", "longitude")


def test_final_era5_is_preferred_to_preliminary_and_never_summed(data, tmp_path):
    final = data.where(data.time < data.time[50])
    both = xr.concat([data + 100, final], xr.DataArray([5, 1], dims="expver"))
    assert_same(sciuq.open_dataset(write_all(tmp_path, [both])), final.fillna(data + 100))


def test_rename_applies_to_whichever_file_has_the_name(data, tmp_path):
    write_all(tmp_path, [data[["a"]], data[["b"]]])
    assert set(sciuq.open_dataset(tmp_path, rename={"b": "c"})) == {"a", "c"}
    with pytest.raises(ValueError, match=r"Cannot rename \['d'\]"):
        sciuq.open_dataset(tmp_path, rename={"d": "c"})


def test_ambiguous_files_are_named(data, tmp_path):
    write_all(tmp_path, [data.isel(time=slice(60)), data.isel(time=slice(59, None))])
    with pytest.raises(ValueError, match=r"part0.nc and .*part1.nc for the same time, 2001-03-01"):
        sciuq.open_dataset(tmp_path)
    data[["b"]].assign_coords(latitude=data.latitude + 1).to_netcdf(tmp_path / "moved.nc")
    with pytest.raises(ValueError, match=r"moved.nc is on the grid"):
        sciuq.open_dataset([tmp_path / "part0.nc", tmp_path / "moved.nc"])


def test_what_is_not_data_is_explained(tmp_path, monkeypatch):
    (tmp_path / "cut.nc").write_text("not netCDF")
    with pytest.raises(ValueError, match=r"cut\.nc cannot be read as netCDF"):
        sciuq.open_dataset(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"catalog entry: .*era5_global"):
        sciuq.open_dataset(tmp_path / "*.zarr")
    monkeypatch.setenv("SCIUQ_TEST_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="SCIUQ_TEST_DATA"):
        sciuq.open_dataset("era5_global")


def test_the_catalog_opens_the_real_sets(real_data, monkeypatch):
    monkeypatch.setenv("SCIUQ_TEST_DATA", str(real_data))
    era5, interim = sciuq.open_dataset("era5_global"), sciuq.open_dataset("era_interim")
    assert dict(era5.vo.sizes) == {"time": 360, "level": 1, "latitude": 73, "longitude": 144}
    assert set(era5.coords) == {"time", "level", "latitude", "longitude"}
    assert set(interim) == {"z", "t", "msl"}
    assert 270 < interim.t.mean() < 290


def test_real_cmip_levels_come_in_hectopascals(real_data):
    cmip = sciuq.open_dataset(real_data / "formats" / "zg_day_*.nc")
    assert cmip.level.values[:2].round().tolist() == [1000, 850]
    assert cmip.time.dt.calendar == "360_day"
