"""Scores of an ensemble."""

import math
import os
from typing import TypeAlias

import xarray as xr

from sciuq.data import Data, as_dataset
from sciuq.exceptions import DataWarning, warn
from sciuq.store import MEMBER, forecast_variables, open_forecast
from sciuq.verification.align import as_it_stands, case_dims, with_marked_leads
from sciuq.verification.events import Thresholds, checked_thresholds
from sciuq.verification.sums import case_sums

Forecast: TypeAlias = xr.Dataset | str | os.PathLike[str]


def verify(
    ens: Forecast,
    truth: Data,
    *,
    by: str | None = None,
    thresholds: Thresholds = None,
    spectra: bool = False,
) -> xr.Dataset:
    """Scores a forecast against the truth at each start plus lead, weighting by area.

    For each variable ``z`` it gives, by lead and level:

    - ``z_crps``: the fair CRPS, ``E|X − y| − E|X − X'| / 2`` over distinct members.
    - ``z_rmse``, ``z_bias``: of the ensemble mean.
    - ``z_spread_skill``: ``sqrt((M + 1) / M · mean variance / mean squared error)``; 1 is right.
    - ``z_area_spread_skill``: the same, for the mean over the whole domain.
    - ``z_energy``: the fair energy score: the CRPS's formula, with the root mean square over the domain.
    - ``z_rank_histogram``: the truth's rank among the members, with ties split.
    - ``z_coverage``, ``z_interval_score``: of the bounds, if there are any.

    With no members, ``z_mean`` and ``z_spread`` are scored as a Gaussian. That has no area means,
    energy or ranks. Points with no truth are left out. A forecast of NaN where there is truth
    scores NaN.

    Args:
        ens: A lazy forecast, an opened store, or a store's path. It may be cut to a region, or to points.
        truth: A Dataset, or a list with one for each mesh.
        by: Groups the cases, as in ``"time.season"`` or ``"out_of_distribution"``, or by a
            coordinate of the samples.
        thresholds: By variable, as in ``{"t": [273.15]}``, or for all. It adds the fair Brier score of
            reaching each, ``z_brier``. For each bin of the forecast chance it adds that chance's mean,
            ``z_chance``; how often the event came, ``z_reliability``; and the bin's share, ``z_sharpness``.
        spectra: Adds ``z_spectrum``, on a grid: the variance of the members, their mean and the truth
            at each wavenumber along longitude, or else along the last axis.
    """
    ens = scorable(ens)
    groups = None if by is None else _groups(ens, by)
    sums = summed(ens, as_dataset(truth), thresholds, spectra)
    if spectra and not all("power" in of_name for of_name in sums.values()):
        warn(
            "Spectra need a grid, with 4 or more evenly spaced points along it. There are none.",
            DataWarning,
        )
    return scores_from(sums, ens, groups)


def scorable(ens: Forecast) -> xr.Dataset:
    """The forecast, opened and with all its axes, if it has a spread to score."""
    ens = as_it_stands(ens if isinstance(ens, xr.Dataset) else open_forecast(ens))
    names = forecast_variables(ens)
    if not names or any(name in ens and ens.sizes[MEMBER] < 2 for name in names):
        raise ValueError(
            f"verify needs 2 or more members, along {MEMBER!r}, or else a mean and a spread. "
            "Forecast with more."
        )
    return ens


def summed(
    ens: xr.Dataset, truth: xr.Dataset, thresholds: Thresholds = None, spectra: bool = False
) -> dict[str, xr.Dataset]:
    """Each variable's area-weighted sums, by case, lead and level. It warns of missing values."""
    names = forecast_variables(ens)
    sums = case_sums(ens, names, truth, checked_thresholds(thresholds, names), spectra)
    for name, cases in sums.items():
        _warn_of_holes(name, cases)
    return sums


def scores_from(
    sums: dict[str, xr.Dataset], ens: xr.Dataset, groups: xr.DataArray | None = None
) -> xr.Dataset:
    """The scores of all the cases together, or of each group."""
    along = case_dims(ens)
    count = math.prod(ens.sizes[dim] for dim in along)
    result = xr.Dataset(attrs={"members": ens.sizes.get(MEMBER, 0), "cases": count})
    for name, cases in sums.items():
        cases = cases.drop_vars(along).stack(case=along, create_index=False)
        grouped = cases if groups is None else cases.groupby(groups)
        totals = grouped.sum("case", skipna=False)
        result = result.assign(_scores(name, totals, ens))
    return with_marked_leads(result, ens)


def _groups(ens: xr.Dataset, by: str) -> xr.DataArray:
    """Each case's label, along ``case``."""
    try:
        groups = ens[by]
    except (KeyError, AttributeError, TypeError):
        groups = None
    sizes = {dim: ens.sizes[dim] for dim in case_dims(ens)}
    if groups is None or not groups.dims or not set(groups.dims) <= sizes.keys():
        raise ValueError(f"Cannot group the starts by {by!r}. Use a name such as 'time.season'.")
    by_case = groups.variable.to_base_variable().set_dims(sizes).transpose(*sizes).values
    return xr.DataArray(by_case.ravel(), dims="case", name=groups.name)


def _warn_of_holes(name: str, cases: xr.Dataset) -> None:
    absent = int((cases["area"] == 0).sum())
    if absent:
        warn(
            f"The truth for {name!r} is all NaN in {absent} fields, which are left out. Check it for "
            "missing times.",
            DataWarning,
        )
    if cases["crps"].isnull().any():
        warn(
            f"The forecast of {name!r} is NaN where there is truth, so its scores are NaN. If those "
            "points are masked, mask the truth too.",
            DataWarning,
        )
    elif "covered" in cases and cases["covered"].isnull().any():
        warn(
            f"The bounds of {name!r} are NaN where there is truth, so their scores are NaN. If they "
            "no longer fit an edited forecast, drop them.",
            DataWarning,
        )


def _scores(name: str, totals: xr.Dataset, ens: xr.Dataset) -> dict[str, xr.DataArray]:
    """One variable's scores, from its sums over the cases. `formulas` has the scoring rules."""
    if "brier" in totals:
        totals = totals.rename(threshold=f"{name}_threshold")
    mean = totals / totals["area"]
    members = ens.sizes[MEMBER] if name in ens else 0
    units = ens[name if members else f"{name}_mean"].attrs.get("units")
    scores = {}

    def add(key: str, score: xr.DataArray, unit: str | None = "1") -> None:
        attrs = {"units": unit} if unit else {}
        scores[f"{name}_{key}"] = score.drop_attrs(deep=False).assign_attrs(attrs)

    add("crps", mean["crps"], units)
    add("rmse", mean["square"] ** 0.5, units)
    add("bias", mean["error"], units)
    add("spread_skill", _spread_skill(mean["variance"], mean["square"], members))
    if members:
        add("area_spread_skill", _spread_skill(mean["area_variance"], mean["area_square"], members))
        add("rank_histogram", mean["ranks"])
        add("energy", mean["energy"], units)
    if "covered" in mean:
        add("coverage", mean["covered"])
        add("interval_score", mean["interval"], units)
    if "brier" in mean:
        add("brier", mean["brier"])
        add("sharpness", mean["issued"])
        add("chance", mean["chance"] / mean["issued"])
        add("reliability", mean["happened"] / mean["issued"])
    if "power" in mean:
        add("spectrum", totals["power"] / totals["lines"], f"({units})2" if units else None)
    return scores


def _spread_skill(variance: xr.DataArray, square: xr.DataArray, members: int) -> xr.DataArray:
    """``sqrt((M + 1) / M · mean variance / mean squared error)`` (Fortin et al. 2014).

    The factor allows for the sampling error in the mean of ``M`` members. A Gaussian has none.
    """
    factor = 1 + 1 / members if members else 1
    return (factor * variance / square) ** 0.5
