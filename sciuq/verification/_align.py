"""Lines the truth up with a forecast: strictly, by label, at start plus lead."""

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data._cases import samples_of
from sciuq.data._conventions import require_variable, standardize
from sciuq.data._grid import Grid
from sciuq.data._layout import Layout
from sciuq.data._time import Timeline
from sciuq.store._names import LEAD, MEMBER


def with_all_axes(ens: xr.Dataset) -> xr.Dataset:
    """Restores the case and lead axes of a forecast from which one case or lead was selected."""
    for dim in ("sample",) if "sample" in ens.coords else ("time", LEAD):
        if dim not in ens.coords:
            raise ValueError(f"The forecast has no {dim!r} coordinate. Pass one that sciuq made.")
        ens = ens if dim in ens.dims else ens.expand_dims(dim)
    return ens


def case_dim(ens: xr.Dataset | xr.DataArray) -> str:
    return "sample" if "sample" in ens.dims else "time"


def truth_for(members: xr.DataArray, truth: xr.Dataset) -> xr.DataArray:
    """What came about, lazily, with the forecast's dimensions and units but no members."""
    name, along, truth = str(members.name), case_dim(members), standardize(truth)
    positions = _positions(members, truth)
    needed, where = np.unique(positions.ravel(), return_inverse=True)

    template = members.isel({MEMBER: 0}, drop=True)
    # A level or a point that was selected from the forecast is selected from the truth too.
    selected = template.coords.keys() - template.dims
    like = template.expand_dims([d for d in require_variable(truth, name).dims if d in selected])
    levelled = frozenset([name] if "level" in like.dims else [])
    layout = Layout(Grid.of(like.to_dataset()), levelled, {name: members.attrs})
    fields = layout.pack(truth.isel({along: needed}), [name], along)
    dims = (along, "level", *layout.grid.sizes)
    by_lead = [xr.Variable(dims, fields[rows]) for rows in where.reshape(positions.shape).T]
    values = xr.Variable.concat(by_lead, LEAD)
    values = values.squeeze([dim for dim in values.dims if dim not in template.dims])
    return template.copy(data=values.transpose(*template.dims).data)


def _positions(members: xr.DataArray, truth: xr.Dataset) -> np.ndarray:
    """``(case, lead)``: where the truth holds each field."""
    if case_dim(members) == "time":
        cure = "Give truth that covers every lead, or verify only the starts that it does cover."
        leads = list(pd.Index(members[LEAD].values))
        return Timeline.of(truth).require(members.indexes["time"], leads, cure)
    positions = samples_of(truth).get_indexer(members.indexes["sample"])
    if (positions < 0).any():
        raise ValueError(
            f"The truth lacks the sample {members['sample'].values[positions < 0][0]}. Give truth "
            "with the forecast's labels, or verify only the samples that it has."
        )
    return np.asarray(positions[:, None])
