"""The files follow the CF conventions, and what is opened is as it was in memory."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from writers import ensemble

import sciuq


def undecoded(path, name):
    if path.suffix == ".zarr":
        array = zarr.open_array(path / name, mode="r")
        return array.dtype, dict(array.attrs)
    with netCDF4.Dataset(path) as file:
        return file[name].dtype, file[name].__dict__


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", ["forecast.zarr", "forecast.nc"])
def test_a_boolean_is_a_flag_in_the_file_and_a_boolean_once_opened(tmp_path, name):
    ens = ensemble().assign_coords(beyond_calibration=("x", [False, True, True]))
    ens["out_of_distribution"] = (ens.a_mean[:, 0] > 0).variable
    ens["reason"] = "time", np.int16([0, 1]), {"flag_values": [0, 1], "flag_meanings": "no yes"}
    sciuq.write(ens, path := tmp_path / name)
    for flag in ("out_of_distribution", "beyond_calibration"):
        dtype, attrs = undecoded(path, flag)
        assert dtype == np.int8
        assert list(attrs["flag_values"]) == [0, 1]
        assert attrs["flag_meanings"] == f"not_{flag} {flag}"
        with xr.open_dataset(path) as plain:
            assert plain[flag].dtype == bool
    if name.endswith(".nc"):
        assert undecoded(path, "out_of_distribution")[1]["flag_values"].dtype == np.int8
        assert undecoded(path, "reason")[1]["flag_values"].dtype == np.int16
    with sciuq.open_forecast(path) as stored:
        assert stored.out_of_distribution.dtype == stored.beyond_calibration.dtype == bool
        xr.testing.assert_identical(stored, ens.assign_attrs(sciuq_format_version=3))
        stored.to_netcdf(tmp_path / "copy.nc")
        stored.to_zarr(tmp_path / "copy.zarr")
    for copy in ("copy.nc", "copy.zarr"):
        with xr.open_dataset(tmp_path / copy) as again:
            assert again.out_of_distribution.dtype == bool


def test_a_mean_and_a_spread_say_how_they_come_from_the_members():
    ens = sciuq.summarize(ensemble().a.assign_attrs(cell_methods="time: sum"), quantiles=0.5)
    assert ens.a_mean.cell_methods == "time: sum realization: mean"
    assert ens.a_spread.cell_methods == "time: sum realization: standard_deviation"
    assert ens.a.cell_methods == ens.a_quantile.cell_methods == "time: sum"
    assert ensemble().a_mean.cell_methods == "realization: mean"
