"""Builds what a recipe names: its data, cut into separate parts, and its factories' results."""

import itertools
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from sciuq.data import (
    Timeline,
    as_dataset,
    found,
    match_labels,
    open_paths,
    read_catalog,
    samples_of,
)
from sciuq.recipe.schema import Data, Factory, Part, Period


def built(section: Factory, folder: Path) -> Any:
    """Its module may lie beside the recipe, or in the working folder. Workers inherit those paths."""
    (module, _, name), target, places = (
        section.factory.rpartition(":"),
        section.factory,
        [folder, Path()],
    )
    if module.endswith(".py"):
        file = Path(module).expanduser()
        target, places = f"{file.stem}:{name}", [place / file.parent for place in places]
    sys.path += [path for place in places if (path := str(place.resolve())) not in sys.path]
    try:
        factory = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot import {section.factory!r}: {error}. Write it as package.module:name, and "
            "install its package or put it beside the recipe."
        ) from error
    try:
        return factory(**section.arguments)
    except TypeError as error:
        raise ValueError(f"{section.factory} failed: {error}. Correct its arguments.") from error


def opened(source: list[str] | Factory, settings: Data, folder: Path) -> xr.Dataset:
    """Relative paths start from ``folder``."""
    if isinstance(source, Factory):
        data = as_dataset(built(source, folder)).rename(settings.rename)
    else:
        catalog = read_catalog(settings.catalog and folder / Path(settings.catalog).expanduser())
        paths = {k: v for one in source for k, v in found(one, catalog, folder).items()}
        data = open_paths(paths, settings.rename, settings.storage_options, settings.accumulate)
    for dim, labels in settings.select.items():
        data = _selected(data, dim, labels)
    return as_dataset(data)


def _selected(data: xr.Dataset, dim: str, labels: float | list[float]) -> xr.Dataset:
    if dim not in data.dims:
        raise ValueError(f"data.select names {dim!r}, but the dimensions are {list(data.dims)}.")
    wanted = xr.DataArray(labels)
    places = match_labels(data[dim], wanted.expand_dims("one") if not wanted.ndim else wanted)
    if (places < 0).any():
        raise ValueError(
            f"data.select asks for {dim} {labels}, but there is only {data[dim].values}."
        )
    return data.isel({dim: places.reshape(wanted.shape)}, drop=dim != "level")


def cut(name: str, part: Part, data: xr.Dataset) -> xr.Dataset:
    if part.samples:
        (first, last), count = part.samples, len(samples := samples_of(data))
        if not first <= last < count:
            raise ValueError(
                f"The {name} samples {list(part.samples)} are not a first and a last among the "
                f"data's {count}, which count from 0 to {count - 1}. Correct them."
            )
        data = data.assign_coords(sample=samples).isel(sample=slice(first, last + 1))
    return _during(name, part.period, data) if part.period else data


def check_separate(parts: Mapping[str, Part], data: Mapping[str, xr.Dataset], shared: Any) -> None:
    """No two parts of one source may share a case, but for the two that train."""
    for one, other in itertools.combinations(parts, 2):
        if {one, other} == {"train", "distill"}:
            continue
        dims = [dim for dim in ("sample", "time") if dim in data[one].dims]
        if (parts[one].source or shared) == (parts[other].source or shared) and all(
            len(data[one].get_index(dim).intersection(data[other].get_index(dim))) for dim in dims
        ):
            what, cure = ("samples", "samples") if "sample" in dims else ("periods", "times")
            raise ValueError(
                f"The {one} and {other} {what} overlap, so the scores would flatter the forecast. "
                f"Give each its own {cure}."
            )


def _during(name: str, period: Period, data: xr.Dataset) -> xr.Dataset:
    timeline = Timeline.of(data)
    try:
        data = data.sel(time=slice(*(map(float, period) if timeline.numeric else period)))
    except (TypeError, ValueError, KeyError):
        raise ValueError(
            f"The {name} period {list(period)} is not two times. Write them as in 2007-01-31."
        ) from None
    if not data.sizes["time"]:
        raise ValueError(
            f"The {name} period {list(period)} holds no data, which runs from "
            f"{timeline.index[0]} to {timeline.index[-1]}. Correct the period."
        )
    return data
