"""Joins the datasets of several files, by label."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data.grid import Grid
from sciuq.data.units import in_units
from sciuq.data.variables import SURFACE_GEOPOTENTIAL

_Pieces = dict[str, xr.DataArray]
"""The parts of one variable, by the file that holds each."""
_MOST_NAMED = 3
"""How many files an error names."""


def combined(parts: dict[str, xr.Dataset]) -> xr.Dataset:
    """A file on another grid is an error: joining would pad it with NaN."""
    parts = {path: part.drop_vars(bounds_in(part)) for path, part in parts.items()}
    _check_calendars(parts)
    widest = max(parts, key=lambda path: len(Grid.of(parts[path]).sizes))
    grid = Grid.of(parts[widest])
    grid = Grid(grid.sizes, grid.coords.drop_dims("level", errors="ignore"))
    pieces: dict[Hashable, _Pieces] = defaultdict(dict)
    for path, part in parts.items():
        if "time" in part.coords and "time" not in part.dims:
            part = part.expand_dims("time")
        same_size = all(part.sizes.get(dim) == size for dim, size in grid.sizes.items())
        if same_size:
            part = grid.place(part)
        if not same_size or not grid.holds(Grid.of(part)):
            raise ValueError(
                f"{path} is on the grid {Grid.of(part)}, but {widest} is on {grid}. "
                "Open them apart, and interpolate one onto the other."
            )
        for name, array in part.data_vars.items():
            pieces[name][path] = array
    _separate_surface_geopotential(pieces)
    arrays = [_join(name, of_name) for name, of_name in pieces.items()]
    if any(array.sizes.get("time", 0) > 1 for array in arrays):
        # A field downloaded for one time only, such as the land-sea mask, is static.
        arrays = [
            array.squeeze("time", drop=True) if array.sizes.get("time") == 1 else array
            for array in arrays
        ]
    merged = xr.merge(arrays, join="outer", compat="override", combine_attrs="drop_conflicts")
    return merged.drop_attrs(deep=False).assign_attrs(parts[widest].attrs)


def bounds_in(data: xr.Dataset) -> list[str]:
    """The variables that hold the edges of a coordinate's cells."""
    named = (coord.attrs.get("bounds") for coord in data.coords.values())
    return [name for name in named if name in data.variables]


def _separate_surface_geopotential(pieces: dict[Hashable, _Pieces]) -> None:
    """ERA5 calls the ground's geopotential ``z`` as well. Beside one on levels, it is renamed."""
    geopotential = pieces.get("z", {})
    at_surface = [path for path, piece in geopotential.items() if "level" not in piece.coords]
    if 0 < len(at_surface) < len(geopotential):
        pieces[SURFACE_GEOPOTENTIAL] = {
            path: geopotential.pop(path).rename(SURFACE_GEOPOTENTIAL) for path in at_surface
        }


def _check_calendars(parts: dict[str, xr.Dataset]) -> None:
    examples = {}  # a file for each calendar
    for path, part in parts.items():
        if "time" in part.coords:
            is_dated = part.time.dtype.kind in "MO"
            examples[part.time.dt.calendar if is_dated else "plain numbers"] = path
    if len(examples) > 1:
        facts = ", and ".join(f"{path} has {calendar}" for calendar, path in examples.items())
        raise ValueError(
            f"The calendars differ: {facts}. Open them apart, and use xarray's convert_calendar."
        )


def _join(name: Hashable, pieces: _Pieces) -> xr.DataArray:
    """One variable's pieces, end to end in time, then stacked by level."""
    first = next(iter(pieces.values()))
    level_sets = {str(np.asarray(piece.coords.get("level"))) for piece in pieces.values()}
    by_levels: dict[tuple[Any, ...], _Pieces] = defaultdict(dict)
    for path, piece in pieces.items():
        if "level" in piece.coords and "level" not in piece.dims:
            if len(level_sets) > 1:
                piece = piece.expand_dims("level")
            else:  # The variable has one level in all. An attribute cannot clash with others' axes.
                piece = piece.drop_vars("level").assign_attrs(level=piece.level.item())
        if by_levels and set(piece.dims) - {"level"} != set(first.dims) - {"level"}:
            raise _clash(name, pieces, "with different dimensions")
        levels = tuple(sorted(piece.indexes.get("level", ())))
        by_levels[levels][path] = in_units(piece, first.attrs.get("units"))
    if len(by_levels) > 1 and () in by_levels:
        raise _clash(name, pieces, "with levels in some and none in others")
    runs = [_along_time(name, run) for run in by_levels.values()]
    if len(runs) == 1:
        return runs[0]
    joined = xr.concat(runs, "level", join="outer", coords="minimal", compat="override")
    if joined.indexes["level"].has_duplicates:
        raise _clash(name, pieces, "on sets of levels that overlap but differ")
    return joined.sortby("level")


def _along_time(name: Hashable, pieces: _Pieces) -> xr.DataArray:
    """Pieces on the same levels, end to end. Without times, they must all be the same."""
    arrays = list(pieces.values())
    first, *rest = arrays
    if "time" not in first.dims and not all(first.equals(other) for other in rest):
        raise _clash(name, pieces, "with other values, and no time to tell them apart")
    if not rest or "time" not in first.dims:
        return first
    joined = xr.concat(arrays, "time", join="outer", coords="minimal", compat="override")
    times = joined.indexes["time"]
    if times.has_duplicates:
        time = times[times.duplicated()][0]
        holders = {path: piece for path, piece in pieces.items() if time in piece.indexes["time"]}
        raise _clash(name, holders, f"for the same time, {time}")
    return joined if times.is_monotonic_increasing else joined.sortby("time")


def _clash(name: Hashable, pieces: Iterable[str], how: str) -> ValueError:
    return ValueError(
        f"{name!r} is in {' and '.join(list(pieces)[:_MOST_NAMED])} {how}. Leave one out, or open them "
        "apart and rename or trim one."
    )
