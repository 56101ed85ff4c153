"""How a store's arrays are cut into shards and chunks, and how each file is written and checked."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import dask
import numpy as np
import xarray as xr
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from sciuq.store.array_files import ArrayFiles, key_encoding
from sciuq.store.folder import Folder
from sciuq.store.manifest import ROOT, Damaged
from sciuq.store.names import CASES, LEAD, MEMBER
from sciuq.streaming import Index, edges_of, region_of

_CHUNK_BYTES = 2**22
"""The size of a chunk before compression: just over one float32 field of 721 × 1440."""
_FIELD_BYTES = 4 * _CHUNK_BYTES
"""Only a field that is larger than this is cut in space."""
_SHARD_BYTES = 16 * _CHUNK_BYTES
"""The size of a shard before compression. A task holds one, compressed, while it writes it."""
_FIRST_TO_SPLIT = (*CASES, MEMBER, LEAD, "level")

Sizes: TypeAlias = dict[Any, int]
Places: TypeAlias = Mapping[Any, np.ndarray]
"""Along some dimensions, the position in the store of each item of a forecast."""


def shards_and_chunks(
    variables: Mapping[str, xr.Variable], single: Sequence[str] = ()
) -> dict[str, tuple[Sizes, Sizes]]:
    """Their shapes for each variable. A shard lies within a Dask chunk, so one task writes it.

    Args:
        single: Dimensions along which a shard holds one item.
    """
    shards = {}
    for name, variable in variables.items():
        whole = {
            dim: 1 if dim in single else max(*sizes, 1)
            for dim, sizes in variable.chunksizes.items()
        }
        limits = dict.fromkeys(_FIRST_TO_SPLIT, _SHARD_BYTES)
        shards[name] = _cut(variable, whole, limits, uneven=variable.dims)
    for dim in CASES:  # A block of cases is whole shards of every variable, so they must be alike.
        along = [shard for shard in shards.values() if dim in shard]
        for shard in along:
            shard[dim] = min(other[dim] for other in along)

    shapes = {}
    for name, shard in shards.items():
        limits = dict.fromkeys(_FIRST_TO_SPLIT, _CHUNK_BYTES)
        limits |= {dim: _FIELD_BYTES for dim in shard if dim not in limits}
        chunk = _cut(variables[name], shard, limits, uneven=shard.keys() - CASES)
        rounded = {dim: chunk[dim] * math.ceil(size / chunk[dim]) for dim, size in shard.items()}
        shapes[name] = rounded, chunk
    return shapes


def _cut(variable: xr.Variable, whole: Sizes, limits: Sizes, uneven: Collection[Any]) -> Sizes:
    """A shape that divides ``whole``.

    Args:
        limits: The dimensions to cut, in order, each with the bytes to get below.
        uneven: Those along which the last part may be short, if ``whole`` spans the variable.
    """
    shape = dict(whole)
    for dim in (dim for dim in limits if dim in shape):
        size = shape[dim]
        most_values = limits[dim] // variable.dtype.itemsize
        longest = max(1, most_values * size // math.prod(shape.values()))
        if size <= longest:
            continue
        if size == variable.sizes[dim] and dim in uneven:
            shape[dim] = math.ceil(size / math.ceil(size / longest))
        else:
            shape[dim] = next(length for length in range(longest, 0, -1) if size % length == 0)
    return shape


def aligned(
    variables: Mapping[str, xr.Variable], files: Mapping[str, Sizes], places: Places
) -> dict[str, xr.Variable]:
    """Gives each task files of its own, and all the variables the same blocks of cases.

    Args:
        files: The shape of each variable's files, as far as that is known.
        places: They ascend along any dimension where a file holds several items.
    """

    def chunk_sizes(name: str, dim: Any) -> int | tuple[int, ...]:
        names = [name]
        if dim in CASES:
            names = [other for other, variable in variables.items() if dim in variable.dims]
        whole_files = math.lcm(*(files.get(other, {}).get(dim, 1) for other in names))
        longest = max(1, *(max(variables[other].chunksizes[dim]) for other in names))
        size = whole_files * math.ceil(longest / whole_files)
        if dim not in places or whole_files == 1:
            return size
        from_first_file = places[dim] - places[dim][0] // whole_files * whole_files
        return tuple(np.unique(from_first_file // size, return_counts=True)[1].tolist())

    with dask.config.set({"array.rechunk.method": "tasks"}):
        return {
            name: variable.chunk({dim: chunk_sizes(name, dim) for dim in variable.dims})
            for name, variable in variables.items()
        }


class _Run(NamedTuple):
    """Along one axis: items of a Dask chunk that lie side by side in one file."""

    rows: slice
    file: int
    places: slice
    fills_file: bool


class Target:
    """Where the Dask chunks of one variable go. Each file appears whole, or not at all."""

    def __init__(
        self, folder: Folder, files: ArrayFiles, chunks: Sequence[Sequence[int]], places: Places
    ) -> None:
        self._folder = folder
        self._files = files
        self._edges = edges_of(chunks)
        self._places = [places.get(dim) for dim in files.dims]
        self._in_memory = files.changed(chunk_key_encoding=key_encoding("default"))
        held = {ROOT: default_buffer_prototype().buffer.from_bytes(self._in_memory.metadata())}
        self._metadata: Any = zarr.open_array(MemoryStore(held), mode="r", zarr_format=3).metadata

    def put(self, values: np.ndarray, index: Index) -> None:
        """Writes the Dask chunk with this index. What else its files hold stays."""
        for runs in self._parts(index):
            file = [run.file for run in runs]
            key, key_in_memory = self._files.key(file), self._in_memory.key(file)
            held: dict[str, Any] = {}
            if not all(run.fills_file for run in runs):
                held[key_in_memory] = default_buffer_prototype().buffer.from_bytes(self._old(key))
            # Even a chunk of NaN is written, so that a missing one is known to be lost.
            config: Any = {"write_empty_chunks": True}
            path = StorePath(MemoryStore(held), self._files.name)
            array = zarr.Array(zarr.AsyncArray(self._metadata, path, config))
            within: Any = (*(run.rows for run in runs), ...)
            array[tuple(run.places for run in runs)] = values[within]
            self._folder.write(key, held.pop(key_in_memory).as_numpy_array().data)

    def damaged(self, _: object, index: Index) -> list[str]:
        """The files of a chunk that are missing, or fail a checksum."""
        keys = {self._files.key([run.file for run in runs]) for runs in self._parts(index)}
        return [key for key in keys if not self._files.is_sound(self._folder.read(key))]

    def remove_partial_files(self) -> None:
        """It looks only at its own cases, if it can, however many the others."""
        paths = [self._files.name]
        if (
            len(self._places) > 1 and self._places[0] is not None
        ):  # Each file's first index is a folder.
            firsts = np.unique(self._places[0] // self._files.file_shape[0])
            paths = [self._files.key([first]) for first in firsts]
        for path in paths:
            (self._folder / path).remove_partial_files(deep=True)

    def _old(self, key: str) -> bytes:
        data = self._folder.read(key)
        if data is None or not self._files.is_sound(data):
            raise Damaged(
                f"The file {key} of {self._folder} is missing or damaged, and held values that this "
                "forecast does not give. Restore it, or mend it first: append the forecast of all "
                "its starts and members, and of no new ones."
            )
        return data

    def _parts(self, index: Index) -> Iterator[tuple[_Run, ...]]:
        region = region_of(self._edges, index)
        return itertools.product(*(self._runs(axis, rows) for axis, rows in enumerate(region)))

    def _runs(self, axis: int, rows: slice) -> Iterator[_Run]:
        size, length = self._files.file_shape[axis], self._files.shape[axis]
        along = self._places[axis]
        places = np.arange(rows.start, rows.stop) if along is None else along[rows]
        is_first = (np.diff(places, prepend=-2) != 1) | (places % size == 0)
        for start, stop in itertools.pairwise([*np.flatnonzero(is_first).tolist(), len(places)]):
            first, end = int(places[start]), int(places[stop - 1]) + 1
            fills_file = first % size == 0 and end == min(first + size, length)
            yield _Run(slice(start, stop), first // size, slice(first, end), fills_file)
