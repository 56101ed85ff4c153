"""One spelling for the axes: ``time``, ``level`` in hPa, ``latitude`` and ``longitude``."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from sciuq.data.units import conversion
from sciuq.data.valid_times import without_valid_time
from sciuq.data.zones import without_zones

FORMER_NAME = "original_name"
"""The attribute of an axis that only its CF attributes made known."""

_NAMES = {
    "time": ("valid_time",),
    "level": ("pressure_level", "isobaricinhpa", "plev", "lev"),
    "latitude": ("lat",),
    "longitude": ("lon",),
}
"""Each axis's other names, in lower case."""
_CF = {
    "level": {"standard_name": "air_pressure", "positive": "down"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
}
"""The attributes that the CF conventions ask of each axis."""
_LEVEL_DECIMALS = 6
"""Converted levels are rounded, so that 85,000 Pa is exactly 850 hPa."""


def standard_name(name: Hashable) -> str:
    """The name that sciuq gives a coordinate."""
    lower = str(name).lower()
    return next((ours for ours, others in _NAMES.items() if lower in (ours, *others)), str(name))


def standardize(data: xr.Dataset) -> xr.Dataset:
    """Names the axes, sorts time, and merges ERA5's versions."""
    if not isinstance(data, xr.Dataset):
        raise TypeError(
            f"Expected an xarray Dataset, got {type(data).__name__}. Open files with "
            "sciuq.open_dataset, or convert a DataArray with .to_dataset()."
        )
    not_axes = data.coords.keys() - data.dims
    data = data.drop_vars(not_axes & {"number", "expver"})
    data = _at_valid_times(without_zones(without_valid_time(data)))
    names = {name: standard_name(name) for name in (*data.coords, *data.dims)}
    taken = {*data.variables, *data.dims}
    data = data.rename({old: new for old, new in names.items() if new not in taken})
    data = _named_by_cf(data)
    _check_labelled(data)
    if "level" in data.coords:
        data = _in_hectopascals(data)
    if "expver" in data.dims:
        data = _merge_versions(data)
    if "time" in data.indexes and not data.indexes["time"].is_monotonic_increasing:
        data = data.sortby("time")
    return data


def with_cf_attributes(grid: xr.Dataset) -> xr.Coordinates:
    """A grid's coordinates, with what CF asks for and their file left out."""
    coords = grid.copy().coords
    for name, attrs in _CF.items():
        if name not in coords:
            continue
        if name == "level" and not _is_pressure(coords[name]):
            continue
        coords[name].attrs = attrs | coords[name].attrs
    return coords


def _check_labelled(data: xr.Dataset) -> None:
    """A store that has lost a coordinate's chunks gives NaN for all its labels."""
    for name in _NAMES.keys() & data.indexes.keys():
        index = data.indexes[name]
        if len(index) > 1 and index.hasnans and index.isna().all():
            raise ValueError(
                f"Every value of the coordinate {name!r} is missing. If the data is from a Zarr "
                "store, that has lost the coordinate's folder: copy or download it again."
            )


def _is_pressure(coord: xr.DataArray) -> bool:
    return conversion(coord.attrs.get("units", ""), "hPa") is not None


def _at_valid_times(data: xr.Dataset) -> xr.Dataset:
    """Beside ``valid_time``, ``time`` is when the forecast that gave the values began."""
    if not {"time", "valid_time"} <= data.coords.keys():
        return data
    dims = data.valid_time.dims
    if len(dims) > 1:
        raise ValueError(
            f"The data holds forecasts, along {list(dims)}, and not one field for each time. Select "
            f"one lead, as in data.isel({dims[-1]}=0), or open GRIB files with sciuq.open_dataset."
        )
    return data.swap_dims(dict.fromkeys(dims, "valid_time")).drop_vars("time")


def _named_by_cf(data: xr.Dataset) -> xr.Dataset:
    """Finds by their attributes the axes that have names of their own."""
    unknown = [name for name in data.coords if name not in (*_NAMES, "sample")]
    if not any(data[name].attrs or data[name].dtype.kind in "MO" for name in unknown):
        return data
    import cf_xarray  # noqa: F401 (it adds the accessor)

    axes = [name for name in unknown if name in data.indexes]
    found = {
        kind: [name for name in data.cf.coordinates.get(kind, ()) if name in unknown]
        for kind in ("latitude", "longitude")
    }
    found["time"] = [name for name in axes if hasattr(data.indexes[name], "year")]
    found["level"] = [name for name in axes if _is_pressure(data[name])]
    for ours, names in found.items():
        if len(names) == 1 and ours not in (*data.variables, *data.dims):
            (former,) = names
            marked = data[former].assign_attrs({FORMER_NAME: str(former)})
            data = data.assign_coords({former: marked.variable}).rename({former: ours})
    return data


def _in_hectopascals(data: xr.Dataset) -> xr.Dataset:
    stated = data.level.attrs.get("units", "hPa")
    factor_and_offset = None if stated == "hPa" else conversion(stated, "hPa")
    if factor_and_offset is None:
        return data
    factor, _ = factor_and_offset
    if np.isclose(factor, 1):
        return data
    levels = (data.level.astype(float) * factor).round(_LEVEL_DECIMALS)
    levels = levels.assign_attrs(data.level.attrs, units="hPa")
    return data.assign_coords(level=levels.variable)


def _merge_versions(data: xr.Dataset) -> xr.Dataset:
    """Final ERA5 (``expver`` 1) where there is any, and preliminary (5) elsewhere."""
    first, *rest = (data.isel(expver=i, drop=True) for i in np.argsort(data.expver.values))
    for later in rest:
        first = first.fillna(later)
    return first
