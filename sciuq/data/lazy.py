"""Turns arrays into Dask's: in pieces that stream, under names that stand for their values."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from sciuq.data.deferred import Deferred, Rows, Source, all_rows, is_deferred, laid_out
from sciuq.data.reads import Renamed, renamed
from sciuq.data.stored import Stored
from sciuq.data.validity import Validity
from sciuq.upstream import unread_values, unwrapped

_CHUNK_BYTES = 2**23
"""The size to aim for. A chunk is larger only if one case is."""


def chunked(array: xr.DataArray, along: Sequence[str]) -> xr.DataArray:
    """Keeps an array's own chunks. One that has none is cut along these dimensions."""
    if array.chunks is not None:
        return array
    along = [dim for dim in along if dim in array.dims]
    return in_chunks(array, case_chunks(array.sizes, array.nbytes, along))


def case_chunks(
    sizes: Mapping[Any, int], nbytes: int, along: Sequence[str], aim: int = _CHUNK_BYTES
) -> dict[str, int]:
    """The length of a chunk along these dimensions, for an array of so many bytes."""
    cases = math.prod(sizes[dim] for dim in along)
    room = aim * cases // max(1, nbytes)  # how many cases a chunk can hold
    chunks = {}
    for dim in reversed(along):  # The last dimension takes what it can, and the next what is left.
        chunks[dim] = max(1, room)
        room //= max(1, sizes[dim])
    return chunks


def in_chunks(array: xr.DataArray, chunks: Mapping[Any, int]) -> xr.DataArray:
    """Values in a file stay there. Those in memory are copied, so that later edits do not count."""
    return _holding(array, _in_chunks(array.variable.to_base_variable(), chunks))


def deferred(variable: xr.Variable, chunks: Mapping[Any, int]) -> xr.Variable:
    """`in_chunks` for a variable of a store, but that only the rows that are used get laid out."""
    stored = Stored.of(unread_values(variable), may_promote=True) if variable.size else None
    if stored is None or variable.ndim < 2:
        return xr.Variable(
            variable.dims, _in_chunks(variable, chunks), variable.attrs, variable.encoding
        )
    size, *others = (chunks.get(dim, length) for dim, length in variable.sizes.items())
    across = da.core.normalize_chunks(tuple(others), variable.shape[1:])
    token = tokenize(stored.token(), across)
    source = Source(partial(_rows_of, variable, chunks), token, across, stored.dtype)
    values = Deferred.of(source, all_rows(len(variable), size))
    return xr.Variable(variable.dims, values, variable.attrs, variable.encoding)


def _rows_of(variable: xr.Variable, chunks: Mapping[Any, int], rows: Rows) -> da.Array:
    return _in_chunks(variable[rows.index], {**chunks, variable.dims[0]: rows.chunks})


def _in_chunks(variable: xr.Variable, chunks: Mapping[Any, Any]) -> da.Array:
    unread = unread_values(variable)
    stored = Stored.of(unread, may_promote=True) if variable.size else None
    if stored is None:
        if unwrapped(unread) is None:
            variable = variable.copy(deep=False, data=variable.data)
        return variable.chunk(chunks).data
    return from_stored(stored, tuple(chunks.get(dim, -1) for dim in variable.dims))


def from_stored(stored: Stored, sizes: tuple[Any, ...]) -> da.Array:
    """In chunks of these sizes, under a name that changes with the file."""
    name = f"open-{tokenize(stored.token(), sizes)}"
    meta = np.empty((0,) * stored.ndim, stored.dtype)
    return da.from_array(stored, sizes, name=name, meta=meta)


def _holding(array: xr.DataArray, values: da.Array | np.ndarray) -> xr.DataArray:
    """Not a copy, which would load the values if the array is an index, such as the latitude."""
    result = xr.DataArray(values, array.coords, array.dims, array.name, array.attrs)
    result.encoding = array.encoding
    return result


def as_input(
    array: xr.DataArray, along: Sequence[str], at: Mapping[str, np.ndarray]
) -> xr.DataArray:
    """Lazy floats, with NaN for what is not data, under a name that stands for their values.

    Args:
        along: The dimensions of the cases.
        at: For some of those, the rising positions to take. Nothing else goes into the name.
    """
    at = {dim: positions for dim, positions in at.items() if dim in array.dims}
    validity = _validity(array)
    if array.chunks is None:
        array = chunked(array.isel(at), along)
        at = {}
    elif is_deferred(array.data):
        array, at = _laid_out_around(array, at)

    blocks = []  # along each axis, those that are needed
    covered = {}  # the positions that those hold
    for dim, sizes in array.variable.chunksizes.items():
        if dim not in at:
            blocks.append(list(range(len(sizes))))
            continue
        needed, covered[dim] = _chunks_holding(np.cumsum([0, *sizes]), at[dim])
        blocks.append(needed)

    source = _source(array.data, blocks)
    if source.tasks and array.dtype.kind == "f":
        # The range was applied as the file was read, before any arithmetic of the user's.
        validity = validity.without_range()
    dtype = _float_type(array)
    finish = partial(_as_floats, dtype=dtype, validity=validity)
    floats = _mapped(finish, repr(validity), source, _chunks_of(array.data, blocks), dtype)
    coords = array.coords.to_dataset().isel(covered, missing_dims="ignore").coords
    result = xr.DataArray(floats, coords, array.dims, array.name, array.attrs)
    partial_dims = [dim for dim in at if len(at[dim]) < len(covered[dim])]
    return result.isel({dim: np.searchsorted(covered[dim], at[dim]) for dim in partial_dims})


def is_in_memory(array: xr.DataArray) -> bool:
    """Whether its values can be taken now: that reads no file, and gives no warning."""
    variable = array.variable
    held = isinstance(variable, xr.IndexVariable) or type(unread_values(variable)) is np.ndarray
    return held and not _validity(array).ranges


def as_loaded_input(array: xr.DataArray, at: Mapping[str, np.ndarray]) -> xr.DataArray:
    """The values of `as_input`, now, for an array that `is_in_memory`."""
    taken = array.isel({dim: at[dim] for dim in at if len(at[dim]) < array.sizes.get(dim, 0)})
    values = _as_floats(taken.values, _float_type(array), _validity(array))
    if isinstance(array.variable, xr.IndexVariable):
        return _holding(taken, values)
    return taken.copy(deep=False, data=values)


def _validity(array: xr.DataArray) -> Validity:
    is_netcdf = "original_shape" in array.encoding
    return Validity.of(repr(array.name), array.dtype, array.attrs, array.encoding, is_netcdf)


def _float_type(array: xr.DataArray) -> np.dtype:
    return array.dtype if array.dtype.kind == "f" else np.dtype(float)


def _laid_out_around(
    array: xr.DataArray, at: Mapping[str, np.ndarray]
) -> tuple[xr.DataArray, dict[str, np.ndarray]]:
    """Only the chunks that hold these positions, and the positions in what is left.

    The chunks stay whole, so that inputs that need different rows of one share its read.
    """
    dim = str(array.dims[0])
    at = dict(at)
    if dim in at:
        _, covered = _chunks_holding(array.data.rows.edges, at[dim])
        array = array.isel({dim: covered})
        at[dim] = np.searchsorted(covered, at[dim])
    return array.copy(deep=False, data=laid_out(array.data)), at


def _chunks_holding(edges: np.ndarray, positions: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The chunks that hold any of these positions, and all the positions that they hold."""
    needed = np.unique(np.searchsorted(edges, positions, side="right") - 1)
    return needed.tolist(), np.concatenate([np.arange(edges[i], edges[i + 1]) for i in needed])


def source_token(data: xr.Dataset) -> str:
    """A name for a Dataset's values, labels and variables' attributes, alike in every process.

    Coordinates, and values in memory, are hashed. Fields in files are not read: they count by the
    stamps of the files that hold them, so cut the Dataset to the part that matters first.
    """
    described = {}
    for name, variable in data.variables.items():
        is_loaded = variable.chunks is None and unwrapped(unread_values(variable)) is None
        if is_loaded or name in data.coords or not variable.ndim:
            held = variable.values
            values = repr(held.tolist()) if held.dtype.kind == "O" else tokenize(held)
        else:
            lazy = laid_out(chunked(xr.DataArray(variable), ["sample", "time"]).data)
            values = tokenize(_source(lazy, [range(count) for count in lazy.numblocks]).names)
        described[str(name)] = variable.dims, variable.shape, variable.attrs, values
    return tokenize(described)


def _source(array: da.Array, blocks: Sequence[Sequence[int]]) -> Renamed:
    """The chunks at these indices along each axis."""
    keys = list(itertools.product([array.name], *blocks))
    return renamed(array.dask, keys) or Renamed(keys, list(map(repr, keys)), {}, array.dask)


def _chunks_of(array: da.Array, blocks: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], ...]:
    return tuple(
        tuple(sizes[i] for i in needed) for sizes, needed in zip(array.chunks, blocks, strict=True)
    )


def _mapped(
    function: Callable[[Any], np.ndarray],
    token: str,
    source: Renamed,
    chunks: tuple[tuple[int, ...], ...],
    dtype: np.dtype,
) -> da.Array:
    """An array of a function of each of the source's chunks. ``token`` names the function."""
    name = "input-" + tokenize(token, " ".join(source.names), repr(chunks), str(dtype))
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    tasks = dict(source.tasks)
    for key, source_key in zip(keys, source.keys, strict=True):
        tasks[key] = Task(key, function, TaskRef(source_key))
    layers = {**source.rest.layers, name: MaterializedLayer(tasks)}
    dependencies = {**source.rest.dependencies, name: set(source.rest.layers)}
    meta = np.empty((0,) * len(chunks), dtype)
    return da.Array(HighLevelGraph(layers, dependencies), name, chunks, meta=meta)


def _as_floats(chunk: Any, dtype: np.dtype, validity: Validity) -> np.ndarray:
    """A chunk need not be of the type that its array declares: ``interp`` gives float64."""
    floats = np.asanyarray(chunk).astype(dtype, copy=False)
    return validity.masked(np.ma.filled(floats, np.nan))
