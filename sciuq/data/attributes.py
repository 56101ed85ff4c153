"""The attributes that a forecast takes from the data that it starts from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data.levels import level_of
from sciuq.data.periods import period_attrs

# These describe a file's packing or its values' range, which a forecast does not share.
_STALE_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "coordinates")
_STALE_PREFIXES = ("GRIB_", "valid_", "actual_range")


def lasting_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that hold for a forecast too, as values that JSON takes."""
    return {
        str(key): value.item() if isinstance(value, np.generic) else value
        for key, value in attrs.items()
        if isinstance(value, str | int | float | np.number)
        and key not in (*_STALE_ATTRIBUTES, "bounds")
        and not str(key).startswith(_STALE_PREFIXES)
        and (key, value) != ("standard_name", "unknown")  # cfgrib's word for none
    }


def level_and_period(array: xr.DataArray, data: xr.Dataset) -> dict[str, Any]:
    """Attributes for what the data says in its coordinates, which a forecast does not keep."""
    level = None if "level" in array.dims else level_of(array)
    return period_attrs(array, data) | ({} if level is None else {"level": level})
