"""Where the truth falls among the members, the bounds and the quantiles, with ties shared out.

These sums are kept twice: over all the points, and over those that are not fixed. `counted` chooses.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from sciuq.stats import masked_like
from sciuq.verification.batch import Batch
from sciuq.verification.formulas import rank_counts

POINTS = ("all", "not fixed")
SIDES = ("below", "tied", "above", "split")
"""The truth, against a bound or a quantile. The last is what is below, plus its part of the ties."""
_FEWEST_TIES = 0.01
"""The share of the points at which the truth must equal a forecast value, to show a mass there."""


def calibration_sums(batch: Batch, weights: np.ndarray) -> dict[str, np.ndarray]:
    """The area, ``(case,)``; the ranks; and ``(case, side, level)`` for the bounds and quantiles."""
    scoring = batch.scoring
    sums = {"counted": weights.sum(-1)}
    if scoring.members:
        sums["ranks"] = rank_counts(batch.forecast, batch.truth, weights, batch.tie("forecast"))
    if scoring.tails:
        sums["bounds"] = _side_sums(batch, "bounds", scoring.tails, weights)
    if scoring.levels:
        sums["quantiles"] = _side_sums(batch, "quantiles", scoring.levels, weights)
    return sums


def _side_sums(
    batch: Batch, name: str, levels: tuple[float, ...], weights: np.ndarray
) -> np.ndarray:
    """``(case, side, level)``, for the quantiles of that name.

    A truth ``y`` that equals the quantile at ``τ`` counts as below it by the part
    ``(τ − F(y−)) / (F(y) − F(y−))``: the non-randomised PIT (Czado, Gneiting and Held 2009).
    Cutting each part off at 0 and 1 would turn the noise of an estimated ``F`` into a bias.
    """
    values = getattr(batch, name)
    below, tied, above = _sides(batch, name)
    split = below.astype(float)
    if tied.any():
        start, end = _pit_by_members(batch) if batch.scoring.members else _pit_by_quantiles(batch)
        mass = np.where(end > start, end - start, 1)
        part = (np.array(levels)[:, None] - start[:, None]) / mass[:, None]
        split += tied * part
    sums = [batch.total(side, weights) for side in (below, tied, above, split)]
    return np.asarray(masked_like(np.stack(sums, 1), batch.total(values)[:, None]))


def _sides(batch: Batch, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether the truth is below each of an array's values, equal to it, or above it."""
    excess = batch.truth[:, None] - getattr(batch, name)
    tie = batch.tie(name)[:, None]
    return excess < -tie, np.abs(excess) <= tie, excess > tie


def _pit_by_members(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """``F(y−)`` and ``F(y)``, from the members and the truth together.

    With the truth counted in, the mean of one over the estimated mass ``m`` is
    ``(1 − (1 − m)ᴹ⁺¹) / m``, which is all but unbiased.
    """
    _, tied, above = _sides(batch, "forecast")
    size = batch.scoring.members + 1
    start = above.sum(1) / size
    return start, start + (tied.sum(1) + 1) / size


def _pit_by_quantiles(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """``F(y−)`` and ``F(y)``: halfway from the levels that the truth ties with to the next ones.

    A mass at the lowest quantile starts from 0, unless the mean shows that there are lower values.
    The same holds at the other end.
    """
    scoring = batch.scoring
    stated = {"quantiles": scoring.levels, "bounds": () if scoring.simultaneous else scoring.tails}
    lower_values = np.zeros(batch.truth.shape, int)
    tied_values = np.zeros(batch.truth.shape, int)
    for name in stated:
        if stated[name]:
            _, tied, above = _sides(batch, name)
            lower_values += above.sum(1)
            tied_values += tied.sum(1)
    levels = np.sort([0, *stated["quantiles"], *stated["bounds"], 1])
    halfway = (levels[:-1] + levels[1:]) / 2
    up_to = lower_values + tied_values

    mean_excess = batch.forecast[:, 0] - batch.truth
    tie = batch.tie("forecast")
    is_least = (lower_values == 0) & (mean_excess >= -tie)
    is_greatest = (up_to == len(halfway) - 1) & (mean_excess <= tie)
    return np.where(is_least, 0, halfway[lower_values]), np.where(is_greatest, 1, halfway[up_to])


def has_mass(totals: xr.Dataset) -> xr.DataArray:
    """Whether the truth equals a value of an uncertain forecast more often than by accident."""
    return totals["on_a_mass"] > _FEWEST_TIES * totals["uncertain"]


def counted(totals: xr.Dataset, along: Sequence[str] = ()) -> xr.Dataset:
    """The sums along ``points``, over those that count.

    A fixed point says nothing of calibration, so it is left out. But a dry day on which every member
    is dry looks the same, and to leave those out while the wrong ones stay in would be a bias. So
    all points count where the variable has a mass and its certain forecasts are sometimes wrong.
    They also count if the forecast is certain everywhere.

    Args:
        along: The dimensions of the cases, if these sums are not yet over them. All choose alike.
    """
    names = [name for name, sums in totals.items() if "points" in sums.dims]
    everything, not_fixed = (totals[names].sel(points=points, drop=True) for points in POINTS)
    overall = totals[["on_a_mass", "uncertain", "certain_and_wrong"]].sum(along, skipna=False)
    errs_when_certain = overall["certain_and_wrong"] > 0
    counts_all = (has_mass(overall) & errs_when_certain) | (overall["uncertain"] == 0)
    return everything.where(counts_all, not_fixed)
