"""Stores that are laid out for many starts, and filled a few at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import Timeline, in_utc
from sciuq.store.content import NUMERIC_KINDS, Content
from sciuq.store.names import (
    BEYOND,
    CALIBRATION_KEY,
    CASES,
    LEAD,
    MODEL_KEY,
    SIMULTANEOUS_KEY,
    online_factor,
)
from sciuq.upstream import as_zarr_attribute

_FIXED_ATTRIBUTES = {
    "units": "the units",
    "coverage": "the coverage",
    SIMULTANEOUS_KEY: "the simultaneous coverage",
}
"""Those of a variable that may not change from start to start, as a message calls them."""


def ready_for_plan(ens: xr.Dataset) -> xr.Dataset:
    """With its starts along ``time``, and with the factors that an online update will later set."""
    if "time" not in ens.coords:
        raise ValueError("A planned store is filled start by start, and this forecast has no time.")
    ens = ens if "time" in ens.dims else ens.expand_dims("time")
    unfit = []
    for name, variable in ens.variables.items():
        is_numeric_data = name not in ens.coords and variable.dtype.kind in NUMERIC_KINDS
        if name != "time" and "time" in variable.dims and not is_numeric_data:
            unfit.append(str(name))
    if unfit:
        raise ValueError(
            f"Along time, a planned store holds only data variables of numbers. Drop {unfit}."
        )
    return _with_online_factors(ens)


def _with_online_factors(ens: xr.Dataset) -> xr.Dataset:
    """Gives a factor of 1 to the bounds that have none yet."""
    for name, bound in ens.items():
        if not str(name).endswith("_lower") or "coverage" not in bound.attrs:
            continue
        factor = online_factor(str(name).removesuffix("_lower"))
        if factor in ens or "ancillary_variables" in bound.attrs:
            continue
        sizes = {dim: size for dim, size in bound.sizes.items() if dim in (*CASES, LEAD, "level")}
        ones = xr.Variable(sizes, np.ones(list(sizes.values()), np.float32))
        chunks = {dim: chunk for dim, chunk in bound.chunksizes.items() if dim in CASES}
        ens = ens.assign({factor: ones.chunk(chunks)})
    return ens


def without_lead_flags(ens: xr.Dataset) -> tuple[xr.Dataset, xr.Variable | None]:
    """Takes out which leads are past the calibration: that may change from start to start."""
    if BEYOND not in ens.coords or "time" in ens[BEYOND].dims:
        return ens, None
    return ens.drop_vars(BEYOND), ens[BEYOND].variable


def not_among(starts: pd.Index, others: pd.Index) -> pd.Index:
    """Those of the starts that ``others`` lacks."""
    return starts[Timeline(others.unique().sort_values()).locate(starts) < 0]


def planned_starts(planned: Any, like: xr.DataArray) -> xr.Variable:
    """The starts that a user listed, as times of the forecast's own kind."""
    own = like.to_index()
    listed = np.atleast_1d(planned)
    try:
        if listed.dtype.kind in "OU":
            listed = np.array([in_utc(time, own) for time in listed.tolist()], object)
        index = _as_times_like(own, listed)
    except (TypeError, ValueError):
        raise ValueError(f"planned is a list of starts, each like {own[0]}. Correct it.") from None
    if not len(index) or index.hasnans or index.has_duplicates:
        raise ValueError("planned is a list of starts, with each of them once. Correct it.")
    return xr.Variable("time", index.sort_values(), like.attrs)


def _as_times_like(own: pd.Index, listed: np.ndarray) -> pd.Index:
    """Dates, dates of another calendar, or plain numbers and durations, as ``own`` holds."""
    if isinstance(own, pd.DatetimeIndex):
        if listed.dtype.kind in "fiu":
            raise TypeError("Numbers are not dates.")
        return pd.DatetimeIndex(pd.to_datetime(listed, format="ISO8601")).as_unit("ns")
    if isinstance(own, xr.CFTimeIndex):
        dates = [
            xr.date_range(time, periods=1, calendar=own.calendar, use_cftime=True)[0]
            for time in listed
        ]
        return xr.CFTimeIndex(dates)
    if listed.dtype.kind not in "fium":
        raise TypeError("These are neither numbers nor durations.")
    return pd.Index(listed)


def places_in(planned: pd.Index, starts: pd.Index) -> np.ndarray:
    """The position of each start among those that are planned."""
    places = Timeline(planned).locate(starts)
    if (places < 0).any():
        raise ValueError(
            f"The start {starts[places < 0][0]} is not among the {len(planned)} that are planned, from "
            f"{planned[0]} to {planned[-1]}. A store cannot grow by itself: pass a planned list that "
            "has this start too."
        )
    if starts.has_duplicates:
        raise ValueError(f"The start {starts[starts.duplicated()][0]} comes twice. Write it once.")
    return places


def mismatch(stored: xr.Dataset, data: xr.Dataset) -> str | None:
    """How a forecast differs from those that a store is laid out for, if it does."""
    if stored.attrs.get(MODEL_KEY) != data.attrs.get(MODEL_KEY):
        return "the model"
    names = sorted(map(str, stored.variables.keys() ^ data.variables.keys()))
    if names:
        return f"having or lacking {names}"
    coordinates_first = sorted(data.variables, key=lambda name: name not in data.coords)
    for name in coordinates_first:
        old, new = stored.variables[name], data.variables[name]
        for key, meaning in _FIXED_ATTRIBUTES.items():
            if old.attrs.get(key) != new.attrs.get(key):
                return f"{meaning} of {name!r}"
        if "time" not in new.dims and not old.equals(new):
            return f"the values of {name!r}"
        if name != "time" and "time" in new.dims and _form(old) != _form(new):
            return f"the dimensions or the type of {name!r}"
    return None


def record_of(content: Content, lead_flags: xr.Variable | None) -> dict[str, Any]:
    """What is kept for each start: attributes may change from one day to the next."""

    def plain(attrs: dict[Any, Any]) -> dict[str, Any]:
        return {str(key): as_zarr_attribute(value) for key, value in attrs.items()}

    variables = {name: plain(variable.attrs) for name, variable in content.lazy.items()}
    record = {"token": content.token, "attrs": plain(content.data.attrs), "variables": variables}
    if lead_flags is not None:
        values = lead_flags.values.tolist()
        record[BEYOND] = {"dims": lead_flags.dims, "data": values, "attrs": plain(lead_flags.attrs)}
    return record


def with_records(ens: xr.Dataset, records: Sequence[dict[str, Any]]) -> xr.Dataset:
    """Attributes that all the starts share stay so. Other global ones become coordinates."""
    by_start = [record["attrs"] for record in records]
    ens = ens.drop_attrs(deep=False).assign_attrs(_shared(by_start))
    for name in records[0]["variables"]:
        ens[name].attrs = _shared([record["variables"][name] for record in records])
    varying = {key for attrs in by_start for key in attrs} - ens.attrs.keys()
    for key in sorted((varying | {CALIBRATION_KEY}) - ens.variables.keys()):
        values = pd.Series([attrs.get(key, "") for attrs in by_start])
        ens.coords[key] = "time", values.to_numpy()
    return _with_lead_flags(ens, records)


def _with_lead_flags(ens: xr.Dataset, records: Sequence[dict[str, Any]]) -> xr.Dataset:
    """The flags lie along the leads, and along the starts too if those differ in them.

    A start from a release that kept no flags has those of any other with the same calibration.
    """
    flagged = [record for record in records if BEYOND in record]
    if not flagged:
        return ens
    by_calibration = {record["attrs"].get(CALIBRATION_KEY): record[BEYOND] for record in flagged}
    by_calibration.pop(None, None)
    first = flagged[0][BEYOND]
    rows = []
    for record in records:
        flags = record.get(BEYOND) or by_calibration.get(record["attrs"].get(CALIBRATION_KEY))
        rows.append(flags["data"] if flags else np.zeros_like(first["data"]))
    by_start = xr.Variable(("time", *first["dims"]), np.array(rows), first["attrs"])
    is_shared = (by_start == by_start[0]).all()
    return ens.assign_coords({BEYOND: by_start[0] if is_shared else by_start})


def _shared(many: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The items that all of them have."""
    return {
        key: value for key, value in many[0].items() if all(one.get(key) == value for one in many)
    }


def _form(variable: xr.Variable) -> tuple[Any, ...]:
    """Its dimensions, its type and its sizes, but for the number of starts."""
    sizes = {dim: size for dim, size in variable.sizes.items() if dim != "time"}
    return variable.dims, variable.dtype, sizes
