"""Times with a zone. Within sciuq every time is in UTC and has none, as in CF's files."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import pandas as pd
import xarray as xr

ZONE = "zone"
"""The key, in the encoding of a time axis, of the zone that it came with."""

_ZONED = re.compile(
    r"(?P<local>\d{4}-?\d\d-?\d\d(?:[T ]\d\d(?::?\d\d){0,2}(?:\.\d+)?|(?= ?[ZUG]))) ?"
    r"(?:Z|UTC|GMT|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)",
    re.IGNORECASE,
)
"""A date and time as ISO 8601 writes them, with a zone."""


def in_utc(time: Any, axis: pd.Index) -> Any:
    """A time with a zone as the same instant without one, for this axis. Others stay as they are."""
    if isinstance(time, xr.DataArray) and not time.ndim:
        time = time.values[()]
    is_other_calendar = isinstance(axis, xr.CFTimeIndex)
    if isinstance(time, datetime) and time.tzinfo is not None:
        if not is_other_calendar:
            return pd.Timestamp(time).tz_convert(UTC).tz_localize(None)
        time = time.isoformat()
    parts = _ZONED.fullmatch(time.strip()) if isinstance(time, str) else None
    if parts is None:
        return time
    offset = timedelta(hours=int(parts["hours"] or 0), minutes=int(parts["minutes"] or 0))
    if is_other_calendar:
        (local,) = xr.date_range(parts["local"], periods=1, calendar=axis.calendar, use_cftime=True)
    else:
        local = pd.Timestamp(parts["local"])
    return local + offset if parts["sign"] == "-" else local - offset


def without_zones(data: xr.Dataset) -> xr.Dataset:
    """With each coordinate that has a zone in UTC."""
    for name, coord in list(data.coords.items()):
        dtype = data.indexes[name].dtype if name in data.indexes else coord.dtype
        if isinstance(dtype, pd.DatetimeTZDtype) and coord.ndim == 1:
            times = pd.DatetimeIndex(coord.to_index()).tz_convert(UTC).tz_localize(None)
            plain = xr.Variable(coord.dims, times.to_numpy(), coord.attrs, {ZONE: dtype.tz})
            data = data.assign_coords({name: plain})
    return data
