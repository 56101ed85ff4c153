"""Scores at stations, which come and go, and which a gridded forecast must be taken to."""

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import (
    STATION,
    Grid,
    Timeline,
    at_nearest_points,
    has_positions,
    lookup,
    match_stations,
    station_dim,
)
from sciuq.store import LEAD, forecast_variables
from sciuq.verification.totals import Parts


def at_truths_stations(ens: xr.Dataset, truth: xr.Dataset) -> xr.Dataset:
    """A gridded forecast at its nearest points, where its bounds still hold; any other as it is."""
    observed = lookup(truth, forecast_variables(ens)[0])
    if observed is None:
        return ens
    places = Grid.of(observed.to_dataset(name="observed").drop_vars("level", errors="ignore"))
    name = forecast_variables(ens)[0]
    grid = Grid.of(ens[[name if name in ens else f"{name}_mean"]])
    is_elsewhere = station_dim(places) and len(grid.sizes) > 1
    if is_elsewhere and has_positions(grid) and has_positions(places):
        return at_nearest_points(ens, grid, places)
    return ens


def at_stations_of(forecast: xr.DataArray, truth: xr.Dataset, parts: Parts) -> xr.Dataset:
    """The truth at a forecast's stations. Within its record, a station or a time that it lacks is NaN."""
    if STATION not in forecast.indexes or STATION not in truth.indexes or "sample" in truth.dims:
        return truth
    found = match_stations(truth.indexes[STATION], forecast.indexes[STATION])
    if (found < 0).all():
        return truth
    if not np.array_equal(found, range(truth.sizes[STATION])):
        truth = truth.assign_coords({STATION: np.arange(truth.sizes[STATION])})
        kept, order = np.unique_inverse(found)
        truth = truth.reindex({STATION: kept}).isel({STATION: order})
    described = [name for name, x in truth.coords.items() if STATION in x.dims]
    own = {name: x.variable for name, x in forecast.coords.items() if STATION in x.dims}
    truth = truth.drop_vars(described).drop_vars(own, errors="ignore").assign_coords(own)

    if "time" not in truth.indexes or LEAD not in forecast.indexes or parts.offsets:
        return truth
    timeline, starts = Timeline.of(truth), forecast.indexes["time"]
    first, *later = (timeline.shift(starts, lead) for lead in forecast.indexes[LEAD])
    valid: pd.Index = first.append(later).unique()
    is_gap = (
        (timeline.locate(valid) < 0) & (timeline.index[0] < valid) & (valid < timeline.index[-1])
    )
    return truth.reindex(time=timeline.index.union(valid[is_gap])) if is_gap.any() else truth
