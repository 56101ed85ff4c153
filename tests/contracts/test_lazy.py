"""Contract 3: forecasts are lazy, steps run once, and memory does not grow."""

import subprocess
import sys

import dask
import numpy as np
import pytest
from dask.callbacks import Callback
from toys import Function, slow, weather

import sciuq
from sciuq.inference import Start, State


def test_building_a_forecast_reads_no_data_and_runs_no_model(calibrated, model, data):
    def refuse(*args, **kwargs):
        raise AssertionError("something was computed")

    before = model.rows
    with dask.config.set(scheduler=refuse):
        ens = calibrated.forecast(data.chunk(time=7), steps=3, times=data.time[1:], coverage=0.9)
    assert model.rows == before
    assert all(array.chunks for array in ens.data_vars.values())


@pytest.mark.parametrize("job", ["compute", "write", "verify"])
def test_each_step_runs_once_for_all_variables(calibrated, model, data, tmp_path, job):
    ens = calibrated.forecast(data, steps=3, times=data.time[10:90], members=5, coverage=0.9)
    before = model.rows
    {
        "compute": ens.compute,
        "write": lambda: sciuq.write(ens, tmp_path / "store"),
        "verify": lambda: sciuq.verify(ens, data),
    }[job]()
    assert model.rows - before == 80 * 3 * (5 + 1)


def test_a_selection_runs_only_the_steps_it_needs(calibrated, model, data):
    ens, before = calibrated.forecast(data, steps=3, members=5), model.rows
    ens.a.isel(prediction_timedelta=0).compute()
    assert model.rows - before == 5 + 1


class PeakHeld(Callback):
    """The most bytes of arrays that the scheduler held between tasks."""

    peak = 0

    def _posttask(self, key, result, graph, state, worker):
        self.peak = max(self.peak, sum(map(self._size, state["cache"].values())))

    def _size(self, value):
        if isinstance(value, Start | State):
            return value.fields.nbytes
        if isinstance(value, tuple):
            return sum(map(self._size, value))
        return value.nbytes if isinstance(value, np.ndarray) and value.dtype.kind == "f" else 0


@pytest.mark.filterwarnings("ignore:Leads")
@pytest.mark.parametrize("rows", [slow(4), 16], ids=["members split", "members together"])
@pytest.mark.parametrize("larger", [(40, 4), (8, 20)], ids=["starts", "leads"])
def test_memory_does_not_grow(tmp_path, monkeypatch, larger, rows):
    weather(100).to_zarr(tmp_path / "in", consolidated=False, encoding={"a": {"chunks": (2, 3, 4)}})
    data = sciuq.open_dataset(tmp_path / "in")
    uq = sciuq.wrap(
        Function(lambda x: 0.8 * x), sciuq.Channels(["a"], step="1D"), noise=sciuq.noise.Initial(1)
    )
    uq = uq.calibrate(data.isel(time=slice(20)).compute(), steps=4)
    monkeypatch.setattr("sciuq.inference.graph._TASK_ROWS", rows)

    def peak(starts, steps):
        ens = uq.forecast(data, steps=steps, times=data.time[:starts], members=8, coverage=0.9)
        with dask.config.set(scheduler="synchronous"), PeakHeld() as held:
            sciuq.write(ens, tmp_path / f"{starts}-{steps}")
        return held.peak

    assert peak(*larger) <= 1.5 * peak(8, 4)


def test_heavy_packages_load_only_when_needed():
    program = (
        "import sys, sciuq, sciuq.cli; assert not {'torch', 'xarray'} & sys.modules.keys();"
        "sciuq.open_dataset, sciuq.verify, sciuq.write;"
        "assert not {'torch', 'cartopy'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
