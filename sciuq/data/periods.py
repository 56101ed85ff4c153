"""The period that a total, a mean or an extreme is over, in whichever way the data states it."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data.accumulations import PERIOD, is_as_opened, is_total
from sciuq.data.timeline import parse_step
from sciuq.data.units import conversion
from sciuq.data.variables import alias_of

ASSUMED_PERIOD = "assumed_accumulation_period"
"""The attribute of a forecast whose data stated no period: how far apart that data's times were."""
HOUR = pd.Timedelta("1h")

_GRIB_METHODS = {"accum": "sum", "avg": "mean", "max": "maximum", "min": "minimum"}
_RATES = ("mm h-1", "kg m-2 s-1", "W m-2")
"""Units of a value that is averaged over a longer period, and not summed."""
_TOTAL_WORDS = re.compile(r"precip|rain(fall)?\b|snowfall|accumul|\btp\d|_amount", re.IGNORECASE)
_PERIOD_WORDS = {"hourly": "1h", "daily": "24h"}
_PERIOD_IN_TEXT = re.compile(r"(?<![\d.])(\d+)[ -]?(h|hrs?|hours?|hourly|days?|min|minutes?)\b")


class Period(NamedTuple):
    """How a variable's values stand for stretches of time."""

    method: str | None
    """CF's word, such as ``sum`` or ``mean``; ``None`` for a value at an instant."""
    length: pd.Timedelta | None
    end: pd.Timedelta = pd.Timedelta(0)
    """How long after its time each period ends."""

    @classmethod
    def of(cls, array: xr.DataArray, data: xr.Dataset | None = None) -> "Period":
        """``data`` is the Dataset that holds the array, and any bounds of its times."""
        method = _method(array)
        if method is None:
            return cls(None, None)
        if PERIOD in array.attrs:
            return cls(method, _stated(array))
        if ASSUMED_PERIOD in array.attrs:
            return cls(method, None)
        bounded = None if data is None else _from_bounds(data)
        if bounded:
            return cls(method, *bounded)
        length = _from_words(array)
        if length is None and method == "sum" and is_as_opened(array):
            length = HOUR  # ERA5's
        return cls(method, length)


def period_attrs(array: xr.DataArray, data: xr.Dataset) -> dict[str, str]:
    """What a forecast of this variable is to say of its period."""
    if PERIOD in array.attrs or "time" not in array.dims:
        return {}
    period = Period.of(array, data)
    if period.method is None:
        return {}
    attrs = {"cell_methods": array.attrs.get("cell_methods", f"time: {period.method}")}
    if period.length is not None and not period.end:
        return attrs | {PERIOD: in_hours(period.length)}
    length = period.length or spacing_of(data.get_index("time"))
    return attrs | ({ASSUMED_PERIOD: in_hours(length)} if length else {})


def spacing_of(times: pd.Index) -> pd.Timedelta | None:
    """The least, if there are two or more and they are not plain numbers."""
    if len(times) < 2 or pd.api.types.is_numeric_dtype(times):
        return None
    return pd.to_timedelta(np.diff(np.sort(times.values))).min()


def in_hours(length: pd.Timedelta) -> str:
    return f"{length / pd.Timedelta('1min'):.10g}min" if length % HOUR else f"{length // HOUR}h"


def _method(array: xr.DataArray) -> str | None:
    attrs = array.attrs
    in_cf = re.search(r"\b(?:valid_)?time: (?:\w+: )*(\w+)", str(attrs.get("cell_methods")))
    if in_cf and in_cf[1] != "point":
        return in_cf[1]
    if attrs.get("GRIB_stepType") in _GRIB_METHODS:
        return _GRIB_METHODS[attrs["GRIB_stepType"]]
    if not (PERIOD in attrs or is_total(array) or _TOTAL_WORDS.search(_words(array))):
        return None
    if not any(conversion(attrs.get("units", ""), rate) for rate in _RATES):
        is_state = "precipitable" in _words(array)
        return None if is_state else "sum"
    return "mean" if PERIOD in attrs or _from_words(array) else None


def _stated(array: xr.DataArray) -> pd.Timedelta | None:
    """``None`` for a period of no fixed length, such as a month."""
    try:
        length = parse_step(array.attrs[PERIOD])
    except ValueError:
        return None
    return length if isinstance(length, pd.Timedelta) else None


def _words(array: xr.DataArray) -> str:
    names = array.name, array.attrs.get("long_name", ""), array.attrs.get("standard_name", "")
    return " ".join(map(str, names)).lower()


def _from_words(array: xr.DataArray) -> pd.Timedelta | None:
    """As in ``total_precipitation_6hr``, "3-hourly rainfall" or "Daily total"."""
    if alias_of(array.name) == "tisr":
        return None
    words = _words(array).replace("_", " ")
    counted = _PERIOD_IN_TEXT.search(words)
    if counted:
        return pd.Timedelta(int(counted[1]), {"h": "h", "d": "D", "m": "min"}[counted[2][0]])
    named = [length for word, length in _PERIOD_WORDS.items() if word in words.split()]
    return pd.Timedelta(named[0]) if named else None


def _from_bounds(data: xr.Dataset) -> tuple[pd.Timedelta, pd.Timedelta] | None:
    """The length and the end, if the times have bounds that give all the same."""
    if "time" not in data.indexes:
        return None
    names: list[Any] = [data.time.attrs.get("bounds"), data.time.encoding.get("bounds")]
    held = [name for name in (*names, "time_bnds", "time_bounds") if name in data.variables]
    if not held or data[held[0]].dtype.kind not in "MO" or "time" not in data[held[0]].dims:
        return None
    first, last = data[held[0]].transpose(..., "time").values
    lengths = pd.to_timedelta(last - first).unique()
    ends = pd.to_timedelta(last - data.time.values).unique()
    return (lengths[0], ends[0]) if len(lengths) == len(ends) == 1 else None
