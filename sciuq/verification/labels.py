"""Refuses truth, or another forecast, that is labelled as being of another level or place."""

import numpy as np
import xarray as xr

from sciuq.data import (
    conversion,
    is_component,
    is_same_level,
    is_space,
    level_of,
    levels_in_hectopascals,
    match_labels,
)
from sciuq.store import BEYOND

_NOT_PLACES = (
    BEYOND,
    "valid_time",
    "step",
    "realization",
    "member",
    "member_id",
    "ensemble",
    "spatial_ref",
    "crs",
)
"""Coordinates that tell how data was made, in which a forecast and its truth may differ."""


def check_same_place(forecast: xr.DataArray, other: xr.DataArray, what: str) -> None:
    """Each coordinate of which ``other`` has one value must have that value in the forecast too.

    Args:
        what: ``other``, in a message.
    """

    def refuse(key: str, ours: np.ndarray, theirs: object) -> None:
        shown = np.unique(ours).tolist()
        raise ValueError(
            f"The forecast of {forecast.name!r} is at {key} {shown[0] if len(shown) == 1 else shown[:5]}, "
            f"but {what} is at {theirs}. Select the same {key} from both or, if they are meant to "
            "differ, drop that label."
        )

    theirs = level_of(other)
    ours = _levels(forecast)
    if theirs is not None and not all(is_same_level(level, theirs) for level in ours):
        refuse("level", ours, theirs)
    for key, label in other.coords.items():
        is_place = is_space(key) and key not in _NOT_PLACES and label.dtype.kind not in "Mm"
        is_place |= is_component(key)
        is_shared = is_place and label.size == 1 and key in forecast.coords
        if is_shared and all(map(is_space, label.dims)) and not _is_at(forecast[key], label):
            refuse(str(key), forecast[key].values, label.item())


def at_level_of(forecast: xr.DataArray, other: xr.DataArray) -> xr.DataArray:
    """The forecast, with the coordinate that selects its levels from ``other``, in hPa."""
    if "level" in forecast.indexes:
        return forecast.assign_coords(level=levels_in_hectopascals(forecast.level).variable)
    level = level_of(forecast)
    if level is None or "level" not in other.indexes:
        return forecast
    same = [held for held in other.level.values if is_same_level(level, held)]
    return forecast.assign_coords(level=same[0] if same else level)


def _levels(array: xr.DataArray) -> np.ndarray:
    if "level" in array.indexes and array.level.dtype.kind in "fiu":
        return levels_in_hectopascals(array.level).values
    level = level_of(array)
    return np.array([] if level is None else [level])


def _is_at(ours: xr.DataArray, label: xr.DataArray) -> bool:
    """Whether all the values are the one label, in whichever units or convention of longitude."""
    values = ours.values.ravel()
    if ours.dtype.kind not in "fiu" or label.dtype.kind not in "fiu":
        return bool((values.astype(str) == label.values.astype(str).item()).all())
    units = ours.attrs.get("units", ""), label.attrs.get("units", "")
    if all(units) and units[0] != units[1]:
        factor, offset = conversion(*units) or (1, 0)
        values = values * factor + offset
    known = values[np.isfinite(values)]
    if not known.size or label.isnull().all():
        return True
    held = xr.DataArray(label.values.ravel(), dims="point", name=label.name)
    return bool((match_labels(held, xr.DataArray(known, dims="point")) == 0).all())
