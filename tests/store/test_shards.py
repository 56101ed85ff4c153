"""A shard holds several fields, of which each is read and checked on its own."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from writers import ensemble, files
from zarr.storage import LocalStore

import sciuq
from sciuq.exceptions import StoreWarning
from sciuq.store.chunks import shards_and_chunks

KEY = "a/c/0/0/0"
FUSED = "zarr.core.codec_pipeline.FusedCodecPipeline"


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Its shards hold two starts by two members, with a chunk for each field."""
    monkeypatch.setattr("sciuq.store.chunks._CHUNK_BYTES", 12)
    sciuq.write(ensemble(range(3)), tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture(params=["default", "fused"])
def pipeline(request):
    if request.param == "fused" and not hasattr(zarr.core.codec_pipeline, "FusedCodecPipeline"):
        pytest.skip("needs a Zarr that has the fused codec pipeline, as 3.5 does")
    with zarr.config.set({"codec_pipeline.path": FUSED} if request.param == "fused" else {}):
        yield


@pytest.mark.parametrize(
    ("members", "levels", "shard"), [(2, 13, (1, 13)), (2, 1, (2, 1)), (1, 37, (1, 13))]
)
def test_at_a_quarter_degree_a_chunk_is_a_field_and_a_shard_lies_in_one_task(
    members, levels, shard
):
    dims = "time", "number", "prediction_timedelta", "level", "latitude", "longitude"
    values = da.empty((2, 50, 4, levels, 721, 1440), dtype="f4", chunks=(1, members, 1, -1, -1, -1))
    shards, chunks = shards_and_chunks({"z": xr.Variable(dims, values)})["z"]
    assert tuple(chunks.values()) == (1, 1, 1, 1, 721, 1440)
    assert tuple(shards.values()) == (1, shard[0], 1, shard[1], 721, 1440)


def test_one_field_is_read_without_its_neighbours(store, monkeypatch):
    async def get(*args, get=LocalStore.get):
        sizes.append(len(data := await get(*args)))
        return data

    stored, sizes = sciuq.open_forecast(store), []
    monkeypatch.setattr(LocalStore, "get", get)
    xr.testing.assert_equal(stored.a[1, 1], ensemble().a[1, 1])
    index = 4 * 16 + 4
    assert sizes == [index, ((store / KEY).stat().st_size - index) / 4]


@pytest.mark.parametrize(
    ("harm", "fault"),
    [
        (lambda data: None, "is missing"),
        (lambda data: data[:-9], "fails its checksum"),
        (lambda data: data[:20] + bytes([data[20] ^ 1]) + data[21:], "fails its checksum"),
    ],
    ids=["lost", "index", "chunk"],
)
def test_a_damaged_shard_is_named_and_mended(pipeline, store, harm, fault):
    before = files(store)
    (store / KEY).unlink()
    if harmed := harm(before[KEY]):
        (store / KEY).write_bytes(harmed)
    with pytest.raises(ValueError, match=f"{KEY} of .*store {fault}"):
        sciuq.open_forecast(store).compute()
    with pytest.warns(StoreWarning, match=f"written again: {KEY}"):
        sciuq.write(ensemble(range(3)), store)
    assert files(store) == before


def test_a_shard_that_is_refilled_between_its_index_and_its_chunk(store, monkeypatch):
    key = "a/c/0/1/0"  # It has room for one more member.
    before, old = sciuq.open_forecast(store), (store / key).read_bytes()
    sciuq.write(ensemble(range(3), range(4)), store, append=True)
    new = (store / key).read_bytes()
    (store / key).write_bytes(old)

    async def get(*args, get=LocalStore.get):
        data = await get(*args)
        (store / key).write_bytes(new)
        return data

    monkeypatch.setattr(LocalStore, "get", get)
    xr.testing.assert_equal(before.a[1, 2], ensemble().a[1, 2])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_what_is_opened_can_be_saved_by_xarray(store, tmp_path):
    sciuq.open_forecast(store).to_zarr(tmp_path / "copy")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "copy"), ensemble(range(3)))


def test_no_task_of_the_summaries_reads_more_members_than_a_chunk_has(store, monkeypatch):
    def getitem(array, selection, getitem=zarr.Array.__getitem__):
        values = getitem(array, selection)
        if array.path == "a":
            shapes.add(values.shape)
        return values

    shapes = set()
    monkeypatch.setattr(zarr.Array, "__getitem__", getitem)
    sciuq.write(ensemble(range(3), range(3, 9)), store, append=True)
    assert shapes == {(1, 1, 3)}
    np.testing.assert_allclose(
        sciuq.open_forecast(store).a_spread, ensemble(range(3), range(9)).a_spread, rtol=1e-6
    )
