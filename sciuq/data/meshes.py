"""Meshes whose number of points differs from sample to sample.

They travel as one Dataset, padded with NaN. A coordinate such as ``point_count`` says how many of
each sample's points are real.
"""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import xarray as xr

from sciuq.data.axes import standardize
from sciuq.data.grid import Grid, space_of

Data: TypeAlias = xr.Dataset | Sequence[xr.Dataset]


def is_data(given: Any) -> TypeGuard[Data]:
    """Whether this is labelled data, as opposed to batches of tensors."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return isinstance(first, xr.Dataset | xr.DataArray)


def as_dataset(data: Data) -> xr.Dataset:
    """One Dataset with standard names, from that or from a list with a mesh in each."""
    if isinstance(data, list | tuple):
        return _stacked([standardize(mesh) for mesh in data])
    return _with_counts(standardize(data))  # type: ignore[arg-type]


def point_counts(data: xr.Dataset | xr.DataArray, grid: Grid) -> xr.DataArray | None:
    """How many points each sample has, if that varies."""
    ragged = [dim for dim in grid.sizes if _count(dim) in data.coords]
    if ragged and len(grid.sizes) > 1:
        raise ValueError(
            f"The samples differ in size along {ragged}, but only meshes, whose points lie along "
            "one dimension, may do that. Give the grids of each size in a call of their own."
        )
    return data[_count(ragged[0])] if ragged else None


def moves(data: xr.Dataset, grid: Grid) -> bool:
    """Whether the samples have their points in places of their own."""
    placed = (set(coord.dims) for coord in data.coords.values() if "sample" in coord.dims)
    return point_counts(data, grid) is not None or any(dims & {*grid.sizes} for dims in placed)


def on_meshes_of(truth: xr.Dataset, forecast: xr.DataArray) -> xr.Dataset:
    """Truth for the same samples as a forecast, padded or cut to its length."""
    grid = Grid.of(forecast.to_dataset(name="forecast"))
    ours, theirs = (point_counts(x, grid) for x in (forecast, truth))
    if ours is None and theirs is None:
        return truth
    ((dim, size),) = grid.sizes.items()
    counts = [
        np.broadcast_to(x.sizes[dim] if count is None else count, forecast.sizes["sample"])
        for x, count in ((forecast, ours), (truth, theirs))
    ]
    if (differ := np.flatnonzero(counts[0] != counts[1])).size:
        raise ValueError(
            f"The sample {forecast['sample'].values[differ[0]]} has {counts[0][differ[0]]} points in "
            f"the forecast and {counts[1][differ[0]]} in the truth. Give truth on the same meshes."
        )
    if size < counts[0].max():
        raise ValueError(
            f"The forecast holds only some of its meshes' points. Keep all of {dim!r}, and mask "
            "the truth where it should not count."
        )
    return _padded(truth.isel({dim: slice(size)}), {dim: size})


def _count(dim: Hashable) -> str:
    return f"{dim}_count"


def _with_counts(data: xr.Dataset) -> xr.Dataset:
    """Recognises meshes that the user padded: their last points have no position."""
    for coord in list(data.coords.values()):
        space = space_of(coord)
        on_points = len(space) == 1 and set(coord.dims) == {"sample", *space}
        if on_points and coord.dtype.kind == "f" and _count(space[0]) not in data.coords:
            known = np.isfinite(coord.transpose("sample", ...).values)
            if not known[:, -1].all():
                counts = known.shape[1] - known[:, ::-1].argmax(1)
                data = data.assign_coords({_count(space[0]): ("sample", counts)})
    return data


def _stacked(meshes: list[xr.Dataset]) -> xr.Dataset:
    if not meshes:
        raise ValueError("The list of Datasets is empty. Give one for each sample.")
    meshes = [mesh if "sample" in mesh.dims else mesh.expand_dims("sample") for mesh in meshes]
    for place, mesh in enumerate(meshes):
        if odd := {*mesh.variables, *mesh.dims} ^ {*meshes[0].variables, *meshes[0].dims}:
            raise ValueError(
                f"Only one of the Datasets 0 and {place} has {sorted(map(str, odd))}. Give each "
                "the same variables, coordinates and dimensions."
            )
    space = {dim for array in meshes[0].values() for dim in space_of(array)}
    ragged = [dim for dim in space if len({mesh.sizes[dim] for mesh in meshes}) > 1]
    if len(space) == 1 and not _same_labels(meshes, *space):
        ragged = [*space]
    sizes = {dim: max(mesh.sizes[dim] for mesh in meshes) for dim in ragged}
    try:
        stacked = xr.concat(
            [_as_sample(mesh, space, sizes) for mesh in meshes],
            "sample",
            data_vars="all",
            coords="minimal",
            compat="equals",
            join="exact",
        )
    except ValueError as error:
        raise ValueError(
            f"The Datasets cannot be stacked: {error}. They may differ in their points alone; "
            "give them the same times and levels."
        ) from error
    return stacked


def _same_labels(meshes: Sequence[xr.Dataset], dim: str) -> bool:
    return all(mesh.get_index(dim).equals(meshes[0].get_index(dim)) for mesh in meshes)


def _as_sample(mesh: xr.Dataset, space: set[str], sizes: dict[str, int]) -> xr.Dataset:
    """Padded to these sizes, with coordinates of its own."""
    samples = mesh.sizes["sample"]
    for dim, size in sizes.items():
        counts, along = np.full(samples, mesh.sizes[dim]), dim
        if dim in mesh.indexes and mesh[dim].dtype.kind == "f":  # These labels are positions.
            mesh, along = mesh.rename_dims({dim: "point"}).drop_indexes(dim), "point"
        elif dim in mesh.indexes:
            mesh = mesh.drop_indexes(dim).rename_vars({dim: f"{dim}_label"})
        mesh = _padded(mesh, {along: size}).assign_coords({_count(along): ("sample", counts)})
    own = {
        name: coord.variable.set_dims({"sample": samples, **coord.sizes})
        for name, coord in mesh.coords.items()
        if name not in mesh.indexes and {*coord.dims} <= {*space, "point"}
    }
    return mesh.assign_coords(own)


def _padded(data: xr.Dataset, sizes: dict[str, int]) -> xr.Dataset:
    widths = {dim: (0, size - data.sizes[dim]) for dim, size in sizes.items()}
    return data.pad(widths, keep_attrs=True) if any(w for _, w in widths.values()) else data
