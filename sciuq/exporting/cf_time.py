"""The record axis of a netCDF file, which CDO takes for time, and the periods of its variables."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data import HOUR, Period, space_of
from sciuq.exporting.cf_values import as_numbers
from sciuq.exporting.steps import PERIOD, START, Steps, are_dates
from sciuq.store import LEAD, PROBABILITY, online_factor


def record_dim(steps: Steps) -> str:
    is_steady = steps.valid is None and steps.start is None and set(steps.sizes) <= {"sample"}
    return "sample" if is_steady else "time"


def time_coords(ens: xr.Dataset, steps: Steps) -> dict[str, xr.Variable]:
    """``time`` is the valid time."""
    if steps.valid is not None and are_dates(steps.valid):
        return _dated(ens, steps)
    # CDO reads no time without a calendar, but it keeps these three as it keeps any variable.
    given = {
        "valid_time": (steps.valid, "time", "valid time"),
        START: (steps.start, "time", "start of the forecast"),
        PERIOD: (steps.lead, LEAD, "lead time"),
    }
    coords = {}
    for name, (values, source, meaning) in given.items():
        if values is not None:
            units = ens[source].attrs.get("units") if source in ens.coords else None
            variable = xr.Variable("time", values, {"long_name": meaning, "units": units})
            coords[name] = as_numbers(variable, name)
    if "valid_time" in coords:
        coords["time"] = xr.Variable("time", coords["valid_time"].values, {"axis": "T"})
    elif START in coords:  # The leads do not add to the starts, which are then the only times.
        coords["time"] = coords.pop(START)
    return coords


def _dated(ens: xr.Dataset, steps: Steps) -> dict[str, xr.Variable]:
    def coord(dims: Any, values: Any, name: str, meaning: str) -> xr.Variable:
        variable = xr.Variable(dims, values, {"standard_name": name, "long_name": meaning})
        return as_numbers(variable, name, steps.origin)

    coords = {"time": coord("time", steps.valid, "time", "valid time")}
    coords["time"].attrs["axis"] = "T"
    if steps.lead is not None:
        coords[PERIOD] = coord("time", steps.lead, PERIOD, "lead time")
    if steps.start is not None:  # CDO skips a second variable of dates along its time axis.
        starts = np.unique(steps.start)
        dims, values = (START, starts) if len(starts) > 1 else ((), starts.reshape(()))
        coords[START] = coord(dims, values, START, "start of the forecast")
    lengths = {_period(ens, name).length for name in ens if _period(ens, name).method}
    if (
        len(lengths) == 1 and (length := lengths.pop()) is not None
    ):  # An axis has one set of bounds.
        ends = coords["time"].values
        coords["time_bnds"] = xr.Variable(("time", "bnds"), ends[:, None] - [length / HOUR, 0])
    return coords


def cell_methods(ens: xr.Dataset, name: Hashable, steps: Steps) -> str | None:
    """With time first. A total has ``time: sum``, and a field at an instant ``time: point``."""
    stated = ens[name].attrs.get("cell_methods")
    if steps.valid is None or re.search(r"\btime:", str(stated)):
        return stated
    method = _period(ens, name).method
    if method is None and not (space_of(ens[name]) or stated):
        return None
    return f"time: {method or 'point'} {stated or ''}".strip()


def _period(ens: xr.Dataset, name: Hashable) -> Period:
    """A chance has that of its variable. The factor on its bounds has none, whatever its name says."""
    if str(name).endswith(online_factor("")):
        return Period(None, None)
    owner = str(name).removesuffix(f"_{PROBABILITY}")
    kin = [key for key in (owner, f"{owner}_mean") if key in ens] if owner != name else []
    return Period.of(ens[kin[0] if kin else name])
