"""One forecast's CRPS over another's, with the uncertainty of so few cases."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import FEWEST_CASES, Data, Grid, as_dataset, conversion
from sciuq.store import LEAD, forecast_variables
from sciuq.verification.align import case_dims, mean_of
from sciuq.verification.scores import Forecast, scorable, summed

CONFIDENCE = 0.95
_RESAMPLES, _FEWEST_BLOCKS = 1000, 4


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
    ens, truth = scorable(ens), as_dataset(truth)
    return ratios(summed(ens, truth), summed(like(ens, other), truth), block, seed)


def like(ens: xr.Dataset, other: Forecast) -> xr.Dataset:
    """The other forecast's part that ``ens`` has too."""
    other, names = scorable(other), forecast_variables(ens)
    dims = [dim for dim in (*case_dims(ens), LEAD, "level") if dim in ens.indexes]
    for dim in dims:
        if dim not in other.indexes or len(ens.indexes[dim].difference(other.indexes[dim])):
            raise ValueError(f"The other forecast lacks some of {dim!r}. Select what both have.")
    for ours, theirs in ((mean_of(ens, name), mean_of(other, name)) for name in names):
        grid, units = Grid.of(ours.to_dataset()), [x.attrs.get("units", "") for x in (ours, theirs)]
        same_size = all(theirs.sizes.get(dim) == size for dim, size in grid.sizes.items())
        if not (same_size and grid.holds(Grid.of(grid.place(theirs.to_dataset())))):
            raise ValueError(
                f"The other forecast of {ours.name!r} is not on {grid}. Select what both have."
            )
        if all(units) and units[0] != units[1] and conversion(*units) != (1, 0):
            raise ValueError(f"The two forecasts of {ours.name!r} are in {units}. Convert one.")
    unwanted = set(forecast_variables(other)) - set(names)
    other = other.drop_vars(
        [x for name in unwanted for x in (name, f"{name}_mean")], errors="ignore"
    )
    return other.sel({dim: ens.indexes[dim] for dim in dims})


def ratios(
    ours: dict[str, xr.Dataset],
    theirs: dict[str, xr.Dataset],
    block: int | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """From two forecasts' sums."""
    result = xr.Dataset(attrs={"confidence": CONFIDENCE})
    for name, sums in ours.items():
        many_runs = "time" not in sums.dims or sums.sizes.get("sample", 0) >= FEWEST_CASES
        dim = "sample" if many_runs else "time"
        first, second = (
            x["crps"].sum([d for d in case_dims(x) if d != dim], skipna=False).sortby(dim)
            for x in (sums, theirs[name])
        )
        length = block or (1 if many_runs else _block(first.indexes[dim], first.indexes[LEAD]))
        weights = xr.DataArray(_draws(first.sizes[dim], length, seed), dims=("draw", dim))
        drawn = xr.dot(weights, first) / xr.dot(weights, second)
        sides = drawn.quantile([(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], "draw", skipna=False)
        sides = sides.drop_vars("quantile").where(first.sizes[dim] >= _FEWEST_BLOCKS * length)
        result[f"{name}_crps_ratio"] = first.sum(dim, skipna=False) / second.sum(dim, skipna=False)
        result[f"{name}_crps_ratio_lower"], result[f"{name}_crps_ratio_upper"] = sides
        result.attrs["block"] = length
    return result


def _block(starts: pd.Index, leads: pd.Index) -> int:
    if len(starts) < 2:
        return 1
    spacing = pd.Index(np.diff(starts.values)).to_series().median()
    return max(math.ceil(len(starts) ** (1 / 3)), math.ceil(3 * leads.max() / spacing))


def _draws(count: int, block: int, seed: int) -> np.ndarray:
    """``(draw, case)``: how often each is drawn."""
    firsts = np.random.default_rng(seed).integers(
        count, size=(_RESAMPLES, math.ceil(count / block), 1)
    )
    rows = (firsts + np.arange(min(block, count))).reshape(_RESAMPLES, -1)[:, :count] % count
    return np.stack([np.bincount(row, minlength=count) for row in rows]).astype(float)
