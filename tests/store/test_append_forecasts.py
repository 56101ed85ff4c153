"""Appends of real forecasts: the daily cycle, more members, a steady problem and an archive."""

from pathlib import Path

import pytest
import xarray as xr
from pdes import Blind, poisson
from toys import archive_of, rain_by_a_desert
from writers import assert_holds

import sciuq

FORMATS = Path(__file__).parents[1] / "formats"
ROUNDING = 1e-5  # The correction of a block of members is one matrix product, in float32.


def forecast(uq, data, starts=slice(90, 92), **options):
    options = {"steps": 2, "members": 2, "coverage": 0.9, "variables": ["a"]} | options
    return uq.forecast(data, times=data.time[starts], **options)


def test_no_step_of_what_is_stored_is_run_again(calibrated, model, data, tmp_path):
    def steps_run(starts, members, selected=slice(None)):
        ens = forecast(calibrated, data, starts, members=members, initial=True)
        before = model.rows
        sciuq.write(ens.isel(number=selected), tmp_path, append=True)
        return model.rows - before

    sciuq.write(forecast(calibrated, data, initial=True), tmp_path)
    # Starts, times leads, times the new members and the control run.
    assert steps_run(slice(91, 93), 2) == 1 * 2 * (2 + 1)
    assert steps_run(slice(90, 93), 4, slice(2, 4)) == 3 * 2 * (2 + 1)
    assert steps_run(slice(90, 93), 4) == 0
    assert steps_run(slice(89, 93), 6) == 3 * 2 * (2 + 1) + 1 * 2 * (6 + 1)
    whole = forecast(calibrated, data, slice(89, 93), members=6, initial=True)
    assert_holds(tmp_path, whole, atol=ROUNDING)


@pytest.mark.slow
def test_other_leads_and_inputs_are_refused_also_of_an_edited_forecast(calibrated, data, tmp_path):
    def cropped(data, **options):
        return forecast(calibrated, data, **options).isel(latitude=[0, 1])

    other = data + 0.01
    sciuq.write(forecast(calibrated, data), tmp_path / "whole")
    sciuq.write(cropped(data), tmp_path / "cropped")
    for store, ens, difference in [
        ("whole", forecast(calibrated, data, steps=3), "its leads"),
        ("whole", forecast(calibrated, other, slice(91, 93)), "inputs"),
        ("whole", forecast(calibrated, other, members=4).isel(number=slice(2, 4)), "inputs"),
        ("cropped", cropped(other, members=4), "inputs"),
    ]:
        with pytest.raises(FileExistsError, match=difference):
            sciuq.write(ens, tmp_path / store, append=True)
    sciuq.write(cropped(data, members=4), tmp_path / "cropped", append=True)
    assert sciuq.open_forecast(tmp_path / "cropped").a_mean.ensemble_size == 4


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_steady_problem_takes_samples_and_members(tmp_path):
    uq, cases = sciuq.load(FORMATS / "version2/calibration", Blind().eval()), poisson(3, 3)
    sciuq.write(uq.predict(cases.isel(sample=[0, 1]), members=2), tmp_path, append=True)
    sciuq.write(whole := uq.predict(cases, members=4), tmp_path, append=True)
    assert_holds(tmp_path, whole, atol=ROUNDING)


@pytest.mark.slow
def test_an_archive_takes_starts_and_whole_turns_of_its_members(tmp_path):
    calibration = sciuq.load(FORMATS / "version5_archive/calibration")
    raw = archive_of(rain_by_a_desert(5, 2))
    size = raw.sizes["number"]
    sciuq.write(calibration.apply(raw.isel(time=[0, 1])), tmp_path, append=True)
    sciuq.write(whole := calibration.apply(raw, members=size + 1), tmp_path, append=True)
    assert_holds(tmp_path, whole)
    with pytest.raises(FileExistsError, match="depend on how many are drawn"):
        sciuq.write(calibration.apply(raw, members=4 * size), tmp_path, append=True)
