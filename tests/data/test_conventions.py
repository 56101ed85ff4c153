"""ARCO-ERA5's names for its accumulations, and WeatherBench 2's order of the axes."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from toys import Function, raw

import sciuq
from sciuq.exceptions import DataWarning

ARCO = {"valid_time_start": "2020-01-01"}
TOTALS = {
    "surface_solar_radiation_downwards": "ssrd",
    "large_scale_snowfall": "lsf",
    "eastward_turbulent_surface_stress": "ewss",
    "sub_surface_runoff": "ssro",
}
OTHERS = {
    "toa_incident_solar_radiation": "tisr",
    "mean_total_precipitation_rate": "avg_tprate",
    "instantaneous_eastward_turbulent_surface_stress": "iews",
    "snow_depth": "sd",
}
GRID = {"latitude": [40.0, 50, 60], "longitude": [0.0, 10, 20, 30]}
pytestmark = pytest.mark.filterwarnings("ignore:.*zero spread")


def ones(names, short_names=False):
    coords = {"time": pd.date_range("2020", periods=24, freq="h"), **GRID}
    attrs = {name: {"short_name": names[name]} if short_names else {} for name in names}
    return xr.Dataset(
        {x: (list(coords), np.ones((24, 3, 4), "f4"), attrs[x]) for x in names}, coords
    )


@pytest.mark.parametrize("attrs", [ARCO, {}], ids=["ARCO", "a store made from it"])
def test_totals_are_summed_under_their_long_names_and_nothing_else_is(tmp_path, attrs):
    data = ones(TOTALS | OTHERS, short_names=not attrs).assign_attrs(attrs)
    data.to_zarr(tmp_path / "in.zarr", zarr_format=2)
    renamed = {"sub_surface_runoff": "drainage"}
    opened = sciuq.open_dataset(tmp_path / "in.zarr", accumulate="6h", rename=renamed)
    for name in data:
        assert (opened[renamed.get(name, name)] == (6 if name in TOTALS else 1)).all(), name


@pytest.mark.parametrize("opener", [sciuq.open_dataset, xr.open_zarr])
def test_an_hourly_total_is_refused_for_a_longer_step(tmp_path, opener):
    ones(TOTALS, short_names=True).assign_attrs(ARCO).to_zarr(tmp_path / "in.zarr", zarr_format=2)
    adapter = sciuq.Channels(["large_scale_snowfall"], step="6h")
    uq = sciuq.wrap(Function(lambda x: x), adapter, noise=[])
    with pytest.raises(ValueError, match="Open hourly files with accumulate='6h'"):
        raw(uq.forecast, opener(tmp_path / "in.zarr"), steps=1, members=1)


def longitude_first():
    data = ones(["a"]) * np.random.default_rng(0).normal(size=(24, 3, 4))
    return data.transpose("time", "longitude", "latitude")


def along_last_axis(**grid):
    adapter = sciuq.Channels(["a"], step="1h", **grid)
    return sciuq.wrap(Function(lambda x: x.cumsum(-1)), adapter, noise=[])


@pytest.mark.filterwarnings("ignore:These members are raw")
@pytest.mark.parametrize("grid", [None, {"latitude": GRID["latitude"]}])
def test_longitude_first_never_reaches_a_model_unasked_without_a_word(grid):
    with pytest.warns(DataWarning, match="has longitude before latitude.*grid="):
        along_last_axis(grid=grid).forecast(longitude_first(), steps=1, members=1)


@pytest.mark.parametrize("axes", [("latitude", "longitude"), ("longitude", "latitude")])
def test_the_adapters_grid_states_the_order(axes):
    data, uq = longitude_first(), along_last_axis(grid={dim: GRID[dim] for dim in axes})
    ens = raw(uq.forecast, data, steps=1, members=1)
    expected = data.a[-1].cumsum(axes[-1]).transpose(*axes)
    np.testing.assert_allclose(ens.a.squeeze(), expected, atol=1e-5)


def test_a_calibration_keeps_its_own_order(tmp_path):
    data, model = longitude_first(), Function(lambda x: x.cumsum(-1))
    uq = sciuq.wrap(model, sciuq.Channels(["a"], step="1h"), noise=[sciuq.noise.Initial(0.1)])
    with pytest.warns(DataWarning, match="has longitude before latitude"):
        uq.calibrate(data, members=2).save(tmp_path / "saved")
    uq = sciuq.load(tmp_path / "saved", model)
    one, other = (uq.forecast(x, steps=1, members=2) for x in (data, data.transpose(..., *GRID)))
    assert one.a.dims[-2:] == ("longitude", "latitude")
    xr.testing.assert_identical(one, other)
