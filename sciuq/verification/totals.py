"""Matches the periods of totals and means: those of the truth are joined into the forecast's."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import (
    ASSUMED_PERIOD,
    HOUR,
    PERIOD,
    Period,
    Timeline,
    in_hours,
    require_variable,
    spacing_of,
)
from sciuq.exceptions import DataWarning, warn
from sciuq.store import LEAD

_NOW = pd.Timedelta(0)


class Parts(NamedTuple):
    """The values of the truth that make up one of the forecast's."""

    offsets: tuple[pd.Timedelta, ...] = ()
    """Their times, from the valid time. With none, the truth is read as it stands."""
    averaged: bool = False


def with_assumed_periods(ens: xr.Dataset) -> xr.Dataset:
    """A total that says nothing of its period is taken to be over the step between the leads."""
    if LEAD not in ens.dims or ens[LEAD].dtype.kind != "m":
        return ens
    step = spacing_of(pd.Index(ens[LEAD].values).union([_NOW]).unique())
    marked = {}
    for name, array in ens.items():
        is_silent = not {PERIOD, ASSUMED_PERIOD} & array.attrs.keys()
        output = str(name).removesuffix("_mean").removesuffix("_lower")
        if step and is_silent and Period.of(array.rename(output))[:2] == ("sum", None):
            marked[name] = array.assign_attrs({ASSUMED_PERIOD: in_hours(step)})
    return ens.assign(marked)


def parts_of(forecast: xr.DataArray, truth: xr.Dataset) -> Parts:
    """It raises if the truth's periods are not the forecast's, and cannot be joined into them."""
    if LEAD not in forecast.coords or forecast[LEAD].dtype.kind != "m":
        return Parts()
    name = str(forecast.name)
    observed = require_variable(truth, name)
    ours = Period.of(forecast)
    theirs = Period.of(observed, truth)
    if ours.method is None and theirs.method is None:
        return Parts()
    if ours.method and theirs.method and ours.method != theirs.method:
        raise ValueError(
            f"The forecast of {name!r} is a {ours.method} over time, but the truth is a "
            f"{theirs.method}. Convert one, or correct its cell_methods attribute."
        )
    spacing = spacing_of(Timeline.of(truth).index)
    if ours.length is None:
        _check_assumed(forecast, theirs.length, spacing)
    elif theirs.length is None:
        _check_unstated(name, ours.length, spacing, is_total=ours.method == "sum")
    elif ours.length != theirs.length:
        return _joined(name, ours, theirs)
    elif theirs.end and PERIOD in forecast.attrs:
        warn(
            f"The forecast's periods of {name!r} end at their times, but the truth's end "
            f"{in_hours(theirs.end)} after theirs. Unless the model's data was labelled so too, add "
            "that to the truth's times.",
            DataWarning,
        )
    return Parts()


def _joined(name: str, ours: Period, theirs: Period) -> Parts:
    assert ours.length is not None
    assert theirs.length is not None
    if ours.length % theirs.length or ours.method not in ("sum", "mean"):
        raise ValueError(
            f"The forecast of {name!r} is a {ours.method} over {in_hours(ours.length)}, which cannot "
            f"be made of the truth's, over {in_hours(theirs.length)}. Give truth over the forecast's "
            f"period, or sum the members over leads and set their {PERIOD} attribute."
        )
    count = ours.length // theirs.length
    offsets = tuple(-back * theirs.length - theirs.end for back in range(count))
    return Parts(offsets, averaged=ours.method == "mean")


def _check_unstated(
    name: str, period: pd.Timedelta, spacing: pd.Timedelta | None, is_total: bool
) -> None:
    """Closer times may hold shorter totals, or running ones over the forecast's period."""
    if spacing is None or spacing == period:
        return
    message = (
        f"The forecast of {name!r} is over {in_hours(period)}, but the truth has a value every "
        f"{in_hours(spacing)} and does not state its period. Set the truth's {PERIOD} attribute, as "
        f"in '{in_hours(spacing)}': shorter periods are then joined."
    )
    if is_total and spacing < period:
        raise ValueError(message)
    warn(message, DataWarning)


def _check_assumed(
    forecast: xr.DataArray, stated: pd.Timedelta | None, spacing: pd.Timedelta | None
) -> None:
    """For a forecast whose own period is only assumed, so that nothing can be summed over it."""
    theirs = stated or spacing
    if ASSUMED_PERIOD not in forecast.attrs or theirs is None:
        return
    ours = pd.Timedelta(forecast.attrs[ASSUMED_PERIOD])
    if ours == theirs:
        return
    how = "is over" if stated else "has a value every"
    message = (
        f"The forecast of {forecast.name!r} states no period, and seems to be over {in_hours(ours)}, "
        f"but the truth {how} {in_hours(theirs)}. Set the {PERIOD} attribute of each, as in "
        f"'{in_hours(ours)}': the truth's shorter periods are then joined."
    )
    if stated or spacing == HOUR:
        raise ValueError(message)
    warn(message, DataWarning)


def check_same_period(ours: xr.DataArray, theirs: xr.DataArray) -> None:
    """Of two forecasts."""
    lengths = [Period.of(array).length for array in (ours, theirs)]
    if None not in lengths and lengths[0] != lengths[1]:
        raise ValueError(
            f"The two forecasts of {ours.name!r} are over {[in_hours(x) for x in lengths]}. Sum one "
            f"over leads, and set its {PERIOD} attribute."
        )


def joined_values(values: list[xr.Variable], parts: Parts) -> xr.Variable:
    """A missing part makes the whole NaN."""
    total = values[0]
    for part in values[1:]:
        total = total + part
    return total / np.float64(len(values)) if parts.averaged else total
