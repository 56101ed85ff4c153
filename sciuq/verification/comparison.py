"""One forecast's CRPS over another's, with the uncertainty of so few cases."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import FEWEST_CASES, Data, Grid, as_dataset, conversion, levels_in_hectopascals
from sciuq.store import LEAD, QUANTILE, SUMMARIES, forecast_variables
from sciuq.verification.align import case_dims, mean_of, with_marked_leads
from sciuq.verification.labels import at_level_of, check_same_place
from sciuq.verification.scores import Forecast, scorable, summed
from sciuq.verification.stated import without_chances
from sciuq.verification.stations import at_truths_stations
from sciuq.verification.totals import check_same_period

CONFIDENCE = 0.95
_LEVEL_DECIMALS = 6  # so that 85,000 Pa is exactly 850 hPa
_RESAMPLES = 1000  # of the bootstrap
_FEWEST_BLOCKS = 4  # that give an interval
_LEADS_IN_BLOCK = 3  # A block spans so many times the longest lead.


def compare(
    ens: Forecast, other: Forecast, truth: Data, *, block: int | None = None, seed: int = 0
) -> xr.Dataset:
    """``z_crps_ratio`` by lead and level: the CRPS of ``ens`` over that of ``other``. Below 1 is better.

    ``z_crps_ratio_lower`` and ``z_crps_ratio_upper`` are its 95% interval, from a circular block
    bootstrap of the cases, which are drawn alike for both. They are NaN with fewer than four blocks.

    Args:
        other: It must hold the same variables, cases, leads and points, and may hold more cases and leads.
        block: How many consecutive starts go together. Left out, those in three times the longest
            lead, and at least the cube root of their number. Samples go one by one.
    """
    if block is not None and not (isinstance(block, int | np.integer) and block > 0):
        raise ValueError(f"block counts starts: 1 or more, not {block!r}.")
    truth = as_dataset(truth)
    ens = at_truths_stations(scorable(ens), truth)
    ours = summed(without_chances(ens), truth)
    other = like(ens, other, truth)
    theirs = summed(other, truth)
    return with_marked_leads(ratios(ours, theirs, block, seed), ens, other)


def like(ens: xr.Dataset, other: Forecast, truth: xr.Dataset) -> xr.Dataset:
    """The other forecast's part that ``ens`` has too, for its CRPS."""
    other = at_truths_stations(without_chances(scorable(other)), truth)
    names = forecast_variables(ens)
    other = _at_levels_of(ens, other)
    dims = [dim for dim in (*case_dims(ens), LEAD, "level") if dim in ens.indexes]
    for dim in dims:
        if dim not in other.indexes or len(ens.indexes[dim].difference(other.indexes[dim])):
            raise ValueError(f"The other forecast lacks some of {dim!r}. Select what both have.")
    for name in names:
        _check_comparable(mean_of(ens, name), mean_of(other, name))
    for name in set(forecast_variables(other)) - set(names):
        other = other.drop_vars([name, f"{name}_mean"], errors="ignore")
    return other.sel({dim: ens.indexes[dim] for dim in dims})


def _at_levels_of(ens: xr.Dataset, other: xr.Dataset) -> xr.Dataset:
    """The other forecast, with its levels in the units of ``ens``, or at the one level of that."""
    if "level" not in other.indexes:
        return other
    if "level" in ens.indexes:
        units = [forecast.level.attrs.get("units", "") for forecast in (other, ens)]
        if not all(units) or units[0] == units[1]:
            return other
        factor, _ = conversion(*units) or (1, 0)
        return other.assign_coords(level=(other.level.values * factor).round(_LEVEL_DECIMALS))
    other = other.assign_coords(level=levels_in_hectopascals(other.level).variable)
    selected = {}
    for name in forecast_variables(ens):
        theirs = mean_of(other, name)
        level = at_level_of(mean_of(ens, name), theirs).coords.get("level")
        if "level" not in theirs.dims or (level is None and theirs.sizes["level"] == 1):
            continue
        if level is None or level.item() not in other.indexes["level"]:
            raise ValueError(
                f"The other forecast of {name!r} is at the levels {other.level.values.tolist()}, "
                "which do not name this one's. Select the same level from both."
            )
        for key in (name, *(f"{name}_{kind}" for kind in (*SUMMARIES, QUANTILE))):
            if key in other:
                array = other[key].sel(level=level.item(), drop=True)
                selected[key] = array.assign_attrs(level=level.item())
    return other.assign(selected)


def _check_comparable(ours: xr.DataArray, theirs: xr.DataArray) -> None:
    """Both must be at one level, on one grid, over one period and in one unit."""
    check_same_period(ours, theirs)
    grid = Grid.of(ours.to_dataset())
    same_size = all(theirs.sizes.get(dim) == size for dim, size in grid.sizes.items())
    if not (same_size and grid.holds(Grid.of(grid.place(theirs.to_dataset())))):
        raise ValueError(
            f"The other forecast of {ours.name!r} is not on {grid}. Select what both have."
        )
    check_same_place(ours, theirs, "the other")
    units = [ours.attrs.get("units", ""), theirs.attrs.get("units", "")]
    if all(units) and units[0] != units[1] and conversion(*units) != (1, 0):
        raise ValueError(f"The two forecasts of {ours.name!r} are in {units}. Convert one.")


def ratios(
    ours: dict[str, xr.Dataset],
    theirs: dict[str, xr.Dataset],
    block: int | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """``Σ CRPS / Σ CRPS'`` over the cases, with its interval, from two forecasts' sums."""
    result = xr.Dataset(attrs={"confidence": CONFIDENCE})
    for name, sums in ours.items():
        # Separate runs are independent, so they are resampled if there are enough of them.
        by_sample = "time" not in sums.dims or sums.sizes.get("sample", 0) >= FEWEST_CASES
        dim = "sample" if by_sample else "time"
        our_crps = _crps_along(dim, sums)
        their_crps = _crps_along(dim, theirs[name])
        if block:
            length = block
        elif by_sample:
            length = 1
        else:
            length = _block_length(our_crps.indexes[dim], our_crps.indexes[LEAD])
        lower, upper = _interval(our_crps, their_crps, dim, length, seed)
        ratio = our_crps.sum(dim, skipna=False) / their_crps.sum(dim, skipna=False)
        result[f"{name}_crps_ratio"] = ratio
        result[f"{name}_crps_ratio_lower"] = lower
        result[f"{name}_crps_ratio_upper"] = upper
        result.attrs["block"] = length
    return result


def _crps_along(dim: str, sums: xr.Dataset) -> xr.DataArray:
    """In order along one axis of the cases, and summed over any other."""
    others = [other for other in case_dims(sums) if other != dim]
    return sums["crps"].sum(others, skipna=False).sortby(dim)


def _interval(
    ours: xr.DataArray, theirs: xr.DataArray, dim: str, block: int, seed: int
) -> xr.DataArray:
    """The two ends of the ratio's percentile interval. Both forecasts get the same resamples."""
    count = ours.sizes[dim]
    weights = xr.DataArray(_resample_counts(count, block, seed), dims=("draw", dim))
    resampled = xr.dot(weights, ours) / xr.dot(weights, theirs)
    ends = resampled.quantile([(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], "draw", skipna=False)
    return ends.drop_vars("quantile").where(count >= _FEWEST_BLOCKS * block)


def _block_length(starts: pd.Index, leads: pd.Index) -> int:
    """In starts: enough to span forecasts that overlap, and at least the cube root of their number."""
    if len(starts) < 2:
        return 1
    spacing = pd.Index(np.diff(starts.values)).to_series().median()
    overlapping = math.ceil(_LEADS_IN_BLOCK * leads.max() / spacing)
    cube_root = math.ceil(len(starts) ** (1 / 3))
    return max(cube_root, overlapping)


def _resample_counts(count: int, block: int, seed: int) -> np.ndarray:
    """``(draw, case)``: how often the circular block bootstrap draws each case.

    A block starts at any case, and wraps round from the last to the first (Politis and Romano 1992).
    """
    blocks = math.ceil(count / block)
    firsts = np.random.default_rng(seed).integers(count, size=(_RESAMPLES, blocks, 1))
    in_blocks = (firsts + np.arange(min(block, count))) % count
    resamples = in_blocks.reshape(_RESAMPLES, -1)[:, :count]
    return np.stack([np.bincount(cases, minlength=count) for cases in resamples]).astype(float)
