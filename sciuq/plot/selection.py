"""Takes from a forecast and its truth what one picture shows, in the units that it is shown in."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from sciuq.data import Data, as_dataset, components_of, is_component, require_variable
from sciuq.plot.canvas import last_case
from sciuq.plot.captions import subject
from sciuq.plot.quantities import Quantity, quantity_of
from sciuq.store import LEAD, MEMBER, QUANTILE, coverage_of, threshold_dim
from sciuq.verification import (
    Rounding,
    as_it_stands,
    chances_of,
    is_simultaneous,
    labels_along,
    mean_of,
    position_among,
    quantiles_of,
    spread_of,
    truth_for,
)

Component: TypeAlias = str | int | Sequence[str | int] | None
MAGNITUDE = "magnitude"


@dataclass(frozen=True, eq=False)
class Selection:
    """One scalar variable. Its fields stay lazy if the forecast is."""

    ens: xr.Dataset
    name: str
    observations: xr.Dataset | None
    quantity: Quantity
    title: str

    @cached_property
    def stored_mean(self) -> xr.DataArray:
        return mean_of(self.ens, self.name)

    @cached_property
    def stored_truth(self) -> xr.DataArray:
        assert self.observations is not None
        return truth_for(self.stored_mean, self.observations)

    def mean(self) -> xr.DataArray:
        return self.quantity.value(self.stored_mean)

    def truth(self) -> xr.DataArray:
        return self.quantity.value(self.stored_truth)

    def spread(self) -> xr.DataArray:
        return self.quantity.difference(spread_of(self.ens, self.name))

    def error(self) -> xr.DataArray:
        return self.quantity.difference(self.stored_mean - self.stored_truth.variable)

    def bounds(self) -> tuple[str, xr.DataArray, xr.DataArray] | None:
        """Their label, the lower and the upper, if the forecast has any."""
        coverage = coverage_of(self.ens, self.name)
        if not coverage:
            return None
        label = f"{100 * coverage:g}% bounds"
        if is_simultaneous(self.ens, self.name):
            label += " for the whole field"
        lower, upper = (self.ens[f"{self.name}_{end}"] for end in ("lower", "upper"))
        return label, self.quantity.value(lower), self.quantity.value(upper)

    def quantile(self, level: float) -> xr.DataArray:
        """The stated one, or else the members'."""
        if not 0 < level < 1:
            raise ValueError(f"quantile is a share between 0 and 1, as in 0.9, not {level!r}.")
        found = self._stated(quantiles_of(self.ens, self.name), QUANTILE, level)
        if found is None:
            members = self.ens[self.name].compute()
            found = members.quantile(level, MEMBER, skipna=False).drop_vars(QUANTILE)
        return self.quantity.value(found)

    def chance(self, threshold: float) -> xr.DataArray:
        """The stated one, or else the share of the members. The threshold is in stored units."""
        stated = self._stated(chances_of(self.ens, self.name), threshold_dim(self.name), threshold)
        if stated is not None:
            return stated
        return reached(self.ens[self.name], threshold).mean(MEMBER, skipna=False)

    def _stated(self, array: xr.DataArray | None, dim: str, label: float) -> xr.DataArray | None:
        """The array at one label. If it lacks that, there must be members to take its place."""
        labels = labels_along(array, dim)
        position = position_among(labels, label)
        if array is not None and position is not None:
            return array.isel({dim: position}, drop=True)
        if self.name not in self.ens:
            argument = "quantiles" if dim == QUANTILE else "thresholds"
            raise ValueError(
                f"The forecast of {self.name!r} has no members, and its {argument} are "
                f"{list(labels)}, without {label:g}. Choose one of those, or forecast with it among "
                f"the {argument}."
            )
        return None


def reached(values: xr.DataArray, threshold: float) -> xr.DataArray:
    """1 at or above the threshold, 0 below it, and NaN where there is no value."""
    return (values >= Rounding.of(values.dtype).reached(threshold)).where(values.notnull())


def select(
    ens: xr.Dataset,
    name: str,
    truth: Data | None,
    component: Component,
    units: str | None,
    *,
    every_lead: bool = False,
) -> Selection:
    """The last case, at its last lead unless all are wanted."""
    ens = last_case(as_it_stands(ens))
    if not every_lead:
        ens = ens.isel({LEAD: [-1]}, missing_dims="ignore")
    return scalar_of(ens, name, truth, component, units)


def scalar_of(
    ens: xr.Dataset, name: str, truth: Data | None, component: Component, units: str | None
) -> Selection:
    """A variable, or one component of it, in all the cases and leads that the forecast has."""
    mean = mean_of(ens, name)
    observations = None if truth is None else as_dataset(truth)
    observed = None if observations is None else require_variable(observations, name)

    if isinstance(component, str) and component == MAGNITUDE:
        ens = _with_magnitude(ens, name)
        observed = None if observed is None else _true_magnitude(observed, mean)
        part = f", {MAGNITUDE}"
    else:
        chosen = _chosen_components(mean, component)
        ens = ens.sel(chosen, drop=True)
        # A selection from the whole forecast leaves its label on the scalar variables too.
        earlier = {
            dim: label.item()
            for dim, label in mean.coords.items()
            if is_component(dim) and not label.ndim and (observed is None or dim in observed.dims)
        }
        labels = dict(sorted((earlier | chosen).items(), key=str))
        ens = ens.drop_vars([dim for dim in ens.coords if is_component(dim)])
        observed = None if observed is None else _at_components(observed, labels, mean)
        part = f", component {', '.join(map(str, labels.values()))}" if labels else ""
    if observations is not None and observed is not None and part:
        vectors = [key for key, array in observations.variables.items() if _has_components(array)]
        observations = observations.drop_vars(vectors).assign({name: observed})
    quantity = quantity_of(mean, units)
    return Selection(ens, name, observations, quantity, subject(mean, quantity) + part)


def _has_components(array: xr.Variable) -> bool:
    return bool(components_of(array))


def _chosen_components(mean: xr.DataArray, component: Component) -> dict[Hashable, str | int]:
    """A label for each component dimension. One without labels has its positions for them."""
    labels = {dim: mean[dim].values.tolist() for dim in components_of(mean)}
    if component is None:
        return {dim: held[0] for dim, held in labels.items()}
    if not labels:
        raise ValueError(f"{mean.name!r} has no components to choose from. Leave component out.")
    asked: list[Any] = list(component) if isinstance(component, list | tuple) else [component]
    is_held = [label in held for label, held in zip(asked, labels.values(), strict=False)]
    if len(asked) != len(labels) or not all(is_held):
        raise ValueError(
            f"The components of {mean.name!r} are {labels}, and component is {component!r}. Give one "
            f"label for each of those dimensions, or {MAGNITUDE!r}."
        )
    return dict(zip(labels, asked, strict=True))


def _at_components(
    observed: xr.DataArray, labels: dict[Hashable, str | int], mean: xr.DataArray
) -> xr.DataArray:
    """By label where both have labels, and else by position."""
    for dim, label in labels.items():
        if dim not in observed.dims:
            if dim in mean.dims or observed.coords.get(dim, label) != label:
                raise _lacking(mean, dim, label)
            continue
        is_by_position = dim in mean.dims and not (dim in mean.coords and dim in observed.coords)
        held = (mean if is_by_position else observed)[dim].values.tolist()
        if label not in held or len(held) != observed.sizes[dim]:
            raise _lacking(mean, dim, label)
        observed = observed.isel({dim: held.index(label)})
    return observed.drop_vars(list(labels), errors="ignore")


def _lacking(mean: xr.DataArray, dim: Hashable, label: str | int) -> ValueError:
    return ValueError(
        f"The truth of {mean.name!r} has no {dim} {label!r} to match the forecast's. Give truth with "
        "the same components."
    )


def _with_magnitude(ens: xr.Dataset, name: str) -> xr.Dataset:
    """The members' magnitudes. What is stated of single components says nothing of those."""
    if not components_of(mean_of(ens, name)):
        raise ValueError(f"{name!r} has no components to take a magnitude of. Leave component out.")
    if name not in ens:
        raise ValueError(
            f"The magnitude of {name!r} is taken of each member, and the forecast has none. Choose a "
            "component, or forecast with members."
        )
    return ens.drop_vars(list(ens.data_vars)).assign({name: _norm(ens[name])})


def _true_magnitude(observed: xr.DataArray, mean: xr.DataArray) -> xr.DataArray:
    ours, theirs = ({dim: x.sizes[dim] for dim in components_of(x)} for x in (mean, observed))
    if ours != theirs:
        raise ValueError(
            f"The forecast of {mean.name!r} has the components {ours}, and the truth has {theirs}. "
            "Give truth with the same components."
        )
    return _norm(observed)


def _norm(array: xr.DataArray) -> xr.DataArray:
    """Euclid's for a vector, and Frobenius's for a tensor."""
    squares = (array**2).sum(components_of(array), skipna=False)
    return xr.apply_ufunc(np.sqrt, squares, dask="allowed").assign_attrs(array.attrs)
