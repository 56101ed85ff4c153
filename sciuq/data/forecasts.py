"""An archive of forecasts, under one set of names: WeatherBench 2's."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from sciuq.data.axes import standardize
from sciuq.data.catalog import read_catalog
from sciuq.data.lazy import chunked
from sciuq.data.readers import read
from sciuq.data.sources import found
from sciuq.data.units import in_units

MODEL = "model"
"""A coordinate along the members, which tells whose each is."""
_LEAD, _MEMBER = "prediction_timedelta", "number"
_NAMES = {
    "time": ("init_time", "forecast_reference_time", "reference_time", "init", "start", "time"),
    _LEAD: (_LEAD, "step", "lead_time", "leadtime", "lead", "forecast_period"),
    _MEMBER: (_MEMBER, "ensemble", "realization", "member", "member_id", "ensemble_member"),
}
"""WeatherBench 2's, cfgrib's, earth2studio's and CF's names for each axis."""


def read_forecasts(
    sources: Iterable[str | os.PathLike[str]],
    folder: Path = Path(),
    storage_options: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Files and stores that divide an archive by start, lead, member or variable, lazily."""
    paths: dict[str, Any] = {}
    for source in sources:
        paths |= found(os.fspath(source), read_catalog(None), folder)
    parts = []
    for path, entry in paths.items():
        options = storage_options or (entry.storage_options if entry else None)
        for part in read(path, options, forecasts=True).values():
            part = as_forecasts(part)
            parts.append(part.assign({name: chunked(x, ["time"]) for name, x in part.items()}))
    if len(parts) == 1:
        return parts[0]
    if any(_MEMBER in part.dims for part in parts):  # A control run comes as one member.
        parts = [x.expand_dims(_MEMBER) if _is_scalar(x, _MEMBER) else x for x in parts]
    try:
        options = {
            "join": "outer",
            "data_vars": "minimal",
            "coords": "minimal",
            "compat": "override",
        }
        joined = xr.combine_by_coords(parts, combine_attrs="drop_conflicts", **options)
    except ValueError as error:
        raise ValueError(
            f"The {len(paths)} files of forecasts cannot be joined by start, lead and member ({error}) "
            "Leave out any that repeat others, or join them with xarray and pass the Dataset."
        ) from error
    assert isinstance(joined, xr.Dataset)
    return joined


def as_forecasts(data: xr.Dataset | xr.DataArray | Mapping[str, xr.Dataset]) -> xr.Dataset:
    """With the axes ``time``, for the start, ``prediction_timedelta`` and perhaps ``number``."""
    if isinstance(data, xr.DataArray):  # earth2studio's have an axis of variables.
        data = data.to_dataset("variable" if "variable" in data.dims else None)
    if not isinstance(data, xr.Dataset):
        return _of_models({str(name): as_forecasts(one) for name, one in data.items()})
    data = _with_durations(_with_named_axes(data))
    if "time" not in data.coords:
        if "valid_time" not in data.dims or data[_LEAD].size > 1:
            raise ValueError(
                f"The forecasts have no start time among {list(map(str, data.coords))}. Call that "
                "coordinate 'time'."
            )
        starts = data.valid_time.values - data[_LEAD].values.ravel()[0]
        data = data.rename(valid_time="time").assign_coords(time=starts)
    data = data.drop_vars("valid_time", errors="ignore")
    for dim in ("time", _LEAD):
        if dim not in data.dims:  # Static fields stay as they are.
            varying = [name for name in data if "time" in data[name].dims or dim == "time"]
            label = data[dim].variable.set_dims(dim)
            data = data.drop_vars(dim)
            data = data.assign({name: data[name].expand_dims(dim) for name in varying})
            data = data.assign_coords({dim: label})
        if data.indexes[dim].has_duplicates:
            raise ValueError(
                f"The forecasts hold the {'start' if dim == 'time' else 'lead'} "
                f"{data.indexes[dim][data.indexes[dim].duplicated()][0]} more than once. Keep one of "
                f"each with drop_duplicates({dim!r})."
            )
    if MODEL in data.dims:
        data = _of_models({str(x): data.sel({MODEL: x}, drop=True) for x in data[MODEL].values})
    control = {_MEMBER: data[_MEMBER].variable} if _is_scalar(data, _MEMBER) else {}
    return standardize(data).assign_coords(control)


def _is_scalar(data: xr.Dataset, name: str) -> bool:
    return name in data.coords and not data[name].ndim


def _with_named_axes(data: xr.Dataset) -> xr.Dataset:
    for ours, theirs in _NAMES.items():
        held = [name for name in theirs if name in data.dims]
        held += [name for name in theirs if _is_scalar(data, name)]
        if held and held[0] != ours:
            if ours in data.dims:  # Beside a start of another name, "time" is the valid time.
                raise ValueError(
                    f"The forecasts run along both {held[0]!r} and {ours!r}. Lay them out by start and "
                    "lead."
                )
            data = data.drop_vars(ours, errors="ignore").rename({held[0]: ours})
    if _LEAD not in data.coords:
        raise ValueError(
            f"The forecasts have no lead among {list(map(str, data.coords))}. If there is one lead and "
            "'time' is the start, add it, as in expand_dims(prediction_timedelta=[pd.Timedelta('24h')])."
        )
    return data


def _with_durations(data: xr.Dataset) -> xr.Dataset:
    """Leads that are numbers stay so only beside starts that are."""
    lead, starts = data[_LEAD], data.coords.get("time", data.coords.get("valid_time"))
    if lead.dtype.kind in "fiu" and starts is not None and starts.dtype.kind in "MO":
        try:
            durations = pd.to_timedelta(lead.values.ravel(), unit=lead.attrs["units"])
        except (KeyError, ValueError):
            raise ValueError(
                f"The leads {lead.values.ravel()[:3].tolist()} are numbers in no known unit. Set their "
                "'units' attribute, as in 'hours'."
            ) from None
        lead = xr.DataArray(durations.values.reshape(lead.shape), dims=lead.dims)
    if lead.dtype.kind == "m":
        data = data.assign_coords({_LEAD: (lead.dims, lead.values.astype("m8[ns]"))})
    return data


def _of_models(models: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Their members, one after another. A start that a model lacks is NaN."""
    if not models:
        raise ValueError("There are no models' forecasts. Give at least one.")
    parts = []
    for name, data in models.items():
        static = data[[x for x in data if "time" not in data[x].dims]]
        data = data.drop_vars([*static, _MEMBER], errors="ignore")
        data = data if _MEMBER in data.dims else data.expand_dims(_MEMBER)
        parts.append(data.assign_coords({MODEL: (_MEMBER, [name] * data.sizes[_MEMBER])}))
    space = [dim for dim in parts[0].indexes if dim not in ("time", _LEAD, "level", "station")]
    if not all(x.get_index(dim).equals(parts[0].indexes[dim]) for x in parts for dim in space):
        raise ValueError(
            f"The models {list(models)} are on different grids. Interpolate them onto one, or to the "
            "stations."
        )
    units = {name: array.attrs.get("units") for name, array in parts[0].items()}
    parts = [x.assign({name: in_units(x[name], units.get(name)) for name in x}) for x in parts]
    joined = xr.concat(parts, _MEMBER, "all", "minimal", "override", join="outer")
    return joined.assign(static.drop_vars(list(static.coords)).data_vars)
