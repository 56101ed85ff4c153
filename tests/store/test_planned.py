"""Stores that are laid out for many starts, and filled day by day."""

import itertools
from functools import partial

import numpy as np
import pytest
import xarray as xr
from toys import Function, raw, weather
from writers import files, killed, small

import sciuq

PLAN = small(0, range(5)).time
OPTIONS = {"steps": 2, "members": 2, "coverage": 0.9}


def test_the_daily_cycle_records_the_calibration_of_each_start(calibrated, data, tmp_path):
    uq, days, issued = calibrated, data.time.values[90:100], []
    for today in days[:4]:
        known = data.sel(time=slice(today))
        if issued:
            uq = uq.update(3 * known, issued=sciuq.open_forecast(tmp_path))
        issued.append(uq.forecast(known, **OPTIONS))
        sciuq.write(issued[-1], tmp_path, planned=days)
    stored = sciuq.open_forecast(tmp_path).compute()
    np.testing.assert_array_equal(stored.time, days[:4])
    marks = [ens.attrs["calibration_fingerprint"] for ens in issued]
    assert stored.calibration_fingerprint.values.tolist() == marks
    assert len(set(marks)) == 4
    for ens in issued:
        own = stored[list(ens)].sel(time=ens.time).drop_vars("calibration_fingerprint")
        xr.testing.assert_equal(own, ens.compute())
    assert (stored.a_online_factor[0] == 1).all()
    assert (stored.a_online_factor[-1] > 1).all()
    assert sciuq.verify(tmp_path, data).attrs["cases"] == 4
    assert xr.open_zarr(tmp_path).a_mean[4:].isnull().all()


def test_a_store_from_before_flags_had_reasons_takes_new_starts(calibrated, data, tmp_path):
    days = data.time.values[90:92]
    first, second = (calibrated.forecast(data, times=[day], **OPTIONS) for day in days)
    sciuq.write(first.drop_vars("out_of_distribution_reason"), tmp_path, planned=days)
    sciuq.write(second, tmp_path)
    np.testing.assert_array_equal(sciuq.open_forecast(tmp_path).a[1:], second.a)


def test_starts_come_in_any_order_and_later_calls_need_no_plan(tmp_path):
    sciuq.write(small(0, [3]).squeeze("time"), tmp_path, planned=PLAN.dt.strftime("%Y-%m-%d"))
    sciuq.write(small(0, [4, 0]), tmp_path)
    np.testing.assert_array_equal(sciuq.open_forecast(tmp_path).a, small(0, [0, 3, 4]).a)


def test_a_killed_day_hides_only_itself(tmp_path):
    for store in (whole := tmp_path / "whole", cut := tmp_path / "cut"):
        sciuq.write(small(0, [0]), store, planned=PLAN)
    sciuq.write(small(0, [1]), whole)
    changes = itertools.count()
    while not (cut / "a/c/1/0").exists():
        assert killed(partial(small, 0, [1]), cut, next(changes))
    assert sciuq.open_forecast(cut).sizes["time"] == 1
    sciuq.write(small(0, [1]), cut)
    assert files(cut) == files(whole)


def test_a_start_is_replaced_only_on_request_and_the_others_stay(tmp_path):
    sciuq.write(small(0, [0, 1, 2]), tmp_path, planned=PLAN)
    with pytest.raises(FileExistsError, match=r"holds the start 2001-01-02.*overwrite=True"):
        sciuq.write(small(100, [1, 3]), tmp_path)
    sciuq.write(small(100, [1, 3]), tmp_path, overwrite=True)
    assert sciuq.open_forecast(tmp_path).a[:, 0].values.tolist() == [0, 101, 2, 103]


@pytest.mark.parametrize(
    ("ens", "planned", "message"),
    [
        (small(0, [1]), PLAN[:4], "differs in the planned starts"),
        (small(0, [1]).rename(a="b"), None, r"having or lacking \['a', 'b'\]"),
        (small(0, [1]).isel(x=[0]), None, "dimensions or the type of 'a'"),
        (small(0, [1]).assign_attrs(model_fingerprint="0"), None, "differs in the model"),
        (small(0, [1]).assign_coords(time=[np.datetime64("2002")]), None, "cannot grow"),
        (small(0, [1, 1]), None, "comes twice"),
        (small(0, [1]), ["01/02/2001"], "list of starts"),
        (small(0, [1]), [1, 2], "list of starts"),
        (small(0, [1]).drop_vars("time"), PLAN, "has no time"),
    ],
)
def test_what_does_not_fit_is_refused_and_nothing_is_lost(tmp_path, ens, planned, message):
    sciuq.write(small(0, [0]), tmp_path, planned=PLAN)
    before = files(tmp_path)
    with pytest.raises((ValueError, FileExistsError), match=message):
        sciuq.write(ens, tmp_path, planned=planned)
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("times", "step"),
    [(xr.date_range("2001-02-27", periods=5, calendar="360_day"), "1D"), (0.1 * np.arange(5), 0.1)],
    ids=["360 days", "numbers"],
)
def test_other_kinds_of_time(tmp_path, times, step):
    data = weather(5).assign_coords(time=times)
    uq = sciuq.wrap(Function(lambda x: x / 2), sciuq.Channels(["a"], step=step))
    for start in (3, 1):
        ens = raw(uq.forecast, data, steps=1, times=data.time[[start]], members=2)
        sciuq.write(ens, tmp_path, planned=data.time)
    assert sciuq.open_forecast(tmp_path).indexes["time"].equals(data.indexes["time"][[1, 3]])
