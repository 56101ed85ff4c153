"""The parts of a domain that are scored apart: named regions, boxes, latitude bands and masks."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise, product
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import xarray as xr

from sciuq.data import match_labels, space_of, standard_name

Box: TypeAlias = Mapping[str, tuple[float | None, float | None] | slice]
Region: TypeAlias = str | Box | xr.DataArray

REGION = "_region"
"""The regions' dimension among the sums. The scores name it as the user did."""
LATITUDE_BAND = "latitude_band"

_NORTH: Box = {"latitude": (20, 90)}
_SOUTH: Box = {"latitude": (-90, -20)}
NAMED: dict[str, tuple[Box, ...]] = {
    "global": ({"latitude": (-90, 90)},),
    "tropics": ({"latitude": (-20, 20)},),
    "extra-tropics": (_SOUTH, _NORTH),
    "northern-hemisphere": (_NORTH,),
    "southern-hemisphere": (_SOUTH,),
    "europe": ({"latitude": (35, 75), "longitude": (-12.5, 42.5)},),
    "north-america": ({"latitude": (25, 60), "longitude": (-120, -75)},),
    "north-atlantic": ({"latitude": (25, 65), "longitude": (-70, -10)},),
    "north-pacific": ({"latitude": (25, 60), "longitude": (145, -130)},),
    "east-asia": ({"latitude": (25, 60), "longitude": (102.5, 150)},),
    "ausnz": ({"latitude": (-45, -12.5), "longitude": (120, 175)},),
    "arctic": ({"latitude": (60, 90)},),
    "antarctic": ({"latitude": (-90, -60)},),
}
"""The names and the boxes of WeatherBench 2 (Rasp et al. 2024)."""
_BAND_EDGES = range(-90, 91, 30)
_ROUNDING = 3e-7
"""A point is on a box's edge within this share of the largest label, so that float32 will do."""


class Regions(NamedTuple):
    """Regions, which may overlap, as unions of parts, which do not. So each point is scored once."""

    labels: np.ndarray
    part_of: np.ndarray
    """``(point,)``"""
    holds: np.ndarray
    """``(region, part)``"""

    @classmethod
    def of_masks(cls, masks: Mapping[str, np.ndarray]) -> Self:
        """From whether each point is in each region."""
        stacked = np.stack(list(masks.values()))
        part_of = np.zeros(stacked.shape[1], int)
        for mask in stacked:
            _, firsts, part_of = np.unique(2 * part_of + mask, True, True)
        return cls(np.array(list(masks)), part_of, stacked[:, firsts])

    @classmethod
    def of_labels(cls, by_point: np.ndarray) -> Self:
        """From each point's label. One whose label is missing is in no region."""
        is_labelled = xr.DataArray(by_point).notnull().values
        labels, among = np.unique_inverse(by_point[is_labelled])
        part_of = np.full(len(by_point), len(labels))
        part_of[is_labelled] = among
        return cls(labels, part_of, np.eye(len(labels), len(labels) + 1, dtype=bool))

    def parts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each part's points, and the regions that hold it. A part that none holds is left out."""
        order = np.argsort(self.part_of, kind="stable")
        ends = np.cumsum(np.bincount(self.part_of, minlength=self.holds.shape[1]))
        for points, held in zip(np.split(order, ends[:-1]), self.holds.T, strict=True):
            if held.any():
                yield points, np.flatnonzero(held)

    def inside(self, points: np.ndarray) -> np.ndarray:
        """``(region, point)``"""
        return self.holds.take(self.part_of[points], 1)

    def mask(self, region: int) -> np.ndarray:
        return np.asarray(self.holds[region, self.part_of])


def boxes_named(name: str) -> tuple[Box, ...]:
    """None if there is no such region. Case, spaces, hyphens and underscores do not count."""

    def plain(text: str) -> str:
        return re.sub("[ _-]", "", text.lower())

    return next((boxes for known, boxes in NAMED.items() if plain(known) == plain(name)), ())


def chosen_regions(field: xr.DataArray, regions: Mapping[str, Region]) -> Regions:
    """It raises if one of them holds no point."""
    masks = {label: _mask_of(field, label, region) for label, region in regions.items()}
    for label, mask in masks.items():
        if not mask.any():
            raise ValueError(
                f"The region {label!r} holds no point of the forecast of {field.name!r}. Check its "
                "bounds, or leave it out."
            )
    return Regions.of_masks(masks)


def standard_regions(field: xr.DataArray) -> Regions:
    """Those that hold a point."""
    masks = {name: _mask_of(field, name, name) for name in NAMED}
    return chosen_regions(field, {name: name for name in NAMED if masks[name].any()})


def latitude_bands(field: xr.DataArray) -> Regions:
    """Those that hold a point, from south to north. A point on an edge is in the band north of it."""
    latitude = _position(field, "latitude")
    band_of = np.digitize(latitude, _BAND_EDGES[1:-1])
    masks = {}
    for band, edges in enumerate(pairwise(_BAND_EDGES)):
        label = "-".join(f"{abs(x)}{'N' if x > 0 else 'S' if x else ''}" for x in edges)
        masks[label] = (band_of == band) & np.isfinite(latitude)
    return Regions.of_masks({label: mask for label, mask in masks.items() if mask.any()})


def labelled_regions(field: xr.DataArray, labels: xr.DataArray) -> Regions:
    """One for each value of a mask."""
    by_point = _at_points(field, labels)
    regions = Regions.of_labels(by_point)
    if not len(regions.labels) or (by_point.dtype == bool and not by_point.any()):
        raise ValueError(
            f"The mask holds no point of the forecast of {field.name!r}. Check its values."
        )
    return regions


def whole_and_parts(field: xr.DataArray) -> Regions | None:
    """The whole domain, and then a few parts in which to look for faults, labelled for a sentence.

    They are the tropics and the two hemispheres beyond them, or else the quarters of the domain.
    ``None`` if the points have no positions that all the cases share.
    """
    space = set(space_of(field))
    placing = [
        str(name)
        for name, coord in field.coords.items()
        if coord.ndim and set(coord.dims) <= space and coord.size > 1
        if name in ("latitude", "longitude") or coord.dtype.kind == "f"
        if coord.notnull().any()
    ]
    on_earth = [name for name in ("latitude", "longitude") if name in placing]
    positions = {name: _position(field, name) for name in on_earth or placing[:2]}
    if not positions:
        return None
    latitude = positions.get("latitude", np.zeros(1))
    if np.nanmin(latitude) < -20 and np.nanmax(latitude) > 20:
        masks = {
            "north of 20°N": latitude > 20,
            "in the tropics": np.abs(latitude) <= 20,
            "south of 20°S": latitude < -20,
        }
    else:
        masks = {}
        for halves in product(*(_halves(*pair).items() for pair in positions.items())):
            words, inside = zip(*halves, strict=True)
            label = f"in the {'-'.join(words)}" if on_earth else f"where {', '.join(words)}"
            masks[label] = np.all(inside, axis=0)
    whole = np.ones_like(next(iter(masks.values())))
    return Regions.of_masks({"": whole} | {label: x for label, x in masks.items() if x.any()})


def _halves(name: str, position: np.ndarray) -> dict[str, np.ndarray]:
    if name == "longitude":  # From the points' mean direction, so that a region is in one piece.
        centre = np.angle(np.nanmean(np.exp(1j * np.radians(position))), deg=True)
        position = (position - centre + 180) % 360
    middle = (np.nanmin(position) + np.nanmax(position)) / 2
    compass = {"latitude": ("south", "north"), "longitude": ("west", "east")}
    low, high = compass.get(name, (f"{name} < {middle:.3g}", f"{name} ≥ {middle:.3g}"))
    return {low: position < middle, high: position >= middle}


def _mask_of(field: xr.DataArray, label: str, region: Any) -> np.ndarray:
    """``(point,)``"""
    if isinstance(region, xr.DataArray):
        values = _at_points(field, region.fillna(0))
        if not np.isin(values, (0, 1)).all():
            raise ValueError(
                f"The mask of the region {label!r} is not boolean. Give a comparison, as in "
                "land_sea_mask > 0.5; or give integer labels alone, as in by=labels."
            )
        return values.astype(bool)
    boxes = boxes_named(region) if isinstance(region, str) else (region,)
    if not boxes or not all(isinstance(box, Mapping) and box for box in boxes):
        raise ValueError(
            f"The region {label!r} is {region!r}. Give one of {list(NAMED)}, a boolean DataArray, "
            "or a box such as {'latitude': (45, 48), 'longitude': (5, 16)}."
        )
    inside = [np.all([_within(field, *side) for side in box.items()], axis=0) for box in boxes]
    return np.asarray(np.any(inside, axis=0))


def _within(field: xr.DataArray, given: str, ends: Any) -> np.ndarray:
    """Whether each point is in a closed range. One of longitudes runs east from its first end."""
    name = given if given in field.coords else standard_name(given)
    values = _position(field, name)
    try:
        first, last = (ends.start, ends.stop) if isinstance(ends, slice) else ends
        first = -np.inf if first is None else float(first)
        last = np.inf if last is None else float(last)
    except (TypeError, ValueError):
        raise ValueError(
            f"A box takes two numbers for {given!r}, as in (30, 60), not {ends!r}."
        ) from None
    if name != "longitude":
        slack = _ROUNDING * np.abs(values[np.isfinite(values)]).max(initial=0)
        return (min(first, last) - slack <= values) & (values <= max(first, last) + slack)
    if not np.isfinite([first, last]).all():
        raise ValueError(
            f"A box needs both its longitudes, the western and then the eastern, not {ends!r}."
        )
    slack = _ROUNDING * 360
    width = 360 if last - first >= 360 else (last - first) % 360
    return np.asarray((values - first + slack) % 360 <= width + 2 * slack)


def _position(field: xr.DataArray, name: str) -> np.ndarray:
    """``(point,)``: a coordinate's values."""
    coord = field.coords.get(name)
    if coord is None or coord.dtype.kind not in "fiu":
        space = set(space_of(field))
        held = [str(key) for key, x in field.coords.items() if space & set(x.dims)]
        raise ValueError(
            f"The forecast of {field.name!r} has no {name!r} by which to find a region: its points "
            f"have the coordinates {held}. Give a box in those, or a mask."
        )
    return _flattened(field, coord.variable, f"coordinate {name!r}").astype(float)


def _at_points(field: xr.DataArray, mask: xr.DataArray) -> np.ndarray:
    """``(point,)``: a mask's values, matched by label. It may cover a larger domain."""
    mask = mask.rename({dim: standard_name(str(dim)) for dim in mask.dims if dim not in field.dims})
    positions = {}
    for dim in mask.indexes:
        if dim not in mask.dims or dim not in field.coords or dim in ("sample", "time"):
            continue
        wanted = field[dim]
        found = match_labels(mask[dim], xr.DataArray(wanted.values.ravel(), dims="point"))
        if (found < 0).any():
            raise ValueError(
                f"The mask lacks the forecast's {dim} {wanted.values.ravel()[found < 0][0]}. Put it "
                "on the forecast's points, as with mask.interp_like(..., method='nearest')."
            )
        positions[dim] = xr.Variable(wanted.dims, found.reshape(wanted.shape))
    values = mask.variable.to_base_variable().compute().isel(positions)
    lone = [dim for dim, size in values.sizes.items() if size == 1 and dim not in space_of(field)]
    return _flattened(field, values.squeeze(lone), "mask")


def _flattened(field: xr.DataArray, values: xr.Variable, what: str) -> np.ndarray:
    sizes = {dim: field.sizes[dim] for dim in space_of(field)}
    if any(sizes.get(str(dim)) != size for dim, size in values.sizes.items()):
        raise ValueError(
            f"The {what} has the sizes {dict(values.sizes)}, but the points of {field.name!r} have "
            f"{sizes}. A region lies along those, and is the same in every case. For one that "
            "changes, mask the truth instead, as in truth.where(mask)."
        )
    return np.ravel(values.to_base_variable().set_dims(sizes).transpose(*sizes).values)
