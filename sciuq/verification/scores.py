"""Scores of an ensemble."""

import math
import os
import warnings
from typing import TypeAlias

import xarray as xr

from sciuq.data import Data, as_dataset
from sciuq.store import MEMBER, forecast_variables, open_forecast
from sciuq.verification.align import case_dims, with_all_axes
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
        warnings.warn(
            "Spectra need a grid, with 4 points or more along it. There are none.", stacklevel=2
        )
    return scores_from(sums, ens, groups)


def scorable(ens: Forecast) -> xr.Dataset:
    ens = with_all_axes(ens if isinstance(ens, xr.Dataset) else open_forecast(ens))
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
    names = forecast_variables(ens)
    sums = case_sums(ens, names, truth, checked_thresholds(thresholds, names), spectra)
    for name, cases in sums.items():
        _warn_of_holes(name, cases)
    return sums


def scores_from(
    sums: dict[str, xr.Dataset], ens: xr.Dataset, groups: xr.DataArray | None = None
) -> xr.Dataset:
    along = case_dims(ens)
    count = math.prod(ens.sizes[dim] for dim in along)
    result = xr.Dataset(attrs={"members": ens.sizes.get(MEMBER, 0), "cases": count})
    for name, cases in sums.items():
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


def _warn_of_holes(name: str, cases: xr.Dataset) -> None:
    if absent := int((cases["area"] == 0).sum()):
        warnings.warn(
            f"The truth for {name!r} is all NaN in {absent} fields, which are left out. Check it for "
            "missing times.",
            stacklevel=4,
        )
    if any(cases[key].isnull().any() for key in ("crps", "covered") if key in cases):
        warnings.warn(
            f"The forecast of {name!r} is NaN where there is truth, so its scores are NaN. If those "
            "points are masked, mask the truth too.",
            stacklevel=4,
        )


def _scores(name: str, totals: xr.Dataset, ens: xr.Dataset) -> dict[str, xr.DataArray]:
    totals = totals.rename({"threshold": f"{name}_threshold"} if "brier" in totals else {})
    mean, count = totals / totals["area"], ens.sizes[MEMBER] if name in ens else 0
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
        scores |= {"area_spread_skill": (of_area, "1"), "rank_histogram": (mean["ranks"], "1")}
        scores["energy"] = mean["energy"], units
    if "covered" in mean:
        scores |= {"coverage": (mean["covered"], "1"), "interval_score": (mean["interval"], units)}
    if "brier" in mean:
        scores |= {"brier": (mean["brier"], "1"), "sharpness": (mean["issued"], "1")}
        scores["chance"] = mean["chance"] / mean["issued"], "1"
        scores["reliability"] = mean["happened"] / mean["issued"], "1"
    if "power" in mean:
        scores["spectrum"] = totals["power"] / totals["lines"], units and f"({units})2"
    return {
        f"{name}_{key}": score.drop_attrs(deep=False).assign_attrs({"units": unit} if unit else {})
        for key, (score, unit) in scores.items()
    }
