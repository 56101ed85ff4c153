"""What a recipe's forecast is compared with. All is fitted on its calibration cases."""

import math
import warnings

import pandas as pd
import xarray as xr

from sciuq.data import forcing_to_read, in_units, moves, require_variable
from sciuq.forecaster import Forecaster
from sciuq.recipe.job import Job
from sciuq.store import MEMBER
from sciuq.verification import dressing, plain_baselines

_CASES = 256  # on which the bare model's error is measured


def is_dressed(job: Job) -> bool:
    """Whether the calibration's cases reach as far ahead as the forecast."""
    return job.calibrated_steps >= job.steps


def thinning(job: Job) -> int:
    return math.ceil(len(job.cases["calibrate"]) / _CASES)


def baselines(job: Job, bare: Forecaster, ens: xr.Dataset) -> dict[str, xr.Dataset]:
    """``bare`` is the model without noise."""
    past, truth, layout = job.parts["calibrate"], job.parts["forecast"], job.layout
    moving = moves(past, layout.grid) or moves(truth, layout.grid)
    same_places = not moving and layout.on(truth, job.needs) is layout
    plain = plain_baselines(ens, truth, past if same_places else None)
    if not is_dressed(job):
        return plain
    starts = ens.get_index("sample" if job.needs.step is None else "time")
    forecast = _bare(job, bare, truth, starts)
    earlier = _bare(job, bare, past, job.starts("calibrate", thinning(job)))
    return {"dressing": dressing(forecast, earlier, past, by_point=same_places)} | plain


def _bare(job: Job, bare: Forecaster, data: xr.Dataset, starts: pd.Index) -> xr.Dataset:
    """With no calibration to do so, this puts the data in the model's order and units."""
    names = *job.needs.inputs, *job.needs.static, *forcing_to_read(job.needs)
    converted = {
        n: in_units(require_variable(data, n), job.layout.attrs[n].get("units")) for n in names
    }
    data = job.layout.grid.place(
        data.assign({n: x for n, x in converted.items() if n not in data.coords})
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "These members are raw|The data's grid")
        ens = job.ensemble(bare, data, starts, members=1, coverage=None)
    return ens[[name for name in ens if MEMBER in ens[name].dims]].squeeze(MEMBER, drop=True)
