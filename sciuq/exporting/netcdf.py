"""Writes CF netCDF, a block of records at a time."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from sciuq.exporting.blocks import blocks
from sciuq.exporting.cf_layout import Field, Layout
from sciuq.exporting.steps import by_step

SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
_CHUNK_VALUES = 2**12
"""A chunk holds one horizontal field, which is what CDO and ncview read, or this many small ones'."""


def check(ens: xr.Dataset, path: Path) -> None:
    Layout(ens)


def files(ens: xr.Dataset, path: Path) -> list[Path]:
    return [path]


def save(ens: xr.Dataset, path: Path, staged: Mapping[Path, Path]) -> Iterator[Path]:
    """Writes to the staged path, and then yields the file's own."""
    layout = Layout(ens)
    sizes = layout.steps.sizes
    varying = [field for field in layout.fields if field.has_records]
    with netCDF4.Dataset(staged[path], "w") as file:
        _define(file, layout)
        for field in layout.fields:
            if not field.has_records:
                _fill(file, field, layout.data, {}, None)
        data = layout.data[list(dict.fromkeys(field.source for field in varying))]
        data = data.assign_coords({dim: range(size) for dim, size in sizes.items()})
        first = 0
        for block in blocks(data, list(sizes)):
            own = {dim: block.sizes[dim] for dim in sizes}
            records = slice(first, first + math.prod(own.values()))
            for field in varying:
                _fill(file, field, block, own, records)
            first = records.stop
    yield path


def _define(file: netCDF4.Dataset, layout: Layout) -> None:
    file.setncatts(layout.attrs)
    file.createDimension(layout.record, None)

    def define(name: str, dtype: Any, sizes: Mapping[Any, int], **storage: Any) -> Any:
        for dim, size in sizes.items():
            if dim not in file.dimensions:
                file.createDimension(dim, size)
        return file.createVariable(name, dtype.name, tuple(sizes), **storage)

    for name, variable in layout.fixed.items():
        created = define(name, variable.dtype, variable.sizes)
        created.setncatts(variable.attrs)
        created[...] = variable.values
    for field in layout.fields:
        dtype = layout.data[field.source].dtype
        sizes = {dim: layout.data.sizes[dim] for dim in field.dims}
        chunks = [1] * (len(sizes) > 2) + list(sizes.values())[-2:]
        if field.has_records:
            sizes = {layout.record: layout.steps.count, **sizes}
            chunks.insert(0, min(layout.steps.count, max(1, _CHUNK_VALUES // math.prod(chunks))))
        # ncview takes NaN for a value, so gaps hold netCDF's own fill value.
        fill = netCDF4.default_fillvals[dtype.str[1:]] if dtype.kind == "f" else None
        created = define(
            field.name, dtype, sizes, zlib=True, complevel=1, chunksizes=chunks, fill_value=fill
        )
        created.setncatts(field.attrs)
        # Each of hundreds of variables would otherwise keep a cache of many chunks.
        created.set_var_chunk_cache(size=_CHUNK_VALUES * dtype.itemsize)


def _fill(
    file: netCDF4.Dataset,
    field: Field,
    block: xr.Dataset,
    sizes: dict[str, int],
    records: slice | None,
) -> None:
    """Writes these records of a field or, without any, a field that does not vary."""
    variable = block.variables[field.source].isel(field.index).transpose(..., *field.dims)
    first = 0
    for part in blocks(variable, field.dims[:1]):
        values = by_step(part, sizes)
        rows = [slice(first, first + values.shape[1])] if field.dims else []
        if values.dtype.kind == "f":
            values = np.ma.masked_where(np.isnan(values), values, copy=False)
        if records is None:
            file[field.name][(*rows, ...)] = values[0]
        else:
            file[field.name][(records, *rows, ...)] = values
        first = rows[0].stop if rows else 0
