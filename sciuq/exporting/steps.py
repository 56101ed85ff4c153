"""CDO and ParaView have one axis of time. Its steps are every lead of every start of every sample."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import HOUR
from sciuq.store import LEAD

STEP_DIMS = ("sample", "time", LEAD)
TIMES = ("time", LEAD, "valid_time")
"""The ensemble's coordinates that `Steps` stands for."""
START = "forecast_reference_time"
PERIOD = "forecast_period"


@dataclass(frozen=True)
class Steps:
    """Each array has a value for each step, and is ``None`` if the ensemble does not tell it."""

    sizes: dict[str, int]
    start: np.ndarray | None
    lead: np.ndarray | None
    valid: np.ndarray | None

    @classmethod
    def of(cls, ens: xr.Dataset) -> Self:
        sizes = {dim: ens.sizes[dim] for dim in STEP_DIMS if dim in ens.dims}
        time, lead, valid = (
            by_step(ens[name].variable, sizes) if name in ens.coords else None for name in TIMES
        )
        if time is None:
            return cls(sizes, None, lead, lead if valid is None else valid)
        if lead is None:
            return cls(sizes, None, None, time if valid is None else valid)
        return cls(sizes, time, lead, _sum(time, lead))

    @property
    def count(self) -> int:
        return math.prod(self.sizes.values())

    @property
    def origin(self) -> Any:
        """The whole hour that dates are counted from, if there are dates."""
        dates = next((x for x in (self.start, self.valid) if x is not None and are_dates(x)), None)
        return None if dates is None else origin_of(dates)


def by_step(variable: xr.Variable, sizes: dict[str, int]) -> np.ndarray:
    """Its values, with one first axis in place of these dimensions. It may lack some of them."""
    others = {dim: size for dim, size in variable.sizes.items() if dim not in sizes}
    return variable.set_dims({**sizes, **others}).values.reshape(-1, *others.values())


def are_dates(values: np.ndarray) -> bool:
    """NumPy's, or those of cftime in any calendar."""
    return values.dtype.kind == "M" or hasattr(values.flat[0], "calendar")


def origin_of(dates: np.ndarray) -> Any:
    return xr.DataArray(dates).min().dt.floor("h").values[()]


def as_hours(values: np.ndarray, origin: Any = None) -> np.ndarray:
    """Durations, or dates since the origin."""
    durations = values.ravel() - origin if are_dates(values) else values.ravel()
    return np.asarray(pd.to_timedelta(durations) / HOUR).reshape(values.shape)


def _sum(start: np.ndarray, lead: np.ndarray) -> np.ndarray | None:
    """``None`` if they do not add, as a date and a plain number do not."""
    if start.dtype.kind in "fiu" and lead.dtype.kind in "fiu":
        return np.asarray(start.astype(float) + lead)
    if lead.dtype.kind != "m":
        return None
    if start.dtype.kind in "mM":
        return np.asarray(start + lead)
    return np.asarray(start + pd.to_timedelta(lead).to_pytimedelta()) if are_dates(start) else None
