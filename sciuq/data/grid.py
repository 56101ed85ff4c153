"""Grids: putting data onto one by label, and the area of each point."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import xarray as xr

from sciuq.data.area import area_shares
from sciuq.data.axes import FORMER_NAME, standard_name, standardize
from sciuq.data.components import component_positions, is_component
from sciuq.data.topology import CELL, POINT

_NOT_SPACE = ("time", "sample", "level", "number", "prediction_timedelta")
_EXTENT_SHARE = 1e-4
"""A mesh is another if a point has moved by more than this share of its extent."""
_RELATIVE_TOLERANCE = 2e-6
"""Labels this close are the same, so that float32 matches float64."""
_LONGITUDE_TOLERANCE = 1e-4
"""The same for longitudes, in degrees."""
_GAP_DECIMALS = 3
"""Gaps between longitudes are compared to so many places, so that even ones tie."""
_WIDE_GAP = 1.5
"""A gap of so many usual ones is the outside of a region."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Space dimensions, in the model's order, with their coordinates, the levels and the components."""

    sizes: dict[str, int]
    coords: xr.Dataset

    @classmethod
    def of(cls, data: xr.Dataset, space: Collection[str] = ()) -> Self:
        """The grid of a Dataset's variables, in the axis order of the one with most dimensions.

        Args:
            space: Dimensions that are space, whatever their names. A calibration of format 7 or
                earlier may have ``component`` among them.
        """
        spaces = [
            [str(dim) for dim in array.dims if dim in space or dim in space_of(array)]
            for array in data.data_vars.values()
        ]
        sizes = {dim: data.sizes[dim] for dim in max(spaces, key=len)}
        kept = {
            name: (coord.dims, coord.values, coord.attrs)
            for name, coord in data.coords.items()
            if coord.dims and all(x in (*sizes, "level") or is_component(x) for x in coord.dims)
        }
        return cls(sizes, xr.Dataset(coords=kept))

    @classmethod
    def parse(cls, grid: xr.Dataset | Mapping[str, Any]) -> Self:
        """From a Dataset of coordinates, or a map from dimension to values."""
        if isinstance(grid, xr.Dataset) and grid.data_vars:
            return cls.of(standardize(grid))
        if isinstance(grid, xr.Dataset):
            given_dims = list(grid.dims)
            coords = standardize(grid)
        else:
            given_dims = list(grid)
            coords = standardize(xr.Dataset(coords=grid))
        renamed = {coord.attrs.get(FORMER_NAME): str(name) for name, coord in coords.coords.items()}
        dims = [renamed.get(dim, standard_name(dim)) for dim in given_dims]
        coords = coords.drop_dims("time", errors="ignore")
        coords = coords.drop_vars([name for name, coord in coords.coords.items() if not coord.dims])
        sizes = {dim: coords.sizes[dim] for dim in dims if is_space(dim)}
        return cls(sizes, coords.drop_attrs(deep=False))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def channel_coords(self) -> xr.Coordinates:
        """The labels of the levels and the components."""
        own = [x for x in self.coords.indexes if x == "level" or is_component(x)]
        return xr.Coordinates({x: self.coords[x].variable for x in own if x not in self.sizes})

    @property
    def is_mesh(self) -> bool:
        """Whether its points lie along one dimension, with positions in several."""
        positions = [
            coord
            for coord in self.coords.coords.values()
            if coord.dims == tuple(self.sizes) and coord.dtype.kind == "f"
        ]
        return len(self.sizes) == 1 and len(positions) > 1

    def __str__(self) -> str:
        axes = []
        for dim, size in self.sizes.items():
            labels = self.coords.indexes.get(dim)
            span = "" if labels is None else f" from {labels[0]} to {labels[-1]}"
            axes.append(f"{dim}: {size}{span}")
        return f"({', '.join(axes)})"

    def holds(self, other: "Grid") -> bool:
        """Whether ``other`` has the same points along every dimension that this grid names."""
        if any(other.sizes.get(dim) != size for dim, size in self.sizes.items()):
            return False
        shared = (self.coords.coords.keys() & other.coords.coords.keys()) - {*self.channel_coords}
        return all(_alike(self.coords[name], other.coords[name]) for name in shared)

    def named(self, data: xr.Dataset) -> xr.Dataset:
        """With an axis's name in its file again, if this grid knows it by that."""
        former = {name: coord.attrs.get(FORMER_NAME) for name, coord in data.coords.items()}
        return data.rename({name: old for name, old in former.items() if old in self.sizes})

    def place(self, data: xr.Dataset) -> xr.Dataset:
        """Puts data onto this grid by label, cutting it from a larger domain if need be.

        Data of another resolution or domain keeps its points, and is only turned to run the same
        way as this grid.
        """
        data = self.named(data)
        absent = [dim for dim in self.sizes if dim not in data.dims]
        if absent:
            raise ValueError(
                f"The grid has the dimensions {absent}, but the data has {list(data.dims)}. "
                "Rename the data's dimensions to the grid's."
            )
        labelled = [dim for dim in self.sizes if dim in self.coords.indexes and dim in data.indexes]
        found = {dim: match_labels(data[dim], self.coords[dim]) for dim in labelled}
        if all(_is_contiguous(found[dim], data[dim]) for dim in labelled):
            data = self._take(data, found)
        else:
            for dim in labelled:
                data = _oriented(data, self.coords[dim])
        if "level" in self.coords.indexes and "level" in data.indexes:
            levels = match_labels(data.level, self.coords.level)
            if (levels < 0).any():
                raise ValueError(
                    f"The levels {self.coords.level.values[levels < 0].tolist()} are missing: the "
                    f"data has {data.level.values.tolist()}. Add the files that hold them."
                )
            data = self._take(data, {"level": levels})
        for dim in map(str, self.channel_coords):
            if is_component(dim) and dim in data.dims:
                wanted = self.coords.indexes[dim].tolist()
                data = self._take(data, {dim: component_positions(data, dim, wanted)})
        return data.transpose(..., *self.sizes)

    def _take(self, data: xr.Dataset, found: Mapping[str, np.ndarray]) -> xr.Dataset:
        """The data at these positions, under this grid's own labels."""
        moved = {
            dim: positions
            for dim, positions in found.items()
            if not np.array_equal(positions, np.arange(data.sizes[dim]))
        }
        labels = {dim: (dim, self.coords[dim].values, data[dim].attrs) for dim in found}
        return data.isel(moved).assign_coords(labels)

    def area(self, whole: xr.Dataset | None = None) -> xr.DataArray:
        """Each point's share of the area. ``whole`` is data on a grid that this may be cut from."""
        return (
            _own_area(self).copy() if whole is None else area_shares(self.sizes, self.coords, whole)
        )


@lru_cache(1)  # Each forecast of a calibrated model asks for that of the same grid.
def _own_area(grid: Grid) -> xr.DataArray:
    return area_shares(grid.sizes, grid.coords)


def global_grid(data: xr.Dataset, north_first: bool) -> dict[str, np.ndarray]:
    """The data's own points, in the order that global models expect: longitude rises from 0."""
    if not {"latitude", "longitude"} <= data.indexes.keys():
        raise ValueError(
            f"This model needs latitude and longitude axes, but the data has {list(data.dims)}. "
            "Interpolate it onto a regular grid."
        )
    latitude = np.sort(data.latitude.values)
    if north_first:
        latitude = latitude[::-1]
    return {"latitude": latitude, "longitude": np.sort(data.longitude.values % 360)}


def eastward(longitude: np.ndarray) -> np.ndarray:
    """The same longitudes, such that sorted they rise without a jump: from the widest gap's far side."""
    east = longitude.astype(float) % 360
    rising = np.sort(east)
    gaps_before = np.diff(rising, prepend=rising[-1] - 360)
    west = rising[np.argmax(gaps_before.round(_GAP_DECIMALS))]
    return np.asarray((east - west) % 360 + west)


def is_space(dim: Hashable) -> bool:
    return dim not in _NOT_SPACE and not is_component(dim)


def space_of(array: xr.DataArray) -> list[str]:
    """An array's space dimensions, in its order.

    The quantiles of ``t_quantile`` and the thresholds of ``t_probability`` are not among them. The
    array's name tells, since a model's own grid may have an axis called ``quantile``.
    """
    output, _, suffix = str(array.name).rpartition("_")
    own_axes = {"quantile": "quantile", "probability": f"{output}_threshold"}
    own_axis = own_axes.get(suffix) if output else None
    return [str(dim) for dim in array.dims if is_space(dim) and dim != own_axis]


def match_labels(held: xr.DataArray, wanted: xr.DataArray) -> np.ndarray:
    """The position of each wanted label, or -1. Float32 matches float64, and -10° is 350° east."""
    if held.dtype.kind not in "fiu" or wanted.dtype.kind not in "fiu":
        return np.asarray(held.to_index().get_indexer(wanted.to_index()))
    have = held.values.astype(float)
    want = wanted.values.astype(float)
    tolerance = _RELATIVE_TOLERANCE * np.abs(want).max()
    if held.name == "longitude":
        tolerance = _LONGITUDE_TOLERANCE
        # The shift keeps a longitude just under 0 from wrapping round to 360.
        have = (have + tolerance) % 360
        want = (want + tolerance) % 360
    order = np.argsort(have)
    ranks = np.searchsorted(have[order], want - tolerance).clip(max=len(have) - 1)
    nearest = order[ranks]
    return np.where(np.abs(have[nearest] - want) <= tolerance, nearest, -1)


def _is_contiguous(positions: np.ndarray, held: xr.DataArray) -> bool:
    """Whether all were found with none skipped between them, as at the same resolution."""
    if (positions < 0).any():
        return False
    if held.dtype.kind not in "fiu":
        return True
    ranks = np.argsort(np.argsort(held.values))[positions]
    jumps = np.count_nonzero(np.diff(np.sort(ranks)) > 1)
    wraps = held.name == "longitude" and ranks.min() == 0 and ranks.max() == held.size - 1
    return bool(jumps == 0 or (jumps == 1 and wraps))


def _oriented(data: xr.Dataset, like: xr.DataArray) -> xr.Dataset:
    """The data, sorted along an axis the way that ``like`` runs."""
    if like.name == "longitude":
        return _oriented_in_longitude(data, like.values.astype(float))
    return data.sortby(like.name, ascending=bool(like[0] <= like[-1]))


def _oriented_in_longitude(data: xr.Dataset, like: np.ndarray) -> xr.Dataset:
    """A region stays in one piece, across Greenwich or the date line. Labels are in ``like``'s range."""
    seam = -180 if like.min() < 0 else 0  # where its labels jump
    unwrapped = np.unwrap(like, period=360)
    has_jump = not np.allclose(unwrapped, like)
    held = data.longitude.values.astype(float)
    if not _circles_globe(held):
        east = eastward(held)
    else:
        west = seam
        if has_jump:  # The data is cut where the grid is, or else on the far side of the globe.
            west = unwrapped.min() if _circles_globe(like) else unwrapped.mean() - 180
        east = (held - west + _LONGITUDE_TOLERANCE) % 360
    order = np.argsort(east, kind="stable")

    labels = (data.longitude.values[order] - seam) % 360 + seam
    if not has_jump:  # Then the data's labels have none either.
        turns = np.cumsum(np.diff(labels, prepend=labels[0]) < 0)
        labels = labels + (360 * (turns - turns[-1] if seam == 0 else turns)).astype(labels.dtype)
    data = data.isel(longitude=order)
    data = data.assign_coords(longitude=("longitude", labels, data.longitude.attrs))
    runs_west = unwrapped[-1] < unwrapped[0]
    return data.isel(longitude=slice(None, None, -1)) if runs_west else data


def _circles_globe(longitude: np.ndarray) -> bool:
    """Whether no gap between these longitudes stands out."""
    rising = np.unique(longitude % 360)
    gaps = np.diff(rising, append=rising[0] + 360)
    return bool(gaps.max() < _WIDE_GAP * np.median(gaps))


def _alike(one: xr.DataArray, other: xr.DataArray) -> bool:
    """Whether two coordinates hold the same values, in any order of dimensions."""
    if set(one.dims) != set(other.dims):
        return False
    other = other.transpose(*one.dims)
    if one.dtype.kind != "f" or one.shape != other.shape:
        return bool(np.array_equal(one, other))
    if {POINT, CELL} & {*one.dims} and np.isfinite(one).any():
        # Far from the origin, as on a map, the relative tolerance alone may be a whole cell.
        extent = np.nanmax(one.values) - np.nanmin(one.values)
        if extent and (np.abs(one.values - other.values) > _EXTENT_SHARE * extent).any():
            return False
    return bool(np.allclose(one, other, rtol=_RELATIVE_TOLERANCE, atol=0, equal_nan=True))
