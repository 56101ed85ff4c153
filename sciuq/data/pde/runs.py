"""What the files of simulations share: numbers for times, parameters, and the order of the axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data.components import is_component
from sciuq.exceptions import DataWarning, warn

TRUE_TIME = "simulation_time"
"""The variable that holds each run's own times, where ``time`` has to count steps."""

_ROUNDING = 4 * float(np.finfo(np.float32).eps)
"""How far single precision may have moved a time, as a share of the largest."""
_STEP_SHARE = 1e-2
"""No time is moved by more than this share of a step."""
_SAME_TIME = 1e-3
"""Two runs' times are the same within this share of a step, as they are for a `Timeline`."""
_STEP_DIGITS = 4
"""A step that needs more digits than this is no decimal, but a fraction such as a ninth."""


def as_times(times: np.ndarray) -> np.ndarray:
    """Even times as the decimals that were meant: 0.05 for single precision's 0.049999997."""
    if times.dtype.kind != "f":
        return times
    values = times.astype(float)
    if len(values) < 2 or not np.isfinite(values).all() or values[0] == values[-1]:
        return values
    step = (values[-1] - values[0]) / (len(values) - 1)
    slack = min(_ROUNDING * np.abs(values).max(), _STEP_SHARE * abs(step))
    fewest = -int(np.floor(np.log10(abs(step))))
    candidates = [
        (round(values[0], places) + round(step, places) * np.arange(len(values))).round(places)
        for places in range(fewest, fewest + _STEP_DIGITS)
    ]
    candidates.append(np.linspace(values[0], values[-1], len(values)))
    return next((even for even in candidates if np.abs(even - values).max() <= slack), values)


def with_times(data: xr.Dataset, times: np.ndarray, label: str) -> xr.Dataset:
    """Labels ``time``, from times that are by sample if they have two axes."""
    rows = np.atleast_2d(times)
    first = as_times(rows[0])
    step = np.abs(np.diff(first)).min() if len(first) > 1 else 0
    if np.allclose(rows, rows[0], rtol=0, atol=_SAME_TIME * step):
        return data.assign_coords(time=first)
    warn(
        f"The runs of {label} are not at the same times, so 'time' counts their steps, and "
        f"{TRUE_TIME!r} holds their own times. Give the adapter step=1, or open the runs apart.",
        DataWarning,
    )
    data = data.assign_coords(time=np.arange(rows.shape[1]))
    return data.assign({TRUE_TIME: (("sample", "time"), rows)})


def numbers_among(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that are single numbers."""
    arrays = {name: np.asarray(value) for name, value in attrs.items()}
    return {name: x.reshape(()) for name, x in arrays.items() if x.size == 1 and is_real(x)}


def is_real(array: Any) -> bool:
    return bool(array.dtype.kind in "biuf")


def finished(data: xr.Dataset) -> xr.Dataset:
    """With labels for samples and times, parameters by sample, and the axes in sciuq's order."""
    for dim in ("sample", "time"):
        if dim in data.dims and dim not in data.coords:
            data = data.assign_coords({dim: np.arange(data.sizes[dim])})
    arrays = {}
    for name in data:
        variable = data.variables[name]
        if not variable.ndim and "sample" in data.dims:
            repeated = np.full(data.sizes["sample"], variable.values)
            variable = xr.Variable("sample", repeated, variable.attrs)
        first = [dim for dim in ("sample", "time", "level") if dim in variable.dims]
        arrays[name] = variable.transpose(*first, *filter(is_component, variable.dims), ...)
    return data.assign(arrays)
