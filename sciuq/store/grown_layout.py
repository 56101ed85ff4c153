"""The metadata and the coordinates that a store will have once an append is committed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import dask.array as da
import xarray as xr

from sciuq.data import with_valid_time
from sciuq.store.array_files import ArrayFiles
from sciuq.store.content import Content
from sciuq.store.edits import SIZE_KEY
from sciuq.store.growth import Growth
from sciuq.store.manifest import ROOT
from sciuq.store.metadata import spread_attrs
from sciuq.store.names import CASES, MEMBER, moments_among
from sciuq.store.records import plain


@dataclass(frozen=True, eq=False)
class GrownLayout:
    """An array either grows at its end, or is written anew beside the version that readers use."""

    arrays: dict[str, ArrayFiles]
    files: dict[str, bytes]
    """The chunks of the coordinates, and of the dates and text, that have grown."""
    moments: dict[str, list[str]]
    """The means and the spreads to compute again, by the name of their members."""

    @classmethod
    def of(
        cls, old: Mapping[str, ArrayFiles], stored: xr.Dataset, content: Content, growth: Growth
    ) -> Self:
        arrays = {name: array.resized(growth.sizes) for name, array in old.items()}
        longer = {dim for dim, axis in growth.axes.items() if len(axis.labels) > axis.size_before}
        given_variables = with_valid_time(content.data).variables
        anew = {
            str(name): _joined(str(name), variable, given_variables[name], growth)
            for name, variable in stored.variables.items()
            if not variable.chunks and longer & set(variable.dims)
        }
        factors = [
            name for name in content.lazy if name not in old and not name.endswith("_spread")
        ]
        anew |= {name: _blank(content.lazy[name], arrays, growth) for name in factors}
        files: dict[str, bytes] = {}
        for name, (array, chunks) in _laid_out(anew).items():
            arrays[name] = array.beside(old[name]) if name in old else array
            if name in old and "coordinates" in old[name].attrs:  # Alone, xarray gave it none.
                attrs = array.attrs | {"coordinates": old[name].attrs["coordinates"]}
                arrays[name] = arrays[name].changed(attributes=attrs)
            files |= {arrays[name].key(index): data for index, data in chunks.items()}

        for name in content.lazy.keys() & old.keys():  # What differs among the starts is dropped.
            given, attrs = plain(content.lazy[name].attrs), arrays[name].attrs
            own = stored[name].attrs.keys() - {SIZE_KEY}
            kept = {k: v for k, v in attrs.items() if k not in own or given.get(k, v) == v}
            arrays[name] = arrays[name].changed(attributes=kept)
        moments = {}
        if growth.adds_members:
            moments = _with_new_moments(arrays, growth)
        return cls(arrays, files, moments)


def _with_new_moments(arrays: dict[str, ArrayFiles], growth: Growth) -> dict[str, list[str]]:
    """Gives the means and the spreads their new metadata, and tells which they are."""
    moments = moments_among({name: array.dims for name, array in arrays.items()})
    for name, keys in moments.items():
        if keys == [f"{name}_mean"] and growth.axes[MEMBER].size_before == 1:  # It had no spread.
            mean, key = arrays[keys[0]], f"{name}_spread"
            arrays[key] = ArrayFiles(key, mean.changed(attributes=spread_attrs(mean.attrs)).node)
            keys.append(key)
        for key in keys:
            attrs = arrays[key].attrs
            attrs |= {SIZE_KEY: growth.sizes[MEMBER]} if SIZE_KEY in attrs else {}
            arrays[key] = arrays[key].beside(arrays[key]).changed(attributes=attrs)
    return {name: keys for name, keys in moments.items() if keys}


def _joined(name: str, old: xr.Variable, given: xr.Variable, growth: Growth) -> xr.Variable:
    """A loaded variable, with the forecast's values at the new places."""
    if name in growth.axes:
        return xr.Variable(name, growth.axes[name].labels, old.attrs)
    for piece in growth.pieces():
        if piece.dim in old.dims:
            new = given.isel(growth.rows(piece.places), missing_dims="ignore")
            old = xr.Variable.concat([old, new], piece.dim)
    return old.astype(object) if old.dtype.kind in "UT" else old


def _blank(variable: xr.Variable, arrays: Mapping[str, ArrayFiles], growth: Growth) -> xr.Variable:
    """For a new array, whose files hold as many cases as the others' do."""
    chunks = []
    for dim in map(str, variable.dims):
        others = [x.file_sizes[dim] for x in arrays.values() if dim in x.dims and x.name != dim]
        chunks.append(min(others) if dim in CASES else -1)
    shape = [growth.sizes.get(str(dim), size) for dim, size in variable.sizes.items()]
    values = da.empty(shape, dtype=variable.dtype, chunks=tuple(chunks))
    return xr.Variable(variable.dims, values, variable.attrs)


def _laid_out(
    variables: Mapping[str, xr.Variable],
) -> dict[str, tuple[ArrayFiles, dict[tuple[int, ...], bytes]]]:
    """As a new store would hold each: its metadata and, unless it is lazy, its chunks by index."""
    if not variables:
        return {}
    lazy = {name: variable for name, variable in variables.items() if variable.chunks}
    data = xr.Dataset(lazy, {name: variables[name] for name in variables.keys() - lazy.keys()})
    files = Content.of(data).layout()
    found = {}
    for name in variables:
        node, prefix = json.loads(files[f"{name}/{ROOT}"]), f"{name}/c/"
        node["attributes"].pop("coordinates", None)
        chunks = {
            tuple(map(int, key.removeprefix(prefix).split("/"))): chunk
            for key, chunk in files.items()
            if key.startswith(prefix)
        }
        found[name] = ArrayFiles(name, node), chunks
    return found
