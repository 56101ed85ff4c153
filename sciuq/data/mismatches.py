"""Warns of data that a model can take, but that is unlike what it was set up for."""

from typing import Any

import xarray as xr

from sciuq.data.grid import Grid
from sciuq.data.levels import is_same_level, level_of
from sciuq.exceptions import DataWarning, warn


def warn_of_grid(grid: Grid, stated: Grid | None) -> None:
    """If it is not the adapter's; or has longitude first, as WeatherBench 2's stores do, unasked."""
    axes = [dim for dim in grid.sizes if dim in ("latitude", "longitude")]
    if stated and not stated.holds(grid):
        warn(
            f"The data's grid {grid} is not the adapter's, {stated}, so it goes to the model as it "
            "is. Interpolate it, unless the model takes any grid.",
            DataWarning,
        )
    elif axes == ["longitude", "latitude"] and not (stated and set(axes) <= stated.sizes.keys()):
        warn(
            f"The data's grid {grid} has longitude before latitude, and goes to the model so. Most "
            "models were trained the other way round. Give the adapter the grid of its training, in "
            "that axis order, as in grid={'latitude': ..., 'longitude': ...}; or pass "
            "data.transpose(..., 'latitude', 'longitude').",
            DataWarning,
        )


def warn_of_another_level(array: xr.DataArray, expected: Any) -> None:
    level = level_of(array)
    if (
        level is not None
        and isinstance(expected, int | float)
        and not is_same_level(level, expected)
    ):
        warn(
            f"{array.name!r} is at level {level:g}, but was at {expected:g} in the calibration, as "
            "the forecast will say. Select that level, or calibrate on this one.",
            DataWarning,
        )
