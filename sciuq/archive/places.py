"""Takes the forecasts to the truth's places: a grid, stations, or one place."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import xarray as xr

from sciuq.data import (
    HEIGHT_NAMES,
    SURFACE_GEOPOTENTIAL,
    Grid,
    Interpolation,
    has_positions,
    in_units,
    lookup,
    match_labels,
    match_stations,
    nearest_among,
    positions_of,
    space_of,
    station_dim,
)

_GROUND_NAMES = ("orography", "orog", "surface_altitude", SURFACE_GEOPOTENTIAL, *HEIGHT_NAMES, "z")
_HEIGHT_RANGE = (-500, 9000)  # metres; any other value stands for a missing one


def places_of(array: xr.DataArray) -> Grid:
    """With the position of a single place, and without any levels."""
    sizes = {dim: array.sizes[dim] for dim in space_of(array)}
    coords = {
        name: (coord.dims, coord.values, coord.attrs)
        for name, coord in array.coords.items()
        if set(coord.dims) <= sizes.keys()
        and (coord.dims or name in ("latitude", "longitude", *HEIGHT_NAMES))
    }
    return Grid(sizes, xr.Dataset(coords=coords))


def taken(places: Grid, positions: dict[str, np.ndarray]) -> Grid:
    sizes = places.sizes | {dim: len(x) for dim, x in positions.items()}
    return Grid(sizes, places.coords.isel(positions, missing_dims="ignore"))


@dataclass(frozen=True, eq=False)
class Placement:
    """By a selection where the forecasts have the places, and else by interpolation."""

    source: Grid
    places: Grid
    selection: dict[str, np.ndarray]
    interpolation: Interpolation | None = None

    @classmethod
    def of(cls, source: Grid, wanted: Grid, all_stations: bool) -> Self:
        """With ``all_stations``, forecasts that are at stations stay at all of theirs."""
        theirs, ours = station_dim(source), station_dim(wanted)
        if theirs and ours:
            found = match_stations(source.coords.indexes[theirs], wanted.coords.indexes[ours])
            if all_stations and ("station" in (theirs, ours) or (found >= 0).any()):
                return cls(source, _described(source, theirs, wanted, ours), {})
            if (found >= 0).any():
                shared = taken(wanted, {ours: np.flatnonzero(found >= 0)})
                return cls(source, shared, {theirs: found[found >= 0]})
            if theirs == "station":
                raise ValueError(
                    "The forecasts and the truth have no station in common. The first of each are "
                    f"{source.coords[theirs].values[0]!r} and {wanted.coords[ours].values[0]!r}. Name "
                    "them alike."
                )
        elif source.sizes.keys() == wanted.sizes.keys() and (
            shared_part := _shared(source, wanted)
        ):
            return cls(source, taken(wanted, shared_part[1]), shared_part[0])
        if source.sizes and has_positions(source) and has_positions(wanted):
            return cls(source, wanted, {}, Interpolation.between(source, wanted))
        raise ValueError(
            f"The forecasts are on {source}, and the truth is on {wanted}. Give both the same places, "
            "or the coordinates latitude and longitude, by which sciuq interpolates."
        )

    def __call__(self, array: xr.DataArray) -> xr.DataArray:
        """Lazily, with the places' dimensions last, and none of the coordinates of space."""
        source, places = self.source.sizes, self.places.sizes
        variable = array.variable.set_dims({**array.sizes, **source}).transpose(..., *source)
        if self.interpolation is None:
            moved = {d: x for d, x in self.selection.items() if not _is_whole(x, source[d])}
            order = places if places.keys() == source.keys() else source
            data = variable.isel(moved).transpose(..., *order).data
        else:
            if variable.chunks:
                variable = variable.chunk(dict.fromkeys(source, -1))
            spare = {f"place_{dim}": size for dim, size in places.items()}
            data = xr.apply_ufunc(
                partial(_interpolated, self.interpolation, len(source), self.places.shape),
                variable,
                input_core_dims=[list(source)],
                output_core_dims=[list(spare)],
                dask="parallelized",
                output_dtypes=[variable.dtype],
                dask_gufunc_kwargs={"output_sizes": spare},
            ).data
        front = variable.dims[: variable.ndim - len(source)]
        coords = {name: x.variable for name, x in array.coords.items() if set(x.dims) <= set(front)}
        return xr.DataArray(data, coords, (*front, *places), array.name, array.attrs)

    def heights(self, forecasts: xr.Dataset, places: xr.Dataset) -> np.ndarray:
        """``(point,)``: each place's height above the model's ground, in metres, or NaN."""
        own, ground = _height(places, HEIGHT_NAMES), _height(forecasts, _GROUND_NAMES)
        if own is None or ground is None or not set(ground.dims) <= self.source.sizes.keys():
            return np.full(math.prod(self.places.shape), np.nan, np.float32)
        own = own.variable.set_dims(self.places.sizes).transpose(*self.places.sizes)
        return np.asarray(own.values - self(ground).values, np.float32).ravel()


def positions_in(calibrated: Grid, places: Grid) -> np.ndarray:
    """For each of these places, its position among the calibration's, flattened; or −1."""
    ours, theirs = station_dim(calibrated), station_dim(places)
    if ours and theirs:
        return match_stations(calibrated.coords.indexes[ours], places.coords.indexes[theirs])
    if calibrated.sizes.keys() != places.sizes.keys():
        return np.full(math.prod(places.shape), -1)
    positions = np.zeros((), int)
    for dim, size in calibrated.sizes.items():
        along = np.arange(size)
        if dim in calibrated.coords.indexes and dim in places.coords.indexes:
            along = match_labels(calibrated.coords[dim], places.coords[dim])
        is_known = np.logical_and.outer(positions >= 0, along >= 0)
        positions = np.where(is_known, np.add.outer(positions * size, along), -1)
    return positions.transpose([list(calibrated.sizes).index(x) for x in places.sizes]).ravel()


def donors(calibrated: Grid, places: Grid, positions: np.ndarray) -> np.ndarray:
    """Those positions, with the nearest of the calibration's places for each new one."""
    is_new = positions < 0
    if not (is_new.any() and has_positions(calibrated) and has_positions(places)):
        return np.maximum(positions, 0)
    nearest = positions.copy()
    nearest[is_new] = nearest_among(positions_of(calibrated), positions_of(places)[:, is_new])
    return nearest


def _shared(
    source: Grid, wanted: Grid
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]] | None:
    """The positions in each, if the forecasts have all the wanted points or a whole region of them."""
    in_source, in_wanted = {}, {}
    for dim, size in wanted.sizes.items():
        if dim not in source.coords.indexes or dim not in wanted.coords.indexes:
            if source.sizes[dim] != size:
                return None
            continue
        found = match_labels(source.coords[dim], wanted.coords[dim])
        kept = np.flatnonzero(found >= 0)
        is_region = len(kept) == source.sizes[dim] and np.count_nonzero(np.diff(kept) > 1) <= (
            dim == "longitude" and len(kept) > 2
        )
        if len(kept) < size and not is_region:
            return None
        in_source[dim], in_wanted[dim] = found[kept], kept
    return in_source, in_wanted


def _described(source: Grid, theirs: str, wanted: Grid, ours: str) -> Grid:
    """The source's stations, with the coordinates that only the wanted ones have, such as a height."""
    found = match_stations(wanted.coords.indexes[ours], source.coords.indexes[theirs])
    coords = source.coords.rename({theirs: ours} if theirs != ours else {})
    for name, coord in wanted.coords.coords.items():
        if name not in coords and coord.dims and coord.dtype.kind == "f":
            values = np.where(found >= 0, coord.values[found], np.nan)
            coords = coords.assign_coords({name: (ours, values, coord.attrs)})
    return Grid({ours: len(found)}, coords)


def _is_whole(positions: np.ndarray, size: int) -> bool:
    return np.array_equal(positions, np.arange(size))


def _interpolated(
    interpolation: Interpolation, axes: int, shape: tuple[int, ...], values: np.ndarray
) -> np.ndarray:
    front = values.shape[: values.ndim - axes]
    return interpolation(values.reshape(*front, -1)).reshape((*front, *shape)).astype(values.dtype)


def _height(data: xr.Dataset, names: tuple[str, ...]) -> xr.DataArray | None:
    """The first of these, in metres. GRIB repeats it at every time; ``z`` counts only if it has none."""
    for name in names:
        array = lookup(data, name)
        if (
            array is None
            or not space_of(array)
            or (name == "z" and array.ndim > len(space_of(array)))
        ):
            continue
        array = array.isel({dim: 0 for dim in array.dims if dim not in space_of(array)}, drop=True)
        if name in (SURFACE_GEOPOTENTIAL, "z") and "units" not in array.attrs:
            array = array.assign_attrs(units="m**2 s**-2")
        metres = in_units(array.compute().astype(float), "m")
        return metres.where((metres > _HEIGHT_RANGE[0]) & (metres < _HEIGHT_RANGE[1]))
    return None
