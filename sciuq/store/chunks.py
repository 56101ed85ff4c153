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

_CHUNK_BYTES = 2**22  # before compression: just over one float32 field of 721 × 1440
_FIRST_TO_SPLIT = (*CASES, MEMBER, LEAD, "level")


def file_shape(variable: xr.Variable, single: Sequence[str] = ()) -> dict[Any, int]:
    """A shape that divides the variable's Dask chunks. Fields stay whole unless they are huge.

    Args:
        single: Dimensions along which a file holds one item.
    """
    shape = {dim: 1 if dim in single else max(*c, 1) for dim, c in variable.chunksizes.items()}
    for dim in (*_FIRST_TO_SPLIT, *shape):
        if dim not in shape:
            continue
        room = _CHUNK_BYTES * (1 if dim in _FIRST_TO_SPLIT else 4) // variable.dtype.itemsize
        most = max(1, room * shape[dim] // math.prod(shape.values()))
        if most < (size := shape[dim]):
            free = size == variable.sizes[dim]
            even = (n for n in range(most, 0, -1) if size % n == 0)
            shape[dim] = math.ceil(size / math.ceil(size / most)) if free else next(even)
    return shape


def aligned(
    variables: Mapping[str, xr.Variable], files: Mapping[str, Mapping[Any, int]]
) -> dict[str, xr.Variable]:
    """Gives each task whole files of its own, and all the variables the same blocks of cases."""

    def size(dim: Any, names: Sequence[str]) -> int:
        whole = math.lcm(*(files.get(name, {}).get(dim, 1) for name in names))
        most = max(1, *(max(variables[name].chunksizes[dim]) for name in names))
        return whole * math.ceil(most / whole)

    having = {dim: [name for name, x in variables.items() if dim in x.dims] for dim in CASES}
    with dask.config.set({"array.rechunk.method": "tasks"}):
        return {
            name: x.chunk({dim: size(dim, having.get(str(dim), [name])) for dim in x.dims})
            for name, x in variables.items()
        }


def is_sound(data: bytes | None) -> bool:
    """Whether a file ends in the CRC-32C of the rest."""
    return bool(data and google_crc32c.value(data[:-4]) == int.from_bytes(data[-4:], "little"))


@dataclass(frozen=True, eq=False)
class Target:
    """Where the Dask chunks of one variable go."""

    folder: Folder
    array: zarr.Array
    edges: Sequence[np.ndarray]
    places: tuple[int, np.ndarray] | None
    """In a planned store: the axis of the starts, and the place of each along it."""

    def put(self, values: np.ndarray, index: tuple[int, ...]) -> None:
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
        return [key for key in keys if not is_sound(self.folder.read(key))]

    def tidy(self) -> None:
        """In a planned store it looks only at its own starts, if it can, however many the others."""
        parts = [""]
        if self.places is not None and self.places[0] == 0 and self.array.ndim > 1:
            parts = [f"/c/{place}" for place in self.places[1]]
        for part in parts:
            (self.folder / f"{self.array.path}{part}").tidy(deep=True)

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
