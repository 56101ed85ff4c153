"""Where an ensemble's values lie in VTK's three dimensions, and the cells that join them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from sciuq.data import CELL, CELL_POINTS, CELL_TYPE, POINT, STATION, space_of

_POSITIONS = (("x", "longitude"), ("y", "latitude"), ("z",))
"""The coordinates that may lie along each of VTK's axes."""
_VERTEX = 1
_GRID_CELLS = (
    (_VERTEX, [()]),
    (3, [(0,), (1,)]),
    (9, [(0, 0), (1, 0), (1, 1), (0, 1)]),
    (12, [(x, y, z) for z in (0, 1) for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)]]),
)
"""VTK's vertex, line, quadrilateral and hexahedron, with the offsets of their corners in its order."""
_EVEN = 1e-3
"""The points of an evenly spaced axis are within this share of a spacing of their places."""


class Cells(NamedTuple):
    connectivity: np.ndarray
    sizes: np.ndarray
    types: np.ndarray


@dataclass(frozen=True)
class Geometry:
    """Of one case."""

    ens: xr.Dataset
    """The case, without padding and with rising axes."""
    dims: tuple[Hashable | None, ...]
    """The dimension along x, y and z. Scattered points have theirs first."""
    positions: tuple[xr.Variable, ...]
    used: frozenset[Hashable]
    """The coordinates that it stands for."""
    is_grid: bool

    @classmethod
    def of(cls, ens: xr.Dataset) -> Self:
        ens = _unpadded(ens)
        space = _space(ens)
        names = _position_names(ens, space)
        varying = [name for name in names if name is not None and ens[name].ndim]
        is_grid = len(space) > 1 or (
            len(space) == 1 and space[0] not in (POINT, STATION) and len(varying) < 2
        )
        dims = _grid_dims(ens, space, names) if is_grid else [*space, None, None, None][:3]
        positions = []
        for axis, (dim, name) in enumerate(zip(dims, names, strict=True)):
            is_placed = name is not None and ens[name].ndim
            if dim is not None and not is_placed and (is_grid or not varying):
                names[axis] = name = dim if ens[dim].dtype.kind in "fiu" else None
                positions.append(ens[name].variable if name else _counted(ens, dim))
            else:
                positions.append(xr.Variable((), 0) if name is None else ens[name].variable)
            positions[-1] = positions[-1].to_base_variable().astype(float)
            if is_grid and name == "longitude":
                positions[-1] = _unwrapped(positions[-1])
        order = {
            dim: np.argsort(position.values, kind="stable")
            for dim, position in zip(dims, positions, strict=True)
            if is_grid and position.dims == (dim,) and (np.diff(position.values) < 0).any()
        }
        positions = [position.isel(order, missing_dims="ignore") for position in positions]
        used = frozenset({*names, CELL_POINTS, CELL_TYPE})
        return cls(ens.isel(order), tuple(dims), tuple(positions), used, is_grid)

    @property
    def sizes(self) -> dict[Hashable, int]:
        """Of the points' dimensions, in VTK's order: x runs fastest."""
        return {dim: self.ens.sizes[dim] for dim in reversed(self.dims) if dim is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points along x, y and z."""
        return tuple(1 if dim is None else self.ens.sizes[dim] for dim in self.dims)

    @property
    def has_cells(self) -> bool:
        """Whether it is a mesh, with cells of its own."""
        return CELL_POINTS in self.ens.variables

    def points(self) -> np.ndarray:
        return np.stack([x.set_dims(self.sizes).values.ravel() for x in self.positions], -1)

    def axes(self) -> list[np.ndarray] | None:
        """The positions along x, y and z, if it is a rectilinear grid."""
        pairs = zip(self.dims, self.positions, strict=True)
        if self.is_grid and all(set(position.dims) <= {dim} for dim, position in pairs):
            return [np.atleast_1d(position.values) for position in self.positions]
        return None

    def spacings(self) -> list[float] | None:
        """Those along x, y and z, if it is an evenly spaced grid."""
        spacings = []
        for axis in self.axes() or []:
            spacing = np.ptp(axis) / (len(axis) - 1) if len(axis) > 1 else 1.0
            if np.abs(axis - axis[0] - spacing * np.arange(len(axis))).max() > _EVEN * spacing:
                return None
            spacings.append(float(spacing))
        return spacings or None

    def cells(self) -> Cells:
        """A point that is not on a grid or in a mesh is a vertex, so that ParaView draws it."""
        count = math.prod(self.shape)
        if self.has_cells:
            corners = _integers(self.ens[CELL_POINTS].transpose(CELL, ...), -1)
            if corners.max() >= count:
                raise ValueError(
                    f"The mesh's cells name the point {corners.max()}, and the ensemble has only "
                    f"{count} points. Export all of them, or drop the cells with ens.drop_dims('cell')."
                )
            types = _integers(self.ens[CELL_TYPE], 0)
        else:
            corners, kind = _grid_cells(self.shape) if self.is_grid else (np.c_[:count], _VERTEX)
            types = np.full(len(corners), kind)
        real = corners >= 0
        return Cells(corners[real], real.sum(1), types.astype(np.uint8))


def _unpadded(ens: xr.Dataset) -> xr.Dataset:
    counted = [dim for dim in ens.dims if f"{dim}_count" in ens.coords]
    ens = ens.isel({dim: slice(int(ens[f"{dim}_count"])) for dim in counted})
    if CELL_POINTS in ens.variables:
        ens = ens.isel({CELL: _integers(ens[CELL_TYPE], 0) > 0})
    return ens


def _integers(array: xr.DataArray, gap: int) -> np.ndarray:
    return np.asarray(np.nan_to_num(array.values, nan=gap), np.int64)


def _space(ens: xr.Dataset) -> list[Hashable]:
    """The dimensions along which the points lie."""
    if CELL_POINTS in ens.variables:
        if POINT not in ens.dims:
            raise ValueError(
                "The ensemble has a mesh's cells but not its points, as happens once only fields on "
                "cells are selected. Select with export's variables=, which keeps the points' positions."
            )
        return [POINT]
    spaces = {name: space_of(array) for name, array in ens.data_vars.items()}
    widest = max(spaces.values(), key=len)
    for name, space in spaces.items():
        if not set(space) <= set(widest):
            raise ValueError(
                f"A VTK file holds one grid, but {name!r} lies along {space} and others along "
                f"{widest}. Export the variables of each grid by themselves, as in ens[[{name!r}]]."
            )
    if len(widest) > len(_POSITIONS):
        raise ValueError(
            f"VTK has three dimensions of space, and the ensemble has {widest}. Select along the "
            f"others, or put a placeholder such as {{{widest[0]}}} in the path."
        )
    return list(widest)


def _position_names(ens: xr.Dataset, space: list[Hashable]) -> list[Any]:
    """The coordinate along each of VTK's axes, or ``None``."""
    numeric = {
        name: coord
        for name, coord in ens.coords.items()
        if coord.dtype.kind in "fiu" and set(coord.dims) <= set(space)
    }
    names = []
    for known in _POSITIONS:
        found = [name for word in known for name in numeric if str(name).lower() == word]
        # A curvilinear grid's x may be a mere count, and a slice's a single value.
        found.sort(key=lambda name: (not numeric[name].ndim, numeric[name].dtype.kind != "f"))
        names.append(found[0] if found else None)
    floats = [name for name, coord in numeric.items() if coord.dtype.kind == "f" and coord.ndim]
    if not set(floats) & {*names, *space}:  # The positions have names of their own.
        spanning = [name for name in floats if numeric[name].ndim == len(space)]
        if space and len(spanning) >= len(space):
            return [*spanning, None, None][:3]
    return names


def _grid_dims(ens: xr.Dataset, space: list[Hashable], names: list[Any]) -> list[Any]:
    """The dimension along each of VTK's axes, or ``None``. Levels lie along z, if that is free."""
    dims: list[Any] = [None, None, None]
    for axis, name in enumerate(names):
        own = ens[name].dims if name is not None and ens[name].ndim == 1 else _POSITIONS[axis]
        dims[axis] = next((dim for dim in space if dim in own and dim not in dims), None)
    for dim in space:
        if dim not in dims:
            dims[dims.index(None)] = dim
    is_flat = dims[2] is None and (names[2] is None or not ens[names[2]].ndim)
    if is_flat and any("level" in x.dims and space_of(x) for x in ens.data_vars.values()):
        dims[2] = "level"
    return dims


def _counted(ens: xr.Dataset, dim: Hashable) -> xr.Variable:
    return xr.Variable((dim,), np.arange(ens.sizes[dim]))


def _unwrapped(longitude: xr.Variable) -> xr.Variable:
    """With no jump of 360°, which would stretch a cell round the globe."""
    values = longitude.values
    for axis in range(values.ndim if np.isfinite(values).all() else 0):
        values = np.unwrap(values, period=360, axis=axis)
    return longitude.copy(data=values)


def _grid_cells(shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """The corners of each cell, and their type."""
    points = np.arange(math.prod(shape)).reshape(shape, order="F").squeeze()
    kind, offsets = _GRID_CELLS[points.ndim]
    corners = [
        points[tuple(slice(1, None) if step else slice(-1) for step in offset)].ravel(order="F")
        for offset in offsets
    ]
    return np.stack(corners, -1), kind
