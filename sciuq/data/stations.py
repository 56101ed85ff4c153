"""Stations: knowing them by their names, and finding them on a grid."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from sciuq.data.grid import Grid, eastward
from sciuq.data.tables import STATION

_NAMED = 5  # places, in a message
_WIDE_GAP = 1.5
"""A gap of so many usual ones is the outside of a region."""


def station_dim(grid: Grid) -> str | None:
    """The one dimension of places that have names, and may come and go."""
    if len(grid.sizes) != 1:
        return None
    (dim,) = grid.sizes
    is_named = dim in grid.coords.indexes and dim not in ("latitude", "longitude")
    return dim if is_named and (dim == STATION or has_positions(grid)) else None


def has_positions(grid: Grid) -> bool:
    return {"latitude", "longitude"} <= grid.coords.coords.keys()


def match_stations(held: pd.Index, wanted: pd.Index) -> np.ndarray:
    """The position of each wanted one, or −1. Padding does not count, and 01001 matches the number."""
    names = [pd.Index(np.char.strip(np.asarray(x.tolist()).astype(str))) for x in (held, wanted)]
    if any(pd.api.types.is_numeric_dtype(x) for x in (held, wanted)):
        names = [x.str.replace(r"^0+(?=\d)|\.0$", "", regex=True) for x in names]
    if names[0].has_duplicates:
        raise ValueError(
            f"Two stations are called {names[0][names[0].duplicated()][0]!r}. Keep one, or rename it."
        )
    return np.asarray(names[0].get_indexer(names[1]))


def positions_of(grid: Grid) -> np.ndarray:
    """``(2, point)``: the latitudes and the longitudes."""
    pair = (grid.coords[name].variable.set_dims(grid.sizes) for name in ("latitude", "longitude"))
    return np.stack([x.transpose(*grid.sizes).values.ravel() for x in pair]).astype(float)


def nearest_among(held: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For positions ``(2, point)``. One that is not known gets the first."""
    known = np.flatnonzero(np.isfinite(held).all(0))
    if not len(known):
        return np.zeros(wanted.shape[1], int)
    return np.asarray(known[KDTree(_on_sphere(held[:, known])).query(_on_sphere(wanted))[1]])


class Interpolation(NamedTuple):
    """Bilinear on a grid with axes of latitude and longitude, and else from the nearest point."""

    points: np.ndarray
    """``(corner, place)``: among the grid's, flattened."""
    weights: np.ndarray

    @classmethod
    def between(cls, grid: Grid, places: Grid) -> Self:
        wanted = positions_of(places)
        if set(grid.sizes) == {"latitude", "longitude"}:
            points, weights, is_inside = _bilinear(grid, wanted)
        else:
            held = _on_sphere(positions_of(grid))
            tree = KDTree(held)
            distances, nearest = tree.query(_on_sphere(wanted))
            spacings = tree.query(held[nearest], k=[min(3, len(held))])[0][:, 0]
            points, weights, is_inside = (
                nearest[None],
                np.ones((1, len(nearest))),
                distances <= spacings,
            )
        is_inside &= np.isfinite(wanted).all(0)
        if not is_inside.all():
            raise _outside(grid, places, np.flatnonzero(~is_inside))
        return cls(points, weights.astype(np.float32))

    @property
    def nearest(self) -> np.ndarray:
        return np.take_along_axis(self.points, self.weights.argmax(0)[None], 0)[0]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From ``(..., point)`` to ``(..., place)``. A masked corner, as on a coast, is left out."""
        corners = values[..., self.points]
        weights = self.weights * np.isfinite(corners)
        with np.errstate(invalid="ignore"):
            return np.asarray((np.nan_to_num(corners) * weights).sum(-2) / weights.sum(-2))


def at_nearest_points(data: xr.Dataset, grid: Grid, places: Grid) -> xr.Dataset:
    """A selection from gridded data, under the places' own coordinates."""
    indices = np.unravel_index(Interpolation.between(grid, places).nearest, grid.shape)
    chosen = {
        dim: xr.Variable(tuple(places.sizes), x.reshape(places.shape))
        for dim, x in zip(grid.sizes, indices, strict=True)
    }
    gridded = [name for name, coord in data.coords.items() if set(coord.dims) & grid.sizes.keys()]
    return data.drop_vars(gridded).isel(chosen).assign_coords(places.coords.coords)


def _on_sphere(positions: np.ndarray) -> np.ndarray:
    north, east = np.radians(np.nan_to_num(positions))
    return np.column_stack(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    )


def _bilinear(grid: Grid, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    latitudes, longitudes = np.nan_to_num(wanted)
    east = eastward(grid.coords.longitude.values)
    west, gap = east.min(), 360 - np.ptp(east)
    columns = np.arange(len(east))
    if len(east) > 1 and gap < _WIDE_GAP * np.median(
        np.diff(np.sort(east))
    ):  # It circles the globe.
        east, columns, gap = np.append(east, west + 360), np.append(columns, east.argmin()), 0
    along_row = _bracket(east, (longitudes - west + gap / 2) % 360 + west - gap / 2)
    along_column = _bracket(grid.coords.latitude.values.astype(float), latitudes)

    corners = {"latitude": along_column[0][:, None], "longitude": columns[along_row[0]][None]}
    points = np.ravel_multi_index(tuple(corners[dim] for dim in grid.sizes), grid.shape)
    weights = along_column[1][:, None] * along_row[1][None]
    return points.reshape(4, -1), weights.reshape(4, -1), along_column[2] & along_row[2]


def _bracket(axis: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two neighbours and their weights; and whether each lies within the axis's cells."""
    order = np.argsort(axis)
    rising = axis[order]
    position = np.interp(wanted, rising, np.arange(len(axis)))
    below = position.astype(int)
    share = position - below
    first, last = (np.diff(rising)[[0, -1]] / 2) if len(axis) > 1 else (0, 0)
    is_inside = (rising[0] - first <= wanted) & (wanted <= rising[-1] + last)
    neighbours = order[[below, np.minimum(below + 1, len(axis) - 1)],]
    return neighbours, np.stack([1 - share, share]), is_inside


def _outside(grid: Grid, places: Grid, outside: np.ndarray) -> ValueError:
    dim, (latitudes, longitudes) = station_dim(places), positions_of(places)
    texts = [
        f"{places.coords[dim].values[x] if dim else 'a point'} at latitude {latitudes[x]:g}, "
        f"longitude {longitudes[x]:g}"
        for x in outside[:_NAMED]
    ]
    north, east = positions_of(grid)
    return ValueError(
        f"{len(outside)} of the {'stations' if dim else 'places'} lie outside the forecast's grid: "
        f"{'; '.join(texts)}. The grid spans latitude {north.min():g} to {north.max():g}, and longitude "
        f"{east.min():g} to {east.max():g}. Correct their positions, or leave them out."
    )
