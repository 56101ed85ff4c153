"""`write` to a path that ends in .nc."""

import itertools
from functools import partial

import numpy as np
import pytest
import xarray as xr
from writers import forecast, killed, small

import sciuq


def test_a_forecast_reads_back_and_each_step_runs_once(calibrated, model, data, tmp_path):
    ens = forecast(calibrated).isel(time=slice(3))
    before = model.rows
    sciuq.write(ens, file := tmp_path / "x.nc")
    assert model.rows - before == 3 * 3 * (4 + 1)
    assert list(tmp_path.iterdir()) == [file]
    expected = ens.compute()
    xr.testing.assert_identical(sciuq.open_forecast(file).compute(), expected)
    with xr.open_dataset(file) as plain:
        xr.testing.assert_equal(plain, expected)
    xr.testing.assert_allclose(sciuq.verify(file, data), sciuq.verify(expected, data))


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("name", ["x.NC", "x.nc4", "new/x.cdf"])
def test_other_suffixes_calendars_and_types(tmp_path, name):
    times = xr.date_range("2001-02-29", periods=2, calendar="360_day")
    ens = small(0).assign_coords(time=times, x=["a", "bc", "é"]).assign(one=1.5)
    ens["flag"] = ("time", "x"), small(0).a.data > 1
    sciuq.write(ens, tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"\x89HDF")
    xr.testing.assert_equal(sciuq.open_forecast(tmp_path / name), ens)


def test_a_file_is_replaced_only_on_request_and_only_if_write_made_it(tmp_path, capsys):
    sciuq.write(small(0), file := tmp_path / "x.nc")
    sciuq.write(small(0), file)
    assert "nothing to compute" in capsys.readouterr().err
    with pytest.raises(FileExistsError, match=r"another forecast.*overwrite=True"):
        sciuq.write(small(1), file)
    sciuq.write(sciuq.open_forecast(file) + 1, file, overwrite=True)
    xr.testing.assert_equal(sciuq.open_forecast(file), small(1))

    sciuq.open_forecast(file).to_netcdf(tmp_path / "copy.nc")
    (tmp_path / "text.nc").write_text("mine")
    for own in (tmp_path / "copy.nc", tmp_path / "text.nc"):
        before = own.read_bytes()
        with pytest.raises(FileExistsError, match=r"not a netCDF file from sciuq\.write"):
            sciuq.write(small(2), own, overwrite=True)
        assert own.read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 3


def test_a_kill_leaves_the_old_file_or_the_new(tmp_path):
    for changes in itertools.count(8, 9):
        file = tmp_path / str(changes) / "x.nc"
        sciuq.write(small(0), file)
        if not killed(partial(small, 100), file, changes, overwrite=True):
            break
        with sciuq.open_forecast(file) as found:
            assert found.equals(small(0)) or found.equals(small(100))
        sciuq.write(small(100), file, overwrite=True)
        xr.testing.assert_equal(sciuq.open_forecast(file), small(100))
        assert list(file.parent.iterdir()) == [file]
    assert changes > 10


def test_a_zarr_store_with_such_a_name_stays_one(tmp_path):
    sciuq.write(small(0, [0]), tmp_path / "x.zarr", planned=small(0).time)
    store = (tmp_path / "x.zarr").rename(tmp_path / "x.nc")
    sciuq.write(small(0, [1]), store, planned=small(0).time)
    np.testing.assert_array_equal(sciuq.open_forecast(store).a, small(0).a)


def test_what_cannot_be_done_is_refused_before_any_work(tmp_path):
    def never(block):
        raise AssertionError("It was computed.")

    ens = small(0).map_blocks(never, template=small(0))
    for suffix in (".grib", ".CSV", ".h5", ".zarr.zip"):
        with pytest.raises(ValueError, match=r"End the path in \.zarr or \.nc"):
            sciuq.write(ens, tmp_path / f"x{suffix}")
    with pytest.raises(ValueError, match="For planned starts or a URL"):
        sciuq.write(ens, tmp_path / "x.nc", planned=ens.time)
    with pytest.raises(ValueError, match="For planned starts or a URL"):
        sciuq.write(ens, "memory://x.nc")
    with pytest.raises(ValueError, match=r"netCDF cannot hold.*'settings'"):
        sciuq.write(ens.assign_attrs(settings={"a": 1}), tmp_path / "x.nc")
    assert not list(tmp_path.iterdir())
