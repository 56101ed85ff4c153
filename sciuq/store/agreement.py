"""Whether a forecast fits a store, and agrees with what that holds already."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import space_of, without_valid_time
from sciuq.store.chunks import Places, aligned
from sciuq.store.edits import ROUNDING
from sciuq.store.growth import Growth, at_rows
from sciuq.store.manifest import Damaged
from sciuq.store.names import (
    CALIBRATION_KEY,
    FLAG,
    GROWING,
    LEAD,
    MEMBER,
    MODEL_KEY,
    QUANTILE,
    REASON,
    SIMULTANEOUS_KEY,
    as_output,
    moments_among,
    threshold_dim,
)
from sciuq.store.snapshot import Snapshot
from sciuq.streaming import Index, Results, Unit, edges_of, region_of, stream

_FIXED_ATTRIBUTES = {
    "units": "the units",
    "coverage": "the coverage",
    SIMULTANEOUS_KEY: "the simultaneous coverage",
}
"""Those of a variable that may not change from start to start, as a message calls them."""
OF_A_CASE = ("seed", CALIBRATION_KEY, "noise", "generator")
"""The global attributes that all the members of one case share, beside the model."""
_TYPICAL, _LARGEST = 1e-4, 1e-2
"""How far rounding may take two runs of a first step apart, in deviations of the field: as a root
mean square, and at any one point."""


def mismatch(
    stored: xr.Dataset, data: xr.Dataset, growing: Collection[str], unread: Collection[str] = ()
) -> str | None:
    """How a forecast differs from those that a store is laid out for, if it does.

    Args:
        growing: The dimensions along which it may have other labels.
        unread: Variables whose values are not to be compared.
    """
    if stored.attrs.get(MODEL_KEY) != data.attrs.get(MODEL_KEY):
        return "the model"
    stored = without_valid_time(stored)
    names = sorted(map(str, stored.variables.keys() ^ data.variables.keys()))
    if names:
        return f"having or lacking {names} among its variables"
    coordinates_first = sorted(data.variables, key=lambda name: name not in data.coords)
    for name in map(str, coordinates_first):
        old, new = stored.variables[name], data.variables[name]
        for key, meaning in _FIXED_ATTRIBUTES.items():
            if old.attrs.get(key) != new.attrs.get(key):
                return f"{meaning} of {name!r}"
        if name in growing and name in data.indexes:
            if _kind(stored.indexes[name]) != _kind(data.indexes[name]):
                return f"the type or the calendar of {name!r}"
        elif name in unread or set(growing) & set(new.dims):
            if _form(old, growing) != _form(new, growing):
                return f"the dimensions or the type of {name!r}"
        elif not old.equals(new):
            return f"the values of {name!r}{_role(name) if name in data.coords else ''}"
    return None


def _role(coord: str) -> str:
    if coord in (QUANTILE, *GROWING) or coord.endswith(threshold_dim("")):
        return ", its members" if coord == MEMBER else ""
    return ", its leads" if coord == LEAD else ", in its grid"


def _kind(labels: pd.Index) -> str:
    kind = "number" if labels.dtype.kind in "fiu" else labels.dtype.kind
    return str(getattr(labels, "calendar", kind))


def _form(variable: xr.Variable, growing: Collection[str]) -> tuple[Any, ...]:
    """Its dimensions, its type and its other sizes. Text and dates come back in types of their own."""
    sizes = {dim: size for dim, size in variable.sizes.items() if dim not in growing}
    kind = variable.dtype.kind
    return variable.dims, "O" if kind in "OUT" else kind if kind in "mM" else variable.dtype, sizes


def differing_values(
    snapshot: Snapshot, given: xr.Dataset, names: Sequence[str], growth: Growth, shared: Places
) -> str | None:
    """A variable whose values are not those in the store, at these places; if one is found.

    Values in memory are all compared. Of lazy ones it computes one member, and of a model's only the
    first step. New members must also fit the bounds and the other summaries that will stay.
    """
    common = [x for x in names if all(len(shared[dim]) for dim in given[x].dims if dim in shared)]
    moments = moments_among({name: given[name].dims for name in given}).values()
    common = [x for x in common if x not in (FLAG, REASON) and not any(x in y for y in moments)]
    if not growth.adds_members and any(MEMBER in given[name].dims for name in common):
        common = [x for x in common if MEMBER in given[x].dims or not given[x].chunks]

    variables, places_of = {}, {}
    for name in common:
        variable, places = given[name].variable, dict(shared)
        if variable.chunks and MEMBER in places:
            places[MEMBER] = places[MEMBER][
                -1:
            ]  # In an archive, the last depend on how many there are.
        variables[name], places_of[name] = at_rows(variable, growth.rows(places)), places
        if variable.chunks and MODEL_KEY in given.attrs and LEAD in variable.dims:
            has_initial = not given[LEAD].values[0].astype(float)
            variables[name] = variables[name].isel({LEAD: slice(1 + has_initial)})
    outputs = []
    for name, variable in aligned(variables, {}, {}).items():
        along = [places_of[name].get(dim) for dim in variable.dims]
        space = tuple(variable.get_axis_num(space_of(given[name])))
        edges = edges_of(variable.data.chunks)
        agrees = partial(_agrees, snapshot.array(name), edges, along, space)
        outputs.append(as_output(variable, agrees))

    def compared(_: Unit, results: Results) -> None:
        if differing := [place for (place, _), agrees in results.items() if not agrees]:
            raise _Differs(common[min(differing)])

    try:
        stream(outputs, compared, "Comparing")
    except _Differs as found:
        return str(found)
    return None


class _Differs(Exception):
    """Ends a comparison, with the variable's name."""


def _agrees(
    array: Any,
    edges: Sequence[np.ndarray],
    places: Sequence[np.ndarray | None],
    space: tuple[int, ...],
    values: np.ndarray,
    index: Index,
) -> bool:
    region = zip(places, region_of(edges, index), strict=True)
    where = tuple(rows if along is None else along[rows] for along, rows in region)
    try:
        stored = np.asarray(array.oindex[where] if where else array[...], float)
    except Damaged:  # It shows nothing, and may be what this call is to mend.
        return True
    return _is_rounding(np.asarray(values, float), stored, space)


def _is_rounding(values: np.ndarray, stored: np.ndarray, space: tuple[int, ...]) -> bool:
    """Whether that is all that they differ by. A field of one point is measured by its own size."""
    known = np.isfinite(stored)
    if not np.array_equal(known, np.isfinite(values)):
        return False
    old, new = (np.ma.masked_array(np.where(known, x, 0), ~known) for x in (stored, values))
    is_field = math.prod(stored.shape[axis] for axis in space) > 1
    scale = old.std(space, keepdims=True) if is_field else abs(old)
    apart = np.ma.maximum(abs(new - old) - ROUNDING * abs(old), 0)
    typical = np.sqrt((apart**2).mean(space, keepdims=True))
    is_far = (apart > _LARGEST * scale) | (typical > _TYPICAL * scale)
    return not np.ma.filled(is_far, False).any()
