"""Every private or undocumented name of Dask, xarray and Zarr that sciuq relies on.

Any release of theirs may change these, so each has a test in ``tests/test_upstream.py``. Importing
this module imports neither xarray nor Zarr.
"""

import os
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from dask._task_spec import convert_legacy_graph
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

if TYPE_CHECKING:
    import xarray as xr
    from dask.array import Array

_REQUESTS = 64
"""How many questions about its objects a store is asked at a time."""


def as_graph_nodes(tasks: Mapping[Any, Any], all_keys: Container[Any]) -> dict[Any, GraphNode]:
    """Turns Dask's older tasks, which are tuples, into nodes that know their dependencies.

    Args:
        all_keys: The keys of the whole graph. An argument that is among them is a dependency.
    """
    return dict(convert_legacy_graph(tasks, all_keys))


def is_shuffle_barrier(key: object) -> bool:
    """Whether this is the barrier of a peer-to-peer rechunk, which the scheduler knows by name."""
    return str(key).startswith("shuffle-barrier")


def reading_task(key: Any, function: Callable[..., Any], *arguments: Any) -> Task:
    """A task that a scheduler holds back until its data is needed."""
    return Task(key, function, *arguments, _data_producer=True)


def array_read_by(layer: object, graph: HighLevelGraph) -> Any:
    """What ``from_array`` was given, if this is the layer that reads it; or else ``None``."""
    from dask.array.core import getter

    if not isinstance(layer, Blockwise) or getattr(layer.task, "func", None) is not getter:
        return None
    array: Any = layer.indices[0][0]
    if isinstance(array, TaskRef) and str(array.key) in graph.layers:
        array = graph.layers[str(array.key)].get(array.key)
    return array.value if isinstance(array, DataNode) else array


class CountsAsItsBase(type):
    """The metaclass of a subclass of Dask's ``Array``, which makes the two classes equal.

    xarray computes arrays together only if the set of their types has one member.
    """

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


class LazyGraph(HighLevelGraph):
    """A graph that is made when it is first looked into. Dask and xarray often ask only if there is one."""

    def __init__(self, make: Callable[[], HighLevelGraph]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        if name not in ("layers", "dependencies", "key_dependencies"):
            raise AttributeError(name)
        vars(self).update(vars(self._make()))
        return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return HighLevelGraph, (self.layers, self.dependencies)


def set_graph_and_chunks(
    array: "Array",
    graph: HighLevelGraph,
    chunks: tuple[tuple[int, ...], ...],
    shape: tuple[int, ...],
) -> None:
    """Unlike the constructor, this looks at neither."""
    array.dask = graph
    array._chunks = chunks
    vars(array)["shape"] = shape  # To find it, Dask would keep a running sum of the chunks.


def unread_values(variable: "xr.Variable") -> object:
    """What stands for values that may still be in a file: the file, and the selection from it."""
    return variable._data


class Unread(NamedTuple):
    """One of xarray's lazy arrays, taken apart."""

    array: Any
    """It takes NumPy's indices. Later edits of the variable do not reach it."""
    selections: list[tuple[tuple[Any, ...], tuple[int, ...], bool]]
    """From the outermost in: an index, the shape that it is into, and whether it is pointwise."""
    decoders: list[Callable[..., Any]]
    backend: Any


def unwrapped(array: Any) -> Unread | None:
    """``None`` if this is no lazy array of xarray's, or its values have been loaded."""
    from xarray.backends import BackendArray
    from xarray.core import indexing

    caches = (
        indexing.ImplicitToExplicitIndexingAdapter,
        indexing.MemoryCachedArray,
        indexing.CopyOnWriteArray,
    )
    while isinstance(array, caches):
        array = array.array
    selections = []
    decoders = []
    inner = array
    while isinstance(inner, indexing.ExplicitlyIndexed) and not isinstance(inner, BackendArray):
        if hasattr(inner, "key"):
            is_pointwise = isinstance(inner.key, indexing.VectorizedIndexer)
            selections.append((inner.key.tuple, inner.array.shape, is_pointwise))  # type: ignore[attr-defined]
        if hasattr(inner, "func"):
            decoders.append(inner.func)
        inner = getattr(inner, "array", None)
    if not isinstance(inner, BackendArray):
        return None
    adapter = indexing.ImplicitToExplicitIndexingAdapter(array, indexing.OuterIndexer)
    return Unread(adapter, selections, decoders, inner)


class Backend(NamedTuple):
    """A variable as its file has it."""

    name: str
    dtype: Any
    attrs: Mapping[str, Any]
    within: object
    """What tells it from the file's other variables, or decides its values, beside its name."""
    path: str = ""
    zarr: Any = None
    """Its array, if it is in a Zarr store."""


def backend_of(unread: Unread) -> Backend | None:
    """``None`` for any but Zarr, and netCDF and GRIB files that were opened by their paths."""
    backend = unread.backend
    kind = type(backend).__name__
    if kind == "ZarrArrayWrapper":
        array = backend.get_array()
        return Backend(
            array.path, array.dtype, dict(array.attrs), str(array.fill_value), zarr=array
        )
    if kind == "CfGribArrayWrapper" and hasattr(backend.array, "index"):
        path = getattr(backend.array.index.fieldset, "path", "")
        messages = repr(backend.array.field_id_index)
        return Backend("a field", backend.dtype, {}, messages, os.fspath(path))
    if kind not in ("NetCDF4ArrayWrapper", "H5NetCDFArrayWrapper", "ScipyArrayWrapper"):
        return None
    store = backend.datastore
    path, *_ = getattr(store._manager, "_args", None) or [None]
    if not isinstance(path, str):
        return None
    name = backend.variable_name
    variable = store.open_store_variable(name, store.ds.variables[name])
    return Backend(name, backend.dtype, variable.attrs, getattr(store, "_group", None), path)


async def object_facts(store: Any, key: str) -> dict[str, Any]:
    """fsspec's ``info`` for an object of a Zarr ``FsspecStore``, whose file system is asynchronous."""
    return dict(await store.fs._info(f"{store.path}/{key}"))


def in_zarrs_loop(job: Callable[[str], Awaitable[Any]], keys: Iterable[str]) -> list[Any]:
    """Does a job for each key, several at a time, in the event loop that Zarr's stores work in."""
    from zarr.core.common import concurrent_map
    from zarr.core.sync import sync

    return sync(concurrent_map([(key,) for key in keys], job, _REQUESTS))


def as_zarr_attribute(value: object) -> Any:
    """An attribute as xarray writes it to Zarr, with Python's numbers and lists for NumPy's."""
    from xarray.backends.zarr import encode_zarr_attr_value

    return encode_zarr_attr_value(value)
