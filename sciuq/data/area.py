"""The area that each point of a grid stands for.

Along each axis a cell reaches halfway to its neighbours. Beside a gap, where points were cut out, it
keeps the size that it had.
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

_EVEN = 0.02
"""Spacings that differ by less than this share are the same, as those of float32 labels are."""
_ROUNDED = 0.1
"""Rounding moves a label by less than this share of the spacing."""
_SMOOTH = 1.15
"""The spacings round a gap differ by less than this factor, as a Gaussian grid's do."""
_GAP = 1.75
"""A gap is so many times those spacings, or more. One missing point makes it 2."""
_WIDE_GAP = 8
"""A spacing of so many times those round it is a gap, however uneven they are."""
_RUN = 3
"""So many wide spacings in a row are a coarser part of the grid, and no gap."""
_DECIMALS = 3
"""Longitudes are compared to so many places."""


def area_shares(
    sizes: Mapping[str, int], coords: xr.Dataset, whole: xr.Dataset | None = None
) -> xr.DataArray:
    """Each point's share of the area. The points of a mesh, and stations, have equal shares.

    Args:
        whole: Data on the grid that these points may have been cut from.
    """
    weights = xr.DataArray(np.ones(tuple(sizes.values())), dims=tuple(sizes))
    latitude = coords.coords.get("latitude")
    if latitude is not None and latitude.ndim > 1:
        weights = weights * np.cos(np.deg2rad(latitude.variable))
        return weights / weights.sum()
    for dim in sizes:
        if not is_axis(coords, dim) or sizes[dim] < 2:
            continue
        if dim != "latitude" and is_evenly_spaced(coords[dim]) and sizes[dim] > 2:
            continue
        whole_axis = whole[dim] if whole is not None and is_axis(whole, dim) else None
        lengths = _lengths(coords[dim], whole_axis)
        if dim == "latitude" or not _are_alike(lengths):
            weights = weights * xr.Variable(dim, lengths)
    return weights / weights.sum()


def is_axis(coords: xr.Dataset | xr.DataArray, dim: str) -> bool:
    """Whether a dimension's labels are positions, and not the names of stations or of a mesh's points."""
    if dim not in coords.indexes or coords[dim].dtype.kind not in "fiu":
        return False
    labels = coords[dim]
    if dim in ("latitude", "longitude"):
        return True
    others = [coord for name, coord in coords.coords.items() if name != dim and dim in coord.dims]
    is_measured = labels.dtype.kind == "f" or "units" in labels.attrs
    is_placed_by_others = any(coord.dtype.kind == "f" for coord in others)
    return is_measured and not is_placed_by_others and bool(np.isfinite(labels).all())


def is_evenly_spaced(axis: xr.DataArray) -> bool:
    """Also if its labels were rounded, to float32 or to a few decimals."""
    rising = np.unique(_positions(axis))
    if len(rising) < 3:
        return True
    even, step = np.linspace(rising[0], rising[-1], len(rising), retstep=True)
    return bool(np.abs(rising - even).max() <= _ROUNDED * step)


def _are_alike(spacings: np.ndarray) -> bool:
    return not spacings.size or bool(np.ptp(spacings) <= _EVEN * spacings.min())


def cell_edges(axis: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper edge of each label's cell. Longitudes may be off by whole turns."""
    rising, places = np.unique_inverse(_positions(axis))
    if len(rising) < 2:
        return rising[places], rising[places]
    padded = np.pad(rising, 1, mode="reflect", reflect_type="odd")
    spacings = np.diff(rising)
    if axis.name == "longitude" and not _are_alike(spacings):
        across = rising[0] + 360 - rising[-1]
        if across < _GAP * max(spacings[0], spacings[-1]):  # The axis circles the globe.
            padded[[0, -1]] = rising[0] - across, rising[-1] + across
    edges = (padded[:-1] + padded[1:]) / 2
    lower = edges[:-1].copy()
    upper = edges[1:].copy()

    uncut = _without_gaps(spacings)
    gaps = np.flatnonzero(uncut < spacings)
    upper[gaps] = rising[gaps] + uncut[gaps] / 2
    lower[gaps + 1] = rising[gaps + 1] - uncut[gaps] / 2
    if uncut[0] < spacings[0]:
        lower[0] = rising[0] - uncut[0] / 2
    if uncut[-1] < spacings[-1]:
        upper[-1] = rising[-1] + uncut[-1] / 2
    return lower[places], upper[places]


def _lengths(axis: xr.DataArray, whole: xr.DataArray | None) -> np.ndarray:
    """Each cell's length along an axis. Along latitude it is that of the sine, which goes as the area."""
    places = None if whole is None or _is_grid_of_its_own(axis) else _places_in(whole, axis)
    if whole is not None and places is not None and whole.size > axis.size:
        return _lengths(whole, None)[places]
    lower, upper = cell_edges(axis)
    if (lower == upper).any():  # One label, repeated.
        return np.ones(axis.size)
    if axis.name != "latitude":
        return np.asarray(upper - lower)
    beyond_pole = max(-lower.min(), upper.max()) > 90
    if axis.size == 2 and beyond_pole and np.abs(axis.values).max() < 90:
        return np.asarray(np.cos(np.deg2rad(axis.values.astype(float))))  # Two rows, far apart.
    # Unlike the cosine, this gives the poles their caps.
    north = np.sin(np.deg2rad(upper.clip(-90, 90)))
    south = np.sin(np.deg2rad(lower.clip(-90, 90)))
    return np.asarray(north - south)


def _positions(axis: xr.DataArray) -> np.ndarray:
    """Its labels. Longitudes count east from the far side of their widest gap."""
    labels = axis.values.astype(float)
    if axis.name != "longitude":
        return labels
    rising = np.sort(labels % 360)
    west = rising[np.argmax(np.diff(rising, prepend=rising[-1] - 360).round(_DECIMALS))]
    return np.asarray((labels % 360 - west) % 360 + west)


def _places_in(whole: xr.DataArray, axis: xr.DataArray) -> np.ndarray | None:
    """Where each label is on the whole axis, if that has them all."""
    held = _positions(whole)
    wanted = axis.values.astype(float)
    lower, upper = cell_edges(whole)
    if axis.name == "longitude":
        wanted = (wanted - lower.min()) % 360 + lower.min()
    order = np.argsort(held)
    places = order[np.searchsorted(upper[order], wanted).clip(max=len(held) - 1)]
    found = np.abs(held[places] - wanted) <= _EVEN * (upper - lower)[places]
    return np.asarray(places) if found.all() else None


def _is_grid_of_its_own(axis: xr.DataArray) -> bool:
    """Whether it is evenly spaced or has a coarser part, so that a finer grid tells nothing of it."""
    spacings = np.diff(np.unique(_positions(axis)))
    return len(spacings) > 1 and (is_evenly_spaced(axis) or _has_coarser_part(spacings))


def _has_coarser_part(spacings: np.ndarray) -> bool:
    if len(spacings) < _RUN:
        return False
    runs = sliding_window_view(spacings, _RUN)
    even = np.ptp(runs, axis=1) <= _EVEN * runs.min(1)
    return bool((even & (runs.min(1) > _SMOOTH * spacings.min())).any())


def _without_gaps(spacings: np.ndarray) -> np.ndarray:
    """The spacings, with that of the grid round each gap in place of the gap."""
    if _are_alike(spacings):
        return spacings
    if _is_scattered(spacings):
        return np.full_like(spacings, spacings.min())
    # A morphological opening: it levels any peak that is narrower than a run.
    run = min(_RUN, len(spacings))
    least = sliding_window_view(spacings, run).min(1)
    levelled = sliding_window_view(np.pad(least, run - 1), run).max(1)
    is_peak = spacings > _GAP * levelled
    others = np.flatnonzero(~is_peak)
    uncut = spacings.copy()
    for peak in np.flatnonzero(is_peak):
        place = np.searchsorted(others, peak)
        around = spacings[others[max(0, place - 2) : place + 2]]
        if around.max() < _SMOOTH * around.min() or spacings[peak] > _WIDE_GAP * around.max():
            uncut[peak] = levelled[peak]
    return uncut


def _is_scattered(spacings: np.ndarray) -> bool:
    """Whether they are those of points picked from an even grid: whole multiples, which jump."""
    multiples = spacings / spacings.min()
    if np.abs(multiples - multiples.round()).max() > _EVEN or _has_coarser_part(spacings):
        return False
    jumps = np.maximum(spacings[1:] / spacings[:-1], spacings[:-1] / spacings[1:])
    return bool(jumps.max() > 2 + _EVEN)
