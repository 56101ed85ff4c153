"""The arrays of one VTK file: on its points, on its cells, and of the whole case."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data import CELL, COMPONENT, POSITIONS, components_of, space_of
from sciuq.exporting.geometry import Geometry
from sciuq.exporting.naming import check_unique, label_text, labels_of, slices
from sciuq.exporting.steps import PERIOD, START, TIMES, Steps, are_dates, as_hours
from sciuq.store import OF_CASES

ROLES = {1: "Scalars", 3: "Vectors", 9: "Tensors"}
"""What VTK calls an array of so many components."""


@dataclass(frozen=True)
class Array:
    """It is read only when it is written, so a file may be larger than memory."""

    name: str
    variable: xr.Variable
    sizes: dict[Hashable, int]
    """Of the dimensions that its tuples lie along. It is repeated along those that it lacks."""
    places: dict[Hashable, list[int]] = field(default_factory=dict)
    """For each dimension of components, where each lies among x, y and z."""

    @property
    def components(self) -> int:
        return int(len(POSITIONS) ** len(self.places))

    @property
    def tuples(self) -> int:
        return math.prod(self.sizes.values())

    def values(self) -> np.ndarray:
        """Along ``(tuple, component)``. In two dimensions, the components with z are 0."""
        own = {dim: len(places) for dim, places in self.places.items()}
        values = self.variable.set_dims(self.sizes | own).values
        values = values.reshape(self.tuples, *own.values())
        if values.dtype in (bool, np.float16):
            values = values.astype(np.uint8 if values.dtype == bool else np.float32)
        if self.places:
            whole = np.zeros((self.tuples, *[len(POSITIONS)] * len(own)), values.dtype)
            index: Any = (..., *np.ix_(*self.places.values()))
            whole[index] = values
            values = whole
        return values.reshape(self.tuples, self.components)


@dataclass(frozen=True)
class Frame:
    """One case at one lead."""

    geometry: Geometry
    point_data: list[Array]
    cell_data: list[Array]
    field_data: list[Array]

    @classmethod
    def of(cls, ens: xr.Dataset, time: float) -> "Frame":
        geometry = Geometry.of(ens)
        ens = geometry.ens
        steps = Steps.of(ens)
        frame = cls(geometry, [], [], [])
        times = {START: steps.start, PERIOD: steps.lead, "valid_time": steps.valid}
        for title, values in {"TimeValue": np.array([time], float), **times}.items():
            if values is not None:
                frame.field_data.extend(_of_the_case(title, xr.Variable("step", values)))
        for name in (*ens.data_vars, *ens.coords):
            if name in TIMES or name in geometry.used:
                continue
            space = space_of(ens[name])
            is_one_place = not geometry.sizes and name in ens.data_vars and name not in OF_CASES
            if geometry.has_cells and CELL in space:
                frame.cell_data.extend(_fields(ens, name, {CELL: ens.sizes[CELL]}))
            elif is_one_place or geometry.sizes.keys() & space:
                frame.point_data.extend(_fields(ens, name, geometry.sizes))
            else:
                frame.field_data.extend(_of_the_case(str(name), ens[name].variable))
        for arrays in (frame.point_data, frame.cell_data, frame.field_data):
            check_unique(array.name for array in arrays)
        return frame


def active(arrays: list[Array]) -> dict[str, Array]:
    """For each role, the array that ParaView shows first: a mean, if there is one."""
    preferred = sorted(arrays, key=lambda array: not array.name.endswith("_mean"))
    return {ROLES[array.components]: array for array in reversed(preferred)}


def _fields(ens: xr.Dataset, name: Hashable, sizes: dict[Hashable, int]) -> Iterator[Array]:
    """One for each member, quantile or threshold. VTK's readers agree on no type for text."""
    variable = ens[name].variable.to_base_variable()
    if variable.dtype.kind not in "fiub":
        return
    axes = _rows_first(components_of(variable))
    is_spatial = len(axes) <= 2 and all(variable.sizes[dim] in (2, 3) for dim in axes)
    places: dict[Hashable, list[int]] = {x: _places(ens, x) for x in axes} if is_spatial else {}
    folded = [dim for dim in variable.dims if dim not in sizes and dim not in places]
    for title, index in slices(ens, name, folded):
        yield Array(title, variable.isel(index), sizes, places)


def _rows_first(axes: list[str]) -> list[str]:
    """A tensor's columns lie along ``component_2``, wherever the variable has that axis."""
    return sorted(axes, key=lambda dim: dim.startswith(f"{COMPONENT}_2"))


def _places(ens: xr.Dataset, dim: str) -> list[int]:
    """By their labels if those are x, y and z, and otherwise in their order."""
    labels = [str(label).lower() for label in labels_of(ens, dim)]
    if len(set(labels) & set(POSITIONS)) == len(labels):
        return [POSITIONS.index(label) for label in labels]
    return list(range(len(labels)))


def _of_the_case(name: str, variable: xr.Variable) -> Iterator[Array]:
    """As numbers: a date is YYYYMMDDhhmmss, a duration is in hours, and a text is in the name."""
    values: Any = variable.values.ravel()
    if values.dtype.kind == "m":
        values = as_hours(values)
    elif are_dates(values):
        values = (
            xr.DataArray(values).dt.strftime("%Y%m%d%H%M%S").fillna("0").values.astype(np.int64)
        )
    elif values.dtype.kind not in "fiub":
        name, values = f"{name}={','.join(label_text(list(values)))}", np.ones(1, np.uint8)
    yield Array(name, xr.Variable("value", values), {"value": len(values)})
