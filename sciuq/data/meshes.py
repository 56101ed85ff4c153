"""Meshes whose number of points differs from sample to sample.

They travel as one Dataset, padded with NaN. A coordinate such as ``point_count`` says how many of
each sample's points are real.
"""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data.axes import standard_name, standardize
from sciuq.data.grid import Grid, space_of
from sciuq.data.tables import STATION, from_table
from sciuq.data.topology import CELL, CELL_POINTS, CELL_TYPE, POINT, VERTEX

Data: TypeAlias = xr.Dataset | Sequence[xr.Dataset]

_CELL_PADDING = {CELL_POINTS: -1, CELL_TYPE: 0}


def is_data(given: Any) -> TypeGuard[Data]:
    """Whether this is labelled data, as opposed to batches of tensors."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return isinstance(first, xr.Dataset | xr.DataArray)


def as_dataset(data: Data) -> xr.Dataset:
    """One Dataset with standard names, from that or from a list with a mesh in each, or a table."""
    if isinstance(data, pd.DataFrame):
        data = from_table(data)
    if (
        isinstance(data, xr.Dataset) and STATION in data.dims
    ):  # Files often hold these as variables.
        positions = [x for x in data if standard_name(x) in ("latitude", "longitude")]
        data = data.set_coords([x for x in positions if data[x].dims == (STATION,)])
    if isinstance(data, list | tuple):
        return stacked([standardize(mesh) for mesh in data])
    return _with_counts(standardize(data))  # type: ignore[arg-type]


def point_counts(data: xr.Dataset | xr.DataArray, grid: Grid) -> xr.DataArray | None:
    """How many points each sample has, if that varies."""
    ragged = [dim for dim in grid.sizes if _count_name(dim) in data.coords]
    if ragged and len(grid.sizes) > 1:
        raise ValueError(
            f"The samples differ in size along {ragged}, but only meshes, whose points lie along "
            "one dimension, may do that. Give the grids of each size in a call of their own."
        )
    return data[_count_name(ragged[0])] if ragged else None


def moves(data: xr.Dataset, grid: Grid) -> bool:
    """Whether the samples have their points in places of their own."""
    if point_counts(data, grid) is not None:
        return True
    by_sample = [coord for coord in data.coords.variables.values() if "sample" in coord.dims]
    return any(dim in grid.sizes for coord in by_sample for dim in coord.dims)


def on_meshes_of(truth: xr.Dataset, forecast: xr.DataArray) -> xr.Dataset:
    """Truth for the same samples as a forecast, padded or cut to its length."""
    grid = Grid.of(forecast.to_dataset(name="forecast"))
    if point_counts(forecast, grid) is None and point_counts(truth, grid) is None:
        return truth
    ((dim, size),) = grid.sizes.items()

    def points_by_sample(data: xr.Dataset | xr.DataArray) -> np.ndarray:
        counts = point_counts(data, grid)
        points = data.sizes[dim] if counts is None else counts
        return np.broadcast_to(points, forecast.sizes["sample"])

    in_forecast = points_by_sample(forecast)
    in_truth = points_by_sample(truth)
    differing = np.flatnonzero(in_forecast != in_truth)
    if differing.size:
        first = differing[0]
        raise ValueError(
            f"The sample {forecast['sample'].values[first]} has {in_forecast[first]} points in "
            f"the forecast and {in_truth[first]} in the truth. Give truth on the same meshes."
        )
    if size < in_forecast.max():
        raise ValueError(
            f"The forecast holds only some of its meshes' points. Keep all of {dim!r}, and mask "
            "the truth where it should not count."
        )
    return _padded(truth.isel({dim: slice(size)}), {dim: size})


def _count_name(dim: Hashable) -> str:
    """The coordinate that holds each sample's number of points along a dimension."""
    return f"{dim}_count"


def _with_counts(data: xr.Dataset) -> xr.Dataset:
    """Recognises meshes that the user padded: their last points have no position."""
    for coord in list(data.coords.values()):
        space = space_of(coord)
        on_points = len(space) == 1 and set(coord.dims) == {"sample", *space}
        if on_points and coord.dtype.kind == "f" and _count_name(space[0]) not in data.coords:
            known = np.isfinite(coord.transpose("sample", ...).values)
            if not known[:, -1].all():
                padding = known[:, ::-1].argmax(axis=1)
                counts = known.shape[1] - padding
                data = data.assign_coords({_count_name(space[0]): ("sample", counts)})
    return data


def stacked(meshes: list[xr.Dataset]) -> xr.Dataset:
    """The meshes along ``sample``, each padded to the largest."""
    if not meshes:
        raise ValueError("The list of Datasets is empty. Give one for each sample.")
    meshes = [mesh if "sample" in mesh.dims else mesh.expand_dims("sample") for mesh in meshes]
    counts = {_count_name(dim) for dim in meshes[0].dims}
    for place, mesh in enumerate(meshes):
        odd = ({*mesh.variables, *mesh.dims} ^ {*meshes[0].variables, *meshes[0].dims}) - counts
        if odd:
            raise ValueError(
                f"Only one of the Datasets 0 and {place} has {sorted(map(str, odd))}. Give each "
                "the same variables, coordinates and dimensions."
            )
    space = {dim for array in meshes[0].values() for dim in space_of(array)}
    if CELL_POINTS in meshes[0].coords:
        space |= {POINT, CELL} & meshes[0].sizes.keys()
        widest = max(mesh.sizes[VERTEX] for mesh in meshes)
        meshes = [_padded(mesh, {VERTEX: widest}) for mesh in meshes]
    ragged = [
        dim
        for dim in sorted(space)
        if any(x.sizes[dim] != meshes[0].sizes[dim] or _count_name(dim) in x for x in meshes)
    ]
    if len(space) == 1 and not _same_labels(meshes, *space):
        ragged = [*space]
    sizes = {dim: max(mesh.sizes[dim] for mesh in meshes) for dim in ragged}
    try:
        return xr.concat(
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


def _same_labels(meshes: Sequence[xr.Dataset], dim: str) -> bool:
    return all(mesh.get_index(dim).equals(meshes[0].get_index(dim)) for mesh in meshes)


def _as_sample(mesh: xr.Dataset, space: set[str], sizes: dict[str, int]) -> xr.Dataset:
    """Padded to these sizes, with coordinates of its own."""
    samples = mesh.sizes["sample"]
    for dim, size in sizes.items():
        counts = np.full(samples, mesh.coords.get(_count_name(dim), mesh.sizes[dim]))
        along = dim
        if dim in mesh.indexes and mesh[dim].dtype.kind == "f":  # These labels are positions.
            along = POINT
            mesh = mesh.rename_dims({dim: along}).drop_indexes(dim)
        elif dim in mesh.indexes:
            mesh = mesh.drop_indexes(dim).rename_vars({dim: f"{dim}_label"})
        mesh = _padded(mesh, {along: size}).assign_coords({_count_name(along): ("sample", counts)})
    own = {
        name: coord.variable.set_dims({"sample": samples, **coord.sizes})
        for name, coord in mesh.coords.items()
        if name not in mesh.indexes and {*coord.dims} <= {*space, POINT, VERTEX}
    }
    return mesh.assign_coords(own)


def _padded(data: xr.Dataset, sizes: dict[str, int]) -> xr.Dataset:
    """With NaN at the end of each of these dimensions, up to its size. Cells stay integers."""
    if all(data.sizes[dim] == size for dim, size in sizes.items()):
        return data
    widths = {dim: (0, size - data.sizes[dim]) for dim, size in sizes.items()}
    cells = {
        name: coord.pad(
            {dim: widths[dim] for dim in widths if dim in coord.dims},
            constant_values=_CELL_PADDING[str(name)],
            keep_attrs=True,
        )
        for name, coord in data.coords.variables.items()
        if name in _CELL_PADDING
    }
    return data.pad(widths, keep_attrs=True).assign_coords(cells)
