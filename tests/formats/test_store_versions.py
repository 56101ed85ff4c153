"""Stores of every format version open, and those from version 2 on take more. All are simulated.

``store2_planned`` was written by the last release of version 2, from `ensemble`: planned for the
starts 0 to 3, with 0 and 1 issued. ``store3`` has shards of several chunks, and has had an append of an
earlier start, a later one and two more members.
"""

import shutil
from pathlib import Path

import pytest
import xarray as xr
from toys import Mixer, weather
from writers import ensemble

import sciuq

FORMATS = Path(__file__).parent


def copy_of(name, tmp_path):
    return shutil.copytree(FORMATS / name, tmp_path / "store")


def test_version_1_says_how_to_get_a_store_that_grows(tmp_path):
    old = sciuq.open_forecast(store := copy_of("version1/forecast.zarr", tmp_path))
    with pytest.raises(FileExistsError, match=r"format version 1.*a new path"):
        sciuq.write(old, store, append=True)


@pytest.mark.slow
def test_a_store_of_version_2_takes_starts_and_members(tmp_path):
    store = copy_of("version4/forecast.zarr", tmp_path)
    uq, data = sciuq.load(FORMATS / "version4/calibration", Mixer(2, 1)), weather(9)[["a"]]
    before = sciuq.open_forecast(store)
    whole = uq.forecast(data, steps=2, times=data.time[-2:], members=4, seed=7, coverage=0.9)
    sciuq.write(whole, store, append=True)
    stored = sciuq.open_forecast(store)
    assert (before.sciuq_format_version, stored.sciuq_format_version) == (2, 3)
    xr.testing.assert_allclose(stored, whole[list(stored)], rtol=1e-4, atol=1e-4)
    xr.testing.assert_equal(before, sciuq.open_forecast(FORMATS / "version4/forecast.zarr"))


def test_a_planned_store_of_version_2_takes_starts_and_members(tmp_path):
    store = copy_of("store2_planned", tmp_path)
    sciuq.write(ensemble([2]), store)
    stored = sciuq.open_forecast(store)
    assert stored.attrs["sciuq_format_version"] == 2
    xr.testing.assert_allclose(stored.reset_coords(drop=True), ensemble(range(3)))
    sciuq.write(whole := ensemble([0, 1, 2, 6], range(4)), store, append=True)
    xr.testing.assert_allclose(sciuq.open_forecast(store).reset_coords(drop=True), whole)


def test_a_store_of_version_3_opens_and_grows(tmp_path):
    whole = ensemble(range(4), range(5))
    store = copy_of("store3", tmp_path)
    xr.testing.assert_allclose(sciuq.open_forecast(store)[list(whole)], whole)
    plain = xr.open_zarr(store)
    assert plain.time.dt.day.values.tolist() == [2, 3, 1, 4]
    assert plain.a.encoding["shards"] == (2, 2, 3)
    assert plain.a.encoding["chunks"] == (1, 1, 3)
    assert plain.out_of_distribution.values.tolist() == [False, True, False, True]
    whole = ensemble(range(5), range(6))
    sciuq.write(whole.assign(out_of_distribution=whole.time.dt.day > 2), store, append=True)
    xr.testing.assert_allclose(sciuq.open_forecast(store)[list(whole)], whole)
