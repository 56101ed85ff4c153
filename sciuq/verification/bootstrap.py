"""The ratio of two forecasts' CRPS, and its interval from a block bootstrap of the cases."""

import math
from functools import lru_cache

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import FEWEST_CASES
from sciuq.store import LEAD
from sciuq.verification.align import case_dims

CONFIDENCE = 0.95
_RESAMPLES = 1000  # of the bootstrap
FEWEST_BLOCKS = 4  # that give an interval
_LEADS_IN_BLOCK = 3  # A block spans so many times the longest lead.


def ratios(
    ours: dict[str, xr.Dataset],
    theirs: dict[str, xr.Dataset],
    block: int | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """``Σ CRPS / Σ CRPS'`` over the cases, with its interval, from two forecasts' sums."""
    result = xr.Dataset(attrs={"confidence": CONFIDENCE})
    for name, sums in ours.items():
        dim = independent_dim(sums)
        our_crps = _crps_along(dim, sums)
        their_crps = _crps_along(dim, theirs[name])
        if block:
            length = block
        elif dim == "sample":
            length = 1
        else:
            length = block_length(our_crps.indexes[dim], our_crps.indexes[LEAD])
        lower, upper = _interval(our_crps, their_crps, dim, length, seed)
        ratio = our_crps.sum(dim, skipna=False) / their_crps.sum(dim, skipna=False)
        result[f"{name}_crps_ratio"] = ratio
        result[f"{name}_crps_ratio_lower"] = lower
        result[f"{name}_crps_ratio_upper"] = upper
        result.attrs["block"] = length
    return result


def independent_dim(sums: xr.Dataset) -> str:
    """Separate runs are independent, so they are resampled if there are enough of them."""
    by_sample = "time" not in sums.dims or sums.sizes.get("sample", 0) >= FEWEST_CASES
    return "sample" if by_sample else "time"


def ratios_by_lead(ours: dict[str, xr.Dataset], theirs: dict[str, xr.Dataset]) -> xr.Dataset:
    """`ratios`, with blocks that suit each lead, so that no interval depends on the later leads."""
    count = next(iter(ours.values())).sizes.get(LEAD)
    if not count:
        return ratios(ours, theirs)
    by_lead = []
    for position in range(count):
        our_part, their_part = (
            {name: cases[["crps"]].isel({LEAD: [position]}) for name, cases in sums.items()}
            for sums in (ours, theirs)
        )
        by_lead.append(ratios(our_part, their_part))
    return xr.concat(by_lead, LEAD, combine_attrs="drop_conflicts")


def _crps_along(dim: str, sums: xr.Dataset) -> xr.DataArray:
    """In order along one axis of the cases, and summed over any other."""
    others = [other for other in case_dims(sums) if other != dim]
    crps = sums["crps"].sum(others, skipna=False)
    return crps if crps.get_index(dim).is_monotonic_increasing else crps.sortby(dim)


def _interval(
    ours: xr.DataArray, theirs: xr.DataArray, dim: str, block: int, seed: int
) -> list[xr.DataArray]:
    """The two ends of the ratio's percentile interval. Both forecasts get the same resamples."""
    count = ours.sizes[dim]
    draws = _resample_counts(count, block, seed)
    ours, theirs = xr.align(ours.transpose(dim, ...), theirs, copy=False)
    theirs = theirs.transpose(*ours.dims)
    with np.errstate(invalid="ignore", divide="ignore"):
        resampled = np.tensordot(draws, ours.values, 1) / np.tensordot(draws, theirs.values, 1)
    resampled[~np.isfinite(resampled)] = np.nan  # Persistence is exact at the lead 0.
    ends = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    if count < FEWEST_BLOCKS * block:
        ends[:] = np.nan
    like = ours.isel({dim: 0}, drop=True)
    return [like.copy(data=end) for end in ends]


def block_length(starts: pd.Index, leads: pd.Index, spanned: int = _LEADS_IN_BLOCK) -> int:
    """In starts: enough to span forecasts that overlap, and at least the cube root of their number."""
    if len(starts) < 2:
        return 1
    spacing = pd.Index(np.diff(starts.values)).to_series().median()
    overlapping = math.ceil(spanned * leads.max() / spacing)
    cube_root = math.ceil(len(starts) ** (1 / 3))
    return max(cube_root, overlapping)


@lru_cache(1)  # Each variable asks for the same draws.
def _resample_counts(count: int, block: int, seed: int) -> np.ndarray:
    """``(draw, case)``: how often the circular block bootstrap draws each case.

    A block starts at any case, and wraps round from the last to the first (Politis and Romano 1992).
    """
    blocks = math.ceil(count / block)
    firsts = np.random.default_rng(seed).integers(count, size=(_RESAMPLES, blocks, 1))
    in_blocks = (firsts + np.arange(min(block, count))) % count
    resamples = in_blocks.reshape(_RESAMPLES, -1)[:, :count]
    cells = resamples + count * np.arange(_RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(float)
