"""The daily cycle: each run forecasts the starts that the data has reached since the last."""

import pandas as pd
import xarray as xr

from sciuq.data import Timeline, forecast_starts, lead_offsets
from sciuq.forecaster import Forecaster
from sciuq.recipe.folder import Results
from sciuq.recipe.job import Job
from sciuq.store import Folder, Manifest, open_forecast, write
from sciuq.streaming import messages


def planned_starts(job: Job) -> pd.Index:
    """From the period's first possible start to its end, which may lie beyond the data."""
    asked = job.recipe.forecast
    assert asked.period is not None
    data = job.parts["forecast"]
    timeline = Timeline.of(data)
    if timeline.numeric or "sample" in data.dims:
        raise ValueError("forecast.cycle needs one run, with dates for times. Leave it out.")
    first = forecast_starts(timeline, job.needs, job.steps, slice(None))[0]
    end = asked.period[1]
    # The end may be a whole day or month. So the range runs on to the next year, and is then cut.
    next_year = int(end[:4]) + 1
    seconds = round((job.needs.step * asked.every).total_seconds())
    index = xr.date_range(
        first,
        f"{next_year:04}-01-02",
        freq=f"{seconds}s",
        calendar=data.time.dt.calendar,
        use_cftime=isinstance(timeline.index, xr.CFTimeIndex),
    )
    return index[Timeline(index, timeline.zone).between(None, end)]


def cycled(job: Job, results: Results, uq: Forecaster) -> xr.Dataset | None:
    """Forecasts the starts that are due. It gives those that have all their truth, if any have."""
    data = job.parts["forecast"]
    planned = planned_starts(job)
    timeline = Timeline.of(data)
    store = Manifest(Folder.at(results.store))
    if results.replacing and not store.is_blank():  # `write` would keep the other starts.
        store.folder.remove()
    begun = bool(store.markers())
    due = planned.intersection(forecast_starts(timeline, job.needs, job.steps, slice(None)))
    if begun:
        due = due.difference(open_forecast(results.store).indexes["time"])
    for start in due:
        if begun and job.recipe.forecast.coverage:
            # An update counts each case once, so one that a kill has cut short can be made again.
            uq = uq.update(data.sel(time=slice(start)), issued=open_forecast(results.store))
            uq.save(results.calibration)
        messages().print(f"Forecasting from {start}")
        ens = job.ensemble(uq, data, [start])
        write(ens, results.store, planned=planned)
        results.note("store")
        begun = True
    ens = open_forecast(results.store)
    truth_positions = timeline.window(ens.indexes["time"], lead_offsets(job.needs, job.steps))
    solved = (truth_positions >= 0).all(axis=1)
    return ens.isel(time=solved) if solved.any() else None
