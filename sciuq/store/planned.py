"""Stores that are laid out for many starts, and filled a few at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends.zarr import encode_zarr_attr_value

from sciuq.data import Timeline
from sciuq.store.content import Content
from sciuq.store.names import CALIBRATION_KEY, CASES, LEAD, MODEL_KEY, online_factor

_FIXED_ATTRIBUTES = ("units", "coverage")


def ready_for_plan(ens: xr.Dataset) -> xr.Dataset:
    """With its starts along ``time``, and with the factors that an online update will later set."""
    if "time" not in ens.coords:
        raise ValueError("A planned store is filled start by start, and this forecast has no time.")
    ens = ens if "time" in ens.dims else ens.expand_dims("time")
    unfit = [
        str(name)
        for name, x in ens.variables.items()
        if name != "time"
        and "time" in x.dims
        and (name in ens.coords or x.dtype.kind not in "fiub")
    ]
    if unfit:
        raise ValueError(
            f"Along time, a planned store holds only data variables of numbers. Drop {unfit}."
        )
    for name, bound in ens.items():
        stem = str(name).removesuffix("_lower")
        unfactored = "coverage" in bound.attrs and "ancillary_variables" not in bound.attrs
        if stem != name and unfactored and online_factor(stem) not in ens:
            sizes = {dim: n for dim, n in bound.sizes.items() if dim in (*CASES, LEAD, "level")}
            ones = xr.Variable(sizes, np.ones([*sizes.values()], np.float32))
            chunks = {dim: c for dim, c in bound.chunksizes.items() if dim in CASES}
            ens = ens.assign({online_factor(stem): ones.chunk(chunks)})
    return ens


def planned_starts(planned: Any, like: xr.DataArray) -> xr.Variable:
    """The starts that a user listed, as times of the forecast's own kind."""
    own, listed = like.to_index(), np.atleast_1d(planned)
    try:
        if isinstance(own, pd.DatetimeIndex) and listed.dtype.kind not in "fiu":
            index = pd.DatetimeIndex(pd.to_datetime(listed, format="ISO8601")).as_unit("ns")
        elif isinstance(own, xr.CFTimeIndex):
            dates = (
                xr.date_range(t, periods=1, calendar=own.calendar, use_cftime=True) for t in listed
            )
            index = xr.CFTimeIndex([date[0] for date in dates])
        elif listed.dtype.kind in "fium" and not isinstance(own, pd.DatetimeIndex):
            index = pd.Index(listed)
        else:
            raise TypeError
    except (TypeError, ValueError):
        raise ValueError(f"planned is a list of starts, each like {own[0]}. Correct it.") from None
    if not len(index) or index.hasnans or index.has_duplicates:
        raise ValueError("planned is a list of starts, with each of them once. Correct it.")
    return xr.Variable("time", index.sort_values(), like.attrs)


def places_in(planned: pd.Index, starts: pd.Index) -> np.ndarray:
    places = Timeline(planned).locate(starts)
    if (places < 0).any():
        raise ValueError(
            f"The start {starts[places < 0][0]} is not among the {len(planned)} that are planned, from "
            f"{planned[0]} to {planned[-1]}. A store cannot grow: plan another for it."
        )
    if starts.has_duplicates:
        raise ValueError(f"The start {starts[starts.duplicated()][0]} comes twice. Write it once.")
    return places


def misfit(stored: xr.Dataset, data: xr.Dataset, planned: xr.Variable | None) -> str | None:
    """How a forecast differs from those that a store is laid out for, if it does."""
    if planned is not None:
        held = Timeline(stored.indexes["time"]).locate(planned.to_index())
        if not np.array_equal(held, np.arange(stored.sizes["time"])):
            return "the planned starts"
    if stored.attrs.get(MODEL_KEY) != data.attrs.get(MODEL_KEY):
        return "the model"
    if names := sorted(map(str, stored.variables.keys() ^ data.variables.keys())):
        return f"having or lacking {names}"
    for name in sorted(data.variables, key=lambda name: name not in data.coords):
        old, new = stored.variables[name], data.variables[name]
        for key in _FIXED_ATTRIBUTES:
            if old.attrs.get(key) != new.attrs.get(key):
                return f"the {key} of {name!r}"
        if "time" not in new.dims and not old.equals(new):
            return f"the values of {name!r}"
        if name != "time" and "time" in new.dims and _form(old) != _form(new):
            return f"the dimensions or the type of {name!r}"
    return None


def record_of(content: Content) -> dict[str, Any]:
    """What is kept for each start: attributes may change from one day to the next."""

    def plain(attrs: dict[Any, Any]) -> dict[str, Any]:
        return {str(key): encode_zarr_attr_value(value) for key, value in attrs.items()}

    variables = {name: plain(variable.attrs) for name, variable in content.lazy.items()}
    return {"token": content.token, "attrs": plain(content.data.attrs), "variables": variables}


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
    return ens


def _shared(many: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {k: v for k, v in many[0].items() if all(other.get(k) == v for other in many)}


def _form(variable: xr.Variable) -> tuple[Any, ...]:
    return variable.dims, variable.dtype, {d: n for d, n in variable.sizes.items() if d != "time"}
