"""Lines the truth up with a forecast: strictly, by label, at start plus lead."""

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import (
    Grid,
    Layout,
    Timeline,
    is_space,
    match_labels,
    on_meshes_of,
    require_variable,
    samples_of,
)
from sciuq.store import LEAD, MEMBER, forecast_variables, with_true_summaries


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
            raise ValueError(f"The forecast has no {dim!r} coordinate. Pass one that sciuq made.")
        if dim not in ens.dims:
            ens = ens.expand_dims(dim)
    if timed and ens[LEAD].dtype.kind in "fiu" and ens.time.dtype.kind in "MO":
        # A lead with units alone opens as a number, which would be added as nanoseconds.
        ens = ens.assign_coords(xr.decode_cf(ens[[LEAD]], decode_timedelta=True).coords)
    return ens


def case_dims(ens: xr.Dataset | xr.DataArray) -> list[str]:
    return [dim for dim in ("sample", "time") if dim in ens.dims]


def mean_of(ens: xr.Dataset, name: str) -> xr.DataArray:
    """The ensemble mean, under the variable's own name."""
    names = forecast_variables(ens)
    if name not in names:
        raise ValueError(f"The forecast has {names}, and no {name!r}. Name one of those.")
    key = f"{name}_mean"
    mean = ens[key] if key in ens else ens[name].mean(MEMBER, skipna=False)
    attrs = ens[name if name in ens else key].attrs
    return mean.rename(name).assign_attrs(attrs)


def spread_of(ens: xr.Dataset, name: str) -> xr.DataArray:
    """The stored spread, or else the members' standard deviation."""
    key = f"{name}_spread"
    return ens[key] if key in ens else ens[name].std(MEMBER, ddof=1, skipna=False)


def truth_for(forecast: xr.DataArray, truth: xr.Dataset) -> xr.DataArray:
    """What came about, lazily, with the forecast's dimensions and units but no members."""
    name = str(forecast.name)
    along = case_dims(forecast)
    template = _without_members(forecast)
    if "sample" in along:
        truth = on_meshes_of(truth.isel(sample=_sample_positions(forecast, truth)), template)
    if "time" in along:
        # Several starts may share a valid time, which is read once.
        needed, rows_by_start = np.unique_inverse(_valid_time_positions(forecast, truth))
        truth = truth.isel(time=needed)
    truth = _at_points_of(template, truth)

    layout = _layout(template, truth)
    values = xr.Variable((*along, "level", *layout.grid.sizes), layout.pack(truth, [name], *along))
    if "time" in along:
        by_lead = [values.isel(time=rows) for rows in rows_by_start.T]
        values = xr.Variable.concat(by_lead, LEAD)
    values = values.squeeze([dim for dim in values.dims if dim not in template.dims])
    return template.copy(data=values.transpose(*template.dims).data)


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
    return Layout(Grid.of(like.to_dataset()), levelled, {name: template.attrs})


def _valid_time_positions(forecast: xr.DataArray, truth: xr.Dataset) -> np.ndarray:
    """``(start, lead)``: where each start plus lead is among the truth's times."""
    cure = "Give truth that covers every lead, or verify only the starts that it does cover."
    leads = list(pd.Index(forecast[LEAD].values))
    return Timeline.of(truth).require(forecast.indexes["time"], leads, cure)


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
