"""Lines the truth up with a forecast: strictly, by label, at start plus lead."""

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data._conventions import require_variable, standardize
from sciuq.data._grid import Grid
from sciuq.data._layout import Layout
from sciuq.data._time import Timeline
from sciuq.store._names import LEAD, MEMBER


def with_all_axes(ens: xr.Dataset) -> xr.Dataset:
    """Restores the start and lead axes of a forecast from which one start or lead was selected."""
    for dim in ("time", LEAD):
        if dim not in ens.coords:
            raise ValueError(f"The forecast has no {dim!r} coordinate. Pass one that sciuq made.")
        ens = ens if dim in ens.dims else ens.expand_dims(dim)
    return ens


def truth_for(members: xr.DataArray, truth: xr.Dataset) -> xr.DataArray:
    """What came about, lazily, with the forecast's dimensions and units but no members."""
    name, truth = str(members.name), standardize(truth)
    timeline = Timeline.of(truth)
    cure = "Give truth that covers every lead, or verify only the starts that it does cover."
    positions = timeline.require(
        members.indexes["time"], list(pd.Index(members[LEAD].values)), cure
    )
    times, where = np.unique(positions.ravel(), return_inverse=True)

    template = members.isel({MEMBER: 0}, drop=True)
    # A level or a point that was selected from the forecast is selected from the truth too.
    selected = [
        dim
        for dim in require_variable(truth, name).dims
        if dim in template.coords.keys() - template.dims
    ]
    like = template.expand_dims(selected)
    levelled = frozenset([name] if "level" in like.dims else [])
    layout = Layout(Grid.of(like.to_dataset()), levelled, {name: members.attrs})
    fields = layout.pack(truth.isel(time=times), [name])
    where = where.reshape(positions.shape)
    by_lead = [xr.Variable(("time", "level", *layout.grid.sizes), fields[rows]) for rows in where.T]
    values = xr.Variable.concat(by_lead, LEAD)
    values = values.squeeze([dim for dim in values.dims if dim not in template.dims])
    return template.copy(data=values.transpose(*template.dims).data)
