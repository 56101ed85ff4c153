"""Summaries of any members, such as those of a wind speed, a daily maximum or an area mean."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from sciuq.store.edits import with_provenance
from sciuq.store.metadata import distribution_coords, summary_attrs
from sciuq.store.names import MEMBER, PROBABILITY, QUANTILE, check_output_names, threshold_dim
from sciuq.store.request import Request


def summarize(
    members: xr.Dataset | xr.DataArray,
    *,
    coverage: float | None = None,
    quantiles: Sequence[float] | None = None,
    thresholds: Mapping[str, Sequence[float]] | None = None,
) -> xr.Dataset:
    """An ensemble dataset, from members that you have computed from a forecast's. It stays lazy.

    All is counted from the members. The k-th of M stands at the level ``k / (M + 1)``, so the bounds
    hold a truth that is exchangeable with them with the chance ``coverage``. To correct the members as
    well, give them to `calibrate`.

    Args:
        members: Variables along ``number``. Others are left out. A DataArray needs a name.
        coverage: That of the bounds, as in `Forecaster.forecast`. 0.9 takes 19 members.
        quantiles: The levels of the quantiles.
        thresholds: By variable, the values whose chances of being reached are wanted.

    Returns:
        The members, with their mean, their spread and whatever else was asked for.
    """
    if isinstance(members, xr.DataArray):
        if members.name is None:
            raise ValueError("The members have no name. Give them one, as in .rename('speed').")
        members = members.to_dataset()
    names = [str(name) for name, array in members.items() if MEMBER in array.dims]
    count = members.sizes.get(MEMBER, 0)
    if not names or count < 2:
        raise ValueError(
            f"summarize needs 2 or more members, along {MEMBER!r}. Forecast with more."
        )
    check_output_names(names)
    request = Request.checked(
        names, members=count, coverage=coverage, quantiles=quantiles, thresholds=thresholds
    )
    if request.coverage and count < (needed := math.ceil(2 / (1 - request.coverage) - 1 - 1e-9)):
        raise ValueError(
            f"A coverage of {coverage} takes {needed} members, and there are {count}. Forecast with "
            f"more, or ask for at most {math.floor(1000 * (count - 1) / (count + 1)) / 1000}."
        )

    ens = members[names]
    for name in names:
        for kind, summary in _summaries(name, ens[name].variable, request).items():
            attrs = summary_attrs(name, ens[name].attrs, kind, request)
            attrs["long_name"] = attrs["long_name"].replace("conformal ", "")
            ens[f"{name}_{kind}"] = summary.dims, summary.data, attrs
    attrs = {name: ens[name].attrs for name in names}
    return with_provenance(ens.assign_coords(distribution_coords(request, attrs)), names)


def _summaries(name: str, members: xr.Variable, request: Request) -> dict[str, xr.Variable]:
    def at_levels(levels: Sequence[float]) -> xr.Variable:
        whole = members.chunk({MEMBER: -1}) if members.chunks else members
        return whole.quantile(levels, MEMBER, method="weibull", skipna=False)

    exact = members.astype(float)
    summaries = {
        "mean": exact.mean(MEMBER, skipna=False),
        "spread": exact.std(MEMBER, ddof=1, skipna=False),
    }
    if request.coverage:
        summaries["lower"], summaries["upper"] = at_levels(
            [(1 - request.coverage) / 2, (1 + request.coverage) / 2]
        )
    if request.quantiles:
        summaries[QUANTILE] = at_levels(request.quantiles)
    if values := request.thresholds.get(name):
        reached = members >= xr.Variable(threshold_dim(name), np.array(values, np.float32))
        summaries[PROBABILITY] = reached.mean(MEMBER) + 0 * summaries["mean"]
    dtype = members.dtype if members.dtype.kind == "f" else float
    return {kind: summary.astype(dtype) for kind, summary in summaries.items()}
