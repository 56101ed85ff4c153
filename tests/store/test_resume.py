"""Contract 4: an interrupted write resumes to the same bytes, and nothing written is lost."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
import xarray as xr
from toys import Mixer, slow, weather
from writers import files, forecast, killed, saved_forecast, small, stamps, writer

import sciuq
from sciuq.exceptions import StoreWarning

ROWS = 3 * 3 * (4 + 1)  # of the model, in each of the forecast's four blocks of starts


@pytest.fixture
def store(tmp_path):
    return tmp_path / "forecast.zarr"


@pytest.fixture
def begun(saved, store):
    assert killed(partial(saved_forecast, saved), store, 150)
    assert list((store / "_sciuq/done").iterdir())
    return store


@pytest.mark.parametrize("changes", [0, slow(1), 20, slow(70), slow(120), 150])
def test_a_killed_writer_resumes(calibrated, model, saved, store, undisturbed, changes):
    assert killed(partial(saved_forecast, saved), store, changes)
    with pytest.raises(ValueError, match="unfinished"):
        sciuq.open_forecast(store)
    done, before = len(list(store.glob("_sciuq/done/*[0-9].[0-9]"))), model.rows
    sciuq.write(forecast(calibrated), store)
    assert files(store) == undisturbed
    assert model.rows - before == (4 - done) * ROWS


def test_a_writer_that_is_killed_again_and_again_gets_there(saved, store, undisturbed):
    attempts = (killed(partial(saved_forecast, saved), store, 165) for _ in range(4))
    assert next(attempts)
    assert not all(attempts)
    assert files(store) == undisturbed


@pytest.mark.parametrize("planned", [None, small(0, range(5)).time], ids=["whole", "starts"])
@pytest.mark.slow
def test_a_kill_at_any_point_of_a_replacement_mixes_nothing(tmp_path, planned):
    sciuq.write(small(0), tmp_path / "old", planned=planned)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    sciuq.write(small(100), tmp_path / "new", overwrite=True)
    for changes in itertools.count(0, 2):
        store = shutil.copytree(tmp_path / "old", tmp_path / str(changes))
        if not killed(partial(small, 100), store, changes, overwrite=True):
            break
        try:
            found = sciuq.open_forecast(store).a.compute()
        except ValueError as error:
            assert "unfinished" in str(error)  # noqa: PT017
        else:
            assert any(found.variable.equals(small(v).a.sel(time=found.time)) for v in (0, 100))
        sciuq.write(small(100), store, overwrite=True)
        assert files(store) == files(tmp_path / "new")
    assert changes > 20


FULL_DISK = """
import shutil, sys, pytest, sciuq, writers
from pathlib import Path

saved, disk, out = map(Path, sys.argv[1:])
(disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 150 * 4096))
with pytest.raises(OSError, match="disk is full.*write again to resume"):
    sciuq.write(writers.saved_forecast(saved), disk / "store")
assert list(disk.glob("store/_sciuq/done/*"))
(disk / "filler").unlink()
sciuq.write(writers.saved_forecast(saved), disk / "store")
shutil.copytree(disk / "store", out)
"""


@pytest.mark.slow
def test_a_disk_that_fills_and_is_freed(saved, store, undisturbed, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=4m,huge=never tmpfs "$0" && exec "$@"'
    small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, disk]
    if not shutil.which("unshare") or subprocess.run([*small_disk, "true"]).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    program = [sys.executable, "-c", FULL_DISK, saved, disk, store]
    subprocess.run([*small_disk, *program], cwd=Path(__file__).parents[1], check=True)
    assert files(store) == undisturbed


def test_a_second_writer_is_refused_while_the_first_lives(calibrated, saved, store, undisturbed):
    first = writer(partial(saved_forecast, saved), store, 100, signal.SIGSTOP)
    while psutil.Process(first.pid).status() != psutil.STATUS_STOPPED:
        time.sleep(0.02)
    try:
        before = files(store)
        for overwrite in (False, True):
            with pytest.raises(OSError, match=r"forecast\.zarr is locked by another writer"):
                sciuq.write(forecast(calibrated), store, overwrite=overwrite)
        assert files(store) == before
    finally:
        os.kill(first.pid, signal.SIGCONT)
        first.join()
    assert files(store) == undisturbed


@pytest.mark.filterwarnings("ignore:The model's weights have changed")
def test_any_other_forecast_is_refused(calibrated, saved, begun, undisturbed):
    data, ens, retrained = weather(120), forecast(calibrated), sciuq.load(saved, Mixer(4, 2))
    options = {"steps": 3, "times": ens.time, "members": 4, "coverage": 0.9}
    with torch.no_grad():
        retrained._wrapped.model.out.bias += 1e-3
    chunks = {key: data for key, data in files(begun).items() if "/c/" in key and "." not in key}
    for cause, other in [
        ("its seed is 0, not 1", forecast(calibrated, seed=1)),
        ("its model_fingerprint is", forecast(retrained)),
        ("its calibration_fingerprint is", forecast(calibrated.update(data.isel(time=slice(30))))),
        ("inputs", calibrated.forecast(data.copy(data=(data + 1e-3).data_vars), **options)),
        ("members", calibrated.forecast(data, **options | {"members": 5})),
        ("later edits", ens.assign(a=ens.a.copy(data=2 * ens.a.data))),
        ("starts", ens.isel(time=slice(1, None))),
    ]:
        with pytest.raises(FileExistsError, match=f"part of another forecast.*{cause}"):
            sciuq.write(other, begun)
    assert chunks.items() <= files(begun).items()
    sciuq.write(ens, begun)
    assert files(begun) == undisturbed


@pytest.mark.parametrize("form", ["netCDF", "zarr", "xarray's own"])
def test_inputs_that_are_opened_again_are_the_same_until_they_change(calibrated, tmp_path, form):
    def attempt():
        opened = xr.open_dataset if form == "xarray's own" else sciuq.open_dataset
        with opened(path) as data:
            sciuq.write(calibrated.forecast(data, steps=1, members=2), tmp_path / "store")

    def save(data):
        data.to_zarr(path, mode="w", consolidated=False) if form == "zarr" else data.to_netcdf(path)

    path = tmp_path / ("in.zarr" if form == "zarr" else "in.nc")
    save(weather(9))
    attempt()
    attempt()
    save(weather(9, seed=1))
    with pytest.raises(FileExistsError, match="inputs"):
        attempt()


def flip(path):
    data = bytearray(path.read_bytes())
    data[20] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("key", "harm", "fault", "blocks"),
    [
        ("a/c/2/0/1/0/0", flip, "fails its checksum", 1),
        ("b_lower/c/0/2/0/0", Path.unlink, "is missing", 1),
        ("novelty/c/3", lambda path: path.write_bytes(b""), "fails its checksum", 1),
        ("latitude/c/0", flip, "fails its checksum", 0),
    ],
)
def test_a_damaged_chunk_is_named_and_mended(
    calibrated, model, store, undisturbed, key, harm, fault, blocks
):
    sciuq.write(forecast(calibrated), store)
    harm(store / key)
    with pytest.raises(ValueError, match=f"{key} of .*forecast.zarr {fault}"):
        sciuq.open_forecast(store).compute()
    before = model.rows
    with pytest.warns(StoreWarning, match=f"written again: {key}"):
        sciuq.write(forecast(calibrated), store)
    assert files(store) == undisturbed
    assert model.rows - before == blocks * ROWS


def test_a_finished_store_is_left_alone(calibrated, model, store, capsys):
    sciuq.write(forecast(calibrated), store)
    before = stamps(store), model.rows
    sciuq.write(forecast(calibrated), store)
    assert (stamps(store), model.rows) == before
    assert "nothing to compute" in capsys.readouterr().err


def test_a_log_gets_the_time_left(calibrated, begun, capsys, monkeypatch):
    monkeypatch.setattr("sciuq.streaming.console._LOG_SECONDS", 0)
    sciuq.write(forecast(calibrated), begun)
    log = capsys.readouterr().err
    assert "% is done" in log
    assert "Writing: 100%, 0:00:00 left" in log
