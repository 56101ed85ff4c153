"""Part of a forecast is written or scored, and the rest is never stored."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.special import ndtri
from scores.probability import crps_for_ensemble
from writers import files, forecast

import sciuq

LEAD = "prediction_timedelta"
POINTS = {
    "latitude": xr.DataArray([60.0, 20.0], dims="station"),
    "longitude": xr.DataArray([10.0, -20.0], dims="station"),
}
CUTS = {
    "region": lambda ens: ens.sel(latitude=slice(60, 40), longitude=slice(-10, 10)),
    "scattered": lambda ens: ens.sel(longitude=[10.0, -20.0]),
    "stations": lambda ens: ens.sel(POINTS),
    "one point": lambda ens: ens.sel(latitude=40, longitude=0),
    "no members": lambda ens: ens.drop_dims("number"),
    "stations with no members": lambda ens: ens.drop_dims("number").sel(POINTS),
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_a_part_is_written_and_verified_with_one_rollout(calibrated, model, data, tmp_path, cut):
    whole = forecast(calibrated).isel(time=slice(3))
    expected, before = cut(whole.compute()), model.rows
    sciuq.write(cut(whole), tmp_path)
    scores = sciuq.verify(cut(whole), data)
    assert model.rows - before == 2 * 3 * 3 * (4 + 1)
    xr.testing.assert_equal(sciuq.open_forecast(tmp_path).compute(), expected)
    xr.testing.assert_allclose(sciuq.verify(tmp_path, data), scores)
    truth = data.a.sel(time=expected.time.variable + expected[LEAD].variable).drop_vars("time")
    errors = expected.a_mean - truth.sel(latitude=expected.latitude, longitude=expected.longitude)
    area = np.cos(np.deg2rad(expected.latitude)) ** ("latitude" in expected.dims)
    bias = errors.weighted(area).mean(set(errors.dims) - {LEAD})
    np.testing.assert_allclose(scores.a_bias, bias, atol=1e-5)


def test_a_mean_and_a_spread_are_scored_as_a_gaussian(calibrated, data):
    ens = forecast(calibrated).drop_dims("number").sel(POINTS).compute()
    truth = data.a.sel(POINTS).sel(time=ens.time + ens.prediction_timedelta).variable
    quantiles = xr.DataArray(ndtri((np.arange(4000) + 0.5) / 4000), dims="number")
    drawn = xr.Dataset({"a": ens.a_mean + ens.a_spread * quantiles})
    scores = sciuq.verify(ens, data)
    np.testing.assert_allclose(
        scores.a_bias, (ens.a_mean - truth).mean(["time", "station"]), atol=1e-6
    )
    reference = crps_for_ensemble(
        drawn.a, ens.a_mean.copy(data=truth.values), "number", preserve_dims=[LEAD]
    )
    np.testing.assert_allclose(scores.a_crps, reference, rtol=1e-3)


def test_variables_keeps_those_outputs_with_the_same_values(calibrated, data, tmp_path):
    options = {"steps": 2, "members": 2, "coverage": 0.9}
    sciuq.write(calibrated.forecast(data, variables=["b"], **options), tmp_path)
    assert not [key for key in files(tmp_path) if key.startswith("a")]
    stored = sciuq.open_forecast(tmp_path).compute()
    xr.testing.assert_equal(stored, calibrated.forecast(data, **options)[list(stored)].compute())


def test_a_quarter_degree_field_is_one_file(tmp_path):
    dims = "time", "number", "prediction_timedelta", "level", "latitude", "longitude"
    values = da.zeros((1, 2, 1, 3, 721, 1440), dtype="f4", chunks=-1)
    sciuq.write(xr.Dataset({"z": (dims, values)}), tmp_path)
    assert sciuq.open_forecast(tmp_path).z.data.chunksize == (1, 1, 1, 1, 721, 1440)
