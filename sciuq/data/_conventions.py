"""One spelling for coordinates, and the other names and units that variables go by."""

import difflib
import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

_COORDINATES = {
    "time": ("valid_time",),
    "level": ("pressure_level", "isobaricinhpa", "plev", "lev"),
    "latitude": ("lat",),
    "longitude": ("lon",),
}

SURFACE_GEOPOTENTIAL = "geopotential_at_surface"

# ECMWF's short name, its long name, then CF's and CMIP's.
_ALIASES = (
    ("z", "geopotential"),
    ("t", "temperature", "air_temperature", "ta"),
    ("u", "u_component_of_wind", "eastward_wind", "ua"),
    ("v", "v_component_of_wind", "northward_wind", "va"),
    ("w", "vertical_velocity", "lagrangian_tendency_of_air_pressure", "wap"),
    ("q", "specific_humidity", "hus"),
    ("r", "relative_humidity", "hur"),
    ("vo", "vorticity", "atmosphere_relative_vorticity"),
    ("msl", "mean_sea_level_pressure", "air_pressure_at_mean_sea_level", "psl"),
    ("sp", "surface_pressure", "surface_air_pressure", "ps"),
    ("t2m", "2t", "2m_temperature", "tas"),
    ("u10", "10u", "u10m", "10m_u_component_of_wind", "uas"),
    ("v10", "10v", "v10m", "10m_v_component_of_wind", "vas"),
    ("u100", "100u", "u100m", "100m_u_component_of_wind"),
    ("v100", "100v", "v100m", "100m_v_component_of_wind"),
    ("d2m", "2d", "2m_dewpoint_temperature"),
    ("tcwv", "total_column_water_vapour", "prw"),
    (SURFACE_GEOPOTENTIAL, "surface_geopotential", "z_surface", "z_sfc", "z_static", "zs"),
    ("sst", "sea_surface_temperature", "tos"),
    ("tp", "total_precipitation"),
    ("tisr", "toa_incident_solar_radiation"),
    ("lsm", "land_sea_mask", "land_binary_mask"),
    ("slt", "soil_type"),
)


def standard_name(name: Hashable) -> str:
    """The name that sciuq gives a coordinate."""
    lower = str(name).lower()
    known = (ours for ours, others in _COORDINATES.items() if lower in (ours, *others))
    return next(known, str(name))


def standardize(data: xr.Dataset) -> xr.Dataset:
    """Names the axes ``time``, ``level`` (in hPa), ``latitude`` and ``longitude``; sorts time."""
    if not isinstance(data, xr.Dataset):
        raise TypeError(
            f"Expected an xarray Dataset, got {type(data).__name__}. Open files with "
            "sciuq.open_dataset, or convert a DataArray with .to_dataset()."
        )
    unwanted = [*(data.coords.keys() - data.dims) & {"number", "expver"}]
    if "time" in data.coords and "valid_time" in data.coords:
        unwanted.append("time" if "valid_time" in data.dims else "valid_time")
    data = data.drop_vars(unwanted)
    names = {name: standard_name(name) for name in (*data.coords, *data.dims)}
    taken = {*data.variables, *data.dims}
    data = data.rename({old: new for old, new in names.items() if new not in taken})
    if "level" in data.coords and data.level.attrs.get("units") == "Pa":
        data["level"] = (data.level / 100).assign_attrs(data.level.attrs, units="hPa")
    if "expver" in data.dims:
        data = _merge_versions(data)
    if "time" in data.indexes and not data.indexes["time"].is_monotonic_increasing:
        data = data.sortby("time")
    return data


def _merge_versions(data: xr.Dataset) -> xr.Dataset:
    """Final ERA5 (``expver`` 1) where there is any, and preliminary (5) elsewhere."""
    first, *rest = (data.isel(expver=i, drop=True) for i in np.argsort(data.expver.values))
    for later in rest:
        first = first.fillna(later)
    return first


def _find(data: xr.Dataset, name: str) -> str | None:
    """The data's name for a variable: the same, or but for case, or an alias."""
    if name in data.variables:
        return name
    lower = name.lower()
    aliases = next((group for group in _ALIASES if lower in group), (lower,))
    held = {str(other): data[other].attrs.get("standard_name") for other in data.data_vars}
    for matches in (
        [other for other in held if other.lower() == lower],
        [other for other in held if other.lower() in aliases],
        # Temperature at 2 m has the CF name of temperature aloft, so a known name overrules it.
        [other for other, cf in held.items() if cf in aliases and not _is_known(other)],
    ):
        if len(matches) > 1:
            raise ValueError(f"{name!r} could be any of {matches}. Rename the one you mean to it.")
        if matches:
            return matches[0]
    return None


def lookup(data: xr.Dataset, name: str) -> xr.DataArray | None:
    """A variable, or one level of it if the name ends in that, as ``z500`` or ``geopotential_500``."""
    if found := _find(data, "latitude" if name == "lattitude" and name not in data else name):
        return data[found]  # The misspelling is ClimaX's and Stormer's name for a static field.
    parts = re.fullmatch(r"(\D+?)_?(\d+)", name)
    if not parts or _is_known(name) or not (found := _find(data, parts[1])):
        return None
    array = data[found]
    if "level" not in array.coords or int(parts[2]) not in array.level.values:
        return None
    return array.sel(level=int(parts[2]), drop=True) if "level" in array.dims else array


def require_variable(data: xr.Dataset, name: str) -> xr.DataArray:
    found = lookup(data, name)
    if found is None:
        held = [str(other) for other in data.data_vars]
        guess = next(iter(difflib.get_close_matches(name, held, 1)), "its_name")
        raise ValueError(
            f"The variable {name!r} is missing: the data has {held}. Add the file that holds it or, "
            f"if it goes by another name, open the data with rename={{{guess!r}: {name!r}}}."
        )
    return found


def _is_known(name: str) -> bool:
    return any(name.lower() in group for group in _ALIASES)


def in_units(array: xr.DataArray, wanted: str | None) -> xr.DataArray:
    """Converts lazily. An array that states no units is taken to be in those wanted."""
    stated = array.attrs.get("units")
    if wanted is None or stated in (None, "", wanted):
        return array
    from cf_xarray.units import units

    try:
        zero, one = units.Quantity(np.array([0.0, 1.0]), stated).to(wanted).magnitude
    except Exception as error:  # pint's parser raises many kinds, down to AssertionError.
        raise ValueError(
            f"{array.name!r} is in {stated!r}, which cannot be converted to {wanted!r}. Convert it "
            "yourself, or correct its 'units' attribute."
        ) from error
    return (array * (one - zero) + zero).assign_attrs(array.attrs, units=wanted)
