"""Tells, with no model step, that an unedited forecast gives the very cases that a store holds.

A Dask array's name stands for the model, the calibration, the seed and the inputs. `taken` gives the
name that a forecast of only some cases and members would have had, so those of two calls compare.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from sciuq.store.growth import at_rows
from sciuq.store.names import CASES, MEMBER, is_factor
from sciuq.streaming import origin_of

Digest: TypeAlias = dict[str, Any]
"""Of the cases that one call wrote: of them all, and by place of the first and the last alone."""


def digest_of(ens: xr.Dataset, rows: np.ndarray, places: np.ndarray) -> Digest | None:
    """``None`` for an edited forecast. To name every case alone would take too long."""
    if not len(rows) or (array := _telling(ens)) is None:
        return None
    rows, places = rows[np.argsort(places)], np.sort(places)
    members = array.get_index(MEMBER).tolist() if MEMBER in array.dims else []
    ends = {str(places[at]): _name(array, rows[[at]], members) for at in (0, -1)}
    return {
        "all": _name(array, rows, members),
        "cases": len(rows),
        "members": members,
        "ends": ends,
    }


def matches(digest: Digest, ens: xr.Dataset, rows: Mapping[int, int]) -> bool:
    """From the forecast's row at each of the digest's places that it has. ``False`` proves nothing."""
    array, members = _telling(ens), digest["members"]
    if array is None or (members and not set(members) <= set(array.get_index(MEMBER))):
        return False
    if len(rows) == digest["cases"]:
        in_order = np.array([rows[place] for place in sorted(rows)])
        return bool(_name(array, in_order, members) == digest["all"])
    ends = {rows[int(place)]: name for place, name in digest["ends"].items() if int(place) in rows}
    return bool(ends) and all(_name(array, np.array([x]), members) == ends[x] for x in ends)


def before_selection(ens: xr.Dataset) -> xr.Dataset | None:
    """With all the members again, if it is an unedited forecast of which some were selected."""
    if MEMBER not in ens.indexes or ens[MEMBER].dtype.kind not in "iu":
        return None
    whole = {}
    for name, array in ens.items():
        if MEMBER in array.dims:
            whole[name] = _selected_from(array.variable, ens[MEMBER].values)
    counts = {0 if variable is None else variable.sizes[MEMBER] for variable in whole.values()}
    if len(counts) != 1 or not (count := counts.pop()):
        return None
    return ens.drop_dims(MEMBER).assign(whole).assign_coords({MEMBER: np.arange(count)})


def _selected_from(members: xr.Variable, numbers: np.ndarray) -> xr.Variable | None:
    """The rollout's own array that gives this one at those positions, by a slice or by a list."""
    if not members.chunks:
        return None
    graph = members.data.dask
    for parent in graph.dependencies.get(members.data.name, ()):
        origin = getattr(graph.layers[parent], "origin", None)
        values = origin.remake({}) if origin and origin.remake else None
        if values is None or values.ndim != members.ndim:
            continue
        whole = xr.Variable(members.dims, values, members.attrs)
        if 0 <= numbers.min() <= numbers.max() < whole.sizes[MEMBER]:
            for index in (slice(numbers[0], numbers[-1] + 1), numbers):
                some = whole.isel({MEMBER: index})
                if some.data.name == members.data.name and some.sizes[MEMBER] == len(numbers):
                    return whole
    return None


def _telling(ens: xr.Dataset) -> xr.DataArray | None:
    """An array that stands for the whole forecast, if that can be made again in part."""
    arrays = [ens[name] for name in sorted(map(str, ens)) if not is_factor(name)]
    origins = [origin_of(array.data) if array.chunks else None for array in arrays]
    if not all(origin and origin.remake for origin in origins):
        return None
    if (
        len({origin.token for origin in origins if origin}) != 1
        or len(ens.sizes.keys() & CASES) != 1
    ):
        return None
    return max(arrays, key=lambda array: MEMBER in array.dims)


def _name(array: xr.DataArray, rows: np.ndarray, members: list[Any]) -> str:
    at = dict.fromkeys(CASES, rows)
    if members:
        at[MEMBER] = array.get_index(MEMBER).get_indexer(members)
    return tokenize(at_rows(array.variable, at).data.name)
