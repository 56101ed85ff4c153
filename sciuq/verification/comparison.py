"""One forecast's CRPS over another's, with the uncertainty of so few cases."""

from functools import partial

import numpy as np
import xarray as xr

from sciuq.data import (
    Data,
    Grid,
    Source,
    conversion,
    is_component,
    levels_in_hectopascals,
    opened_data,
)
from sciuq.store import LEAD, QUANTILE, SUMMARIES, forecast_variables
from sciuq.verification.align import case_dims, mean_of, with_marked_leads
from sciuq.verification.bootstrap import ratios
from sciuq.verification.groups import By, Groups, for_each_group
from sciuq.verification.labels import at_level_of, check_same_place
from sciuq.verification.scores import Forecast, scorable, summed
from sciuq.verification.stated import without_chances
from sciuq.verification.stations import at_truths_stations
from sciuq.verification.sums import Wanted
from sciuq.verification.totals import check_same_period

_LEVEL_DECIMALS = 6  # so that 85,000 Pa is exactly 850 hPa


def compare(
    ens: Forecast,
    other: Forecast,
    truth: Data | Source,
    *,
    by: By = None,
    block: int | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """``z_crps_ratio`` by lead and level: the CRPS of ``ens`` over that of ``other``. Below 1 is better.

    ``z_crps_ratio_lower`` and ``z_crps_ratio_upper`` are its 95% interval, from a circular block
    bootstrap of the cases, which are drawn alike for both. They are NaN with fewer than four blocks.

    Args:
        ens: A forecast, as in `verify`.
        other: It must hold the same variables, cases, leads and points, and may hold more cases and leads.
        truth: As in `verify`.
        by: Groups the cases or the points, as in `verify`.
        block: How many consecutive starts go together. Left out, those in three times the longest
            lead, and at least the cube root of their number. Samples go one by one.
        seed: That of the bootstrap.

    Returns:
        The ratio and its interval, for each variable.
    """
    if block is not None and not (isinstance(block, int | np.integer) and block > 0):
        raise ValueError(f"block counts starts: 1 or more, not {block!r}.")
    truth = opened_data(truth)
    ens = at_truths_stations(scorable(ens), truth)
    groups = Groups.of(ens, by)
    other = like(ens, other, truth)
    ours, theirs = (
        summed(forecast, truth, Wanted(regions=groups.regions(forecast)))
        for forecast in (without_chances(ens), other)
    )
    compared = for_each_group(partial(ratios, block=block, seed=seed), groups.cases, ours, theirs)
    return groups.named(with_marked_leads(compared, ens, other))


def like(ens: xr.Dataset, other: Forecast, truth: xr.Dataset) -> xr.Dataset:
    """The other forecast's part that ``ens`` has too, for its CRPS."""
    other = at_truths_stations(without_chances(scorable(other)), truth)
    names = forecast_variables(ens)
    other = _at_levels_of(ens, other)
    components = [str(dim) for dim in ens.dims if is_component(dim)]
    dims = [dim for dim in (*case_dims(ens), LEAD, "level", *components) if dim in ens.indexes]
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
