"""A forecast made ready to store: its lazy arrays, the files that describe them, and its token."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import xarray as xr
import zarr
from dask.tokenize import tokenize
from zarr.buffer import default_buffer_prototype
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import MemoryStore

from sciuq.data import with_valid_time
from sciuq.store.chunks import aligned, shards_and_chunks
from sciuq.store.flags import with_flags
from sciuq.store.manifest import COMPLETE, PLANNED, TOKEN, without_write_state
from sciuq.store.names import FORMAT_VERSION, VERSION_KEY

NUMERIC_KINDS = "fiub"
"""NumPy's kinds of the variables that are written chunk by chunk."""


@dataclass(frozen=True, eq=False)
class Content:
    data: xr.Dataset
    """Its numbers are lazy. Coordinates, dates and text are loaded, for xarray to encode."""
    token: str
    """The same for the same forecast, in any process. A Dask array's name stands for its values."""
    given: xr.Dataset
    """The same forecast, in the very arrays that it came in."""

    @classmethod
    def of(cls, ens: xr.Dataset) -> Self:
        ens = ens.drop_encoding()
        numeric = [str(name) for name, array in ens.items() if array.dtype.kind in NUMERIC_KINDS]
        lazy = aligned({name: ens[name].variable.chunk() for name in numeric}, {}, {})
        loaded = ens.drop_vars(numeric).compute().variables
        in_order = {name: lazy.get(str(name), loaded.get(name)) for name in ens.variables}
        attrs = without_write_state(ens.attrs) | {VERSION_KEY: FORMAT_VERSION}
        data = xr.Dataset(in_order, attrs=attrs)

        described = {}
        for name, variable in data.variables.items():
            values = variable.data.name if name in lazy else variable.values.tolist()
            described[str(name)] = variable.dims, variable.attrs, values
        token = tokenize(described, data.attrs)
        return cls(data.set_coords(list(ens.coords)), token, ens)

    @property
    def lazy(self) -> dict[str, xr.Variable]:
        """The variables that are still to be computed."""
        return {
            str(name): array.variable
            for name, array in self.data.items()
            if array.chunks is not None
        }

    def layout(self, planned: xr.Variable | None = None) -> dict[str, bytes]:
        """All of a store's files, but for the lazy arrays' chunks.

        Args:
            planned: The starts of a planned store, in place of the forecast's own.
        """
        template = self.data
        attrs = {COMPLETE: 0, TOKEN: self.token}
        if planned is not None:
            template = template.drop_dims("time").assign_coords(time=planned)
            attrs = {COMPLETE: 0, PLANNED: 1}
        template = with_valid_time(template)  # It follows the starts, which may have been edited.
        for name, coord in template.coords.items():  # Zarr 3 defines no strings of a fixed length.
            if coord.dtype.kind in "UT":
                template = template.assign_coords({name: coord.variable.astype(object)})
        encoding = {name: _encoding(variable) for name, variable in template.variables.items()}
        for name in template.indexes:  # CF forbids an axis to have missing values.
            encoding[name]["_FillValue"] = None
        shapes = shards_and_chunks(self.lazy, single=[] if planned is None else ["time"])
        for name, variable in self.lazy.items():
            shape = [template.sizes.get(dim, size) for dim, size in variable.sizes.items()]
            blank = da.empty(shape, dtype=variable.dtype, chunks=-1)
            template = template.assign({name: (variable.dims, blank, variable.attrs)})
            encoding[name] = _encoding(variable)
            if variable.ndim:
                shard, chunk = (tuple(sizes.values()) for sizes in shapes[name])
                encoding[name] |= {"shards": shard, "chunks": chunk}
        files: dict[str, Any] = {}
        with_flags(template).assign_attrs(attrs).to_zarr(
            MemoryStore(files),
            encoding=encoding,
            zarr_format=3,
            consolidated=False,
            compute=False,
            safe_chunks=False,
            write_empty_chunks=True,
        )
        return consolidated({key: data.to_bytes() for key, data in files.items()})


def consolidated(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """A store's files, with a copy of every array's metadata in the root."""
    buffer = default_buffer_prototype().buffer
    held: dict[str, Any] = {key: buffer.from_bytes(data) for key, data in files.items()}
    with warnings.catch_warnings():  # xarray looks for this, though Zarr 3 has not adopted it.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(MemoryStore(held))
    return {key: data.to_bytes() for key, data in held.items()}


def _encoding(variable: xr.Variable) -> dict[str, Any]:
    """A checksum on each chunk, and NaN rather than zero wherever one is missing."""
    encoding: dict[str, Any] = {
        "compressors": [BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()]
    }
    if variable.dtype.kind == "f":
        encoding["fill_value"] = math.nan
    return encoding
