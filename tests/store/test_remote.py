"""Stores behind a URL, on an S3 server that the tests start on the loopback interface."""

import logging
import signal
import time
import uuid
from functools import partial

import fsspec
import pytest
import xarray as xr
from writers import assert_holds, ensemble, forecast, killed, saved_forecast, small

import sciuq
from sciuq.store import lock
from sciuq.store.chunks import Target
from sciuq.store.folder import Folder


@pytest.fixture(scope="module")
def options():
    pytest.importorskip("s3fs", reason="needs the cloud extra")
    moto = pytest.importorskip("moto.server", reason="needs moto")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (server := moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    options = {
        "key": "test",
        "secret": "test",
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "client_kwargs": {"region_name": "eu-west-1"},
        "config_kwargs": {"proxies": {}},
    }
    fsspec.filesystem("s3", **options).mkdir("bucket")
    yield options
    server.stop()


@pytest.fixture
def url():
    return f"s3://bucket/{uuid.uuid4().hex}/run [1].zarr"


def contents(url, options):
    folder = Folder.at(url, options)
    keys = folder.files()
    return dict(zip(keys, folder.map(folder.read, keys), strict=True))


def dying(saved):
    """A forecast whose last block kills the process."""

    def put(target, values, index, put=Target.put):
        if index[0] == 3:
            signal.raise_signal(signal.SIGKILL)
        put(target, values, index)

    lock._LEASE_SECONDS, Target.put = 4.0, put
    return saved_forecast(saved)


@pytest.mark.slow
def test_a_killed_writers_lease_expires_and_it_resumes(
    calibrated, saved, url, options, undisturbed
):
    assert killed(partial(dying, saved), url, -1, storage_options=options)
    with pytest.raises(OSError, match=r"locked by another writer, process.*expires in") as refusal:
        sciuq.write(small(0), url, storage_options=options)
    with pytest.raises(ValueError, match="unfinished"):
        sciuq.open_forecast(url, storage_options=options)
    time.sleep(1 + int(str(refusal.value).split("expires in ")[1].split()[0]))
    sciuq.write(forecast(calibrated), url, storage_options=options)
    assert contents(url, options) == undisturbed


@pytest.mark.slow
def test_planned_starts_are_filled_replaced_and_read(url, options):
    write = partial(sciuq.write, path=url, storage_options=options)
    write(small(0), planned=small(0, range(5)).time)
    write(small(100, [1, 4]), overwrite=True)
    stored = sciuq.open_forecast(url, storage_options=options)
    assert stored.a[:, 0].values.tolist() == [0, 101, 104]
    write(small(7).rename(a="b"), overwrite=True)
    stored = sciuq.open_forecast(url, storage_options=options)
    xr.testing.assert_equal(stored, small(7).rename(a="b"))
    Folder.at(url, options).write("b/c/1/0", b"damaged")
    with pytest.raises(ValueError, match=r"b/c/1/0 of s3://bucket.* fails its checksum"):
        stored.compute()


@pytest.mark.slow
def test_starts_and_members_are_appended(url, options, monkeypatch):
    monkeypatch.setattr("sciuq.store.chunks._CHUNK_BYTES", 12)  # So that parts of shards are read.
    sciuq.write(ensemble([1]), url, append=True, storage_options=options)
    before = sciuq.open_forecast(url, storage_options=options)
    sciuq.write(ensemble(range(3), range(5)), url, append=True, storage_options=options)
    assert_holds(url, ensemble(range(3), range(5)), storage_options=options)
    xr.testing.assert_equal(before, ensemble([1]))


def test_a_lease_is_kept_up_and_its_loss_is_noticed(url, options, monkeypatch):
    monkeypatch.setattr(lock, "_LEASE_SECONDS", 1.0)
    store = Folder.at(url, options)
    with lock.locked(store, store) as check:
        first = store.read("lease/1")
        while store.read("lease/1") == first:
            time.sleep(0.05)
        check()
        store.write("lease/2", b"{}")
        time.sleep(1)
        with pytest.raises(OSError, match="another writer took it"):
            check()
    assert store.read("lease/2") == b"{}"


def test_other_objects_are_never_touched(url, options):
    Folder.at(url, options).write("thesis.pdf", b"mine")
    with pytest.raises(FileExistsError, match="not a sciuq forecast store"):
        sciuq.write(small(0), url, overwrite=True, storage_options=options)
    assert contents(url, options) == {"thesis.pdf": b"mine"}
    with pytest.raises(FileNotFoundError, match="no forecast store"):
        sciuq.open_forecast(url + "2", storage_options=options)
