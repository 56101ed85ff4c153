"""Opens a recipe's data, and cuts it into separate parts."""

import itertools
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
from sciuq.recipe.factories import built
from sciuq.recipe.schema import Data, Factory, Part, Period


def opened(source: list[str] | Factory, settings: Data, folder: Path) -> xr.Dataset:
    """Relative paths start from ``folder``."""
    if isinstance(source, Factory):
        data = as_dataset(built(source, folder)).rename(settings.rename)
    else:
        own_catalog = settings.catalog and folder / Path(settings.catalog).expanduser()
        catalog = read_catalog(own_catalog)
        paths: dict[str, Any] = {}
        for name in source:
            paths |= found(name, catalog, folder)
        data = open_paths(
            paths, settings.rename, settings.storage_options, settings.accumulate, settings.dims
        )
    for dim, labels in settings.select.items():
        data = _selected(data, dim, labels)
    return as_dataset(data)


def _selected(data: xr.Dataset, dim: str, labels: float | list[float]) -> xr.Dataset:
    if dim not in data.dims:
        raise ValueError(f"data.select names {dim!r}, but the dimensions are {list(data.dims)}.")
    wanted = xr.DataArray(labels)
    positions = match_labels(data[dim], wanted if wanted.ndim else wanted.expand_dims("one"))
    if (positions < 0).any():
        raise ValueError(
            f"data.select asks for {dim} {labels}, but there is only {data[dim].values}."
        )
    return data.isel({dim: positions.reshape(wanted.shape)}, drop=dim != "level")


def cut(name: str, part: Part, data: xr.Dataset) -> xr.Dataset:
    """The samples and the period that a part asks for."""
    if part.samples:
        first, last = part.samples
        samples = samples_of(data)
        count = len(samples)
        if not first <= last < count:
            raise ValueError(
                f"The {name} samples {list(part.samples)} are not a first and a last among the "
                f"data's {count}, which count from 0 to {count - 1}. Correct them."
            )
        data = data.assign_coords(sample=samples).isel(sample=slice(first, last + 1))
    return _during(name, part.period, data) if part.period else data


def check_separate(parts: Mapping[str, Part], data: Mapping[str, xr.Dataset], shared: Any) -> None:
    """No two parts of one source may share a case, but the two that train, and the climate's."""
    for one, other in itertools.combinations(parts, 2):
        pair = {one, other}
        if pair == {"train", "distill"} or ("climate" in pair and "forecast" not in pair):
            continue
        same_source = (parts[one].source or shared) == (parts[other].source or shared)
        if same_source and _overlap(data[one], data[other]):
            by_sample = "sample" in data[one].dims
            what = "samples" if by_sample else "periods"
            cure = "samples" if by_sample else "times"
            raise ValueError(
                f"The {one} and {other} {what} overlap, so the scores would flatter the forecast. "
                f"Give each its own {cure}."
            )


def _overlap(one: xr.Dataset, other: xr.Dataset) -> bool:
    """Whether they share a label along every axis of the cases."""
    dims = [dim for dim in ("sample", "time") if dim in one.dims]
    return all(len(one.get_index(dim).intersection(other.get_index(dim))) for dim in dims)


def _during(name: str, period: Period, data: xr.Dataset) -> xr.Dataset:
    timeline = Timeline.of(data)
    try:
        ends = map(float, period) if timeline.numeric else period
        data = data.isel(time=timeline.between(*ends))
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
