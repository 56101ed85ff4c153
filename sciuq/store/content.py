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
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import MemoryStore

from sciuq.store.chunks import aligned, file_shape
from sciuq.store.ledger import COMPLETE, PLANNED, TOKEN
from sciuq.store.names import FORMAT_VERSION, VERSION_KEY


@dataclass(frozen=True, eq=False)
class Content:
    data: xr.Dataset
    """Its numbers are lazy. Coordinates, dates and text are loaded, for xarray to encode."""
    token: str
    """The same for the same forecast, in any process. A Dask array's name stands for its values."""

    @classmethod
    def of(cls, ens: xr.Dataset) -> Self:
        ens = ens.drop_encoding()
        numbers = [str(name) for name, array in ens.items() if array.dtype.kind in "fiub"]
        lazy = aligned({name: ens[name].variable.chunk() for name in numbers}, {})
        variables = ens.drop_vars(numbers).compute().variables
        ordered = {name: lazy.get(str(name), variables.get(name)) for name in ens.variables}
        attrs = {k: v for k, v in ens.attrs.items() if k not in (COMPLETE, TOKEN, PLANNED)}
        data = xr.Dataset(ordered, attrs=attrs | {VERSION_KEY: FORMAT_VERSION})
        described = {
            str(name): (x.dims, x.attrs, x.data.name if name in lazy else x.values.tolist())
            for name, x in data.variables.items()
        }
        return cls(data.set_coords(list(ens.coords)), tokenize(described, data.attrs))

    @property
    def lazy(self) -> dict[str, xr.Variable]:
        return {str(name): x.variable for name, x in self.data.items() if x.chunks is not None}

    def layout(self, planned: xr.Variable | None = None) -> dict[str, bytes]:
        """All of a store's files, but for the lazy arrays' chunks."""
        template, attrs = self.data, {COMPLETE: 0, TOKEN: self.token}
        if planned is not None:
            template = template.drop_dims("time").assign_coords(time=planned)
            attrs = {COMPLETE: 0, PLANNED: 1}
        encoding = {name: _encoding(x, None) for name, x in template.variables.items()}
        for name in template.indexes:  # CF forbids an axis to have missing values.
            encoding[name]["_FillValue"] = None
        for name, x in self.lazy.items():
            shape = [template.sizes.get(dim, size) for dim, size in x.sizes.items()]
            blank = da.empty(shape, dtype=x.dtype, chunks=-1)
            template = template.assign({name: (x.dims, blank, x.attrs)})
            encoding[name] = _encoding(x, file_shape(x, [] if planned is None else ["time"]))
        files: dict[str, Any] = {}
        template.assign_attrs(attrs).to_zarr(
            store := MemoryStore(files),
            encoding=encoding,
            zarr_format=3,
            consolidated=False,
            compute=False,
            safe_chunks=False,
            write_empty_chunks=True,
        )
        with warnings.catch_warnings():  # xarray looks for this, though Zarr 3 has not adopted it.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(store)
        return {key: data.to_bytes() for key, data in files.items()}


def _encoding(variable: xr.Variable, shape: Mapping[Any, int] | None) -> dict[str, Any]:
    """A checksum on each chunk, and NaN rather than zero wherever one is missing."""
    encoding: dict[str, Any] = {
        "compressors": [BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()]
    }
    if variable.dtype.kind == "f":
        encoding["fill_value"] = math.nan
    return encoding | ({"chunks": tuple(shape.values())} if shape else {})
