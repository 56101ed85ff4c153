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
from sciuq.store import LEAD, MEMBER, forecast_variables


def with_all_axes(ens: xr.Dataset) -> xr.Dataset:
    """Restores the case and lead axes of a forecast from which one case or lead was selected."""
    by_sample = ["sample"] if "sample" in ens.coords else []
    timed = LEAD in ens.coords or not by_sample
    for dim in by_sample + (["time", LEAD] if timed else []):
        if dim not in ens.coords:
            raise ValueError(f"The forecast has no {dim!r} coordinate. Pass one that sciuq made.")
        ens = ens if dim in ens.dims else ens.expand_dims(dim)
    if timed and ens[LEAD].dtype.kind in "fiu" and ens.time.dtype.kind in "MO":
        # A lead with units alone opens as a number, which would be added as nanoseconds.
        ens = ens.assign_coords(xr.decode_cf(ens[[LEAD]], decode_timedelta=True).coords)
    return ens


def case_dims(ens: xr.Dataset | xr.DataArray) -> list[str]:
    return [dim for dim in ("sample", "time") if dim in ens.dims]


def mean_of(ens: xr.Dataset, name: str) -> xr.DataArray:
    """The ensemble mean, under the variable's own name."""
    if name not in (names := forecast_variables(ens)):
        raise ValueError(f"The forecast has {names}, and no {name!r}. Name one of those.")
    own = ens[name if name in ens else f"{name}_mean"]
    mean = ens[f"{name}_mean"] if f"{name}_mean" in ens else ens[name].mean(MEMBER, skipna=False)
    return mean.rename(name).assign_attrs(own.attrs)


def spread_of(ens: xr.Dataset, name: str) -> xr.DataArray:
    key = f"{name}_spread"
    return ens[key] if key in ens else ens[name].std(MEMBER, ddof=1, skipna=False)


def truth_for(forecast: xr.DataArray, truth: xr.Dataset) -> xr.DataArray:
    """What came about, lazily, with the forecast's dimensions and units but no members."""
    name, along = str(forecast.name), case_dims(forecast)
    sizes = {dim: size for dim, size in forecast.sizes.items() if dim != MEMBER}
    coords = {key: c.variable for key, c in forecast.coords.items() if MEMBER not in (key, *c.dims)}
    blank = da.zeros([*sizes.values()], chunks=-1)
    template = xr.DataArray(blank, coords, [*sizes], name, forecast.attrs)
    if "sample" in along:
        truth = on_meshes_of(truth.isel(sample=_samples(forecast, truth)), template)
    if "time" in along:
        cure = "Give truth that covers every lead, or verify only the starts that it does cover."
        leads = list(pd.Index(forecast[LEAD].values))
        positions = Timeline.of(truth).require(forecast.indexes["time"], leads, cure)
        needed, where = np.unique_inverse(positions)
        truth = truth.isel(time=needed)

    truth = _at_points_of(template, truth)
    # A level or a point that was selected from the forecast is selected from the truth too.
    selected = template.coords.keys() - template.dims
    like = template.expand_dims([d for d in require_variable(truth, name).dims if d in selected])
    levelled = frozenset([name] if "level" in like.dims else [])
    layout = Layout(Grid.of(like.to_dataset()), levelled, {name: forecast.attrs})
    values = xr.Variable((*along, "level", *layout.grid.sizes), layout.pack(truth, [name], *along))
    if "time" in along:
        values = xr.Variable.concat([values.isel(time=rows) for rows in where.T], LEAD)
    values = values.squeeze([dim for dim in values.dims if dim not in template.dims])
    return template.copy(data=values.transpose(*template.dims).data)


def _at_points_of(forecast: xr.DataArray, truth: xr.Dataset) -> xr.Dataset:
    """The truth at a forecast's points, if it has them all. They may be scattered over its grid."""
    axes = [str(dim) for dim in truth.indexes if dim in forecast.coords and is_space(dim)]
    labels = {dim: forecast[dim].variable for dim in axes if forecast[dim].ndim}
    found = {}
    for dim, wanted in labels.items():
        places = match_labels(truth[dim], xr.DataArray(wanted.values.ravel(), dims="point"))
        if (places < 0).any():
            return truth
        if wanted.dims != (dim,) or not np.array_equal(places, range(truth.sizes[dim])):
            found[dim] = xr.Variable(wanted.dims, places.reshape(wanted.shape))
    return truth.isel(found).assign_coords({dim: labels[dim] for dim in found})


def _samples(forecast: xr.DataArray, truth: xr.Dataset) -> np.ndarray:
    positions = samples_of(truth).get_indexer(forecast.indexes["sample"])
    if (positions < 0).any():
        raise ValueError(
            f"The truth lacks the sample {forecast['sample'].values[positions < 0][0]}. Give truth "
            "with the forecast's labels, or verify only the samples that it has."
        )
    return np.asarray(positions)
