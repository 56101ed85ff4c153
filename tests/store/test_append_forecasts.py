"""Appends of real forecasts: the daily cycle, more members, a steady problem and an archive."""

from pathlib import Path

import pytest
import xarray as xr
from pdes import Blind, poisson
from toys import archive_of, rain_by_a_desert
from writers import assert_holds

import sciuq

FORMATS = Path(__file__).parents[1] / "formats"


def forecast(uq, data, starts=slice(90, 92), **options):
    options = {"steps": 2, "members": 2, "coverage": 0.9, "variables": ["a"]} | options
    return uq.forecast(data, times=data.time[starts], **options)


def test_more_members_and_starts_equal_one_write(calibrated, model, data, tmp_path):
    sciuq.write(forecast(calibrated, data), tmp_path, append=True)
    for other, difference in [
        (forecast(calibrated, data, members=3, steps=3), "its leads"),
        (forecast(calibrated, data + 0.01, members=3), "inputs"),
        (forecast(calibrated, data + 0.01, members=4).isel(number=slice(2, 4)), "inputs"),
    ]:
        with pytest.raises(FileExistsError, match=difference):
            sciuq.write(other, tmp_path, append=True)
    sciuq.write(
        forecast(calibrated, data, members=4).isel(number=slice(2, 4)), tmp_path, append=True
    )
    whole = forecast(calibrated, data, slice(90, 93), members=5)
    sciuq.write(whole, tmp_path, append=True)
    assert_holds(tmp_path, whole)


def test_the_daily_cycle_changes_its_calibration(calibrated, data, tmp_path):
    uq, issued = calibrated, []
    for today in range(90, 93):
        if issued:
            uq = uq.update(
                3 * data.isel(time=slice(today + 1)), issued=sciuq.open_forecast(tmp_path)
            )
        issued.append(forecast(uq, data, [today]))
        sciuq.write(issued[-1], tmp_path, append=True)
    stored = sciuq.open_forecast(tmp_path).compute()
    marks = [ens.attrs["calibration_fingerprint"] for ens in issued]
    assert stored.calibration_fingerprint.values.tolist() == marks
    assert "calibration_fingerprint" not in stored.attrs | xr.open_zarr(tmp_path).attrs
    assert (stored.a_online_factor[0] == 1).all()
    last = stored.isel(time=[-1]).drop_vars("calibration_fingerprint")
    xr.testing.assert_equal(last, issued[-1].compute())
    with pytest.raises(FileExistsError, match="calibration_fingerprint of its start 2001-04-01"):
        sciuq.write(forecast(uq, data, slice(90, 93), members=3), tmp_path, append=True)


def test_a_steady_problem_takes_samples_and_members(tmp_path):
    uq, cases = sciuq.load(FORMATS / "version2/calibration", Blind().eval()), poisson(3, 3)
    sciuq.write(uq.predict(cases.isel(sample=[0, 1]), members=2), tmp_path, append=True)
    sciuq.write(whole := uq.predict(cases, members=3), tmp_path, append=True)
    assert_holds(tmp_path, whole)


def test_an_archive_takes_starts_and_whole_turns_of_its_members(tmp_path):
    calibration = sciuq.load(FORMATS / "version5_archive/calibration")
    raw = archive_of(rain_by_a_desert(5, 2))
    size = raw.sizes["number"]
    sciuq.write(calibration.apply(raw.isel(time=[0, 1])), tmp_path, append=True)
    sciuq.write(whole := calibration.apply(raw, members=size + 1), tmp_path, append=True)
    assert_holds(tmp_path, whole)
    with pytest.raises(FileExistsError, match="depend on how many are drawn"):
        sciuq.write(calibration.apply(raw, members=4 * size), tmp_path, append=True)
