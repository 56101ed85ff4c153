"""Worker processes on 127.0.0.1."""

import os
import signal
import threading
from pathlib import Path
from types import SimpleNamespace

import dask
import pytest
import torch
import xarray as xr
from distributed import Client
from toys import Function, Mixer, Traveller, raw
from writers import assert_holds, files, forecast

import sciuq
from sciuq.inference import devices
from sciuq.noise import Attention, Initial
from sciuq.store.chunks import Target


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, env={"OMP_NUM_THREADS": "4"}, **options) as own:
        yield own.cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def test_workers_write_the_same_bytes(client, calibrated, model, undisturbed, tmp_path):
    before = model.rows
    sciuq.write(forecast(calibrated), tmp_path)
    assert files(tmp_path) == undisturbed
    assert model.rows == before


@pytest.mark.slow
def test_the_model_travels_once_and_fits_its_threads(client, calibrated, adapter, data, tmp_path):
    model = Traveller(4, 2)
    uq = sciuq.wrap(model, adapter, noise=[Attention(2), Initial(0.3, "field")])
    uq = uq.calibrate(data.isel(time=slice(40)), steps=2)
    ens = uq.forecast(data, steps=2, times=data.time[90:110], members=3, coverage=0.9)
    sciuq.write(ens, tmp_path)
    scores = sciuq.verify(ens, data)
    assert model.rows == 0
    assert "1 attention" in repr(uq)
    assert [*client.run(Traveller.report).values()] == [(1, {1})] * 2
    with dask.config.set(scheduler="threads"):
        here = sciuq.wrap(model, adapter, noise=[Attention(2), Initial(0.3, "field")])
        here = here.calibrate(data.isel(time=slice(40)), steps=2)
        again = here.forecast(data, steps=2, times=ens.time, members=3, coverage=0.9).compute()
        xr.testing.assert_identical(sciuq.open_forecast(tmp_path).compute(), again)
        xr.testing.assert_allclose(sciuq.verify(again, data), scores)


def test_compute_persisted_inputs_and_shuffled_edits_work_too(client, calibrated, data, tmp_path):
    held = (data.chunk(time=10) + 0).persist()
    ens = calibrated.forecast(held, steps=2, times=data.time[90:98], members=2)[["a"]]
    with dask.config.set({"array.rechunk.method": "p2p"}):
        by_place = ens.chunk(time=-1, latitude=1)
    sciuq.write(by_place, tmp_path)
    xr.testing.assert_equal(sciuq.open_forecast(tmp_path).compute(), ens.compute())


def test_warnings_and_errors_reach_the_user(client, data, tmp_path):
    daily = sciuq.Channels(["a"], step="1D")
    with pytest.warns(UserWarning, match="raw"):
        ens = sciuq.wrap(Function(torch.log), daily, noise=Initial()).forecast(data, steps=1)
    with pytest.warns(UserWarning, match="became NaN"):
        sciuq.write(ens, tmp_path)
    with pytest.raises(ValueError, match="The model failed"):
        sciuq.wrap(Mixer(3, 1), daily).calibrate(data)


def test_a_gpu_that_no_worker_has_is_explained(client, model, adapter, data):
    if torch.cuda.is_available():
        pytest.skip("needs a machine with no GPU")
    with pytest.raises(ValueError, match=r"the worker \d sees none"):
        raw(sciuq.wrap(model, adapter, device="cuda").forecast, data, steps=1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_workers_run_on_their_gpus(client, model, adapter, data):
    cpu, gpu = (
        raw(sciuq.wrap(model, adapter, device=device).forecast, data, steps=2)
        for device in ("cpu", "cuda")
    )
    xr.testing.assert_allclose(gpu, cpu, atol=0.05)


@pytest.mark.parametrize(
    ("visible", "expected"),
    [([None] * 4, [0, 1, 0, 0]), (["0,1,2", "1,2,0", "2,0,1", "0,1"], [0] * 4)],
    ids=["all see the same", "as dask-cuda starts them"],
)
def test_the_workers_of_a_machine_take_a_gpu_each(monkeypatch, visible, expected):
    names = {"a": ["w2", "w0", "w1"], "b": ["w3"]}
    workers = {n: {"name": n, "host": host} for host, of_host in names.items() for n in of_host}
    seen = dict(zip(sorted(workers), visible, strict=True))
    client = SimpleNamespace(
        scheduler_info=lambda n_workers: {"workers": workers},
        run=lambda _, workers, on_error: {name: seen[name] for name in workers},
    )
    monkeypatch.setattr("distributed.get_client", lambda: client)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    taken = []
    for name in sorted(workers):
        worker = SimpleNamespace(name=name, address=name)
        monkeypatch.setattr(devices, "this_worker", lambda worker=worker: worker)
        monkeypatch.setattr(devices, "_visible_gpus", lambda name=name: seen[name])
        taken.append(devices.own_gpu())
    assert taken == [f"cuda:{index}" for index in expected]


@pytest.mark.slow
def test_a_killed_worker_is_replaced(client, calibrated, undisturbed, tmp_path):
    def die_at_the_tenth_chunk():
        put, counting = Target.put, threading.Semaphore(9)

        def dying(*args):
            if not counting.acquire(blocking=False):
                Path(tmp_path, "store/a/0.partial").write_bytes(b"half a chunk")
                signal.raise_signal(signal.SIGKILL)
            put(*args)

        dying.__name__ = "put"
        Target.put = dying

    before = client.run(os.getpid)
    client.run(die_at_the_tenth_chunk, workers=[next(iter(before))])
    sciuq.write(forecast(calibrated), tmp_path / "store")
    client.wait_for_workers(2)
    assert len({*client.run(os.getpid).values()} & {*before.values()}) == 1
    assert files(tmp_path / "store") == undisturbed


@pytest.mark.slow
def test_workers_fill_a_netcdf_file(client, calibrated, tmp_path):
    ens = forecast(calibrated).isel(time=slice(3))
    sciuq.write(ens, tmp_path / "x.nc")
    xr.testing.assert_equal(sciuq.open_forecast(tmp_path / "x.nc").compute(), ens.compute())


@pytest.mark.slow
def test_workers_append_starts_and_members(client, calibrated, tmp_path):
    whole = forecast(calibrated).isel(time=slice(3))
    sciuq.write(whole.isel(time=[1], number=[0, 1]), tmp_path)
    sciuq.write(whole, tmp_path, append=True)
    assert_holds(tmp_path, whole, atol=1e-5)
