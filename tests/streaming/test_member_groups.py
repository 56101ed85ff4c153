"""Members pass through a few at a time, and their states wait on the disk."""

import gc
import pickle

import dask
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from toys import Function, raw

import sciuq
from sciuq.inference import Moments, State, accumulated
from sciuq.streaming import Spilled, taken

pytestmark = pytest.mark.filterwarnings("ignore:Leads")
LEAD = "prediction_timedelta"
EDITS = {
    "whole": lambda ens: ens,
    "summaries": lambda ens: ens.drop_dims("number"),
    "leads reversed": lambda ens: ens.isel({LEAD: [2, 0]}),
    "leads mixed": lambda ens: ens[["a"]].cumsum(LEAD) - ens.a.isel({LEAD: -1}, drop=True),
}


@pytest.fixture
def large(monkeypatch, tmp_path):
    """A toy's states count as a foundation model's."""
    for name in ("_TASK_BYTES", "_PAIR_BYTES", "_HELD_BYTES"):
        monkeypatch.setattr(f"sciuq.inference.graph.{name}", 0)
    monkeypatch.setattr("sciuq.streaming.batches._ROOM", 0)
    monkeypatch.setattr("sciuq.streaming.batches._UNPACED", 0)
    monkeypatch.setattr("sciuq.workflows.ensemble_tasks._SUMMED_BYTES", 0)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        yield


class MostHeld(Callback):
    """The most states, sums and fields that the scheduler held between tasks."""

    most = 0

    def _posttask(self, key, result, graph, state, worker):
        held = sum(isinstance(x, State | Moments | np.ndarray) for x in state["cache"].values())
        self.most = max(self.most, held)


@pytest.mark.parametrize("edit", ["whole", "summaries"])
def test_memory_is_flat_in_members(large, calibrated, data, tmp_path, edit):
    def most(members):
        ens = EDITS[edit](calibrated.forecast(data, steps=2, members=members, coverage=0.9))
        with dask.config.set(scheduler="synchronous"), MostHeld() as held:
            sciuq.write(ens, tmp_path / str(members))
        return held.most

    assert most(40) <= most(5) + 2  # Either of the two members under way may have one field more.


@pytest.mark.parametrize("edit", EDITS)
def test_the_values_and_the_steps_are_the_same(calibrated, model, data, tmp_path, request, edit):
    def forecast():
        return EDITS[edit](calibrated.forecast(data, steps=3, times=data.time[90:92], members=5))

    expected = forecast().compute()
    request.getfixturevalue("large")
    ens, before = forecast(), model.rows
    sciuq.write(ens, tmp_path / "store")
    assert model.rows - before == 2 * 3 * (5 + 1)
    stored = sciuq.open_forecast(tmp_path / "store")
    if "valid_time" not in expected.coords:  # ``cumsum`` drops it.
        stored = stored.drop_vars("valid_time")
    xr.testing.assert_allclose(stored, expected, atol=1e-5)
    gc.collect()
    assert (tmp_path / "dask-scratch-space").exists()
    assert not list(tmp_path.rglob("*.npy"))


def test_members_that_come_singly_are_still_found_alike(large, data):
    noise = sciuq.noise.Initial(0.1)
    uq = sciuq.wrap(Function(lambda x: 0 * x), sciuq.Channels(["a"], step="1D"), noise=noise)
    with pytest.warns(UserWarning, match="are raw"):
        ens = uq.forecast(data, steps=1, members=3)
    with pytest.warns(UserWarning, match=r"\['a'\] have zero spread"):
        ens.compute()


def test_a_spilled_array_travels_with_its_values(large):
    spilled = Spilled(np.arange(5))
    arrived = pickle.loads(pickle.dumps(spilled))
    del spilled
    assert arrived.read().tolist() == [0, 1, 2, 3, 4]


def test_moments_keep_a_small_spread_about_a_large_mean():
    members = (1e5 + np.random.default_rng(0).normal(size=(2, 7, 3))).astype("f4")
    moments = accumulated(accumulated(None, [members[:, :1], members[:, 1:3]]), [members[:, 3:]])
    np.testing.assert_allclose(moments.mean, members.mean(1, dtype=float), rtol=1e-14)
    np.testing.assert_allclose(moments.spread, members.astype(float).std(1, ddof=1), rtol=1e-9)


def test_some_members_of_some_starts_are_run_alone(calibrated, model, data):
    ens = calibrated.forecast(data, steps=2, times=data.time[90:98], members=6)
    expected, before = ens.a.values[[1, 4]][:, [3, 5]], model.rows
    part = taken(ens.a.data, {0: [1, 4], 1: [3, 5]})
    np.testing.assert_allclose(raw(part.compute), expected, atol=1e-5)
    assert model.rows - before == 2 * 2 * (2 + 1)
    fewer = calibrated.forecast(data, steps=2, times=data.time[90:92], members=3)
    assert taken(ens.a.data, {0: [0, 1], 1: [0, 1, 2]}).name == fewer.a.data.name
