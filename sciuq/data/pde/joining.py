"""Joins the runs of several files along ``sample``."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data.grid import Grid, is_space
from sciuq.data.meshes import stacked
from sciuq.data.pde.runs import TRUE_TIME, with_times
from sciuq.data.topology import CELL, POINT, VERTEX
from sciuq.exceptions import DataWarning, warn

_SPLITS = ("train", "valid", "test")
"""The Well has files of the same names in these folders, so the folder is always part of a label."""


def in_natural_order(paths: Iterable[str]) -> list[str]:
    """With numbers by their values: ``case2`` comes before ``case10``."""

    def key(path: str) -> tuple[list[Any], str]:
        parts = re.split(r"(\d+(?:\.\d+)?)", path)
        return [float(part) if place % 2 else part for place, part in enumerate(parts)], path

    return sorted(paths, key=key)


def joined(parts: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """A sample is labelled by its file's name and, if that has several, by its label there."""
    parts = {path: parts[path] for path in in_natural_order(parts)}
    (first_path, first), *others = parts.items()
    is_mesh = POINT in first.dims and "x" in first.coords
    if not others and ("sample" in first.dims or not is_mesh):
        return first
    for path, part in others:
        _check_alike(first_path, first, path, part)
    names = _names(parts)
    parts = {path: _labelled(part, names[path]) for path, part in parts.items()}
    times = None
    if "time" in first.dims:
        parts, times = _without_times(parts)

    grid = _grid(first)
    moved = [path for path, part in parts.items() if not grid.holds(_grid(part))]
    if not moved:
        shared = grid.coords.coords
        data = xr.concat(
            [part.assign_coords(shared) for part in parts.values()],
            "sample",
            data_vars="all",
            coords="minimal",
            compat="override",
            join="exact",
            combine_attrs="drop_conflicts",
        )
    elif grid.sizes.keys() <= {POINT, CELL, VERTEX}:
        data = stacked(list(parts.values()))
    else:
        raise ValueError(
            f"{moved[0]} is on the grid {_grid(parts[moved[0]])}, but {first_path} is on {grid}. "
            "Open them apart."
        )
    return data if times is None else with_times(data, times, f"{first_path} and the other files")


def _check_alike(first_path: str, first: xr.Dataset, path: str, part: xr.Dataset) -> None:
    def forms(data: xr.Dataset) -> set[tuple[Any, ...]]:
        own = (POINT, CELL, VERTEX, "sample", "time")
        return {
            (name, *((x, None if x in own or is_space(x) else n) for x, n in array.sizes.items()))
            for name, array in data.drop_vars(TRUE_TIME, errors="ignore").variables.items()
        }

    if odd := sorted({str(name) for name, *_ in forms(first) ^ forms(part)}):
        raise ValueError(
            f"{first_path} and {path} cannot be joined along 'sample': {odd} are in only one of "
            "them, or have other axes there. Leave one out, or open them apart."
        )


def _names(paths: Iterable[str]) -> dict[str, str]:
    """Each file's name, with as many of its folders as tell it from the others."""
    bare = {
        path: Path(path) if Path(path).is_dir() else Path(path).with_suffix("") for path in paths
    }
    counts = Counter(bare.values())
    parts = {path: (x if counts[x] == 1 else Path(path)).parts for path, x in bare.items()}
    depths = {path: 2 if Path(path).parent.name in _SPLITS else 1 for path in bare}
    while True:
        names = {path: "/".join(parts[path][-depths[path] :]) for path in bare}
        uses = Counter(names.values())
        if len(uses) == len(names):
            return names
        depths = {path: depth + (uses[names[path]] > 1) for path, depth in depths.items()}


def _labelled(part: xr.Dataset, name: str) -> xr.Dataset:
    if "sample" not in part.dims:
        return part.expand_dims(sample=np.array([name]))
    return part.assign_coords(sample=[f"{name}/{label}" for label in part["sample"].values])


def _without_times(parts: dict[str, xr.Dataset]) -> tuple[dict[str, xr.Dataset], np.ndarray]:
    """The parts, cut to the shortest, and the times of each of their samples."""
    shortest = min(parts, key=lambda path: parts[path].sizes["time"])
    count, most = parts[shortest].sizes["time"], max(x.sizes["time"] for x in parts.values())
    if count < most:
        warn(
            f"The runs have up to {most} times, but are all cut to the {count} of {shortest}. To "
            "use the later times, open files of one length together.",
            DataWarning,
        )
    cut = {path: part.isel(time=slice(count)) for path, part in parts.items()}
    times = [
        np.broadcast_to(part.get(TRUE_TIME, part["time"]), (part.sizes["sample"], count))
        for part in cut.values()
    ]
    bare = {path: x.drop_vars(["time", TRUE_TIME], errors="ignore") for path, x in cut.items()}
    return bare, np.concatenate(times)


def _grid(data: xr.Dataset) -> Grid:
    """All of its axes of space, with the coordinates that its samples share."""
    sizes = {str(dim): size for dim, size in data.sizes.items() if is_space(dim)}
    coords = {
        name: coord.variable
        for name, coord in data.coords.items()
        if coord.dims and set(coord.dims) <= sizes.keys()
    }
    return Grid(sizes, xr.Dataset(coords=coords))
