"""Joins the datasets of several files, by label."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data.grid import Grid
from sciuq.data.units import in_units
from sciuq.data.variables import SURFACE_GEOPOTENTIAL


def combined(parts: dict[str, xr.Dataset]) -> xr.Dataset:
    """A file on another grid is an error: joining would pad it with NaN."""
    parts = {path: part.drop_vars(bounds_in(part)) for path, part in parts.items()}
    _check_calendars(parts)
    widest = max(parts, key=lambda path: len(Grid.of(parts[path]).sizes))
    grid = Grid.of(parts[widest])
    grid = Grid(grid.sizes, grid.coords.drop_dims("level", errors="ignore"))
    pieces: dict[Hashable, dict[str, xr.DataArray]] = defaultdict(dict)
    for path, part in parts.items():
        if "time" in part.coords and "time" not in part.dims:
            part = part.expand_dims("time")
        same_size = all(part.sizes.get(dim) == size for dim, size in grid.sizes.items())
        if not same_size or not grid.holds(Grid.of(part := grid.place(part))):
            raise ValueError(
                f"{path} is on the grid {Grid.of(part)}, but {widest} is on {grid}. "
                "Open them apart, and interpolate one onto the other."
            )
        for name, array in part.data_vars.items():
            pieces[name][path] = array
    flat = {path: z for path, z in pieces.get("z", {}).items() if "level" not in z.coords}
    if 0 < len(flat) < len(pieces.get("z", {})):  # ERA5 calls the ground's geopotential z as well.
        pieces[SURFACE_GEOPOTENTIAL] = {
            p: pieces["z"].pop(p).rename(SURFACE_GEOPOTENTIAL) for p in flat
        }
    arrays = [_join(name, of_name) for name, of_name in pieces.items()]
    if any(array.sizes.get("time", 0) > 1 for array in arrays):
        # A field downloaded for one time only, such as the land-sea mask, is static.
        arrays = [a.squeeze("time", drop=True) if a.sizes.get("time") == 1 else a for a in arrays]
    merged = xr.merge(arrays, join="outer", compat="override", combine_attrs="drop_conflicts")
    return merged.drop_attrs(deep=False).assign_attrs(parts[widest].attrs)


def bounds_in(data: xr.Dataset) -> list[str]:
    named = (coord.attrs.get("bounds") for coord in data.coords.values())
    return [name for name in named if name in data.variables]


def _check_calendars(parts: dict[str, xr.Dataset]) -> None:
    timed = {path: part.time for path, part in parts.items() if "time" in part.coords}
    kinds = {
        t.dt.calendar if t.dtype.kind in "MO" else "plain numbers": p for p, t in timed.items()
    }
    if len(kinds) > 1:
        raise ValueError(
            f"The calendars differ: {', and '.join(f'{p} has {kind}' for kind, p in kinds.items())}. "
            "Open them apart, and use xarray's convert_calendar."
        )


def _join(name: Hashable, pieces: dict[str, xr.DataArray]) -> xr.DataArray:
    """One variable's pieces, end to end in time, then stacked by level."""
    first = next(iter(pieces.values()))
    levels_differ = len({str(np.asarray(p.coords.get("level"))) for p in pieces.values()}) > 1
    by_levels: dict[tuple[Any, ...], dict[str, xr.DataArray]] = defaultdict(dict)
    for path, piece in pieces.items():
        if "level" in piece.coords and "level" not in piece.dims:
            noted = piece.drop_vars("level").assign_attrs(level=piece.level.item())
            piece = piece.expand_dims("level") if levels_differ else noted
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


def _along_time(name: Hashable, pieces: dict[str, xr.DataArray]) -> xr.DataArray:
    first, *rest = arrays = list(pieces.values())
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
        f"{name!r} is in {' and '.join(list(pieces)[:3])} {how}. Leave one out, or open them "
        "apart and rename or trim one."
    )
