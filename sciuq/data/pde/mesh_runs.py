"""Turns the files of meshes into Datasets, one for each case or run, as `topology` lays them out."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data.components import COMPONENT
from sciuq.data.pde.arrays import NUMBERED
from sciuq.data.pde.dims import Dims, as_axes
from sciuq.data.pde.mesh_files import Snapshot, snapshots_in
from sciuq.data.pde.runs import as_times, finished
from sciuq.data.topology import CELL, CELL_POINTS, CELL_TYPE, POINT, POSITIONS, VERTEX

_Key = tuple[str, str]
_Runs = dict[str, list[Snapshot]]
"""By a path that names each. A steady case has one snapshot, with no time."""
_TAKEN = (*POSITIONS, POINT, CELL, VERTEX, CELL_POINTS, CELL_TYPE, "sample", "time")


def read_meshes(paths: Sequence[str], dims: Dims | None) -> dict[str, xr.Dataset]:
    """They are read whole.

    Args:
        dims: ``"time"`` or ``"sample"``: what numbered files count.
    """
    along = () if dims is None or isinstance(dims, Mapping) else as_axes(dims)
    if dims is not None and along not in (("time",), ("sample",), ("sample", "time")):
        raise ValueError(
            f"{paths[0]} is a mesh, which names its own axes. For meshes, dims is 'time' or "
            f"'sample', to say what numbered files count, and not {dims!r}."
        )
    runs: _Runs = {}
    single = []
    for path in paths:
        snapshots, is_series = snapshots_in(path)
        if is_series:
            runs[path] = snapshots
        else:
            single += snapshots
    runs |= _grouped(single, along)

    everything = [snapshot for run in runs.values() for snapshot in run]
    is_flat = not any(snapshot.points[:, 2:].any() for snapshot in everything)
    axes = 2 if is_flat else 3
    if any(not np.array_equal(x.points, run[0].points) for run in runs.values() for x in run[1:]):
        for snapshot in everything:
            snapshot.fields[POINT, "position"] = snapshot.points
    shapes = _component_shapes(everything, is_flat)
    return {path: _dataset(run, axes, shapes) for path, run in runs.items()}


def _grouped(snapshots: Sequence[Snapshot], along: Sequence[str]) -> _Runs:
    """Numbered files are times if the user says so, or if they state times that rise on one mesh."""
    series: _Runs = defaultdict(list)
    numbers = {}
    for snapshot in snapshots:
        path = Path(snapshot.path)
        match = NUMBERED.fullmatch(path.stem)
        if match:
            numbers[snapshot] = float(match[2]) if "." in match[2] else int(match[2])
            path = path.with_stem(match[1]) if match[1] else path.parent
        series[str(path)].append(snapshot)
    if "time" in along:
        return {path: _timed(run, numbers) for path, run in series.items()}
    if not along and all(map(_goes_on, series.values())):
        return dict(series)
    return {snapshot.path: [replace(snapshot, time=None)] for snapshot in snapshots}


def _goes_on(run: Sequence[Snapshot]) -> bool:
    return len(run) > 1 and all(
        None not in (one.time, later.time)
        and one.time < later.time  # type: ignore[operator]
        and np.array_equal(one.cell_points, later.cell_points)
        for one, later in itertools.pairwise(run)
    )


def _timed(run: list[Snapshot], numbers: Mapping[Snapshot, float]) -> list[Snapshot]:
    """At the times that the files state, or else at their numbers."""
    if len({snapshot.time for snapshot in run} - {None}) == len(run):
        return run
    if len({numbers.get(snapshot) for snapshot in run} - {None}) < len(run):
        raise ValueError(
            f"{run[-1].path} states no time, and its name does not end in a number of its own. "
            "Number the files, as in flow_10.vtu, or list them in a .pvd collection."
        )
    return [replace(snapshot, time=numbers[snapshot]) for snapshot in run]


def _component_shapes(snapshots: Sequence[Snapshot], is_flat: bool) -> dict[_Key, tuple[int, ...]]:
    """VTK pads a plane's vectors and tensors to three dimensions. Those zeros do not count."""
    first = snapshots[0]
    for other in snapshots:
        odd = [
            name
            for place, name in first.fields.keys() | other.fields.keys()
            if _form(first, (place, name)) != _form(other, (place, name))
        ]
        if odd:
            raise ValueError(
                f"{first.path} and {other.path} differ in the fields {sorted(odd)}: one lacks them, "
                "or has other components. Leave one out, or open them apart."
            )
    shapes = {}
    for key in first.fields:
        arrays = [_unfolded(snapshot.fields[key]) for snapshot in snapshots]
        shape = arrays[0].shape[1:]
        if is_flat and set(shape) == {3}:
            axes = range(1, len(shape) + 1)
            if not any(array.take(2, axis).any() for array in arrays for axis in axes):
                shape = (2,) * len(shape)
        shapes[key] = shape
    return shapes


def _form(snapshot: Snapshot, key: _Key) -> tuple[int, ...] | None:
    return _unfolded(snapshot.fields[key]).shape[1:] if key in snapshot.fields else None


def _unfolded(values: np.ndarray) -> np.ndarray:
    """One component is a scalar, and nine are a tensor, row after row."""
    shapes: dict[tuple[int, ...], tuple[int, ...]] = {(1,): (), (9,): (3, 3)}
    return values.reshape(len(values), *shapes.get(values.shape[1:], values.shape[1:]))


def _dataset(run: list[Snapshot], axes: int, shapes: Mapping[_Key, tuple[int, ...]]) -> xr.Dataset:
    first = run[0]
    for other in run[1:]:
        same_cells = np.array_equal(first.cell_points, other.cell_points)
        if not same_cells or len(first.points) != len(other.points):
            raise ValueError(
                f"{other.path} is on another mesh than {first.path}, but a run keeps one mesh. "
                "Resample the fields onto one, or open the files as samples, with dims='sample'."
            )
    coords = _geometry(first, axes, any(place == CELL for place, _ in shapes))
    if first.time is not None:
        coords["time"] = as_times(np.array([snapshot.time for snapshot in run]))

    widths = {width for shape in shapes.values() for width in shape}
    usual = next((width for width in (axes, 3, 2) if width in widths), None)
    variables: dict[str, Any] = {}
    for (place, name), shape in shapes.items():
        dims = [COMPONENT + (f"_{i + 1}" if i else "") for i in range(len(shape))]
        dims = [x if n == usual else f"{x}_of_{n}" for x, n in zip(dims, shape, strict=True)]
        coords |= {x: list(POSITIONS[:n]) for x, n in zip(dims, shape, strict=True) if n <= 3}
        kept = (slice(None), *map(slice, shape))
        values = np.stack([_unfolded(snapshot.fields[place, name])[kept] for snapshot in run])
        own = f"{name}_{place}" if name in (*_TAKEN, *coords, *variables) else name
        variables[own] = ("time", place, *dims), values
    for name in sorted(first.parameters.keys() - {*_TAKEN, *variables}):
        values = np.array([snapshot.parameters.get(name, np.nan) for snapshot in run])
        variables[name] = ((), values[0]) if (values == values[0]).all() else ("time", values)
    data = xr.Dataset(variables, coords)
    return finished(data.isel(time=0, missing_dims="ignore") if first.time is None else data)


def _geometry(mesh: Snapshot, axes: int, has_cell_fields: bool) -> dict[str, Any]:
    """Fields on cells get positions too: the mean of each cell's points."""
    positions = dict(zip(POSITIONS[:axes], mesh.points.T, strict=False))
    coords: dict[str, Any] = {name: (POINT, values) for name, values in positions.items()}
    if len(mesh.cell_type):
        coords[CELL_POINTS] = (CELL, VERTEX), mesh.cell_points
        coords[CELL_TYPE] = CELL, mesh.cell_type
    if has_cell_fields:
        for name, values in positions.items():
            centres = values[mesh.cell_points].mean(1, where=mesh.cell_points >= 0)
            coords[f"{CELL}_{name}"] = CELL, centres
    return coords
