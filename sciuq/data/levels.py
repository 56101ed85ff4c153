"""The one level of a variable that has no axis of levels."""

import numbers

import numpy as np
import xarray as xr

from sciuq.data.units import conversion
from sciuq.data.variables import SURFACE_GEOPOTENTIAL, alias_of

_AT_SURFACE = (
    *("msl", "sp", "t2m", "d2m", "u10", "v10", "u100", "v100", "tcwv", "sst", "tp", "tisr"),
    *("tcc", "lcc", "mcc", "hcc", "skt", "stl1", "swvl1", "siconc", "sd", "i10fg", "blh"),
    *("lsm", "slt", SURFACE_GEOPOTENTIAL),
)
"""Selecting a level from a Dataset labels these with it too, though they have none."""
_DECIMALS = 6
"""Converted levels are rounded, so that 85,000 Pa is exactly 850 hPa."""


def level_of(array: xr.DataArray) -> float | None:
    """In hPa if it is a pressure. It is a coordinate of one value, or the attribute of combined files."""
    stated = array.attrs.get("level")
    if "level" not in array.dims and isinstance(stated, numbers.Real):
        return float(stated)
    level = array.coords.get("level")
    if level is None or level.size != 1 or level.dtype.kind not in "fiu":
        return None
    if not level.ndim and alias_of(array.name) in _AT_SURFACE:
        return None
    return float(levels_in_hectopascals(level).item())


def levels_in_hectopascals(level: xr.DataArray) -> xr.DataArray:
    """Levels that are not pressures stay as they are."""
    stated = level.attrs.get("units", "hPa")
    factor_and_offset = None if stated == "hPa" else conversion(stated, "hPa")
    if factor_and_offset is None or np.isclose(factor_and_offset[0], 1):
        return level
    values = (level.values.astype(float) * factor_and_offset[0]).round(_DECIMALS)
    return xr.DataArray(values, dims=level.dims, attrs=level.attrs | {"units": "hPa"}, name="level")


def is_same_level(one: float, other: float) -> bool:
    """A level that states no units may be in Pa. No air is at more than 1,100 hPa."""
    least, greatest = sorted([one, other])
    return bool(np.isclose(one, other) or (greatest > 1100 and np.isclose(greatest, 100 * least)))
