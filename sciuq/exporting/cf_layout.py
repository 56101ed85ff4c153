"""Lays an ensemble out as CDO needs it: time, one vertical axis, and at most two horizontal ones.

The vertical axis goes to a third dimension of space, else to the members, the quantiles or the
thresholds, else to the levels. Along any other dimension, each label becomes a variable of its own.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data import is_component, level_of, space_of, with_cf_attributes
from sciuq.exporting.cf_grid import GEOGRAPHIC, cell_area, geographic_bounds, in_cf_order
from sciuq.exporting.cf_time import cell_methods, record_dim, time_coords
from sciuq.exporting.cf_values import as_numbers, plain_attrs
from sciuq.exporting.naming import Index, check_unique, label_text, labels_of, slices
from sciuq.exporting.steps import STEP_DIMS, TIMES, Steps, are_dates, by_step
from sciuq.store import MEMBER, check_netcdf_names

_AREA = "cell_area"


@dataclass(frozen=True)
class Field:
    """A variable of the file, which is a slice of one of the ensemble's."""

    name: str
    source: Hashable
    index: Index
    dims: tuple[Hashable, ...]
    """Without the record axis."""
    has_records: bool
    attrs: dict[str, Any]


class Layout:
    """All that a file holds. Nothing lazy is computed."""

    def __init__(self, ens: xr.Dataset) -> None:
        self.steps = Steps.of(ens)
        self.record = record_dim(self.steps)
        self._ens = ens.drop_vars(TIMES, errors="ignore")
        self._ens = self._ens.assign_coords(with_cf_attributes(self._ens.coords.to_dataset()))
        # CDO skips dates that lie along its time axis alone.
        self._ens = self._ens.assign(
            {
                name: variable.set_dims([*variable.dims, "date"])
                for name, variable in self._ens.variables.items()
                if _are_dates_of_steps(variable) and name not in self._ens.dims
            }
        )
        self._plane = in_cf_order(max(map(space_of, self._ens.values()), key=len))[-2:]
        self.data = xr.Dataset(
            {x: as_numbers(array.variable, str(x)) for x, array in self._ens.data_vars.items()}
            | {
                name: as_numbers(coord.variable, str(name))
                for name, coord in self._ens.coords.items()
                if coord.ndim and name not in self._ens.dims
            }
        )
        """The values of `fields`."""
        self.fixed = time_coords(ens, self.steps) | self._axes() | self._cells()
        """The variables that are written as they are."""
        counted = xr.Variable(self.record, np.arange(self.steps.count, dtype=np.int32))
        self.fixed.setdefault(self.record, counted)  # CDO warns of a record axis without labels.
        self.fields = [field for name in self.data for field in self._fields(name)]
        names = [*self.fixed, *(field.name for field in self.fields)]
        check_unique(names)
        check_netcdf_names([*names, *self.data.dims])
        self._describe_axes()
        others = [x.name for x in self.fields if x.source in ens.coords]
        others += [name for name, x in self.fixed.items() if x.dims != (name,) and name != _AREA]
        self.attrs = plain_attrs({**ens.attrs, "Conventions": "CF-1.11"})
        # xarray reads this. CDO warns of any but positions in a variable's own ``coordinates``.
        if others:
            self.attrs["coordinates"] = " ".join(others).encode()

    def _axes(self) -> dict[str, xr.Variable]:
        """The labels of each dimension and of each record, and the scalar coordinates."""
        axes = {}
        for name, coord in self._ens.coords.items():
            if name not in self.data:
                axis = as_numbers(coord.variable.to_base_variable(), str(name))
                if name == "sample":
                    axis = xr.Variable(self.record, by_step(axis, self.steps.sizes), axis.attrs)
                axes[str(name)] = axis
        if MEMBER in self._ens.dims and MEMBER not in axes:
            axes[MEMBER] = as_numbers(self._ens[MEMBER].variable, MEMBER)
        if MEMBER in axes:
            axes[MEMBER].attrs.setdefault("standard_name", "realization")
        return axes

    def _cells(self) -> dict[str, xr.Variable]:
        area = cell_area(self._ens, self._plane)
        cells = geographic_bounds(self._ens, self._plane) if area is None else {_AREA: area}
        return {name: cell for name, cell in cells.items() if name not in self._ens.variables}

    def _fields(self, name: Hashable) -> Iterator[Field]:
        array = self._ens[name]
        space = in_cf_order(space_of(array))
        if set(space) == set(self._plane):
            space = self._plane
        others = [dim for dim in array.dims if dim not in (*space, *self.steps.sizes)]
        stacked = sorted((x for x in others if not is_component(x)), key=lambda x: x == "level")
        dims = (*stacked[:1], *space) if len(space) < 3 else tuple(space[-3:])
        folded = [dim for dim in array.dims if dim not in (*dims, *self.steps.sizes)]
        is_data = name in self._ens.data_vars
        varies = bool(self.steps.sizes.keys() & array.dims) or (is_data and not self.steps.sizes)
        attrs = dict(self.data[name].attrs)
        if is_data and varies:
            attrs["cell_methods"] = cell_methods(self._ens, name, self.steps)
        if attrs.get("grid_mapping") not in self._ens.variables:
            attrs.pop("grid_mapping", None)
        links = self._links(array, dims, has_vertical=len(dims) > len(space[-2:]))
        for title, index in slices(self._ens, name, folded):
            own = plain_attrs(attrs | self._labelled(name, index)) | links
            yield Field(title, name, index, dims, varies, own)

    def _labelled(self, name: Hashable, index: Index) -> dict[Any, Any]:
        """The attributes that say which slice a variable is."""
        if not index:
            return {}
        labels = {dim: labels_of(self._ens, dim)[place] for dim, place in index.items()}
        words = [
            f"{dim} {label_text([label])[0]} {self._ens[dim].attrs.get('units', '')}".strip()
            for dim, label in labels.items()
        ]
        title = self._ens[name].attrs.get("long_name", name)
        return labels | {"long_name": ", ".join([str(title), *words])}

    def _links(
        self, array: xr.DataArray, dims: tuple[Hashable, ...], has_vertical: bool
    ) -> dict[str, str]:
        """The attributes that name other variables."""
        links = {}
        named = [x for x in GEOGRAPHIC if x in self.data and set(self.data[x].dims) <= set(dims)]
        if array.name in GEOGRAPHIC:
            named = []
            if f"{array.name}_bnds" in self.fixed:
                links["bounds"] = f"{array.name}_bnds"
        has_one_level = "level" in self.fixed and not self.fixed["level"].ndim
        is_field = array.name in self._ens.data_vars and space_of(array)
        if has_one_level and is_field and not has_vertical and level_of(array) is not None:
            named.append("level")
        if named:
            links["coordinates"] = " ".join(named)
        if _AREA in self.fixed and set(self._plane) <= set(dims):
            links["cell_measures"] = f"area: {_AREA}"
        return links

    def _describe_axes(self) -> None:
        for name, variable in self.fixed.items():
            variable.attrs = plain_attrs(variable.attrs)
            if f"{name}_bnds" in self.fixed:
                variable.attrs["bounds"] = f"{name}_bnds"
        # Beside fewer than two dimensions of space, CDO would take any other axis for a horizontal one.
        for field in self.fields:
            space = space_of(self._ens[field.source])
            if len(space) < 2 and len(field.dims) > len(space) and field.dims[0] in self.fixed:
                self.fixed[str(field.dims[0])].attrs["axis"] = "Z"


def _are_dates_of_steps(variable: xr.Variable) -> bool:
    along_steps = variable.ndim > 0 and set(variable.dims) <= set(STEP_DIMS)
    return along_steps and variable.dtype.kind in "MO" and are_dates(variable.values)
