"""Simple forecasts to beat, each a mean and a spread in the layout of the one that is scored."""

import dask
import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import FEWEST_CASES, Timeline, space_of
from sciuq.store import LEAD, forecast_variables
from sciuq.verification.align import case_dims, mean_of, truth_for

_MOST_FIELDS = 1024  # of a climatology


def plain_baselines(
    ens: xr.Dataset, truth: xr.Dataset, past: xr.Dataset | None
) -> dict[str, xr.Dataset]:
    """Persistence, if the truth holds the starts; climatology, if there is enough of a past."""
    means, found = [mean_of(ens, name) for name in forecast_variables(ens)], {}
    if LEAD in ens.dims and (Timeline.of(truth).locate(ens.indexes["time"]) >= 0).all():
        found["persistence"] = _forecast(ens, [_persistence(mean, truth) for mean in means])
    if past is not None and np.prod([past.sizes.get(d, 0) for d in case_dims(ens)]) >= FEWEST_CASES:
        found["climatology"] = _forecast(ens, [_climatology(mean, past) for mean in means])
    return found


def dressing(
    forecast: xr.Dataset, earlier: xr.Dataset, past: xr.Dataset, by_place: bool
) -> xr.Dataset:
    """A bare forecast, with a Gaussian of the RMSE that an earlier one had at each lead."""
    squares = [
        ((x - truth_for(x, past)) ** 2).mean(case_dims(x) + space_of(x) * (not by_place))
        for x in earlier.values()
    ]
    pairs = zip(forecast.values(), dask.compute(*squares), strict=True)
    return _forecast(forecast, [(x, x.variable * 0 + square.variable**0.5) for x, square in pairs])


def _forecast(like: xr.Dataset, pairs: list[tuple[xr.DataArray, xr.Variable]]) -> xr.Dataset:
    result = xr.Dataset(coords=like.coords).drop_dims("number", errors="ignore")
    for mean, spread in pairs:
        result[f"{mean.name}_mean"], result[f"{mean.name}_spread"] = mean.variable, spread
    return result


def _at_start(mean: xr.DataArray) -> xr.DataArray:
    return mean.isel({LEAD: [0]}).assign_coords({LEAD: 0 * mean[LEAD].values[:1]})


def _persistence(mean: xr.DataArray, truth: xr.Dataset) -> tuple[xr.DataArray, xr.Variable]:
    start = truth_for(_at_start(mean), truth).variable
    kept = mean.copy(data=xr.Variable.concat([start] * mean.sizes[LEAD], LEAD).data)
    return kept, 0 * kept.variable


def _climatology(mean: xr.DataArray, past: xr.Dataset) -> tuple[xr.DataArray, xr.Variable]:
    """At each point, and by month if the past holds every month that is needed."""
    along, room = case_dims(mean), _MOST_FIELDS
    template = (_at_start(mean) if LEAD in mean.dims else mean).isel(
        dict.fromkeys(along, 0), drop=True
    )
    for dim in reversed(along):
        labels = past.get_index(dim)
        labels = labels[np.unique(np.linspace(0, len(labels) - 1, max(1, room)).astype(int))]
        template, room = template.expand_dims({dim: labels}), room // len(labels)
    fields = truth_for(template, past).squeeze([LEAD] * (LEAD in mean.dims), drop=True)
    needed, groups = np.zeros([mean.sizes.get(dim, 1) for dim in (along[-1], LEAD)], int), [fields]
    if "time" in along and mean.time.dtype.kind in "MO":
        timeline, held = Timeline(mean.indexes["time"]), fields.time.dt.month.values
        months = np.column_stack(
            [timeline.shift(timeline.index, by).month for by in pd.Index(mean[LEAD].values)]
        )
        if all(np.sum(held == month) >= FEWEST_CASES for month in np.unique(months)):
            groups = [fields.isel(time=held == month) for month in np.unique(months)]
            needed = np.unique_inverse(months).inverse_indices
    moments = dask.compute(
        [x.mean(along).variable for x in groups], [x.std(along).variable for x in groups]
    )

    def spread_out(by_group: list[xr.Variable]) -> xr.Variable:
        stacked = xr.Variable.concat(by_group, along[-1]).chunk({along[-1]: 1})
        by_lead = [stacked.isel({along[-1]: rows}) for rows in needed.T]
        values = xr.Variable.concat(by_lead, LEAD) if LEAD in mean.dims else by_lead[0]
        return values.set_dims(dict(mean.sizes)).transpose(*mean.dims)

    centre, deviation = map(spread_out, moments)
    return mean.copy(data=centre.data), deviation
