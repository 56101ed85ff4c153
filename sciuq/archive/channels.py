"""Which variables of an archive are calibrated, and what each reads."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from sciuq.data import (
    ASSUMED_PERIOD,
    MODEL,
    PERIOD,
    Period,
    as_input,
    as_names,
    component_name,
    components_of,
    in_units,
    lookup,
    match_labels,
    period_attrs,
    require_variable,
    space_of,
)
from sciuq.exceptions import FallbackWarning, warn
from sciuq.postprocess import Kind
from sciuq.stats import Stateful
from sciuq.store import LEAD, MEMBER

MOST_PREDICTORS = 8
"""That are used unasked. Each is read once more for each variable, level and lead."""
MOST_GROUPS = 16
"""Members that may each be a model of its own."""
_ATTRS = ("units", "long_name", "standard_name", "cell_methods", "level", PERIOD, ASSUMED_PERIOD)


@dataclass(frozen=True)
class Component(Stateful):
    """One place along a component axis."""

    dim: str
    position: int
    label: str | int | float | None
    """``None`` if the axis had no labels."""

    @classmethod
    def all_of(cls, array: xr.DataArray, dim: str) -> list[Self]:
        labels = array.indexes[dim].tolist() if dim in array.indexes else [None] * array.sizes[dim]
        return [cls(dim, position, label) for position, label in enumerate(labels)]

    @property
    def name(self) -> str | int | float:
        return self.position if self.label is None else self.label

    def found_in(self, array: xr.DataArray) -> int | None:
        """Its position there: by label, or by its own position if either has no labels."""
        if self.label is None or self.dim not in array.indexes:
            return self.position if self.position < array.sizes.get(self.dim, 0) else None
        labels = array.indexes[self.dim].tolist()
        return labels.index(self.label) if self.label in labels else None


@dataclass(frozen=True)
class Field(Stateful):
    """A variable of the archive, at one level and one component if it has any."""

    name: str
    level: float | None
    units: str | None
    components: tuple[Component, ...] = ()

    def __str__(self) -> str:
        name = component_name(self.name, [x.name for x in self.components])
        return name if self.level is None else f"{name} at level {self.level:g}"

    def of_component(self, array: xr.DataArray) -> xr.DataArray:
        """Its component, of a forecast or of the truth."""
        positions = {x.dim: x.found_in(array) for x in self.components}
        if None in positions.values() or positions.keys() != {*components_of(array)}:
            held = {dim: array.get_index(dim).tolist() for dim in components_of(array)}
            raise ValueError(
                f"The calibration reads {self}, but {array.name!r} has the components {held}. Give "
                "all the forecasts and the truth the same components, under the same labels."
            )
        return array.isel(positions, drop=True)

    def read(self, data: xr.Dataset, lead: int, starts: np.ndarray) -> xr.DataArray:
        """Lazily, in its units, at the lead and the starts in these positions."""
        array = require_variable(data, self.name).isel({LEAD: lead}, drop=True)
        if self.level is not None:
            wanted = xr.DataArray([self.level], dims="level")
            (found,) = match_labels(array.level, wanted) if "level" in array.dims else (-1,)
            if found < 0:
                raise ValueError(f"The calibration reads {self}, which the forecasts lack. Add it.")
            array = array.isel(level=found, drop=True)
        array = self.of_component(array)
        array = in_units(as_input(array, ["time"], {"time": starts}), self.units)
        return array.astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Channel(Stateful):
    """A field that is calibrated."""

    field: Field
    attrs: dict[str, Any]
    is_ensemble: bool
    models: tuple[str, ...]
    """The labels of the models, or of a few members, which may differ in skill."""
    predictors: tuple[Field, ...]

    @property
    def kinds(self) -> list[Kind]:
        """As `Summary.of` takes them. A predictor in the variable's units may be a forecast of it."""
        own = self.field
        kinds: list[Kind] = ["spread"] if self.is_ensemble else []
        kinds += ["difference" for _ in self.models]
        for other in self.predictors:
            is_alike = other.units == own.units and (own.units or other.name.startswith(own.name))
            kinds.append("difference" if is_alike else "other")
        return kinds

    def groups(self, members: xr.DataArray) -> list[list[int]]:
        """The positions of each model's members. It raises if these are another kind of forecast."""
        count = members.sizes.get(MEMBER, 1)
        if self.is_ensemble != (count > 1):
            then, now = (
                ("an ensemble", "one run") if self.is_ensemble else ("one run", "an ensemble")
            )
            raise ValueError(
                f"{self.field} was calibrated as {then}, and these forecasts are {now}. Give forecasts "
                "of that kind, or calibrate on past ones like these."
            )
        labels = _labels(members)
        return [np.flatnonzero(labels == model).tolist() for model in self.models]

    @classmethod
    def all_of(
        cls, forecasts: xr.Dataset, truth: xr.Dataset, predictors: Sequence[str] | None
    ) -> list[Self]:
        """For each variable, level and component that both have."""
        held = [str(name) for name, x in forecasts.items() if {"time", LEAD} <= set(x.dims)]
        asked = held if predictors is None else list(as_names(predictors))
        if unknown := [name for name in asked if name not in held]:
            raise ValueError(
                f"predictors names {unknown}, which the forecasts lack. Choose among {held}."
            )
        channels, is_crowded = [], False
        for name, observed in _observed(held, truth).items():
            array = forecasts[name]
            labels = _labels(array)
            models = tuple(dict.fromkeys(labels.tolist()))
            for field in _fields(array, observed):
                others = _predictors(field, [forecasts[x] for x in asked], space_of(array))
                if predictors is None and len(others) > MOST_PREDICTORS:
                    others, is_crowded = [], True
                channels.append(
                    cls(
                        field=field,
                        attrs=_attrs(array, observed, truth),
                        is_ensemble=len(labels) > 1,
                        models=models if 1 < len(models) <= MOST_GROUPS else (),
                        predictors=tuple(others),
                    )
                )
        if is_crowded:
            warn(
                f"The forecasts have more than {MOST_PREDICTORS} other variables and levels, so none "
                "is a predictor. Name some with predictors=[...], or pass predictors=[].",
                FallbackWarning,
            )
        return channels


def _labels(array: xr.DataArray) -> np.ndarray:
    if MEMBER not in array.dims:
        return np.array([""])
    return np.asarray(array[MODEL if MODEL in array.coords else MEMBER].values.astype(str))


def _observed(names: list[str], truth: xr.Dataset) -> dict[str, xr.DataArray]:
    found = {name: lookup(truth, name) for name in names}
    timed = {name: x for name, x in found.items() if x is not None and "time" in x.dims}
    if not timed:
        raise ValueError(
            f"The forecasts have {names}, and the truth has {list(map(str, truth))} along "
            f"{list(map(str, truth.dims))}. Give the truth one of the forecasts' names, and a time."
        )
    return timed


def _fields(array: xr.DataArray, observed: xr.DataArray | None = None) -> list[Field]:
    """For each component, at the levels that the truth has."""
    name, units = str(array.name), array.attrs.get("units")
    if observed is not None:
        units = units or observed.attrs.get("units")
    along = [Component.all_of(array, dim) for dim in components_of(array)]
    return [
        Field(name, level, units, components)
        for level in _levels(array, observed)
        for components in itertools.product(*along)
    ]


def _levels(array: xr.DataArray, observed: xr.DataArray | None) -> list[float | None]:
    if "level" not in array.dims:
        return [None]
    levels = array.level.values
    if observed is not None:
        theirs = observed.coords.get("level", observed.attrs.get("level", []))
        theirs = xr.DataArray(np.ravel(theirs), dims="level")
        if theirs.size or len(levels) > 1:
            levels = levels[match_labels(theirs, array.level) >= 0] if theirs.size else levels[:0]
        if not len(levels):
            raise ValueError(
                f"The forecasts of {array.name!r} are at the levels {array.level.values.tolist()}, and the "
                f"truth at {theirs.values.tolist()}. Select the same from both."
            )
    return [float(level) for level in levels]


def _predictors(field: Field, arrays: list[xr.DataArray], space: list[str]) -> list[Field]:
    """At the field's own level, if both have levels."""
    usable = [x for x in arrays if x.name != field.name and set(space_of(x)) <= set(space)]
    others = [other for x in usable if x.dtype.kind in "fiub" for other in _fields(x)]
    return [x for x in others if field.level is None or x.level in (None, field.level)]


def _attrs(array: xr.DataArray, observed: xr.DataArray, truth: xr.Dataset) -> dict[str, Any]:
    """The forecast's. Where it states no units or no period, the truth's stand in."""
    attrs = {key: observed.attrs[key] for key in ("units", PERIOD) if key in observed.attrs}
    attrs |= period_attrs(observed, truth)
    own = period_attrs(array, xr.Dataset()) if Period.of(array).length else {}
    attrs |= own | {key: value for key, value in array.attrs.items() if key in _ATTRS}
    if PERIOD in attrs:
        attrs.pop(ASSUMED_PERIOD, None)
    return {key: np.asarray(value).tolist() for key, value in attrs.items()}
