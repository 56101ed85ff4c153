"""An ensemble's ``valid_time``: its start plus its lead."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

VALID_TIME = "valid_time"
_TERMS = {"time": "forecast_reference_time", "prediction_timedelta": "forecast_period"}
"""The coordinates that add up to it, with the CF names by which they are known to."""
_LONG_NAME = "valid time: the start plus the lead"


def with_valid_time(ens: xr.Dataset) -> xr.Dataset:
    """The ensemble with that coordinate, if it has starts and leads, and the name is free."""
    names = {x: ens[x].attrs.get("standard_name") for x in _TERMS if x in ens.coords}
    if names != _TERMS or VALID_TIME in ens.variables or VALID_TIME in ens.dims:
        return ens
    starts, leads = (ens[name].variable for name in _TERMS)
    if (starts.dtype.kind in "fiu") != (leads.dtype.kind in "fiu") or {*starts.dims} & {
        *leads.dims
    }:
        return ens
    first, steps = pd.Index(starts.values.ravel()), pd.Index(leads.values.ravel())
    # Other calendars take only Python's durations, and nanoseconds reach only to 2262.
    durations = steps.to_pytimedelta() if isinstance(steps, pd.TimedeltaIndex) else steps
    sums = np.array([(first + duration).values for duration in durations]).T
    dims, values = (*starts.dims, *leads.dims), sums.reshape(starts.shape + leads.shape)
    return ens.assign_coords({VALID_TIME: (dims, values, {"long_name": _LONG_NAME})})


def is_valid_time(attrs: Mapping[Any, Any]) -> bool:
    """Whether these are the attributes that `with_valid_time` gives, and not those of a user's own."""
    return bool(attrs.get("long_name") == _LONG_NAME)


def without_valid_time(data: xr.Dataset) -> xr.Dataset:
    """Undoes `with_valid_time`. It leaves one that a user made, or that has become an axis."""
    is_derived = VALID_TIME in data.coords and is_valid_time(data.variables[VALID_TIME].attrs)
    if is_derived and VALID_TIME not in data.dims and _TERMS.keys() <= data.coords.keys():
        return data.drop_vars(VALID_TIME)
    return data
