"""How a store's arrays are cut into files, and how each file is written and checked."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import google_crc32c
import numpy as np
import xarray as xr
import zarr

from sciuq.store.folder import Folder
from sciuq.store.names import CASES, LEAD, MEMBER
from sciuq.streaming import region_of

_CHUNK_BYTES = 2**22
"""The size of a file before compression: just over one float32 field of 721 × 1440."""
_FIELD_BYTES = 4 * _CHUNK_BYTES
"""Only a field that is larger than this is cut in space."""
_FIRST_TO_SPLIT = (*CASES, MEMBER, LEAD, "level")
_CHECKSUM_BYTES = 4


def file_shape(variable: xr.Variable, single: Sequence[str] = ()) -> dict[Any, int]:
    """A shape that divides the variable's Dask chunks. Fields stay whole unless they are huge.

    Args:
        single: Dimensions along which a file holds one item.
    """
    shape = {
        dim: 1 if dim in single else max(*sizes, 1) for dim, sizes in variable.chunksizes.items()
    }
    for dim in (*_FIRST_TO_SPLIT, *shape):
        if dim not in shape:
            continue
        size = shape[dim]
        most_bytes = _CHUNK_BYTES if dim in _FIRST_TO_SPLIT else _FIELD_BYTES
        most_values = most_bytes // variable.dtype.itemsize
        longest = max(1, most_values * size // math.prod(shape.values()))
        if size <= longest:
            continue
        if size == variable.sizes[dim]:  # One Dask chunk spans it, so the last file may be short.
            files = math.ceil(size / longest)
            shape[dim] = math.ceil(size / files)
        else:
            shape[dim] = next(length for length in range(longest, 0, -1) if size % length == 0)
    return shape


def aligned(
    variables: Mapping[str, xr.Variable], files: Mapping[str, Mapping[Any, int]]
) -> dict[str, xr.Variable]:
    """Gives each task whole files of its own, and all the variables the same blocks of cases.

    Args:
        files: The `file_shape` of each variable, as far as that is known.
    """

    def chunk_size(name: str, dim: Any) -> int:
        names = [name]
        if dim in CASES:
            names = [other for other, variable in variables.items() if dim in variable.dims]
        whole_files = math.lcm(*(files.get(other, {}).get(dim, 1) for other in names))
        longest = max(1, *(max(variables[other].chunksizes[dim]) for other in names))
        return whole_files * math.ceil(longest / whole_files)

    with dask.config.set({"array.rechunk.method": "tasks"}):
        return {
            name: variable.chunk({dim: chunk_size(name, dim) for dim in variable.dims})
            for name, variable in variables.items()
        }


def has_valid_checksum(data: bytes | None) -> bool:
    """Whether a file ends in the CRC-32C of the rest."""
    if not data:
        return False
    stored = int.from_bytes(data[-_CHECKSUM_BYTES:], "little")
    return bool(google_crc32c.value(data[:-_CHECKSUM_BYTES]) == stored)


@dataclass(frozen=True, eq=False)
class Target:
    """Where the Dask chunks of one variable go."""

    folder: Folder
    array: zarr.Array
    edges: Sequence[np.ndarray]
    places: tuple[int, np.ndarray] | None
    """In a planned store: the axis of the starts, and the place of each along it."""

    def put(self, values: np.ndarray, index: tuple[int, ...]) -> None:
        """Writes the Dask chunk with this index."""
        for within, region in self._regions(index):
            self.array[region] = values[within]

    def damaged(self, _: object, index: tuple[int, ...]) -> list[str]:
        """The files of a chunk that are missing, or fail their checksum."""
        keys = []
        for _, region in self._regions(index):
            spans = zip(region, self.array.chunks, strict=True)
            files = [range(part.start // size, math.ceil(part.stop / size)) for part, size in spans]
            for file in itertools.product(*files):
                keys.append(f"{self.array.path}/{self.array.metadata.encode_chunk_key(file)}")
        return [key for key in keys if not has_valid_checksum(self.folder.read(key))]

    def remove_partial_files(self) -> None:
        """In a planned store it looks only at its own starts, if it can, however many the others."""
        paths = [self.array.path]
        if self.places is not None:
            axis, places = self.places
            if axis == 0 and self.array.ndim > 1:  # Each start then has a folder.
                paths = [f"{self.array.path}/c/{place}" for place in places]
        for path in paths:
            (self.folder / path).remove_partial_files(deep=True)

    def _regions(self, index: tuple[int, ...]) -> Iterator[tuple[Any, tuple[slice, ...]]]:
        """Parts of a Dask chunk, each with its region in the store."""
        region = region_of(self.edges, index)
        if self.places is None:
            yield ..., region
            return
        axis, places = self.places
        for row, place in enumerate(places[region[axis]].tolist()):
            within = (slice(None),) * axis + (slice(row, row + 1),)
            yield within, (*region[:axis], slice(place, place + 1), *region[axis + 1 :])
