"""An append may stop at any change to a file. A reader sees it whole or not at all, and it resumes."""

import itertools
import shutil
from unittest import mock

import dask
import pytest
import xarray as xr
from writers import assert_holds, ensemble

import sciuq
from sciuq.store import reading
from sciuq.store.folder import Local

BEFORE = ensemble([1, 2, 3], range(3))
AFTER = ensemble(range(5), range(5))


def interrupted(store, ens, every=1):
    """Appends, and gives copies of the store as a kill before every k-th change would leave it.

    The changes just before and after the commit are always among them.
    """
    copies, changes = [], itertools.count()

    def copy():
        copies.append(shutil.copytree(store, store.with_name(f"cut {len(copies)}")))

    def watched(change):
        def after_a_copy(folder, *args):
            is_commit = args[:1] == ("zarr.json",)
            if is_commit or ((args or folder.exists()) and next(changes) % every == 0):
                copy()
            change(folder, *args)
            if is_commit:
                copy()

        return after_a_copy

    patches = {name: watched(getattr(Local, name)) for name in ("write", "remove")}
    with mock.patch.multiple(Local, **patches), dask.config.set(scheduler="synchronous"):
        sciuq.write(ens, store, append=True)
    return copies


def state_of(found):
    """Which of the two it is, in every value."""
    found = found.reset_coords(drop=True).sortby("time")
    is_after = found.sizes["number"] == AFTER.sizes["number"]
    expected = AFTER if is_after else BEFORE
    xr.testing.assert_allclose(found.compute(), expected)
    assert found.a_mean.ensemble_size == expected.sizes["number"]
    return is_after


@pytest.mark.parametrize(
    ("planned", "every"),
    [
        pytest.param(None, 23, id="quick"),
        pytest.param(None, 1, id="whole", marks=pytest.mark.slow),
        pytest.param(ensemble([1, 2, 3, 4]).time, 2, id="planned", marks=pytest.mark.slow),
    ],
)
def test_a_kill_leaves_the_state_before_or_after_and_the_call_resumes(tmp_path, planned, every):
    sciuq.write(BEFORE, store := tmp_path / "store", planned=planned)
    states = []
    for cut in interrupted(store, AFTER, every):
        states.append(state_of(sciuq.open_forecast(cut)))
        if planned is None:
            assert state_of(xr.open_zarr(cut)) == states[-1]
        sciuq.write(AFTER, cut, append=True)
        xr.testing.assert_identical(sciuq.open_forecast(cut), sciuq.open_forecast(store))
        assert state_of(xr.open_zarr(cut, consolidated=False))
    assert states == sorted(states)
    assert set(states) == {False, True}


@pytest.mark.parametrize("planned", [None, BEFORE.time], ids=["whole", "planned"])
@pytest.mark.slow
def test_another_call_takes_over_from_one_that_never_committed(tmp_path, planned):
    sciuq.write(BEFORE, store := tmp_path / "store", planned=planned)
    killing = mock.patch("sciuq.store.journal.Journal.commit", side_effect=OSError("killed"))
    with killing, pytest.raises(OSError, match="killed"):
        sciuq.write(AFTER, store, append=True)
    assert not state_of(sciuq.open_forecast(store))
    sciuq.write(ensemble([7]), store, append=True)
    stored = sciuq.open_forecast(store).reset_coords(drop=True)
    xr.testing.assert_equal(stored, ensemble([1, 2, 3, 7]))


def test_a_lazy_reader_keeps_its_state_until_the_members_have_grown_twice(tmp_path):
    sciuq.write(BEFORE, tmp_path)
    readers = sciuq.open_forecast(tmp_path), xr.open_zarr(tmp_path)
    sciuq.write(AFTER, tmp_path, append=True)
    assert not any(map(state_of, readers))
    later = sciuq.open_forecast(tmp_path)
    sciuq.write(ensemble(range(5), range(7)), tmp_path, append=True)
    assert state_of(later)
    xr.testing.assert_equal(readers[0].a, BEFORE.a)
    with pytest.raises(ValueError, match=r"more members twice.*Open it again"):
        readers[0].a_mean.compute()
    assert_holds(tmp_path, ensemble(range(5), range(7)))


def test_a_commit_while_the_store_is_being_opened(tmp_path, monkeypatch):
    def after_an_append(store, arrays_of=reading.arrays_of):
        monkeypatch.undo()
        sciuq.write(AFTER, tmp_path, append=True)
        return arrays_of(store)

    sciuq.write(BEFORE, tmp_path)
    monkeypatch.setattr(reading, "arrays_of", after_an_append)
    assert_holds(tmp_path, AFTER)
