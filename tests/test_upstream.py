"""Each private name that sciuq uses still does what `sciuq/upstream.py` says."""

import json
import operator
import pickle
import subprocess
import sys
from contextlib import contextmanager

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from zarr.storage import MemoryStore, WrapperStore


@contextmanager
def relying_on(name):
    """Gives the module, and turns any failure into one that names what changed."""
    try:
        from sciuq import upstream

        yield upstream
    except Exception as error:
        pytest.fail(f"{name} has changed upstream. Adapt sciuq/upstream.py to it: {error!r}")


@pytest.fixture
def file(tmp_path):
    xr.Dataset({"a": ("x", np.arange(4.0))}).to_netcdf(tmp_path / "a.nc")
    return tmp_path / "a.nc"


def test_dask_converts_tuples_to_tasks():
    with relying_on("dask._task_spec.convert_legacy_graph") as upstream:
        nodes = upstream.as_graph_nodes({"b": (operator.add, "a", "!")}, all_keys={"a", "b"})
        assert nodes["b"].dependencies == {"a"}
        assert nodes["b"]({"a": "value"}) == "value!"


def test_dask_names_the_barrier_of_a_rechunk():
    with relying_on("The key of distributed's shuffle barrier") as upstream:
        rechunked = da.ones((4, 4), chunks=(1, 4)).rechunk((4, 1), method="p2p")
        assert sum(map(upstream.is_shuffle_barrier, rechunked.dask)) == 1


def test_xarray_tells_whether_values_are_loaded(file):
    with xr.open_dataset(file) as data, relying_on("xarray.Variable._in_memory") as upstream:
        assert not upstream.is_in_memory(data.a.variable)
        assert upstream.is_in_memory(data.a.variable.load())


def test_xarray_holds_the_selection_from_a_file_unread(file):
    with xr.open_dataset(file) as data, relying_on("xarray.Variable._data") as upstream:
        head = upstream.unread_values(data.a.variable[:2])
        tail = upstream.unread_values(data.a.variable[2:])
        assert not isinstance(head, np.ndarray)
        assert pickle.dumps(head) != pickle.dumps(tail)


def test_only_xarrays_handles_differ_between_two_openings(file):
    with relying_on("xarray's CachingFileManager or SerializableLock") as upstream:
        from sciuq.data.lazy import chunked

        with xr.open_dataset(file) as one, xr.open_dataset(file) as other:
            pickles = {pickle.dumps(upstream.unread_values(x.a.variable)) for x in (one, other)}
            assert len(pickles) == 2
            assert chunked(one.a, ["x"]).data.name == chunked(other.a, ["x"]).data.name


def test_xarray_encodes_attributes_as_json():
    with relying_on("xarray.backends.zarr.encode_zarr_attr_value") as upstream:
        values = [np.float32(0.5), np.arange(2), "K"]
        assert json.dumps([*map(upstream.as_zarr_attribute, values)]) == '[0.5, [0, 1], "K"]'


def test_zarr_rebuilds_a_wrapper_with_its_settings():
    with relying_on("zarr.storage.WrapperStore._with_store") as upstream:

        class Labelled(upstream.Rewrappable, WrapperStore):
            def __init__(self, store, label):
                super().__init__(store)
                self.label = label

            def rewrap(self, store):
                return Labelled(store, self.label)

        with Labelled(MemoryStore(), "kept") as entered:
            assert entered.label == "kept"


def test_importing_it_loads_no_heavy_library():
    code = "import sys, sciuq.upstream; print({'xarray', 'zarr', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
