"""Finds the point of a field that is nearest to a place, if the place is in its domain."""

from collections.abc import Hashable, Mapping
from typing import TypeAlias

import numpy as np
import xarray as xr

from sciuq.data import Grid, cell_edges, eastward, is_axis, standard_name
from sciuq.exceptions import DataWarning, warn

_MARGIN = 0.25
"""The share of a cell's width by which a place may lie outside it. A Gaussian grid then has poles."""
_NEIGHBOURS = 4
"""A place is near a point if it is no farther than so many of the other points are."""
_LONE_DEGREES = 1.0
"""How far a place may lie from a latitude or a longitude that is the only one."""
_LONE_SHARE = 0.01
"""The same for any other coordinate, as a share of its value."""


Place: TypeAlias = Mapping[str, float | str]
"""Positions by their coordinates, or a label such as a station's name."""


class MaskedPointError(ValueError):
    """A place is in the domain, but there are no values near it."""


def check_point(grid: Grid, point: Place) -> None:
    """Raises if a place is outside a grid, or is not given in its coordinates."""
    coords = grid.coords.drop_dims("level", errors="ignore").coords
    nearest_point(xr.DataArray(np.zeros(grid.shape), coords, tuple(grid.sizes)), point)


def nearest_point(field: xr.DataArray, point: Place) -> dict[Hashable, np.intp]:
    """Its indices. If it is masked, those of a neighbour that is not, with a warning."""
    if named := _named_point(field, point):
        return named
    place = _in_coordinates_of(field, point)
    distances = _distances(field, place)
    nearest = np.argmin(distances)
    positions = {key: field[key].broadcast_like(field).values.flat[nearest] for key in place}
    reach = _reach(field, positions)
    scattered = [key for key in place if field[key].ndim and not is_axis(field, key)]
    is_far = bool(scattered) and reach > 0 and distances[nearest] > reach
    if is_far or not all(_spans(field, key, place[key], len(scattered)) for key in place):
        extent = " and ".join(_extent(field[key]) for key in place)
        raise ValueError(
            f"The point {dict(point)} is outside the forecast's domain, which has {extent}, with its "
            f"nearest point at {_described(positions)}. Choose a point inside it, or leave point out."
        )

    unmasked = np.where(field.notnull().values.ravel(), distances, np.inf)
    chosen = np.argmin(unmasked)
    if unmasked[chosen] > distances[nearest]:
        masked = f"The forecast is masked at {_described(positions)}, the nearest to {dict(point)}"
        if unmasked[chosen] > reach:
            extent = " and ".join(_extent(field[key].where(field.notnull())) for key in place)
            raise MaskedPointError(
                f"{masked}, and round it. It has values within {extent}. Choose a point that has one."
            )
        warn(f"{masked}, so a neighbour is shown. Choose a point that has a value.", DataWarning)
    return dict(zip(field.dims, np.unravel_index(chosen, field.shape), strict=True))


def _named_point(field: xr.DataArray, point: Place) -> dict[Hashable, np.intp] | None:
    """The index of a point that is given by its label of text, as a station is."""
    for key, label in point.items():
        if key in field.coords and field[key].dims == field.dims and field[key].dtype.kind in "OUT":
            labels = field[key].values.astype(str)
            if str(label) not in labels:
                raise ValueError(
                    f"The forecast has no {key} {label!r}. Choose one such as {str(labels.flat[0])!r}."
                )
            found = np.unravel_index(np.argmax(labels == str(label)), field.shape)
            return dict(zip(field.dims, found, strict=True))
    return None


def _in_coordinates_of(field: xr.DataArray, point: Place) -> dict[str, float]:
    place = {}
    for given, value in point.items():
        key = given if given in field.coords else standard_name(given)
        if key not in field.coords or field[key].dtype.kind not in "fiu":
            held = [str(name) for name, coord in field.coords.items() if coord.ndim]
            raise ValueError(f"point names {given!r}, but the coordinates of space are {held}.")
        if isinstance(value, str) or not np.isfinite(value):
            raise ValueError(f"point has {value} for {given!r}. Give a number.")
        place[key] = float(value)
    return place


def _distances(field: xr.DataArray, place: Mapping[str, float]) -> np.ndarray:
    """To each point, in the coordinates' own units. Longitude goes the shorter way round."""
    squares = xr.zeros_like(field, dtype=float).variable
    for key, value in place.items():
        apart = field[key].variable.to_base_variable().astype(float) - value
        if key == "longitude":
            apart = ((apart + 180) % 360 - 180) * np.cos(np.deg2rad(place.get("latitude", 0)))
        squares = squares + apart**2
    return np.nan_to_num(np.sqrt(squares.values.ravel()), nan=np.inf, posinf=np.inf)


def _reach(field: xr.DataArray, position: Mapping[str, float]) -> float:
    """The distance from a point to the farthest of its neighbours. A lone point has 0."""
    distances = _distances(field, position)
    others = np.sort(distances[np.isfinite(distances) & (distances > 0)])
    return float(others[:_NEIGHBOURS].max(initial=0))


def _spans(field: xr.DataArray, key: str, value: float, scattered: int) -> bool:
    """Whether a value lies in a cell along an axis, or else within the range of a coordinate.

    Args:
        scattered: How many of the place's coordinates are not axes.
    """
    if key == "latitude" and abs(value) > 90:
        return False
    labels = _known(field[key])
    if np.ptp(labels) == 0:
        lower = upper = labels[:1]
        margin = _LONE_DEGREES if key in ("latitude", "longitude") else _LONE_SHARE * abs(labels[0])
    elif is_axis(field, key):
        lower, upper = cell_edges(field[key])
        margin = _MARGIN * (upper - lower)
    else:
        lower = labels.min(keepdims=True)
        upper = labels.max(keepdims=True)
        margin = np.ptp(labels) / len(labels) ** (1 / scattered)  # About one spacing.
    along = value - (lower - margin)
    if key == "longitude":
        along = along % 360
    return bool(((along >= 0) & (along <= upper - lower + 2 * margin)).any())


def _known(coord: xr.DataArray) -> np.ndarray:
    labels = coord.values[np.isfinite(coord.values)].astype(float)
    return eastward(labels) if coord.name == "longitude" and labels.size else labels


def _extent(coord: xr.DataArray) -> str:
    labels = _known(coord)
    if not labels.size:
        return f"no {coord.name}"
    ends = np.array([labels.min(), labels.max()])
    if coord.name == "longitude":  # From west to east, in the data's own convention.
        ends = (ends + 180) % 360 - 180 if coord.min() < 0 else ends % 360
    return f"{coord.name} from {ends[0]:.4g} to {ends[1]:.4g}"


def _described(position: Mapping[str, float]) -> str:
    return ", ".join(f"{key} {value:.4g}" for key, value in position.items())
