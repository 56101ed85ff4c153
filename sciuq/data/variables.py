"""Finds a variable by any of the names that it goes by."""

import difflib
import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data.axes import FORMER_NAME
from sciuq.data.units import GEOPOTENTIAL_UNITS, in_units

SURFACE_GEOPOTENTIAL = "geopotential_at_surface"

# ECMWF's short name, its long name in the CDS and ARCO-ERA5, then CF's, CMIP's and models' own.
_ALIASES = (
    ("z", "geopotential"),
    ("gh", "geopotential_height", "zg", "hgt"),
    ("t", "temperature", "air_temperature", "ta"),
    ("u", "u_component_of_wind", "eastward_wind", "ua"),
    ("v", "v_component_of_wind", "northward_wind", "va"),
    ("w", "vertical_velocity", "lagrangian_tendency_of_air_pressure", "wap"),
    ("q", "specific_humidity", "hus"),
    ("r", "relative_humidity", "hur"),
    ("vo", "vorticity", "atmosphere_relative_vorticity"),
    ("msl", "mean_sea_level_pressure", "air_pressure_at_mean_sea_level", "psl", "slp", "prmsl"),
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
    ("skt", "skin_temperature"),
    ("stl1", "soil_temperature_level_1"),
    ("swvl1", "volumetric_soil_water_layer_1"),
    ("siconc", "ci", "sea_ice_cover", "sea_ice_area_fraction", "sic"),
    ("sd", "snow_depth", "lwe_thickness_of_surface_snow_amount", "scaled_sd"),
    ("tcc", "total_cloud_cover"),
    ("lcc", "low_cloud_cover"),
    ("mcc", "medium_cloud_cover"),
    ("hcc", "high_cloud_cover"),
    ("i10fg", "instantaneous_10m_wind_gust"),
    ("blh", "boundary_layer_height"),
    ("tp", "total_precipitation"),
    ("cp", "convective_precipitation"),
    ("lsp", "large_scale_precipitation"),
    ("sf", "snowfall"),
    ("e", "evaporation"),
    ("ro", "runoff"),
    ("ssrd", "surface_solar_radiation_downwards"),
    ("strd", "surface_thermal_radiation_downwards"),
    ("ssr", "surface_net_solar_radiation"),
    ("str", "surface_net_thermal_radiation"),
    ("ttr", "top_net_thermal_radiation"),
    ("uvb", "downward_uv_radiation_at_the_surface"),
    ("slhf", "surface_latent_heat_flux"),
    ("sshf", "surface_sensible_heat_flux"),
    ("tisr", "toa_incident_solar_radiation"),
    ("lsm", "land_sea_mask", "land_binary_mask"),
    ("slt", "soil_type"),
    ("cl", "lake_cover"),
    ("dl", "lake_depth"),
    ("cvh", "high_vegetation_cover"),
    ("cvl", "low_vegetation_cover"),
    ("anor", "angle_of_sub_gridscale_orography"),
    ("isor", "anisotropy_of_sub_gridscale_orography"),
    ("slor", "slope_of_sub_gridscale_orography"),
    ("sdor", "standard_deviation_of_orography"),
    ("sdfor", "standard_deviation_of_filtered_subgrid_orography"),
)
_STAND_INS = {"z": ("gh", GEOPOTENTIAL_UNITS), "gh": ("z", "m")}
"""For a variable that is missing: another that converts to it, and the units to convert to."""
_HOURLY = {
    "scaled_tp_1h": "tp",
    "scaled_sf_1h": "sf",
    "ssrd_1h": "ssrd",
    "ttr_1h": "ttr",
    "uvb_1h": "uvb",
}
"""Aurora 1.5's totals over one hour. They are no aliases, since ``tp`` may cover any period."""


def alias_of(name: Hashable) -> str:
    """ECMWF's short name for a variable, if sciuq knows it, and else its own in lower case."""
    lower = str(name).lower()
    return next((group[0] for group in _ALIASES if lower in group), lower)


def _find(data: xr.Dataset, name: str) -> str | None:
    """The data's name for a variable: the same, or but for case, or an alias."""
    if name in data.variables:
        return name
    for axis, coord in data.coords.items():
        if coord.attrs.get(FORMER_NAME) == name:
            return str(axis)
    lower = name.lower()
    aliases = next((group for group in _ALIASES if lower in group), (lower,))
    held = {str(other): data[other].attrs.get("standard_name") for other in data.data_vars}
    but_for_case = [other for other in held if other.lower() == lower]
    by_alias = [other for other in held if other.lower() in aliases]
    # Temperature at 2 m has the CF name of temperature aloft, so a known name overrules it.
    by_cf_name = [other for other in held if held[other] in aliases and not _is_known(other)]
    for matches in (but_for_case, by_alias, by_cf_name):
        if len(matches) > 1:
            raise ValueError(f"{name!r} could be any of {matches}. Rename the one you mean to it.")
        if matches:
            return matches[0]
    return None


def lookup(data: xr.Dataset, name: str) -> xr.DataArray | None:
    """A variable, or one level of it if the name ends in that, as ``z500`` or ``geopotential_500``."""
    # The misspelling is ClimaX's and Stormer's name for a static field.
    is_misspelt = name == "lattitude" and name not in data
    found = _find(data, "latitude" if is_misspelt else name)
    if found:
        return data[found]
    if name in _HOURLY:
        return _hourly(data, _HOURLY[name])
    stand_in = _stand_in(data, name)
    return _one_level(data, name) if stand_in is None else stand_in


def _stand_in(data: xr.Dataset, name: str) -> xr.DataArray | None:
    """Geopotential from its height, or the reverse, if the data states its units."""
    if alias_of(name) not in _STAND_INS:
        return None
    other, units = _STAND_INS[alias_of(name)]
    found = _find(data, other)
    if not found or "units" not in data[found].attrs:
        return None
    return in_units(data[found], units).drop_attrs(deep=False).assign_attrs(units=units)


def _hourly(data: xr.Dataset, name: str) -> xr.DataArray | None:
    """A total, if the data states that it covers one hour."""
    found = _find(data, name)
    period = found and data[found].attrs.get("accumulation_period")
    is_hourly = period and pd.to_timedelta(period, errors="coerce") == pd.Timedelta("1h")
    return data[found] if is_hourly else None


def _one_level(data: xr.Dataset, name: str) -> xr.DataArray | None:
    """For a name that ends in a number: the variable before it, at that level."""
    parts = re.fullmatch(r"(\D+?)_?(\d+)", name)
    if not parts or _is_known(name):  # u10 is the wind at 10 m, and not at 10 hPa.
        return None
    array = lookup(data, parts[1])
    level = int(parts[2])
    if array is None:
        return None
    levels = array.coords.get("level", array.attrs.get("level"))
    if level not in np.ravel(levels):
        return None
    return array.sel(level=level, drop=True) if "level" in array.dims else array


def require_variable(data: xr.Dataset, name: str) -> xr.DataArray:
    """`lookup`, but a missing variable is an error."""
    found = lookup(data, name)
    if found is None:
        held = [str(other) for other in data.data_vars]
        if name in _HOURLY and (total := _find(data, _HOURLY[name])):
            raise ValueError(
                f"{name!r} is a total over one hour, and {total!r} does not say that it is. If it "
                "is, as in ERA5, open the data with accumulate='1h'."
            )
        nearest = difflib.get_close_matches(name, held, n=1)
        guess = nearest[0] if nearest else "its_name"
        raise ValueError(
            f"The variable {name!r} is missing: the data has {held}. Add the file that holds it or, "
            f"if it goes by another name, open the data with rename={{{guess!r}: {name!r}}}."
        )
    return found


def _is_known(name: str) -> bool:
    return any(name.lower() in group for group in _ALIASES)
