"""A station is chosen and named by its name, and the truth may be given by its path."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sciuq
from sciuq.plot.captions import subject
from sciuq.plot.quantities import quantity_of

PLACES = {
    "station": ["KSEA", "007"],
    "latitude": ("station", [47.4, 45.6]),
    "longitude": ("station", [-122.3, -122.6]),
}


@pytest.fixture(scope="module")
def ens():
    coords = {
        "time": pd.date_range("2004", periods=3),
        "number": range(4),
        "prediction_timedelta": pd.to_timedelta([1, 2, 3], "D"),
    }
    values = np.random.default_rng(0).normal(size=(3, 4, 3, 2)) + np.array([0, 100])
    return sciuq.summarize(xr.Dataset({"a": ([*coords, "station"], values)}, coords | PLACES))


def test_a_plume_is_at_the_station_that_is_named(ens):
    for figure in (
        sciuq.plot.plume(ens, "a", point={"station": "007"}),
        sciuq.plot.plume(ens.sel(station="007"), "a"),
        sciuq.plot.plume(ens.sel(station=["007"]), "a"),
    ):
        (ax,) = figure.axes
        words = " ".join([ax.get_title(), *(text.get_text() for text in ax.texts)])
        assert "station 007" in ax.get_title()
        assert words.count("45.6") == 1
        assert ax.get_ylim()[0] > 90
        assert ax.get_xticks().tolist() == [24, 48, 72]
    with pytest.raises(ValueError, match=r"no station 'KPDX'.*'KSEA'"):
        sciuq.plot.plume(ens, "a", point={"station": "KPDX"})


def test_the_truth_may_be_a_path(ens, tmp_path):
    times = {"time": pd.date_range("2004", periods=6)}
    truth = xr.Dataset({"a": (("time", "station"), np.tile([0.0, 99], (6, 1)))}, times | PLACES)
    truth.to_dataframe().to_csv(tmp_path / "stations.csv")
    with warnings.catch_warnings(action="error"):
        scores = sciuq.verify(ens, tmp_path / "stations.csv")
    xr.testing.assert_allclose(scores.a_crps, sciuq.verify(ens, truth).a_crps)


@pytest.mark.parametrize(
    ("long_name", "title"),
    [
        ("simulated geopotential", "Simulated geopotential height"),
        ("Geopotential Height", "Geopotential Height"),
        ("Z", "Geopotential height"),
    ],
)
def test_a_converted_field_keeps_the_rest_of_its_name(long_name, title):
    attrs = {"long_name": long_name, "units": "m2 s-2"}
    field = xr.DataArray([1.0], {"latitude": [0.0]}, name="z", attrs=attrs)
    assert subject(field, quantity_of(field)) == title
