"""Reads ``by=``: at most one grouping of the cases, and one of the points."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import xarray as xr

from sciuq.data import is_space
from sciuq.store import forecast_variables
from sciuq.verification.align import case_dims, field_of
from sciuq.verification.regions import (
    LATITUDE_BAND,
    NAMED,
    REGION,
    Box,
    Region,
    Regions,
    boxes_named,
    chosen_regions,
    labelled_regions,
    latitude_bands,
    standard_regions,
)

Grouper: TypeAlias = str | xr.DataArray | Box | Mapping[str, Region]
By: TypeAlias = Grouper | Sequence[Grouper] | None
_Finder: TypeAlias = Callable[[xr.DataArray], Regions]

_STANDARD: dict[str, _Finder] = {"region": standard_regions, LATITUDE_BAND: latitude_bands}


class Groups(NamedTuple):
    cases: xr.DataArray | None
    """Each case's label, with the dimensions of the cases."""
    dim: str = ""
    """What the scores call the regions."""
    find: _Finder | None = None
    """Gives a field's regions, if the points are grouped."""

    @classmethod
    def of(cls, ens: xr.Dataset, by: By) -> Self:
        of_cases: list[xr.DataArray] = []
        of_points: list[tuple[str, _Finder]] = []
        chosen: dict[str, Any] = {}
        groupers: Any = by if isinstance(by, list | tuple) else [] if by is None else [by]
        for grouper in groupers:
            labels = _labels(ens, grouper)
            if labels is not None and set(labels.dims) <= set(case_dims(ens)):
                of_cases.append(_by_case(ens, labels))
            elif labels is not None and any(map(is_space, labels.dims)):
                _check_discrete(labels)
                finder = partial(labelled_regions, labels=labels)
                of_points.append((str(labels.name or "mask"), finder))
            elif isinstance(grouper, str) and grouper in _STANDARD:
                of_points.append((grouper, _STANDARD[grouper]))
            else:
                chosen |= _named_regions(grouper)
        if chosen:
            of_points.append(("region", partial(chosen_regions, regions=chosen)))

        dims = [str(labels.name) for labels in of_cases] + [dim for dim, _ in of_points]
        if len(of_cases) > 1 or len(of_points) > 1 or len(set(dims)) < len(dims):
            raise ValueError(
                f"by takes one grouping of the cases and one of the points, with different names, "
                f"but has {dims}. Regions and masks go together in one dict, as in "
                "{'tropics': 'tropics', 'land': mask}."
            )
        cases = of_cases[0] if of_cases else None
        return cls(cases, *of_points[0]) if of_points else cls(cases)

    def regions(self, ens: xr.Dataset) -> dict[str, Regions]:
        """By variable. It is empty if the points are not grouped."""
        find = self.find
        return {x: find(field_of(ens, x)) for x in forecast_variables(ens)} if find else {}

    def named(self, scores: xr.Dataset) -> xr.Dataset:
        """With the regions' dimension under its own name."""
        return scores.rename({REGION: self.dim}) if self.find else scores


def _among(sums: dict[str, xr.Dataset], chosen: xr.Variable) -> dict[str, xr.Dataset]:
    """The chosen cases' CRPS. Any other case that shares a start and a sample with them has 0."""
    kept = {dim: chosen.any(set(chosen.dims) - {dim}).values for dim in chosen.dims}
    return {name: cases[["crps"]].where(chosen, 0).isel(kept) for name, cases in sums.items()}


def for_each_group(
    score: Callable[..., xr.Dataset], groups: xr.DataArray | None, *sums: dict[str, xr.Dataset]
) -> xr.Dataset:
    """A score of some forecasts' CRPS: over all the cases, or over each group of them."""
    if groups is None:
        return score(*sums)
    labels = groups.to_series().dropna().drop_duplicates().sort_values().to_numpy()
    by_group = [
        score(*(_among(of_one, groups.variable == label) for of_one in sums)) for label in labels
    ]
    dim = xr.DataArray(labels, dims=[groups.name], name=groups.name)
    return xr.concat(by_group, dim, combine_attrs="drop_conflicts")


def _labels(ens: xr.Dataset, grouper: Any) -> xr.DataArray | None:
    """The array that was given or named, if there is one."""
    if isinstance(grouper, str):
        try:
            grouper = ens[grouper]
        except (KeyError, AttributeError, TypeError):
            return None
    return grouper if isinstance(grouper, xr.DataArray) and grouper.ndim else None


def _by_case(ens: xr.Dataset, labels: xr.DataArray) -> xr.DataArray:
    sizes = {dim: ens.sizes[dim] for dim in case_dims(ens)}
    unlike = [
        x for x in labels.indexes if x in sizes and not labels.indexes[x].equals(ens.indexes[x])
    ]
    try:
        labels = labels.sel({dim: ens.indexes[dim] for dim in unlike})
        by_case = labels.variable.to_base_variable().set_dims(sizes).transpose(*sizes).values
        by_case = by_case.reshape(tuple(sizes.values()))
    except (KeyError, ValueError):
        raise ValueError(
            f"The labels in by lack some of the forecast's cases, {sizes}. Give one for each."
        ) from None
    return xr.DataArray(by_case, dims=list(sizes), name=labels.name or "group")


def _check_discrete(labels: xr.DataArray) -> None:
    """An axis may group by its own labels, as ``latitude`` does."""
    if labels.dtype.kind != "f" or labels.name in labels.dims:
        return
    values = labels.values[np.isfinite(labels.values)]
    if (values != values.round()).any():
        raise ValueError(
            f"{labels.name or 'The mask'} has fractions, so it cannot group the points. Give "
            "booleans, as in land_sea_mask > 0.5, or integer labels."
        )


def _named_regions(grouper: Any) -> dict[str, Any]:
    """From a standard region's name, a lone box, or regions by their labels."""
    if isinstance(grouper, str) and boxes_named(grouper):
        return {grouper: grouper}
    if isinstance(grouper, Mapping) and grouper:
        if all(isinstance(ends, tuple | list | slice) for ends in grouper.values()):
            return {"box": grouper}
        return {str(label): region for label, region in grouper.items()}
    shown = repr(grouper) if isinstance(grouper, str) else f"this {type(grouper).__name__}"
    raise ValueError(
        f"Cannot group the starts by {shown}, nor the points. Use a name such as 'time.season', "
        f"{LATITUDE_BAND!r} or 'region'; one of the regions {list(NAMED)}; a mask, as a DataArray; "
        "or a dict of boxes and masks."
    )
