"""Each private name that sciuq uses still does what `sciuq/upstream.py` says."""

import json
import operator
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from zarr.storage import FsspecStore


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


def test_dask_marks_the_tasks_that_read():
    with relying_on("Task's _data_producer") as upstream:
        assert upstream.reading_task("a", abs, -1).data_producer


@pytest.mark.parametrize("inline", [False, True])
def test_dask_keeps_the_array_that_a_layer_reads(file, inline):
    opened = xr.open_dataset(file, chunks={}, inline_array=inline)
    with opened, relying_on("The layers of dask.array.from_array") as upstream:
        graph = opened.a.data.dask
        array = upstream.array_read_by(graph.layers[opened.a.data.name], graph)
        assert np.asarray(array).tolist() == [0, 1, 2, 3]


def test_dask_and_xarray_take_a_subclass_whose_graph_is_made_late():
    ones, made = da.ones(4, chunks=2), []
    with relying_on("Array's graph and chunks, or xarray's check of their types") as upstream:

        class Late(da.Array, metaclass=upstream.CountsAsItsBase):
            pass

        late = Late({}, ones.name, ((0,),), dtype=float)
        graph = upstream.LazyGraph(lambda: made.append(1) or ones.dask)
        upstream.set_graph_and_chunks(late, graph, ones.chunks, ones.shape)
        data = xr.Dataset({"late": ("x", late), "usual": ("x", 2 * ones)})
        assert (data.late.chunks, made) == (((2, 2),), [])
        assert data.compute().to_dataarray().values.tolist() == [[1] * 4, [2] * 4]


def test_xarray_holds_the_selection_from_a_file_unread(file):
    with xr.open_dataset(file) as data, relying_on("xarray's lazy arrays") as upstream:
        unread = upstream.unwrapped(upstream.unread_values(data.a.variable[2:4:1]))
        assert unread.selections[0] == ((slice(2, 4, 1),), (4,), False)
        assert upstream.unwrapped(upstream.unread_values(data.a.variable.load())) is None


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_xarrays_backends_give_the_path_and_the_stored_attributes(tmp_path, engine):
    data = xr.Dataset({"a": ("x", np.arange(4.0))})
    data.to_netcdf(tmp_path / "a.nc", engine=engine, encoding={"a": {"scale_factor": 2.0}})
    opened = xr.open_dataset(tmp_path / "a.nc", engine=engine)
    with opened, relying_on("xarray's array wrappers") as upstream:
        unread = upstream.unwrapped(upstream.unread_values(opened.a.variable))
        backend = upstream.backend_of(unread)
        assert unread.decoders
        assert (backend.path, backend.attrs["scale_factor"]) == (str(tmp_path / "a.nc"), 2)


def test_zarr_runs_jobs_in_its_loop():
    async def doubled(key):
        return key * 2

    with relying_on("zarr.core.sync or concurrent_map") as upstream:
        assert upstream.in_zarrs_loop(doubled, "ab") == ["aa", "bb"]


def test_fsspec_describes_an_object_of_a_store(file):
    store = FsspecStore.from_url(file.parent.as_uri())
    with relying_on("fsspec's AsyncFileSystem._info") as upstream:
        (facts,) = upstream.in_zarrs_loop(partial(upstream.object_facts, store), [file.name])
        assert facts["size"] == file.stat().st_size


def test_xarray_encodes_attributes_as_json():
    with relying_on("xarray.backends.zarr.encode_zarr_attr_value") as upstream:
        values = [np.float32(0.5), np.arange(2), "K"]
        assert json.dumps([*map(upstream.as_zarr_attribute, values)]) == '[0.5, [0, 1], "K"]'


def test_importing_it_loads_no_heavy_library():
    code = "import sys, sciuq.upstream; print({'xarray', 'zarr', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
