"""Turns arrays into Dask's: in pieces that stream, under names that are alike in every process."""

import io
import math
import pickle
from collections.abc import Sequence
from pathlib import Path

import xarray as xr
from dask.tokenize import tokenize
from xarray.backends import CachingFileManager
from xarray.backends.locks import SerializableLock

_CHUNK_BYTES = 2**23


def chunked(array: xr.DataArray, along: Sequence[str]) -> xr.DataArray:
    """Keeps an array's own chunks. One that has none is cut along these dimensions."""
    if array.chunks is not None:
        return array
    along = [dim for dim in along if dim in array.dims]
    cases = math.prod(array.sizes[dim] for dim in along)
    room, chunks = _CHUNK_BYTES * cases // max(1, array.nbytes), {}
    for dim in reversed(along):
        chunks[dim], room = max(1, room), room // max(1, array.sizes[dim])
    variable = array.variable.to_base_variable()
    return array.copy(deep=False, data=variable.chunk(chunks, name=_name(variable, chunks)).data)


def _name(variable: xr.Variable, chunks: dict[str, int]) -> str | None:
    """For values that are still in a file. Dask's own name would hold the open handle's random id."""
    source = Path(variable.encoding.get("source", ""))
    if variable._in_memory or not source.is_file():
        return None

    class Describer(pickle.Pickler):
        def persistent_id(self, item: object) -> str | None:
            return "handle" if isinstance(item, CachingFileManager | SerializableLock) else None

    Describer(selection := io.BytesIO()).dump(variable._data)
    file = source.stat()
    return (
        f"read-{tokenize(selection.getvalue(), str(source), file.st_size, file.st_mtime, chunks)}"
    )
