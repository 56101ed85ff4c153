"""How named variables map to the channels of one array."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr

from sciuq.data.attributes import lasting_attrs, level_and_period
from sciuq.data.components import component_name, components_of
from sciuq.data.grid import Grid
from sciuq.data.lazy import as_input, as_loaded_input
from sciuq.data.mismatches import warn_of_another_level, warn_of_grid
from sciuq.data.needs import Needs, all_names, forcing_to_read
from sciuq.data.topology import CELL, POINT
from sciuq.data.units import in_units
from sciuq.data.variables import lookup, require_variable

_VALUE_BYTES = np.dtype(np.float32).itemsize


@dataclass(frozen=True, eq=False)
class Layout:
    """A model's variables on its grid. A variable has a channel for each level and component."""

    grid: Grid
    levelled: frozenset[str]
    """The variables that have levels."""
    attrs: Mapping[str, Mapping[str, Any]]
    """Each variable's attributes, with the units that the model takes it in."""
    components: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """The sizes of the component axes, of the variables that have any."""

    @classmethod
    def of(cls, data: xr.Dataset, needs: Needs) -> Self:
        """The layout that a model's variables have in ``data``, once it is put onto its grid."""
        read = [*needs.inputs, *needs.static, *forcing_to_read(needs)]
        outputs_held = [name for name in needs.outputs if lookup(data, name) is not None]
        chosen = _chosen(data, read + outputs_held)
        grid = needs.grid
        if grid is not None:
            chosen = grid.place(chosen)
        warn_of_grid(Grid.of(chosen), grid)
        attrs = {
            name: lasting_attrs(chosen[name].attrs) if name in chosen else {}
            for name in all_names(needs)
        }
        for name in outputs_held:
            attrs[name] |= level_and_period(require_variable(data, name), data)
        for name, unit in needs.units.items():
            attrs[name]["units"] = unit
        levelled = frozenset(str(name) for name in chosen if "level" in chosen[name].dims)
        components = {
            str(name): {dim: array.sizes[dim] for dim in components_of(array)}
            for name, array in chosen.items()
            if components_of(array)
        }
        return cls(Grid.of(chosen), levelled, attrs, components)

    def on(self, data: xr.Dataset, needs: Needs) -> Self:
        """This layout, or the same variables on the data's grid if that is another."""
        arrays = {name: require_variable(data, name) for name in needs.inputs}
        for name, array in arrays.items():
            warn_of_another_level(array, self.attrs[name].get("level"))
        by_sample = [
            name for name, coord in data.coords.variables.items() if "sample" in coord.dims
        ]
        points_move = any(name in self.grid.coords.coords for name in by_sample)
        if not points_move and all(self._conforms(*x, "sample", "time") for x in arrays.items()):
            return self
        chosen = _chosen(data, needs.inputs)
        grid = Grid.of(self.grid.place(chosen), self.grid.sizes)
        if self.grid.holds(grid) and not points_move:
            return self
        if needs.grid is not None:
            grid = Grid.of(needs.grid.place(chosen), self.grid.sizes)
        return replace(
            self, grid=Grid(grid.sizes, grid.coords.assign_coords(self.grid.channel_coords))
        )

    def axes(self, name: str) -> dict[str, int]:
        """The dimensions along which a variable's channels lie, with their sizes."""
        levels = {"level": self.grid.coords.sizes["level"]} if name in self.levelled else {}
        return levels | dict(self.components.get(name, {}))

    def width(self, name: str) -> int:
        """How many channels a variable has."""
        return math.prod(self.axes(name).values())

    def labels(self, name: str) -> list[dict[str, Any]]:
        """For each of a variable's channels, its label along each of the `axes`."""
        coords, axes = self.grid.coords, self.axes(name)
        along = [coords[x].values if x in coords.indexes else range(n) for x, n in axes.items()]
        return [dict(zip(axes, labels, strict=True)) for labels in itertools.product(*along)]

    def slices(self, names: Iterable[str]) -> dict[str, slice]:
        """Each variable's channels."""
        slices = {}
        first = 0
        for name in names:
            slices[name] = slice(first, first + self.width(name))
            first += self.width(name)
        return slices

    def shared(self, names: Sequence[str], others: Sequence[str]) -> tuple[list[int], list[int]]:
        """The channels of the variables in both lists: their places in each."""
        both = [name for name in names if name in others]

        def places_among(listed: Sequence[str]) -> list[int]:
            slices = self.slices(listed)
            return [
                place for name in both for place in range(slices[name].start, slices[name].stop)
            ]

        return places_among(names), places_among(others)

    def channels(self, names: Iterable[str]) -> list[str]:
        """A name for each channel, for messages."""
        channels = []
        for name in names:
            for labels in self.labels(name):
                level = f" at level {labels.pop('level')}" if "level" in labels else ""
                channels.append(component_name(name, labels.values()) + level)
        return channels

    def dims(self, name: str) -> tuple[str, ...]:
        """The dimensions of one field of a variable."""
        return (*self.axes(name), *self.grid.sizes)

    def shape(self, name: str) -> tuple[int, ...]:
        """The sizes of its `dims`."""
        return (*self.axes(name).values(), *self.grid.shape)

    def row_bytes(self, names: Iterable[str]) -> int:
        """The size of these variables for one member of one case, at one time."""
        channels = sum(self.width(name) for name in names)
        return _VALUE_BYTES * channels * math.prod(self.grid.shape)

    def pack(
        self,
        data: xr.Dataset,
        names: Sequence[str],
        *along: str,
        at: Mapping[str, np.ndarray] | None = None,
    ) -> da.Array:
        """Lazy float32 ``(*along, channel, *space)``, in the layout's units and on its grid.

        Args:
            at: The rising positions to take along those dimensions. Left out, all are taken.
        """
        at = at or {}
        sizes = {dim: len(at[dim]) if dim in at else data.sizes[dim] for dim in along}
        arrays = [
            self._as_channels(name, as_input(require_variable(data, name), along, at), sizes)
            for name in names
        ]
        return da.concatenate(arrays, axis=len(along))

    def pack_loaded(
        self, data: xr.Dataset, names: Sequence[str], at: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """The values of `pack`, now, for variables in memory. ``at`` has every case dimension."""
        sizes = {dim: len(positions) for dim, positions in at.items()}
        arrays = [
            self._as_channels(name, as_loaded_input(require_variable(data, name), at), sizes)
            for name in names
        ]
        return np.ascontiguousarray(np.concatenate(arrays, axis=len(at)))

    def _as_channels(self, name: str, array: xr.DataArray, cases: dict[str, int]) -> Any:
        array = in_units(array, self.attrs[name].get("units"))
        variable = self.conform(name, array, *cases)
        if lacking := [dim for dim in self.components.get(name, ()) if dim not in variable.dims]:
            raise ValueError(
                f"{name!r} should have the components {dict(self.components[name])}, but lacks "
                f"{lacking}. Give all of its components, along those dimensions."
            )
        sizes = cases | (self.axes(name) or {"level": 1}) | self.grid.sizes
        values = variable.set_dims(sizes).transpose(*sizes).data.astype(np.float32)
        return values.reshape(*cases.values(), self.width(name), *self.grid.shape)

    def conform(self, name: str, array: xr.DataArray, *along: str) -> xr.Variable:
        """One variable's values on the grid. It may lack dimensions, to be broadcast later."""
        if self._conforms(name, array, *along):
            return array.variable.to_base_variable()
        array = self.grid.named(array.to_dataset(name="values"))["values"]
        if name in self.levelled and "level" in array.coords and "level" not in array.dims:
            array = array.expand_dims("level")
        extra = [dim for dim in array.dims if dim not in (*along, "level", *self.dims(name))]
        array = array.squeeze([dim for dim in extra if array.sizes[dim] == 1], drop=True)
        extra = [dim for dim in extra if dim in array.dims]
        if {POINT, CELL} <= {*extra, *self.grid.sizes} and extra:
            raise ValueError(
                f"{name!r} lies along {extra}, and the model's other fields along "
                f"{list(self.grid.sizes)}. A model's fields lie all on a mesh's points or all on its "
                "cells. Convert some first, as ParaView's Cell Data to Point Data filter does."
            )
        if extra:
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
        sizes = {dim: size for dim, size in self.grid.sizes.items() if dim in array.dims}
        part = Grid(sizes, self.grid.coords)
        placed = part.place(array.to_dataset(name="values"))
        for dim, size in self.components.get(name, {}).items():
            if placed.sizes.get(dim, size) != size:
                raise ValueError(
                    f"{name!r} has {placed.sizes[dim]} components along {dim!r}, and the model takes "
                    f"{size}. Select those, in the model's order."
                )
        if not part.holds(Grid.of(placed, sizes)):
            raise ValueError(
                f"{name!r} is on the grid {Grid.of(placed)}, but the model's fields are on "
                f"{self.grid}. Interpolate it onto theirs."
            )
        return placed["values"].variable

    def _conforms(self, name: str, array: xr.DataArray, *along: str) -> bool:
        """Whether it has the grid's very axes and labels, so that nothing has to be matched."""
        first = sum(dim in along for dim in array.dims)
        if (array.dims[first:], array.shape[first:]) != (self.dims(name), self.shape(name)):
            return False
        held, own = array.coords.variables, self.grid.coords.variables
        shared = held.keys() & own.keys() - (self.grid.channel_coords.keys() - self.axes(name))
        return all(
            held[key].dims == own[key].dims and np.array_equal(held[key].values, own[key].values)
            for key in shared
        )

    def per_channel(self, name: str, value: Any) -> np.ndarray:
        """A number, one a channel, a field or a labelled array, as ``(channel, *space)`` to broadcast."""
        axes, width = self.axes(name), self.width(name)
        if isinstance(value, xr.DataArray):
            variable = self.conform(name, value)
            sizes = axes if axes.keys() & {*variable.dims} else {}
            space = {dim: variable.sizes.get(dim, 1) for dim in self.grid.sizes}
            values = variable.set_dims(sizes | space).transpose(*sizes, *space).values
            return values.reshape(-1, *space.values())
        array = np.asarray(value, dtype=float)
        if array.size == 1 or array.shape in ((width,), tuple(axes.values())):
            return array.reshape(-1, *(1 for _ in self.grid.sizes))
        try:
            whole = np.broadcast_to(array, self.shape(name) if axes else (1, *self.grid.shape))
        except ValueError:
            raise ValueError(
                f"A value given for {name!r} has shape {array.shape}. Give one number, one for each "
                f"of its {width} {'components' if name in self.components else 'levels'}, or a "
                f"field of shape {self.grid.shape}."
            ) from None
        return whole.reshape(width, *self.grid.shape)

    def to_json(self) -> dict[str, Any]:
        coords = self.grid.coords.copy()
        for coord in coords.coords.values():
            coord.attrs = lasting_attrs(coord.attrs)
        return {
            "sizes": self.grid.sizes,
            "coords": coords.to_dict()["coords"],
            "dtypes": {name: _name_of(coord.dtype) for name, coord in coords.coords.items()},
            "levelled": sorted(self.levelled),
            "attrs": self.attrs,
            # Left out if there are none, so that a calibration of an earlier format keeps its digest.
            **({"components": self.components} if self.components else {}),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        coords = {
            name: (coord["dims"], _array(coord["data"], saved["dtypes"][name]), coord["attrs"])
            for name, coord in saved["coords"].items()
        }
        grid = Grid(saved["sizes"], xr.Dataset(coords=coords))
        return cls(grid, frozenset(saved["levelled"]), saved["attrs"], saved.get("components", {}))


def _name_of(dtype: np.dtype[Any]) -> str:
    """The same in every release of NumPy, as a calibration's digest needs."""
    return str(dtype) if dtype.kind == "T" else dtype.str


def _array(values: list[Any], dtype: str) -> np.ndarray:
    """NumPy cannot read back the names of its types for text. Older releases call them all T16."""
    if dtype.startswith("StringDType(na_object"):
        return np.array(values, np.dtypes.StringDType(na_object=np.nan))
    return np.array(values, "T" if dtype.startswith(("StringDType", "|T")) else dtype)


def _chosen(data: xr.Dataset, names: Iterable[str]) -> xr.Dataset:
    """These variables of the data, under these names."""
    arrays = {name: require_variable(data, name) for name in names}
    # A coordinate, such as latitude, may serve as a static field; it adds nothing to the grid.
    fields = {name: array for name, array in arrays.items() if array.name not in data.coords}
    return xr.Dataset(fields)
