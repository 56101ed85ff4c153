"""ERA5's precipitation and fluxes are totals over one hour, however far apart the times are."""

import operator
from functools import partial, reduce
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.tokenize import tokenize

from sciuq.data.deferred import Deferred, Rows, all_rows, as_slice, is_deferred, laid_out
from sciuq.data.timeline import Step, Timeline, parse_step
from sciuq.data.variables import alias_of, lookup

PERIOD = "accumulation_period"
"""The attribute of a total whose period is known."""

_HOUR = pd.Timedelta("1h")
_TOTALS = {
    "tp": "total_precipitation",
    "cp": "convective_precipitation",
    "lsp": "large_scale_precipitation",
    "lspf": "large_scale_precipitation_fraction",
    "sf": "snowfall",
    "csf": "convective_snowfall",
    "lsf": "large_scale_snowfall",
    "smlt": "snowmelt",
    "e": "evaporation",
    "pev": "potential_evaporation",
    "es": "snow_evaporation",
    "ro": "runoff",
    "sro": "surface_runoff",
    "ssro": "sub_surface_runoff",
    "vimd": "vertically_integrated_moisture_divergence",
    "slhf": "surface_latent_heat_flux",
    "sshf": "surface_sensible_heat_flux",
    "ssrd": "surface_solar_radiation_downwards",
    "ssrdc": "surface_solar_radiation_downward_clear_sky",
    "strd": "surface_thermal_radiation_downwards",
    "strdc": "surface_thermal_radiation_downward_clear_sky",
    "ssr": "surface_net_solar_radiation",
    "ssrc": "surface_net_solar_radiation_clear_sky",
    "str": "surface_net_thermal_radiation",
    "strc": "surface_net_thermal_radiation_clear_sky",
    "tsr": "top_net_solar_radiation",
    "tsrc": "top_net_solar_radiation_clear_sky",
    "ttr": "top_net_thermal_radiation",
    "ttrc": "top_net_thermal_radiation_clear_sky",
    "fdir": "total_sky_direct_solar_radiation_at_surface",
    "cdir": "clear_sky_direct_solar_radiation_at_surface",
    "uvb": "downward_uv_radiation_at_the_surface",
    "ewss": "eastward_turbulent_surface_stress",
    "nsss": "northward_turbulent_surface_stress",
    "lgws": "eastward_gravity_wave_surface_stress",
    "mgws": "northward_gravity_wave_surface_stress",
    "bld": "boundary_layer_dissipation",
    "gwd": "gravity_wave_dissipation",
}
"""ERA5's accumulations but for ``tisr``: ECMWF's short names, and the long ones of the CDS and ARCO."""
_MARK = {"GRIB_stepType": "accum"}
"""The attribute by which new files say that a variable is a total."""


def marked(data: xr.Dataset) -> xr.Dataset:
    """Old CDS files and ARCO's store do not say which variables are totals, as new files do."""
    is_old_cds = "grib_to_netcdf" in str(data.attrs.get("history"))
    is_arco = "valid_time_start" in data.attrs
    known = {*_TOTALS, *_TOTALS.values()} if is_old_cds or is_arco else set()
    names = [name for name in data if str(name).lower() in known or _has_both_names(data[name])]
    return data.assign({name: data[name].assign_attrs(_MARK).variable for name in names})


def is_unsummed(array: xr.DataArray) -> bool:
    """Whether it is a total whose period is not stated.

    Sunlight does not count: models read it hour by hour, whatever their step.
    """
    is_unstated = "time" in array.dims and PERIOD not in array.attrs
    return is_total(array) and alias_of(array.name) != "tisr" and is_unstated


def is_total(array: xr.DataArray) -> bool:
    """Whether ECMWF's name or attribute says so."""
    return _is_marked(array) or alias_of(array.name) == "tp"


def is_as_opened(array: xr.DataArray) -> bool:
    """Whether it is a total of ERA5's, untouched: a user's sum keeps its attributes, not its encoding."""
    return _is_marked(array) and "source" in array.encoding


def summed(data: xr.Dataset, period: Any) -> xr.Dataset:
    """Totals over the period that ends at each time. Times that lack any of its hours are dropped."""
    length = parse_step(period)
    if not isinstance(length, pd.Timedelta) or length % _HOUR:
        raise ValueError(f"accumulate is a whole number of hours, such as '6h', not {period!r}.")
    names = [name for name, array in data.items() if is_unsummed(array)]
    if not names:
        raise ValueError(f"None of {list(data)} is an hourly total. Leave accumulate out.")
    timeline = Timeline.of(data)
    offsets = [-back * _HOUR for back in range(length // _HOUR)]
    ends = np.flatnonzero(timeline.holds(timeline.index, offsets))
    if not len(ends):
        raise ValueError(
            f"To sum {names} over {period}, the files must hold every hour, and they do not. "
            "Download all the hours of those variables."
        )
    result = data.isel(time=as_slice(ends))
    totals = {}
    for name in names:
        hourly = data.variables[name]
        total: Any
        if is_deferred(hourly.data) and hourly.dims[0] == "time":
            total = _deferred_total(hourly.data, timeline, offsets)[as_slice(ends)]
        else:
            hours = timeline.window(timeline.index[ends], offsets)
            total = reduce(operator.add, (hourly.isel(time=places) for places in hours.T)).data
        totals[name] = result.variables[name].copy(deep=False, data=total)
        totals[name].attrs = hourly.attrs | {PERIOD: str(period)}
    return result.assign(totals)


def _deferred_total(hourly: Deferred, timeline: Timeline, offsets: list[Step]) -> Deferred:
    """For every time, but it can be laid out only for those that have all their hours."""
    source = hourly.source._replace(
        lay_out=partial(_total, hourly, timeline, offsets),
        token=tokenize(hourly.name, len(offsets)),
    )
    return Deferred.of(source, all_rows(len(hourly), hourly.rows.size))


def _total(hourly: Deferred, timeline: Timeline, offsets: list[Step], rows: Rows) -> da.Array:
    hours = timeline.window(timeline.index[rows.positions], offsets)  # as (time, hours back)
    needed, places = np.unique_inverse(hours)
    held = laid_out(hourly[needed])
    total = reduce(operator.add, (held[as_slice(back)] for back in places.T))
    return total.rechunk((rows.chunks, *hourly.source.chunks), method="tasks")


def check_summed(data: xr.Dataset, names: Any, step: Any) -> None:
    """Refuses an hour's total where a model may mean a step's."""
    if not isinstance(step, pd.Timedelta) or step <= _HOUR:
        return
    for array in (lookup(data, name) for name in names):
        if array is None or not is_unsummed(array):
            continue
        timeline = Timeline.of(data)
        an_hour_later = timeline.shift(timeline.index, _HOUR)
        is_hourly = (timeline.locate(an_hour_later) >= 0).any()
        if is_hourly or is_as_opened(array):
            hours = f"{step / _HOUR:g}h"
            raise ValueError(
                f"{array.name!r} is an accumulation, which in ERA5 covers one hour, but the model's "
                f"step is {hours}. Open hourly files with accumulate='{hours}' to sum it, or with "
                "accumulate='1h' to use it as it stands."
            )


def _is_marked(array: xr.DataArray) -> bool:
    return _MARK.items() <= array.attrs.items() or _has_both_names(array)


def _has_both_names(array: xr.DataArray) -> bool:
    """As in ARCO's store, however it was opened, and in those made from it, such as WeatherBench 2's."""
    return (str(array.attrs.get("short_name")), array.name) in _TOTALS.items()
