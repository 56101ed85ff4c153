"""Stores that are laid out for many starts, and filled a few at a time."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import Timeline, components_of, in_utc
from sciuq.store.content import NUMERIC_KINDS
from sciuq.store.names import BEYOND, CASES, LEAD, online_factor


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
    return with_online_factors(ens)


def with_online_factors(ens: xr.Dataset) -> xr.Dataset:
    """Gives a factor of 1 to the bounds that have none yet."""
    for name, bound in ens.items():
        if not str(name).endswith("_lower") or "coverage" not in bound.attrs:
            continue
        factor = online_factor(str(name).removesuffix("_lower"))
        if factor in ens or "ancillary_variables" in bound.attrs:
            continue
        along = (*CASES, LEAD, "level", *components_of(bound))
        sizes = {dim: size for dim, size in bound.sizes.items() if dim in along}
        ones = xr.Variable(sizes, np.ones(list(sizes.values()), np.float32))
        chunks = {dim: chunk for dim, chunk in bound.chunksizes.items() if dim in CASES}
        ens = ens.assign({factor: ones.chunk(chunks)})
    return ens


def without_lead_flags(ens: xr.Dataset) -> tuple[xr.Dataset, xr.Variable | None]:
    """Takes out which leads are past the calibration: that may change from start to start."""
    if BEYOND not in ens.coords or set(CASES) & set(ens[BEYOND].dims):
        return ens, None
    return ens.drop_vars(BEYOND), ens[BEYOND].variable


def places_among(held: pd.Index, wanted: pd.Index) -> np.ndarray:
    """The position of each wanted label among those that are held, in whatever order; or -1."""
    if not len(held) or "f" not in (held.dtype.kind, wanted.dtype.kind):
        return np.asarray(held.get_indexer(wanted))
    order = held.argsort()
    found = Timeline(held[order]).locate(wanted)  # It allows for rounding.
    return np.where(found < 0, -1, order[found])


def not_among(starts: pd.Index, others: pd.Index) -> pd.Index:
    """Those of the starts that ``others`` lacks."""
    return starts[places_among(others.unique(), starts) < 0]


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
    places = places_among(planned, starts)
    if (places < 0).any():
        raise ValueError(
            f"The start {starts[places < 0][0]} is not among the {len(planned)} that are planned, from "
            f"{planned.min()} to {planned.max()}. A store cannot grow by itself: pass append=True, or "
            "a planned list that has this start too."
        )
    if starts.has_duplicates:
        raise ValueError(f"The start {starts[starts.duplicated()][0]} comes twice. Write it once.")
    return places
