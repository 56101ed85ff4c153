"""Scores of an ensemble."""

import math
import os
import warnings

import numpy as np
import xarray as xr

from sciuq.data._meshes import Data, as_dataset
from sciuq.store._names import MEMBER, as_output, forecast_variables
from sciuq.store._read import open_forecast
from sciuq.streaming._stream import gather
from sciuq.verification._align import case_dims, with_all_axes
from sciuq.verification._sums import SUMS, case_sums


def verify(
    ens: xr.Dataset | str | os.PathLike[str], truth: Data, *, by: str | None = None
) -> xr.Dataset:
    """Scores a forecast against the truth at each start plus lead, weighting by area.

    For each variable ``z`` it gives, by lead and level:

    - ``z_crps``: the fair CRPS, ``E|X − y| − E|X − X'| / 2`` over distinct members.
    - ``z_rmse``, ``z_bias``: of the ensemble mean.
    - ``z_spread_skill``: ``sqrt((M + 1) / M · mean variance / mean squared error)``; 1 is right.
    - ``z_area_spread_skill``: the same, for the mean over the whole domain.
    - ``z_rank_histogram``: the truth's rank among the members, with ties split.
    - ``z_coverage``, ``z_interval_score``: of the bounds, if there are any.

    With no members, ``z_mean`` and ``z_spread`` are scored as a Gaussian. That has no area means and
    no ranks. Points with no truth are left out. A forecast of NaN where there is truth
    scores NaN.

    Args:
        ens: A lazy forecast, an opened store, or a store's path. It may be cut to a region, or to points.
        truth: A Dataset, or a list with one for each mesh.
        by: Groups the cases, as in ``"time.season"`` or ``"out_of_distribution"``, or by a
            coordinate of the samples.
    """
    ens = with_all_axes(ens if isinstance(ens, xr.Dataset) else open_forecast(ens))
    names = forecast_variables(ens)
    if not names or any(name in ens and ens.sizes[MEMBER] < 2 for name in names):
        raise ValueError(
            f"verify needs 2 or more members, along {MEMBER!r}, or else a mean and a spread. "
            "Forecast with more."
        )
    truth, along = as_dataset(truth), case_dims(ens)
    groups = None if by is None else _groups(ens, by)
    lazy = [case_sums(ens, name, truth, coverage_of(ens, name)) for name in names]
    values = gather([as_output(array.variable) for array in lazy], "Verifying")
    sums = [array.copy(data=value) for array, value in zip(lazy, values, strict=True)]
    count = math.prod(ens.sizes[dim] for dim in along)
    result = xr.Dataset(attrs={"members": ens.sizes.get(MEMBER, 0), "cases": count})
    for name, cases in zip(names, sums, strict=True):
        _warn_of_holes(name, cases)
        cases = cases.drop_vars(along).stack(case=along, create_index=False)
        totals = (cases if groups is None else cases.groupby(groups)).sum("case", skipna=False)
        result = result.assign(_scores(name, totals, ens))
    return result


def _groups(ens: xr.Dataset, by: str) -> xr.DataArray:
    try:
        groups = ens[by]
    except (KeyError, AttributeError, TypeError):
        groups = None
    sizes = {dim: ens.sizes[dim] for dim in case_dims(ens)}
    if groups is None or not groups.dims or not set(groups.dims) <= sizes.keys():
        raise ValueError(f"Cannot group the starts by {by!r}. Use a name such as 'time.season'.")
    by_case = groups.variable.to_base_variable().set_dims(sizes).transpose(*sizes).values
    return xr.DataArray(by_case.ravel(), dims="case", name=groups.name)


def coverage_of(ens: xr.Dataset, name: str) -> float | None:
    if f"{name}_lower" not in ens or f"{name}_upper" not in ens:
        return None
    if "coverage" not in ens[f"{name}_lower"].attrs:
        raise ValueError(
            f"{name}_lower has lost its 'coverage' attribute. Set it again, as in 0.9."
        )
    return float(ens[f"{name}_lower"].attrs["coverage"])


def _warn_of_holes(name: str, cases: xr.DataArray) -> None:
    if absent := int((cases.isel(sum=0) == 0).sum()):
        warnings.warn(
            f"The truth for {name!r} is all NaN in {absent} fields, which are left out. Check it for "
            "missing times.",
            stacklevel=3,
        )
    if cases.isnull().any():
        warnings.warn(
            f"The forecast of {name!r} is NaN where there is truth, so its scores are NaN. If those "
            "points are masked, mask the truth too.",
            stacklevel=3,
        )


def _scores(name: str, totals: xr.DataArray, ens: xr.Dataset) -> dict[str, xr.DataArray]:
    means = totals / totals.isel(sum=0)
    mean = {key: means.isel(sum=index) for index, key in enumerate(SUMS)}
    count = ens.sizes[MEMBER] if name in ens else 0
    units = ens[name if count else f"{name}_mean"].attrs.get("units")
    inflation = 1 + 1 / count if count else 1
    scores = {
        "crps": (mean["crps"], units),
        "rmse": (mean["square"] ** 0.5, units),
        "bias": (mean["error"], units),
        "spread_skill": ((inflation * mean["variance"] / mean["square"]) ** 0.5, "1"),
    }
    if count:
        of_area = (inflation * mean["area_variance"] / mean["area_square"]) ** 0.5
        ranks = means.isel(sum=slice(len(SUMS), None)).rename(sum="rank")
        ranks = ranks.assign_coords(rank=np.arange(1, count + 2))
        scores |= {"area_spread_skill": (of_area, "1"), "rank_histogram": (ranks, "1")}
    if coverage_of(ens, name) is not None:
        scores |= {"coverage": (mean["covered"], "1"), "interval_score": (mean["interval"], units)}
    return {
        f"{name}_{key}": score.assign_attrs({"units": unit} if unit else {})
        for key, (score, unit) in scores.items()
    }
