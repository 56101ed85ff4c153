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
    asked, timeline = job.recipe.forecast, Timeline.of(job.parts["forecast"])
    assert asked.period is not None
    if timeline.numeric or "sample" in job.parts["forecast"].dims:
        raise ValueError("forecast.cycle needs one run, with dates for times. Leave it out.")
    first = forecast_starts(timeline, job.needs, job.steps, slice(None))[0]
    options = {"use_cftime": isinstance(timeline.index, xr.CFTimeIndex)}
    options["calendar"] = job.parts["forecast"].time.dt.calendar
    seconds = round((job.needs.step * asked.every).total_seconds())
    beyond = f"{int(asked.period[1][:4]) + 1:04}-01-01"
    index = xr.date_range(first, beyond, freq=f"{seconds}s", **options)  # type: ignore[arg-type]
    return index[index.slice_indexer(None, asked.period[1])]


def cycled(job: Job, results: Results, uq: Forecaster) -> xr.Dataset | None:
    """Gives the starts that have all their truth, if there are any."""
    data, planned = job.parts["forecast"], planned_starts(job)
    timeline, store = Timeline.of(data), Manifest(Folder.at(results.store))
    if results.replacing and not store.is_blank():  # `write` would keep the other starts.
        store.folder.remove()
    begun = bool(store.markers())
    due = planned.intersection(forecast_starts(timeline, job.needs, job.steps, slice(None)))
    for start in due.difference(open_forecast(results.store).indexes["time"]) if begun else due:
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
    solved = (timeline.window(ens.indexes["time"], lead_offsets(job.needs, job.steps)) >= 0).all(
        axis=1
    )
    return ens.isel(time=solved) if solved.any() else None
