"""Opens the forecasts and the truth, in whichever form they are given."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from sciuq.archive.places import places_of
from sciuq.data import (
    HEIGHT_NAMES,
    Grid,
    as_dataset,
    as_forecasts,
    open_dataset,
    read_forecasts,
    station_dim,
)
from sciuq.store import (
    BEYOND,
    LEAD,
    MEMBER,
    OF_CASES,
    PROBABILITY,
    QUANTILE,
    SUMMARIES,
    VERSION_KEY,
    forecast_variables,
    online_factor,
    open_forecast,
)

Source: TypeAlias = str | os.PathLike[str]
Forecasts: TypeAlias = xr.Dataset | xr.DataArray | Source | Sequence[Source] | Mapping[str, Any]
Truth: TypeAlias = xr.Dataset | xr.DataArray | pd.DataFrame | Source | Sequence[Source]


def opened_forecasts(
    given: Forecasts, folder: Path = Path(), storage_options: Mapping[str, Any] | None = None
) -> xr.Dataset:
    """Under the standard names, and without the summaries of a forecast of sciuq's own."""
    if isinstance(given, xr.Dataset | xr.DataArray):
        data = as_forecasts(given)
    elif isinstance(given, Mapping):
        data = as_forecasts(
            {str(name): opened_forecasts(one, folder) for name, one in given.items()}
        )
    else:
        sources = _as_sources(given, "forecasts", "a Dataset")
        data = read_forecasts(sources, folder, storage_options)
        if VERSION_KEY in data.attrs and len(sources) == 1:  # It may be unfinished.
            path = sources[0] if "://" in str(sources[0]) else folder / sources[0]
            data = as_forecasts(open_forecast(path, storage_options=storage_options))
    if "sample" in data.dims:
        raise ValueError(
            "The forecasts run along 'sample', and an archive is by start and lead. Select one sample "
            "or, if that axis holds the members, rename it to 'number'."
        )
    return _without_summaries(
        data.drop_vars([] if MEMBER in data.dims else MEMBER, errors="ignore")
    )


def opened_truth(given: Truth) -> xr.Dataset:
    if isinstance(given, xr.DataArray):
        given = given.to_dataset("variable" if "variable" in given.dims else None)
    if not isinstance(given, xr.Dataset | pd.DataFrame):
        given = open_dataset(_as_sources(given, "truth", "a Dataset, a table"))
    return as_dataset(given)


def opened_stations(given: Truth) -> Grid:
    data = opened_truth(given)
    data = data.set_coords([x for x in data if x in HEIGHT_NAMES and "time" not in data[x].dims])
    places = places_of(data.coords["latitude"]) if "latitude" in data.coords else None
    if places is None or not station_dim(places):
        raise ValueError(
            "stations is a Dataset or a table with the name, the latitude and the longitude of each, "
            f"and this has {list(map(str, data.variables))}."
        )
    return places


def _as_sources(given: Any, what: str, kinds: str) -> list[Source]:
    sources = list(given) if isinstance(given, list | tuple) else [given]
    if not sources or not all(isinstance(x, str | os.PathLike) for x in sources):
        raise TypeError(f"{what} is {kinds} or the paths of files, not {type(given).__name__}.")
    return sources


def _without_summaries(data: xr.Dataset) -> xr.Dataset:
    dropped, names = [*OF_CASES, BEYOND], {}
    for name in forecast_variables(data):
        dropped += [f"{name}_{kind}" for kind in (*SUMMARIES, QUANTILE, PROBABILITY)]
        dropped.append(online_factor(name))
        if name not in data:  # A single pass.
            dropped.remove(f"{name}_mean")
            names[f"{name}_mean"] = name
    data = data.drop_vars(dropped, errors="ignore").rename(names)
    if not any({"time", LEAD} <= set(array.dims) for array in data.values()):
        raise ValueError(
            f"None of the forecasts {list(data)} runs along both the start and the lead."
        )
    return data
