"""How named variables map to the channels of one array."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr

from sciuq.data.grid import Grid
from sciuq.data.lazy import chunked
from sciuq.data.needs import Needs, all_names, forcing_to_read
from sciuq.data.units import in_units
from sciuq.data.variables import lookup, require_variable

# These describe a file's packing or its values' range, which a forecast does not share.
_STALE_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "coordinates")
_STALE_PREFIXES = ("GRIB_", "valid_", "actual_range")


@dataclass(frozen=True, eq=False)
class Layout:
    """A model's variables on its grid. A variable with levels has one channel a level."""

    grid: Grid
    levelled: frozenset[str]
    attrs: Mapping[str, Mapping[str, Any]]

    @classmethod
    def of(cls, data: xr.Dataset, needs: Needs) -> Self:
        """The layout that a model's variables have in ``data``, once it is put onto its grid."""
        read = [*needs.inputs, *needs.static, *forcing_to_read(needs)]
        chosen = _chosen(data, read + [n for n in needs.outputs if lookup(data, n) is not None])
        grid = needs.grid
        if grid is not None and not grid.holds(Grid.of(chosen := grid.place(chosen))):
            warnings.warn(
                f"The data's grid {Grid.of(chosen)} is not the adapter's, {grid}, so it goes to the "
                "model as it is. Interpolate it, unless the model takes any grid.",
                stacklevel=4,
            )
        attrs = {
            name: _lasting(chosen[name].attrs) if name in chosen else {}
            for name in all_names(needs)
        }
        for name, unit in needs.units.items():
            attrs[name]["units"] = unit
        levelled = frozenset(str(name) for name in chosen if "level" in chosen[name].dims)
        return cls(Grid.of(chosen), levelled, attrs)

    def on(self, data: xr.Dataset, needs: Needs) -> Self:
        """This layout, or the same variables on the data's grid if that is another."""
        chosen = _chosen(data, needs.inputs)
        grid = Grid.of(self.grid.place(chosen))
        moving = [name for name, coord in data.coords.items() if "sample" in coord.dims]
        if self.grid.holds(grid) and not self.grid.coords.coords.keys() & moving:
            return self
        grid = grid if needs.grid is None else Grid.of(needs.grid.place(chosen))
        levels = self.grid.coords.coords.get("level")
        coords = grid.coords if levels is None else grid.coords.assign_coords(level=levels)
        return replace(self, grid=Grid(grid.sizes, coords))

    def width(self, name: str) -> int:
        return self.grid.coords.sizes["level"] if name in self.levelled else 1

    def slices(self, names: Iterable[str]) -> dict[str, slice]:
        """Each variable's channels."""
        slices, first = {}, 0
        for name in names:
            slices[name] = slice(first, first := first + self.width(name))
        return slices

    def shared(self, names: Sequence[str], others: Sequence[str]) -> tuple[list[int], list[int]]:
        """The channels of the variables in both lists: their places in each."""
        here, there = self.slices(names), self.slices(others)
        both = [name for name in names if name in others]
        ours, theirs = (
            [i for n in both for i in range(s[n].start, s[n].stop)] for s in (here, there)
        )
        return ours, theirs

    def channels(self, names: Iterable[str]) -> list[str]:
        """A name for each channel, for messages."""
        levels = self.grid.coords.indexes.get("level")
        return [
            f"{name} at level {i if levels is None else levels[i]}"
            if name in self.levelled
            else name
            for name in names
            for i in range(self.width(name))
        ]

    def dims(self, name: str) -> tuple[str, ...]:
        return (*(["level"] if name in self.levelled else []), *self.grid.sizes)

    def shape(self, name: str) -> tuple[int, ...]:
        return (*([self.width(name)] if name in self.levelled else []), *self.grid.shape)

    def row_bytes(self, names: Iterable[str]) -> int:
        return 4 * math.prod(self.grid.shape) * sum(map(self.width, names))

    def pack(self, data: xr.Dataset, names: Sequence[str], *along: str) -> da.Array:
        """Lazy float32 ``(*along, channel, *space)``, in the layout's units and on its grid."""
        arrays = []
        for name in names:
            array = chunked(require_variable(data, name), along)
            array = in_units(array, self.attrs[name].get("units"))
            variable = self.conform(name, array, *along).astype(np.float32)
            sizes = {dim: data.sizes[dim] for dim in along}
            sizes |= {"level": self.width(name), **self.grid.sizes}
            arrays.append(variable.set_dims(sizes).transpose(*sizes).data)
        return da.concatenate(arrays, axis=len(along))

    def conform(self, name: str, array: xr.DataArray, *along: str) -> xr.Variable:
        """One variable's values on the grid. It may lack dimensions, to be broadcast later."""
        array = self.grid.named(array.to_dataset(name="values"))["values"]
        if name in self.levelled and "level" in array.coords and "level" not in array.dims:
            array = array.expand_dims("level")
        extra = [dim for dim in array.dims if dim not in (*along, "level", *self.grid.sizes)]
        array = array.squeeze([dim for dim in extra if array.sizes[dim] == 1], drop=True)
        if extra := [dim for dim in extra if dim in array.dims]:
            raise ValueError(
                f"{name!r} has the dimensions {extra}, which the model's grid {self.grid} lacks. "
                f"Select one of each, as in data.isel({extra[0]}=0), or with a recipe's data.select."
            )
        if name not in self.levelled and "level" in array.dims:
            if array.sizes["level"] > 1:
                raise ValueError(
                    f"{name!r} should have no levels. Select one with .sel(level=...)."
                )
            array = array.squeeze("level", drop=True)
        part = Grid({d: n for d, n in self.grid.sizes.items() if d in array.dims}, self.grid.coords)
        placed = part.place(array.to_dataset(name="values"))
        if not part.holds(Grid.of(placed)):
            raise ValueError(
                f"{name!r} is on the grid {Grid.of(placed)}, but the model's fields are on "
                f"{self.grid}. Interpolate it onto theirs."
            )
        return placed["values"].variable

    def per_channel(self, name: str, value: Any) -> np.ndarray:
        """A number, one a level, a field or a labelled array, as ``(channel, *space)`` to broadcast."""
        sizes = {"level": self.width(name), **self.grid.sizes}
        if isinstance(value, xr.DataArray):
            variable = self.conform(name, value)
            return (
                variable.set_dims({d: variable.sizes.get(d, 1) for d in sizes})
                .transpose(*sizes)
                .values
            )
        array = np.asarray(value, dtype=float)
        if array.size == 1 or array.shape == (self.width(name),):
            return array.reshape(-1, *(1 for _ in self.grid.sizes))
        try:
            return np.broadcast_to(array, tuple(sizes.values()))
        except ValueError:
            raise ValueError(
                f"A value given for {name!r} has shape {array.shape}. Give one number, one for each "
                f"of its {self.width(name)} levels, or a field of shape {self.grid.shape}."
            ) from None

    def to_json(self) -> dict[str, Any]:
        coords = self.grid.coords.copy()
        for coord in coords.coords.values():
            coord.attrs = _lasting(coord.attrs)
        return {
            "sizes": self.grid.sizes,
            "coords": coords.to_dict()["coords"],
            "dtypes": {name: coord.dtype.str for name, coord in coords.coords.items()},
            "levelled": sorted(self.levelled),
            "attrs": self.attrs,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        coords = {
            name: (coord["dims"], np.array(coord["data"], saved["dtypes"][name]), coord["attrs"])
            for name, coord in saved["coords"].items()
        }
        grid = Grid(saved["sizes"], xr.Dataset(coords=coords))
        return cls(grid, frozenset(saved["levelled"]), saved["attrs"])


def _chosen(data: xr.Dataset, names: Iterable[str]) -> xr.Dataset:
    arrays = {name: require_variable(data, name) for name in names}
    # A coordinate, such as latitude, may serve as a static field; it adds nothing to the grid.
    fields = {name: array for name, array in arrays.items() if array.name not in data.coords}
    return xr.Dataset(fields)


def _lasting(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        str(key): value.item() if isinstance(value, np.generic) else value
        for key, value in attrs.items()
        if isinstance(value, str | int | float | np.number)
        and key not in (*_STALE_ATTRIBUTES, "bounds")
        and not str(key).startswith(_STALE_PREFIXES)
        and (key, value) != ("standard_name", "unknown")  # cfgrib's word for none
    }
