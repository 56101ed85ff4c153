"""`write(append=True)` gives what one write of the whole would, and refuses what does not fit."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from writers import assert_holds, ensemble, files, stamps

import sciuq
from sciuq.exceptions import StoreWarning
from sciuq.store.folder import Local

PLAN = ensemble(range(1, 6)).time


def append(ens, store, **options):
    sciuq.write(ens, store, append=True, **options)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The starts 2 to 4 and three members, so that the last shard has room along both."""
    sciuq.write(ensemble(range(2, 5)), folder := tmp_path_factory.mktemp("written"))
    return folder


@pytest.fixture
def store(written, tmp_path):
    return shutil.copytree(written, tmp_path / "store")


@pytest.mark.parametrize(
    ("starts", "members"),
    [
        ([5, 6, 7], range(3)),
        ([1, 0], range(3)),
        ([4, 5], [2, 0, 1]),
        ([2, 3, 4], range(8)),
        ([4, 3, 2], range(3, 8)),
        (range(7), range(6)),
    ],
    ids=["later", "earlier", "overlapping", "members", "new members", "both"],
)
def test_the_result_is_one_write_of_the_whole(store, starts, members):
    append(ensemble(starts, members), store)
    whole = ensemble(sorted({2, 3, 4, *starts}), sorted({0, 1, 2, *members}))
    assert_holds(store, whole)
    for consolidated in (True, False):
        plain = xr.open_zarr(store, consolidated=consolidated)
        xr.testing.assert_allclose(plain.sortby(["time", "number"]), whole)


def test_one_member_and_one_start_at_a_time(tmp_path):
    first = ensemble([3]).sel(number=[1]).squeeze("time")
    append(first, tmp_path)
    assert "a_spread" not in sciuq.open_forecast(tmp_path)
    append(ensemble([3]).sel(number=[2]), tmp_path)
    append(ensemble([3]), tmp_path)
    append(ensemble([4]).squeeze("time"), tmp_path)
    assert_holds(tmp_path, ensemble([3, 4]))


def test_what_is_there_already_is_left_alone(store, capsys):
    append(ensemble([5]), store)
    before = stamps(store)
    append(ensemble([5]), store)
    append(ensemble([3, 4], [1, 2]), store)
    sciuq.write(ensemble(range(2, 6)), store)
    assert stamps(store) == before
    assert capsys.readouterr().err.count("nothing to compute") == 3
    with pytest.raises(FileExistsError, match=r"another forecast.*append=True"):
        sciuq.write(ensemble([5]), store)
    sciuq.write(ensemble([5]), store, overwrite=True)
    assert_holds(store, ensemble([5]))


@pytest.mark.parametrize(
    ("ens", "message"),
    [
        (ensemble([5]).assign_attrs(seed=1), "seed is 0, not 1"),
        (ensemble([5]).assign_attrs(model_fingerprint="0"), "the model"),
        (ensemble([5]).isel(x=[0, 1]), "'x', in its grid"),
        (ensemble([5]).drop_vars("a_spread"), r"\['a_spread'\] among its variables"),
        (ensemble([5]).assign_coords(time=[5]), "type or the calendar of 'time'"),
        (ensemble([5, 5]), "2001-01-06 00:00:00 comes twice"),
        (ensemble([5], range(2)), "To add starts.*lacks the member 2"),
        (ensemble([3, 4], range(5)), "To add members.*lacks the start 2001-01-03"),
        (ensemble([4, 5], value=0.01), "values of 'a'.*inputs"),
        (
            ensemble([2, 3, 4], [3, 4]).assign_attrs(calibration_fingerprint="new"),
            "calibration_fingerprint of its start 2001-01-03",
        ),
    ],
)
def test_a_refusal_names_what_differs_and_changes_nothing(store, written, ens, message):
    with pytest.raises((FileExistsError, ValueError), match=message):
        append(ens, store)
    assert files(store) == files(written)


def test_other_refusals(store, tmp_path):
    with pytest.raises(ValueError, match="Pass one of them"):
        append(ensemble(), store, overwrite=True)
    with pytest.raises(ValueError, match=r"netCDF file.*cannot be appended"):
        append(ensemble(), tmp_path / "x.nc")
    with pytest.raises(FileExistsError, match="without a plan"):
        append(ensemble([5]), store, planned=PLAN)
    shutil.rmtree(store / "_sciuq")
    with pytest.raises(FileExistsError, match="a copy that write did not make"):
        append(ensemble([5]), store)


def test_summaries_that_cannot_follow_the_members_are_refused(tmp_path):
    counted = [sciuq.summarize(ensemble(members=range(n)).a, quantiles=0.5) for n in (3, 5)]
    append(counted[0], tmp_path / "counted")
    with pytest.raises(FileExistsError, match=r"'a_quantile'.*counted from the members"):
        append(counted[1], tmp_path / "counted")
    append(ensemble([0]).drop_dims("number"), tmp_path / "means")
    with pytest.raises(FileExistsError, match="'a_mean' is of 3 members"):
        append(ensemble([1], range(5)).drop_dims("number"), tmp_path / "means")


@pytest.mark.slow
def test_a_planned_store_takes_members_and_unplanned_starts(tmp_path):
    append(ensemble([2]), tmp_path, planned=PLAN)
    append(ensemble([0, 2, 7], range(5)), tmp_path)
    sciuq.write(ensemble([4], range(5)), tmp_path)
    stored = sciuq.open_forecast(tmp_path).reset_coords(drop=True)
    xr.testing.assert_allclose(stored, ensemble([0, 2, 4, 7], range(5)))
    assert stored.a_mean.ensemble_size == 5
    sciuq.write(ensemble([6], range(5)), tmp_path, planned=ensemble(range(9)).time)
    stored = sciuq.open_forecast(tmp_path).reset_coords(drop=True)
    xr.testing.assert_allclose(stored, ensemble([0, 2, 4, 6, 7], range(5)))
    assert xr.open_zarr(tmp_path).indexes["time"].is_monotonic_increasing


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.slow
def test_labels_and_coordinates_of_other_kinds(tmp_path):
    def steady(cases):
        ens = ensemble(cases).rename(time="sample")
        labels = [f"case {case}" for case in cases]
        return ens.assign_coords(sample=labels, size=("sample", 2 * np.array(cases)))

    def hourly(hours):
        times = xr.date_range("2001-02-29", periods=40, freq="h", calendar="360_day")[hours]
        ens = ensemble(np.array(hours) // 2).assign_coords(time=times)
        return ens.assign(valid=("time", times + pd.Timedelta("1D")), scale=1.5, mask=ens.x > 10)

    for make, first, second in ((steady, [8, 9], [9, 10]), (hourly, [0, 24], [24, 31])):
        append(make(first), tmp_path / make.__name__)
        append(make(second), tmp_path / make.__name__)
        stored = sciuq.open_forecast(tmp_path / make.__name__)
        xr.testing.assert_equal(stored, make(sorted({*first, *second})))


@pytest.mark.slow
def test_trajectories_grow_along_samples_starts_and_members_at_once(tmp_path):
    whole = xr.concat([ensemble(range(3), range(4), v) for v in (0.0, 5.0)], "sample")
    whole = whole.assign_coords(sample=[0, 1]).chunk(sample=1)
    append(whole.isel(sample=[0], time=[0], number=[0, 1, 2]), tmp_path)
    append(whole, tmp_path)
    xr.testing.assert_allclose(sciuq.open_forecast(tmp_path), whole)


@pytest.mark.slow
def test_a_days_append_touches_as_many_files_however_long_the_store(tmp_path, monkeypatch):
    def counted(method):
        return lambda *args: touched.append(args) or method(*args)

    counts, touched = [], []
    for name in ("read", "write", "names"):
        monkeypatch.setattr(Local, name, counted(getattr(Local, name)))
    append(ensemble([0]), tmp_path)
    for starts in ([1], [2], [3], range(4, 12), [12], [13]):
        touched.clear()
        append(ensemble(starts), tmp_path)
        counts.append(len(touched))
    assert counts[-1] == counts[2]


@pytest.mark.parametrize("key", ["zarr.json", "a_mean/zarr.json", "time/0", "a_mean/1/0"])
def test_an_appended_store_is_mended(store, key):
    append(whole := ensemble(range(2, 6), range(4)), store)
    (store / key).unlink()
    with pytest.raises(ValueError, match=f"{key}.* is missing"):
        sciuq.open_forecast(store).compute()
    with pytest.warns(StoreWarning, match=f"written again: {key}"):
        append(whole, store)
    assert_holds(store, whole)


def test_a_lost_shard_is_not_refilled_without_its_old_values(store):
    (store / "a/c/1/0/0").unlink()
    with pytest.raises(ValueError, match=r"a/c/1/0/0 of .* is missing or damaged"):
        append(ensemble([5]), store)
    with pytest.warns(StoreWarning):
        append(ensemble([4]), store)
    append(ensemble([5]), store)
    assert_holds(store, ensemble(range(2, 6)))
