"""Builds what a recipe names: its data, cut into separate parts, and its factories' results."""

import glob
import itertools
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from sciuq._recipe_schema import Factory, Part, Period
from sciuq.data._cases import samples_of
from sciuq.data._catalog import read_catalog
from sciuq.data._meshes import as_dataset
from sciuq.data._open import open_dataset
from sciuq.data._time import Timeline


def built(section: Factory) -> Any:
    try:
        factory = pkgutil.resolve_name(section.factory)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot import {section.factory!r}: {error}. Write it as package.module:name, and "
            "install its package or put its folder on PYTHONPATH."
        ) from error
    try:
        return factory(**section.arguments)
    except TypeError as error:
        raise ValueError(f"{section.factory} failed: {error}. Correct its arguments.") from error


def opened(source: list[str] | Factory, folder: Path, rename: dict[str, str]) -> xr.Dataset:
    """Relative paths start from ``folder``. URLs and catalog names stay."""
    if isinstance(source, Factory):
        return as_dataset(built(source)).rename(rename)
    names = read_catalog().datasets
    paths = {s: Path(glob.escape(str(folder))) / Path(s).expanduser() for s in source}
    located = [s if "://" in s or s in names else str(paths[s]) for s in source]
    return as_dataset(open_dataset(located, rename=rename))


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
