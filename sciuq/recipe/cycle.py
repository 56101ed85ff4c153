"""The daily cycle: each run forecasts the starts that the data has reached since the last."""

from typing import Any

import pandas as pd
import xarray as xr

from sciuq.data import Timeline, forecast_starts, lead_offsets
from sciuq.exceptions import DataWarning, warn
from sciuq.forecaster import Forecaster
from sciuq.recipe.folder import Results
from sciuq.recipe.job import Job
from sciuq.recipe.origins import data_token
from sciuq.store import Folder, Manifest, clear, open_forecast, plan_of, write
from sciuq.streaming import messages

_ORIGIN = "the data for the issued starts"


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


def check_issued(job: Job, results: Results) -> None:
    """If the data behind the issued starts has changed, it warns or, with ``overwrite``, gives them up.

    To refuse would end a cycle whenever its provider revises a day.
    """
    if _ORIGIN not in results.made_from:
        return
    first, last, _ = results.made_from[_ORIGIN]
    if first != _as_text(job.parts["forecast"].indexes["time"][0]):  # The period has moved on.
        del results.made_from[_ORIGIN]
        return
    if not results.has_changed(_ORIGIN, _token(job, first, last)):
        return
    if results.overwrite:  # The calibration has been updated with that data too.
        results.give_up("calibration", f"There has been a change in {_ORIGIN}.")
    else:
        warn(
            f"The data up to {last} has changed since the starts in {results.store} were issued. "
            "They stay as they are. To issue them all again, pass --overwrite.",
            DataWarning,
        )
    del results.made_from[_ORIGIN]


def _token(job: Job, first: Any, last: Any) -> list[str]:
    """Names the data between two times, and says which those are."""
    ends = [_as_text(first), _as_text(last)]
    read = job.parts["forecast"].sel(time=slice(*ends))
    return [*ends, data_token(read, job.needs, growing=True)]


def _as_text(time: Any) -> str:
    return time if isinstance(time, str) else time.isoformat()


def cycled(job: Job, results: Results, uq: Forecaster) -> xr.Dataset | None:
    """Forecasts the starts that are due. It gives those that have all their truth, if any have."""
    data = job.parts["forecast"]
    planned = planned_starts(job)
    timeline = Timeline.of(data)
    store = Manifest(Folder.at(results.store))
    if results.replacing and store.folder.exists():  # `write` would keep the other starts.
        clear(store)
    earlier_plan = plan_of(store)
    begun = bool(store.markers())
    due = planned.intersection(forecast_starts(timeline, job.needs, job.steps, slice(None)))
    if begun:
        due = due.difference(open_forecast(results.store).indexes["time"])
    if earlier_plan is not None:  # The period may have moved since.
        planned = planned.union(earlier_plan)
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
    if len(due) or _ORIGIN not in results.made_from:
        last = open_forecast(results.store).indexes["time"][-1]
        results.made_from[_ORIGIN] = _token(job, timeline.index[0], last)
    ens = open_forecast(results.store)
    truth_positions = timeline.window(ens.indexes["time"], lead_offsets(job.needs, job.steps))
    solved = (truth_positions >= 0).all(axis=1)
    return ens.isel(time=solved) if solved.any() else None
