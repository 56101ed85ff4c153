"""What CF tools need to weight a grid's points: the bounds of its cells, or their areas."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from sciuq.data import cell_edges, is_axis

_SLOWEST_FIRST = {"z": 0, "y": 1, "latitude": 1, "x": 2, "longitude": 2}
GEOGRAPHIC = ("latitude", "longitude")


def in_cf_order(space: Sequence[str]) -> list[str]:
    """The order z, y, x, if the dimensions have such names."""
    is_named = all(dim in _SLOWEST_FIRST for dim in space)
    return sorted(space, key=_SLOWEST_FIRST.__getitem__) if is_named else list(space)


def geographic_bounds(ens: xr.Dataset, plane: Sequence[str]) -> dict[str, xr.Variable]:
    """``latitude_bnds`` and ``longitude_bnds``, for a grid that has two or more cells each way."""
    if len(plane) != 2 or any(ens.sizes[dim] < 2 for dim in plane):
        return {}
    if set(plane) == set(GEOGRAPHIC) and all(is_axis(ens, dim) for dim in plane):
        return {f"{dim}_bnds": xr.Variable((dim, "bnds"), _edges(ens[dim])) for dim in plane}
    if all(name in ens.coords and set(ens[name].dims) == set(plane) for name in GEOGRAPHIC):
        corners = _corners(*(ens[name].transpose(*plane).values for name in GEOGRAPHIC))
        return {
            f"{name}_bnds": xr.Variable((*plane, "corner"), values)
            for name, values in zip(GEOGRAPHIC, corners, strict=True)
        }
    return {}


def cell_area(ens: xr.Dataset, plane: Sequence[str]) -> xr.Variable | None:
    """Of a Cartesian grid, whose axes may be stretched. In one dimension it is a length."""
    if not plane or set(GEOGRAPHIC) & {x for x in ens.coords if ens[x].ndim}:
        return None
    if not all(is_axis(ens, dim) and ens.sizes[dim] > 1 for dim in plane):
        return None
    area = xr.Variable((), 1.0)
    for dim in plane:
        lower, upper = cell_edges(ens[dim])
        area = area * xr.Variable(dim, upper - lower)
    return xr.Variable(area.dims, area.values, {"long_name": "size of the cell"})


def _edges(axis: xr.DataArray) -> np.ndarray:
    """In the direction that the axis runs."""
    edges = np.stack(cell_edges(axis), -1)
    if axis.name == "latitude":
        edges = edges.clip(-90, 90)
    else:
        edges += 360 * np.round((axis.values - edges.mean(-1)) / 360)[:, None]
    falls = np.median(np.diff(axis.values.astype(float))) < 0
    return edges[:, ::-1] if falls else edges


def _corners(latitude: np.ndarray, longitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a curvilinear grid's cells, anticlockwise. Each is the mean of four neighbouring points.

    The mean is taken of unit vectors, so that it holds across the date line and near a pole.
    """
    north, east = np.deg2rad(latitude.astype(float)), np.deg2rad(longitude.astype(float))
    points = np.stack(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1
    )

    def round_each_cell(values: np.ndarray) -> list[np.ndarray]:
        return [values[:-1, :-1], values[:-1, 1:], values[1:, 1:], values[1:, :-1]]

    padded = np.pad(points, [(1, 1), (1, 1), (0, 0)], mode="reflect", reflect_type="odd")
    corners = np.stack(round_each_cell(np.sum(round_each_cell(padded), axis=0)), -2)
    normals = np.cross(
        corners[..., 2, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 1, :]
    )
    if np.nansum(normals * points) < 0:
        corners = corners[..., ::-1, :]
    x, y, z = np.moveaxis(corners, -1, 0)
    turn = (np.rad2deg(np.arctan2(y, x)) - longitude[..., None] + 180) % 360 - 180
    return np.rad2deg(np.arctan2(z, np.hypot(x, y))), longitude[..., None] + turn
