"""Lines the truth up with a forecast: strictly, by label, at start plus lead."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import (
    Grid,
    Layout,
    Timeline,
    as_input,
    components_of,
    conversion,
    in_units,
    is_space,
    match_labels,
    on_meshes_of,
    require_variable,
    samples_of,
)
from sciuq.store import BEYOND, LEAD, MEMBER, forecast_variables, with_true_summaries
from sciuq.verification.labels import at_level_of, check_same_place
from sciuq.verification.rounding import Rounding
from sciuq.verification.stations import at_stations_of
from sciuq.verification.totals import Parts, joined_values, parts_of, with_assumed_periods


def as_it_stands(ens: xr.Dataset) -> xr.Dataset:
    """With all its axes, and with summaries that are true to any edits."""
    return with_all_axes(with_true_summaries(ens, needs_spread=True))


def with_all_axes(ens: xr.Dataset) -> xr.Dataset:
    """Restores the case and lead axes of a forecast from which one case or lead was selected."""
    dims = ["sample"] if "sample" in ens.coords else []
    timed = LEAD in ens.coords or not dims
    if timed:
        dims += ["time", LEAD]
    for dim in dims:
        if dim not in ens.coords:
            cure = "Pass one that sciuq made."
            if dim == LEAD:
                cure = (
                    "If it is a total or an extreme over the leads, label it with the last of them, as "
                    f"in assign_coords({LEAD}=ens.{LEAD}[-1])."
                )
            raise ValueError(f"The forecast has no {dim!r} coordinate. {cure}")
        if dim not in ens.dims:
            ens = ens.expand_dims(dim)
    if timed and ens[LEAD].dtype.kind in "fiu" and ens.time.dtype.kind in "MO":
        # A lead with units alone opens as a number, which would be added as nanoseconds.
        ens = ens.assign_coords(xr.decode_cf(ens[[LEAD]], decode_timedelta=True).coords)
    if BEYOND in ens.coords and LEAD in ens.dims and LEAD not in ens[BEYOND].dims:
        ens = ens.assign_coords({BEYOND: ens[BEYOND].expand_dims(LEAD).variable})
    return with_assumed_periods(ens)


def with_marked_leads(scores: xr.Dataset, *forecasts: xr.Dataset) -> xr.Dataset:
    """With the mark on each lead that lies past the calibration of any of the forecasts."""
    marks = [ens[BEYOND] for ens in forecasts if BEYOND in ens.coords]
    if not marks:
        return scores
    by_lead = [mark.any([dim for dim in mark.dims if dim != LEAD]).values for mark in marks]
    return scores.assign_coords({BEYOND: (LEAD, np.any(by_lead, axis=0), marks[0].attrs)})


def case_dims(ens: xr.Dataset | xr.DataArray) -> list[str]:
    return [dim for dim in ("sample", "time") if dim in ens.dims]


def field_of(ens: xr.Dataset, name: str) -> xr.DataArray:
    """The members, or else the mean, under the variable's own name."""
    return ens[name] if name in ens else ens[f"{name}_mean"].rename(name)


def mean_of(ens: xr.Dataset, name: str) -> xr.DataArray:
    """The ensemble mean, under the variable's own name."""
    names = forecast_variables(ens)
    if name not in names:
        raise ValueError(f"The forecast has {names}, and no {name!r}. Name one of those.")
    key = f"{name}_mean"
    mean = ens[key] if key in ens else ens[name].mean(MEMBER, skipna=False)
    attrs = ens[name if name in ens else key].attrs
    return mean.rename(name).assign_attrs(attrs)


def at_start(mean: xr.DataArray) -> xr.DataArray:
    """The layout of one lead, which is zero."""
    zero_lead = np.zeros_like(mean[LEAD].values[:1])
    return mean.isel({LEAD: [0]}).assign_coords({LEAD: zero_lead})


def spread_of(ens: xr.Dataset, name: str) -> xr.DataArray:
    """The stored spread, or else the members' standard deviation."""
    key = f"{name}_spread"
    return ens[key] if key in ens else ens[name].std(MEMBER, ddof=1, skipna=False)


def truth_for(forecast: xr.DataArray, truth: xr.Dataset) -> xr.DataArray:
    """What came about, lazily, in float32, with the forecast's dimensions and units but no members."""
    values, _ = exact_truth_for(forecast, truth)
    return values.astype(np.float32)


def exact_truth_for(forecast: xr.DataArray, truth: xr.Dataset) -> tuple[xr.DataArray, Rounding]:
    """`truth_for`, but not rounded again; and how the truth was rounded as it was stored."""
    name = str(forecast.name)
    along = case_dims(forecast)
    template = _without_members(forecast)
    parts = parts_of(forecast, truth)
    truth = at_stations_of(template, truth, parts)
    check_same_place(template, require_variable(truth, name), "the truth")
    if "sample" in along:
        truth = on_meshes_of(truth.isel(sample=_sample_positions(forecast, truth)), template)
    if "time" in along:
        # Several starts may share a valid time, which is read once.
        needed, rows = np.unique_inverse(_valid_time_positions(forecast, truth, parts))
        truth = truth.isel(time=needed)
    truth = _at_points_of(template, truth)

    values, rounding = _on_grid_of(template, truth, summed=len(parts.offsets) > 1)
    if "time" in along:
        by_lead = []
        for rows_by_part in rows.transpose(2, 0, 1):
            by_lead.append(joined_values([values.isel(time=part) for part in rows_by_part], parts))
        values = xr.Variable.concat(by_lead, LEAD)
    values = values.squeeze([dim for dim in values.dims if dim not in template.dims])
    return template.copy(data=values.transpose(*template.dims).data), rounding


def has_truth(forecast: xr.DataArray, truth: xr.Dataset, starts: pd.Index) -> np.ndarray:
    """``(start, lead)``: whether the truth holds every time that is needed."""
    timeline = Timeline.of(truth)
    offsets = _offsets(forecast, parts_of(forecast, truth))
    return np.asarray(np.all([timeline.window(starts, leads) >= 0 for leads in offsets], axis=0))


def _on_grid_of(
    template: xr.DataArray, truth: xr.Dataset, summed: bool
) -> tuple[xr.Variable, Rounding]:
    """The truth's cases in the forecast's units, at its levels and points."""
    name = str(template.name)
    along = case_dims(template)
    observed = as_input(require_variable(truth, name), along, {})
    rounding = Rounding.of(require_variable(truth, name).dtype)._replace(summed=summed)
    converted = in_units(observed.astype(float), template.attrs.get("units"))
    units = observed.attrs.get("units", ""), converted.attrs.get("units", "")
    if units[0] != units[1]:
        factor, offset = conversion(*units) or (1, 0)
        rounding = rounding._replace(factor=factor, offset=offset)

    layout = _layout(at_level_of(template, observed), truth)
    values = layout.conform(name, observed if rounding.is_as_stored else converted, *along)
    sizes = layout.axes(name) | layout.grid.sizes
    lacking = [dim for dim, size in sizes.items() if size > 1 and dim not in values.dims]
    if lacking:
        raise ValueError(
            f"The forecast of {name!r} runs along {lacking}, and the truth does not. Give truth with "
            "those dimensions, or select the same part from both."
        )
    sizes = {dim: truth.sizes[dim] for dim in along} | sizes
    return values.set_dims(sizes).transpose(*sizes), rounding


def _without_members(forecast: xr.DataArray) -> xr.DataArray:
    """Lazy zeros with the forecast's labels, but for the members'."""
    sizes = {dim: size for dim, size in forecast.sizes.items() if dim != MEMBER}
    coords = {
        key: coord.variable
        for key, coord in forecast.coords.items()
        if key != MEMBER and MEMBER not in coord.dims
    }
    blank = da.zeros(list(sizes.values()), chunks=-1)
    return xr.DataArray(blank, coords, list(sizes), str(forecast.name), forecast.attrs)


def _layout(template: xr.DataArray, truth: xr.Dataset) -> Layout:
    """The forecast's. A level or a point that was selected from it is selected from the truth too."""
    name = str(template.name)
    selected = template.coords.keys() - template.dims
    restored = [dim for dim in require_variable(truth, name).dims if dim in selected]
    like = template.expand_dims(restored)
    levelled = frozenset([name] if "level" in like.dims else [])
    components = {dim: like.sizes[dim] for dim in components_of(like)}
    grid = Grid.of(like.to_dataset())
    return Layout(grid, levelled, {name: template.attrs}, {name: components} if components else {})


def _valid_time_positions(forecast: xr.DataArray, truth: xr.Dataset, parts: Parts) -> np.ndarray:
    """``(part, start, lead)``: where each start plus lead is among the truth's times."""
    cure = "Give truth that covers every lead, or verify only the starts that it does cover."
    if parts.offsets:
        cure = (
            f"The truth for {forecast.name!r} is over another period than the forecast, and each "
            f"value takes {len(parts.offsets)} of its times. Give truth that has them all."
        )
    timeline = Timeline.of(truth)
    starts = forecast.indexes["time"]
    return np.stack([timeline.require(starts, leads, cure) for leads in _offsets(forecast, parts)])


def _offsets(forecast: xr.DataArray, parts: Parts) -> list[list[Any]]:
    """For each part of the truth, how long after the start it is at each lead."""
    leads = list(pd.Index(forecast[LEAD].values))
    return [[lead + offset for lead in leads] for offset in parts.offsets] or [leads]


def _at_points_of(forecast: xr.DataArray, truth: xr.Dataset) -> xr.Dataset:
    """The truth at a forecast's points, if it has them all. They may be scattered over its grid."""
    axes = [str(dim) for dim in truth.indexes if dim in forecast.coords and is_space(dim)]
    labels = {dim: forecast[dim].variable for dim in axes if forecast[dim].ndim}
    found = {}
    for dim, wanted in labels.items():
        positions = match_labels(truth[dim], xr.DataArray(wanted.values.ravel(), dims="point"))
        if (positions < 0).any():
            return truth
        whole_axis = wanted.dims == (dim,) and np.array_equal(positions, range(truth.sizes[dim]))
        if not whole_axis:
            found[dim] = xr.Variable(wanted.dims, positions.reshape(wanted.shape))
    return truth.isel(found).assign_coords({dim: labels[dim] for dim in found})


def _sample_positions(forecast: xr.DataArray, truth: xr.Dataset) -> np.ndarray:
    positions = samples_of(truth).get_indexer(forecast.indexes["sample"])
    if (positions < 0).any():
        raise ValueError(
            f"The truth lacks the sample {forecast['sample'].values[positions < 0][0]}. Give truth "
            "with the forecast's labels, or verify only the samples that it has."
        )
    return np.asarray(positions)
