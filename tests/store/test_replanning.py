"""A planned store keeps the starts that it has issued, whatever becomes of its plan."""

import itertools
import shutil
from functools import partial

import numpy as np
import pytest
import xarray as xr
from writers import files, killed, small

import sciuq

PLAN = small(0, range(5)).time


@pytest.fixture
def store(tmp_path):
    """Planned for the starts 1 to 3, of which 1 and 2 are issued, each with its own seed."""
    for start in (1, 2):
        ens = small(0, [start]).assign_attrs(seed=start)
        sciuq.write(ens, tmp_path / "store", planned=PLAN[1:4])
    return tmp_path / "store"


@pytest.mark.parametrize(
    ("planned", "start", "overwrite", "plan"),
    [
        ([1, 2, 3, 4], 4, True, [1, 2, 3, 4]),
        ([1, 2, 3, 4], 4, False, [1, 2, 3, 4]),
        ([0, 1, 2, 3, 4], 0, False, [0, 1, 2, 3, 4]),
        ([3, 1, 2], 3, True, [1, 2, 3]),
        ([3, 4], 4, False, [1, 2, 3, 4]),
        ([4], 4, True, [1, 2, 4]),
        ([0, 1], 0, True, [0, 1, 2]),
    ],
    ids=["longer", "longer, plainly", "earlier", "reordered", "shifted", "other", "shorter"],
)
def test_another_plan_keeps_what_is_issued(store, planned, start, overwrite, plan):
    ens = small(0, [start]).assign_attrs(seed=start)
    sciuq.write(ens, store, planned=PLAN[planned], overwrite=overwrite)
    issued = sorted([1, 2, start])
    stored = sciuq.open_forecast(store)
    xr.testing.assert_equal(stored.a.reset_coords(drop=True), small(0, issued).a)
    assert stored.seed.values.tolist() == issued
    xr.testing.assert_equal(xr.open_zarr(store).a, small(0, issued).a.reindex(time=PLAN[plan]))


def test_a_plan_grows_by_hours_with_the_starts_on_any_axis(tmp_path):
    ens = small(0, [0, 1]).transpose("x", "time")
    sciuq.write(ens, tmp_path, planned=ens.time)
    noon = small(7, [0]).transpose("x", "time").assign_coords(time=[np.datetime64("2001-01-01T12")])
    sciuq.write(noon, tmp_path, planned=noon.time)
    stored = sciuq.open_forecast(tmp_path)
    assert stored.a[0].values.tolist() == [0, 7, 1]
    assert stored.time.dt.hour.values.tolist() == [0, 12, 0]


@pytest.mark.parametrize(("start", "planned"), [(4, PLAN[1:]), (0, PLAN)], ids=["end", "front"])
def test_a_kill_while_the_plan_grows_loses_nothing(store, tmp_path, start, planned):
    whole = shutil.copytree(store, tmp_path / "whole")
    sciuq.write(small(0, [start]), whole, planned=planned)
    for changes in itertools.count(4, 7):
        cut = shutil.copytree(store, tmp_path / str(changes))
        if not killed(partial(small, 0, [start]), cut, changes, planned=planned):
            break
        try:
            found = sciuq.open_forecast(cut).a.sel(time=PLAN[1:3])
        except ValueError as error:
            assert "unfinished" in str(error)  # noqa: PT017
        else:
            np.testing.assert_array_equal(found, small(0, [1, 2]).a)
        sciuq.write(small(0, [start]), cut, planned=planned)
        assert files(cut) == files(whole)
    assert changes > 10


@pytest.mark.parametrize("planned", [None, PLAN], ids=["no plan", "a plan"])
@pytest.mark.parametrize(
    "ens",
    [
        small(0, [3]).isel(x=[0]),
        small(0, [3]).assign(b=small(1, [3]).a),
        small(0, [3]).assign_attrs(model_fingerprint="0"),
    ],
    ids=["size", "variables", "model"],
)
def test_a_forecast_that_does_not_fit_erases_no_other_start(store, ens, planned):
    before = files(store)
    with pytest.raises(FileExistsError, match=r"would lose 2 issued starts.*delete the store"):
        sciuq.write(ens, store, planned=planned, overwrite=True)
    assert files(store) == before


def test_one_that_has_every_issued_start_replaces_the_store(store):
    sciuq.write(small(5, [1, 2]).isel(x=[0]), store, planned=PLAN, overwrite=True)
    assert sciuq.open_forecast(store).a.values.tolist() == [[6], [7]]


def test_each_start_keeps_which_leads_are_past_its_calibration(tmp_path):
    def issue(start, calibration, flags=None):
        ens = small(0, [start]).rename(x="prediction_timedelta")
        if flags:
            ens.coords["beyond_calibration"] = "prediction_timedelta", np.array(flags, bool)
        sciuq.write(ens.assign_attrs(calibration_fingerprint=calibration), tmp_path, planned=PLAN)
        return sciuq.open_forecast(tmp_path)

    assert "beyond_calibration" not in issue(0, "short").coords  # As earlier releases wrote it.
    assert issue(1, "short", [0, 1, 1]).beyond_calibration.values.tolist() == [False, True, True]
    issue(2, "longer", [0, 0, 1])
    flags = issue(3, "longest").beyond_calibration
    assert flags.dims == ("time", "prediction_timedelta")
    assert flags.dtype == bool
    assert flags.sum("prediction_timedelta").values.tolist() == [2, 2, 1, 0]
