"""A forecast in one netCDF file, and the suffixes that ask for one."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from sciuq.data import with_valid_time
from sciuq.store.content import Content
from sciuq.store.flags import with_flags, without_flags
from sciuq.store.folder import Location
from sciuq.store.manifest import COMPLETE, TOKEN, Manifest, without_write_state
from sciuq.store.names import FORMAT_VERSION, VERSION_KEY
from sciuq.store.snapshot import Snapshot

_SUFFIXES = {".nc", ".nc4", ".cdf", ".netcdf"}
_VTK = {".vtk", ".vtu", ".vts", ".vtr", ".vti", ".pvd"}
_OTHER_FORMATS = {
    *(".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2", ".nc3"),
    *(".h5", ".hdf", ".hdf4", ".hdf5", ".he5", ".mat", ".tif", ".tiff"),
    *(".csv", ".tsv", ".txt", ".json", ".parquet", ".xls", ".xlsx"),
    *(".npy", ".npz", ".pkl", ".pickle", ".pt", ".pth", ".safetensors"),
    *(".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz"),
}
"""The suffixes that promise a format which `write` does not make."""


def asks_for_netcdf(path: Location) -> bool:
    """By its suffix. It raises if that promises a format other than netCDF and Zarr."""
    suffix = PurePath(os.fspath(path)).suffix.lower()
    if suffix in _OTHER_FORMATS | _VTK:
        cure = "End the path in .zarr or .nc, and convert what open_forecast then gives."
        raise ValueError(
            f"write makes Zarr stores and netCDF files, and {os.fspath(path)} names a {suffix} file. "
            + ("For ParaView, use sciuq.export or sciuq export." if suffix in _VTK else cure)
        )
    return suffix in _SUFFIXES


def netcdf_attrs(file: Path) -> dict[Any, Any]:
    """A file's global attributes, or none if it cannot be read as netCDF."""
    try:
        with xr.open_dataset(file, engine="netcdf4", decode_cf=False) as data:
            return dict(data.attrs)
    except (OSError, ValueError):
        return {}


def open_netcdf(file: Path) -> xr.Dataset:
    """Opens a forecast lazily."""
    version = netcdf_attrs(file).get(VERSION_KEY)
    if version is None:
        raise ValueError(
            f"{file} is not a sciuq forecast store, or it is damaged. Try sciuq.open_dataset, or "
            "delete it and write it again."
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{file} has format version {version}, and this sciuq reads up to {FORMAT_VERSION}. "
            "Upgrade sciuq."
        )
    ens = xr.open_dataset(file, engine="netcdf4", chunks={}, decode_timedelta=True)
    ens.attrs = without_write_state(ens.attrs)
    ens.coords.update(ens.coords.to_dataset().compute().coords)
    return without_flags(ens)


def check_fits_netcdf(content: Content, scratch: Path) -> None:
    """Writes all but the lazy values, so that a type or an attribute is refused before any work."""
    blanks = {
        name: da.empty(variable.shape, dtype=variable.dtype, chunks=-1)
        for name, variable in content.lazy.items()
    }
    try:
        _save(content, blanks, scratch, {}, compute=False)
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"netCDF cannot hold this forecast: {error}. Change or drop that, or end the path in "
            ".zarr."
        ) from error


def copy_to_netcdf(content: Content, store: Manifest, file: Path) -> None:
    """Copies a finished store, a chunk at a time and in this process: netCDF has one writer."""
    source = Snapshot(store.folder, {}, store.listed_arrays())
    arrays = {name: source.array(name) for name in content.lazy}
    values = {}
    for name, array in arrays.items():
        chunks = da.from_array(array, array.chunks, name=False)
        native = np.dtype(array.dtype.name)  # netCDF4 warns of a type that names its byte order.
        values[name] = da.Array(chunks.dask, chunks.name, chunks.chunks, dtype=native)
    encoding = {
        name: {"chunksizes": array.chunks, "zlib": True, "complevel": 1, "fletcher32": True}
        for name, array in arrays.items()
        if array.ndim and array.size
    }
    _save(content, values, file, encoding, compute=True)


def _save(
    content: Content,
    values: Mapping[str, Any],
    file: Path,
    encoding: dict[Any, dict[str, Any]],
    compute: bool,
) -> None:
    """Writes the forecast, with these values for its lazy variables."""
    lazy = {
        name: variable.copy(data=values[name].astype(variable.dtype.name))
        for name, variable in content.lazy.items()
    }
    data = with_flags(with_valid_time(content.data).assign(lazy))
    data = data.assign_attrs({COMPLETE: 1, TOKEN: content.token})
    axes = {name: {"_FillValue": None} for name in data.indexes}  # CF gives an axis no gaps.
    with dask.config.set(scheduler="synchronous"):
        data.to_netcdf(file, engine="netcdf4", encoding=axes | encoding, compute=compute)
