"""ERA5's precipitation and fluxes are totals over one hour, however far apart the times are."""

from typing import Any

import pandas as pd
import xarray as xr

from sciuq.data.timeline import Timeline, parse_step
from sciuq.data.variables import alias_of, lookup

PERIOD = "accumulation_period"
"""The attribute of a total whose period is known."""

_HOUR = pd.Timedelta("1h")
_TOTALS = ("tp", "cp", "lsp", "sf", "e", "ro", "ssrd", "strd", "ssr", "str", "ttr", "slhf", "sshf")
"""ECMWF's short names of the variables that are totals."""
_MARK = {"GRIB_stepType": "accum"}
"""The attribute by which new files say that a variable is a total."""


def marked(data: xr.Dataset) -> xr.Dataset:
    """Old CDS files and ARCO's store do not say which variables are totals, as new files do."""
    is_old_cds = "grib_to_netcdf" in str(data.attrs.get("history"))
    is_arco = "valid_time_start" in data.attrs
    names = [name for name in data if alias_of(name) in _TOTALS] if is_old_cds or is_arco else []
    return data.assign({name: data[name].assign_attrs(_MARK) for name in names})


def is_unsummed(array: xr.DataArray) -> bool:
    """Whether it is a total whose period is not stated.

    Sunlight does not count: models read it hour by hour, whatever their step.
    """
    is_unstated = "time" in array.dims and PERIOD not in array.attrs
    return is_total(array) and alias_of(array.name) != "tisr" and is_unstated


def is_total(array: xr.DataArray) -> bool:
    """Whether ECMWF's name or attribute says so."""
    return _is_marked(array) or alias_of(array.name) == "tp"


def is_as_opened(array: xr.DataArray) -> bool:
    """Whether it is a total of ERA5's, untouched: a user's sum keeps its attributes, not its encoding."""
    return _is_marked(array) and "source" in array.encoding


def summed(data: xr.Dataset, period: Any) -> xr.Dataset:
    """Totals over the period that ends at each time. Times that lack any of its hours are dropped."""
    length = parse_step(period)
    if not isinstance(length, pd.Timedelta) or length % _HOUR:
        raise ValueError(f"accumulate is a whole number of hours, such as '6h', not {period!r}.")
    names = [name for name, array in data.items() if is_unsummed(array)]
    if not names:
        raise ValueError(f"None of {list(data)} is an hourly total. Leave accumulate out.")
    timeline = Timeline.of(data)
    offsets = [-back * _HOUR for back in range(length // _HOUR)]
    hours = timeline.window(timeline.index, offsets)  # positions, as (time, hours back)
    hours = hours[(hours >= 0).all(axis=1)]
    if not len(hours):
        raise ValueError(
            f"To sum {names} over {period}, the files must hold every hour, and they do not. "
            "Download all the hours of those variables."
        )
    result = data.isel(time=hours[:, 0])
    for name in names:
        total = sum(data[name].variable.isel(time=places) for places in hours.T)
        result[name] = result[name].copy(data=total).assign_attrs({PERIOD: str(period)})
    return result


def check_summed(data: xr.Dataset, names: Any, step: Any) -> None:
    """Refuses an hour's total where a model may mean a step's."""
    if not isinstance(step, pd.Timedelta) or step <= _HOUR:
        return
    for array in (lookup(data, name) for name in names):
        if array is None or not is_unsummed(array):
            continue
        timeline = Timeline.of(data)
        an_hour_later = timeline.shift(timeline.index, _HOUR)
        is_hourly = (timeline.locate(an_hour_later) >= 0).any()
        if is_hourly or is_as_opened(array):
            hours = f"{step / _HOUR:g}h"
            raise ValueError(
                f"{array.name!r} is an accumulation, which in ERA5 covers one hour, but the model's "
                f"step is {hours}. Open hourly files with accumulate='{hours}' to sum it, or with "
                "accumulate='1h' to use it as it stands."
            )


def _is_marked(array: xr.DataArray) -> bool:
    return _MARK.items() <= array.attrs.items()
