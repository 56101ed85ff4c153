"""Scores of an ensemble.

Each case is first reduced to area-weighted sums. Sums add, so chunking cannot change a score.
"""

import math
import os
import warnings

import numpy as np
import xarray as xr
from scores.continuous import interval_score
from scores.probability import crps_for_ensemble

from sciuq.data._grid import Grid, space_of
from sciuq.data._meshes import Data, as_dataset
from sciuq.store._names import LEAD, MEMBER, forecast_variables
from sciuq.store._pacing import compute_by_lead
from sciuq.store._zarr import open_forecast
from sciuq.verification._align import case_dims, truth_for, with_all_axes

_BLOCK_BYTES = 2**22
_SUMS = (
    "area",
    "crps",
    "error",
    "square",
    "variance",
    "area_square",
    "area_variance",
    "covered",
    "interval",
)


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

    Points with no truth are left out. A forecast of NaN where there is truth scores NaN.

    Args:
        ens: A lazy forecast, an opened store, or a store's path.
        truth: A Dataset, or a list with one for each mesh.
        by: Groups the cases, as in ``"time.season"`` or ``"out_of_distribution"``, or by a
            coordinate of the samples.
    """
    ens = with_all_axes(ens if isinstance(ens, xr.Dataset) else open_forecast(ens))
    names = forecast_variables(ens)
    if not names or ens.sizes[MEMBER] < 2:
        raise ValueError(f"verify needs 2 or more members, along {MEMBER!r}. Forecast with more.")
    truth, along = as_dataset(truth), case_dims(ens)
    groups = None if by is None else _groups(ens, by)
    lazy = [_case_sums(ens, name, truth) for name in names]
    values = compute_by_lead([array.variable for array in lazy])
    sums = [array.copy(data=value) for array, value in zip(lazy, values, strict=True)]
    count = math.prod(ens.sizes[dim] for dim in along)
    result = xr.Dataset(attrs={"members": ens.sizes[MEMBER], "cases": count})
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


def _case_sums(ens: xr.Dataset, name: str, truth: xr.Dataset) -> xr.DataArray:
    """`_SUMS` and then the rank counts, along ``sum``, for each start, lead and level."""
    members, coverage = ens[name], coverage_of(ens, name)
    space, count = space_of(members), ens.sizes[MEMBER]
    arrays = [members, truth_for(members, truth)]
    arrays += [] if coverage is None else [ens[f"{name}_lower"], ens[f"{name}_upper"]]
    field_bytes = 4 * count * math.prod(members.sizes[dim] for dim in space)
    leads = max(members.variable.chunksizes.get(LEAD, (1,)))
    chunks, room = {LEAD: leads, "level": 1}, _BLOCK_BYTES // (leads * field_bytes)
    for dim in reversed(case_dims(ens)):
        chunks[dim], room = max(1, room), room // ens.sizes[dim]
    sums: xr.DataArray = xr.apply_ufunc(
        _block_sums,
        *(array.chunk({dim: chunks.get(str(dim), -1) for dim in array.dims}) for array in arrays),
        kwargs={
            "area": Grid.of(members.to_dataset()).area().transpose(*space).values,
            "coverage": coverage,
        },
        input_core_dims=[[MEMBER, *space]] + [space] * (len(arrays) - 1),
        output_core_dims=[["sum"]],
        dask="parallelized",
        dask_gufunc_kwargs={"output_sizes": {"sum": len(_SUMS) + count + 1}},
        output_dtypes=[float],
        keep_attrs=False,
    )
    return sums.reset_coords(drop=True)


def _block_sums(
    members: np.ndarray,
    truth: np.ndarray,
    *bounds: np.ndarray,
    area: np.ndarray,
    coverage: float | None,
) -> np.ndarray:
    cases = truth.shape[: truth.ndim - area.ndim]
    y, *edges = (
        xr.DataArray(a.reshape(-1, area.size).astype(float), dims=("case", "place"))
        for a in (truth, *bounds)
    )
    x = xr.DataArray(
        members.reshape(len(y), -1, area.size).astype(float), dims=("case", MEMBER, "place")
    )
    known = np.isfinite(y.values)
    weights = known * area.ravel()

    def total(values: xr.DataArray | np.ndarray) -> np.ndarray:
        return np.asarray((np.where(known, values, 0) * weights).sum(-1))

    size, error = weights.sum(-1), x.values.mean(1) - y.values
    # `scores` would skip a member that is NaN; adding 0 × error passes the NaN on.
    crps = crps_for_ensemble(x, y, MEMBER, method="fair", preserve_dims="all") + 0 * error
    departures = np.stack(
        [total(member - y.values) for member in x.values.swapaxes(0, 1)]
    ) / np.where(size, size, 1)
    sums = [size, total(crps), total(error), total(error**2), total(x.values.var(1, ddof=1))]
    sums += [size * departures.mean(0) ** 2, size * departures.var(0, ddof=1)]
    if coverage is None:
        sums += [0 * size] * 2
    else:
        lower, upper = edges
        sums.append(total(((lower <= y) & (y <= upper)) + 0 * (upper - lower)))
        sums.append(total(interval_score(lower, upper, y, coverage, preserve_dims="all").total))
    ranks = _rank_counts(x.values, y.values, weights) + 0 * total(error)[:, None]
    return np.column_stack([*sums, ranks]).reshape(*cases, -1)


def _rank_counts(members: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted counts ``(case, rank)``. `scores` gives only normalised ones, which do not add."""
    below, level = (members < truth[:, None]).sum(1), (members == truth[:, None]).sum(1)
    shares = weights / (level + 1)
    ranks = range(members.shape[1] + 1)
    return np.stack(
        [(shares * ((below <= rank) & (rank <= below + level))).sum(-1) for rank in ranks], -1
    )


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
    mean = {key: means.isel(sum=index) for index, key in enumerate(_SUMS)}
    count = ens.sizes[MEMBER]
    ranks = (
        means.isel(sum=slice(len(_SUMS), None))
        .rename(sum="rank")
        .assign_coords(rank=np.arange(1, count + 2))
    )
    units = ens[name].attrs.get("units")
    scores = {
        "crps": (mean["crps"], units),
        "rmse": (mean["square"] ** 0.5, units),
        "bias": (mean["error"], units),
        "spread_skill": (((1 + 1 / count) * mean["variance"] / mean["square"]) ** 0.5, "1"),
        "area_spread_skill": (
            ((1 + 1 / count) * mean["area_variance"] / mean["area_square"]) ** 0.5,
            "1",
        ),
        "rank_histogram": (ranks, "1"),
    }
    if coverage_of(ens, name) is not None:
        scores |= {"coverage": (mean["covered"], "1"), "interval_score": (mean["interval"], units)}
    return {
        f"{name}_{key}": score.assign_attrs({"units": unit} if unit else {})
        for key, (score, unit) in scores.items()
    }
