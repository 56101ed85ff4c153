"""How a field's points lie: along the axes of a grid, or scattered as a mesh's and stations are."""

from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from sciuq.data import CELL_TYPE, STATION, Grid, eastward, is_evenly_spaced, space_of


class Axis(NamedTuple):
    """One axis of a grid."""

    dim: str
    order: np.ndarray
    """Sorts its points."""
    is_even: bool
    periodic: bool
    """Whether it circles the globe."""

    @classmethod
    def of(cls, forecast: xr.DataArray, dim: str) -> Self:
        """With no coordinate, its points are taken to be in order and evenly spaced."""
        labels = _labels(forecast, dim)
        if labels is None:
            return cls(dim, np.arange(forecast.sizes[dim]), is_even=True, periodic=False)
        size = labels.size
        is_even = is_evenly_spaced(labels)
        if dim != "longitude" or size < 2:
            return cls(dim, np.argsort(labels.values, kind="stable"), is_even, periodic=False)
        east = eastward(labels.values)
        # One more spacing closes a circle. Half of another allows for rounding.
        extent = np.ptp(east) * (size + 0.5) / (size - 1)
        return cls(dim, np.argsort(east, kind="stable"), is_even, periodic=bool(extent > 360))


class Lattice(NamedTuple):
    """A grid's axes, in the order of the forecast's dimensions."""

    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, forecast: xr.DataArray) -> Self | None:
        """``None`` if `why_no_grid` gives a reason."""
        if why_no_grid(forecast):
            return None
        return cls(tuple(Axis.of(forecast, dim) for dim in space_of(forecast)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.order) for axis in self.axes)

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """From ``(..., point)`` to ``(..., *shape)``, with each axis sorted."""
        values = values.reshape(*values.shape[:-1], *self.shape)
        for position, axis in enumerate(self.axes, -len(self.axes)):
            falls = np.diff(axis.order) < 0
            if falls.all():
                values = np.flip(values, position)
            elif falls.any():
                values = values.take(axis.order, position)
        return values


def why_no_grid(forecast: xr.DataArray) -> str:
    """A clause that says why the points are no grid. It is empty if they are one."""
    space = space_of(forecast)
    if all(forecast.sizes[dim] == 1 for dim in space):
        return "the forecast is of one point"
    if moves_by_sample(forecast):
        return "each sample has points of its own"
    if STATION in space:
        return "the points are stations"
    is_mesh = CELL_TYPE in forecast.coords or Grid.of(forecast.to_dataset(name="values")).is_mesh
    for dim in space:
        if dim in forecast.indexes and forecast[dim].dtype.kind not in "fiu":
            return f"the labels along {dim!r} are not positions"
        placing = positions_along(forecast, dim)
        if is_mesh or (len(placing) > 1 and dim not in placing):
            return "the points are those of a mesh"
    return ""


def moves_by_sample(forecast: xr.DataArray) -> bool:
    space = set(space_of(forecast))
    return any("sample" in x.dims and space & set(x.dims) for x in forecast.coords.values())


def positions_along(forecast: xr.DataArray, dim: str) -> dict[str, xr.DataArray]:
    """The coordinates that may place the points of one dimension."""
    return {
        str(name): coord
        for name, coord in forecast.coords.items()
        if coord.dims == (dim,) and (coord.dtype.kind == "f" or name in ("latitude", "longitude"))
    }


def _labels(forecast: xr.DataArray, dim: str) -> xr.DataArray | None:
    """The positions along an axis: those of a coordinate, or else its own whole numbers."""
    placing = positions_along(forecast, dim)
    if placing and dim not in placing:
        return next(iter(placing.values()))
    return forecast[dim] if dim in forecast.indexes else None
