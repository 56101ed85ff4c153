"""Turns arrays into Dask's: in pieces that stream, under names that are alike in every process."""

import io
import math
import pickle
from collections.abc import Sequence
from pathlib import Path

import xarray as xr
from dask.tokenize import tokenize

from sciuq.upstream import file_handle_types, is_in_memory, unread_values

_CHUNK_BYTES = 2**23
"""The size to aim for. A chunk is larger only if one case is."""


def chunked(array: xr.DataArray, along: Sequence[str]) -> xr.DataArray:
    """Keeps an array's own chunks. One that has none is cut along these dimensions."""
    if array.chunks is not None:
        return array
    along = [dim for dim in along if dim in array.dims]
    cases = math.prod(array.sizes[dim] for dim in along)
    room = _CHUNK_BYTES * cases // max(1, array.nbytes)  # how many cases a chunk can hold
    chunks = {}
    for dim in reversed(along):  # The last dimension takes what it can, and the next what is left.
        chunks[dim] = max(1, room)
        room //= max(1, array.sizes[dim])
    variable = array.variable.to_base_variable()
    lazy = variable.chunk(chunks, name=_name(variable, chunks))
    return array.copy(deep=False, data=lazy.data)


def _name(variable: xr.Variable, chunks: dict[str, int]) -> str | None:
    """For values that are still in a file. Dask's own name would hold the open handle's random id."""
    source = Path(variable.encoding.get("source", ""))
    if is_in_memory(variable) or not source.is_file():
        return None
    handles = file_handle_types()

    class Describer(pickle.Pickler):
        def persistent_id(self, item: object) -> str | None:
            return "handle" if isinstance(item, handles) else None

    selection = io.BytesIO()
    Describer(selection).dump(unread_values(variable))
    file = source.stat()
    token = tokenize(selection.getvalue(), str(source), file.st_size, file.st_mtime, chunks)
    return f"read-{token}"
