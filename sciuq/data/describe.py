"""Says in words what was understood of a dataset. It reads coordinates, and no values."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from dask.utils import format_bytes

from sciuq.data.accumulations import is_unsummed
from sciuq.data.combine import bounds_in
from sciuq.data.variables import alias_of

_MOST_LISTED = 40  # levels


def described(data: xr.Dataset) -> list[list[str]]:
    """Rows of a name and its facts: the axes, an empty row, the variables, and their size."""
    data = data.drop_vars(bounds_in(data))
    axes = [dim for dim in data.dims if dim not in data.coords]
    rows = [[str(name), _labels(coord)] for name, coord in data.coords.items()]
    rows += [[str(dim), f"{data.sizes[dim]}, without labels"] for dim in axes]
    variables = [[str(name), "; ".join(_facts(array))] for name, array in data.items()]
    return [
        *rows,
        ["", ""],
        *variables,
        ["", ""],
        ["size", f"{format_bytes(data.nbytes)}, decoded"],
    ]


def _labels(coord: xr.DataArray) -> str:
    values, stated = coord.values.ravel(), coord.attrs.get("units", "1")
    units = "" if stated == "1" else f" {stated}"
    if not values.size:
        return "empty"
    if coord.name == "time" and coord.ndim == 1:
        return _times(coord)
    if values.dtype.kind not in "fiu":
        first, last = pd.Index(values)[[0, -1]]
        return f"{values.size}, from {first} to {last}" if values.size > 1 else str(first)
    if values.size == 1 or (coord.name == "level" and values.size <= _MOST_LISTED):
        return ", ".join(f"{value:g}" for value in values) + units
    if coord.dims != (coord.name,):
        span = f"from {np.nanmin(values):g} to {np.nanmax(values):g}{units}"
        return f"along {', '.join(map(str, coord.dims))}, {span}"
    steps = np.diff(values.astype(float))
    apart = (
        f"every {abs(steps.mean()):.5g}" if np.allclose(steps, steps[0], rtol=1e-2) else "unevenly"
    )
    return f"{values.size}, from {values[0]:g} to {values[-1]:g}{units}, {apart}"


def _times(time: xr.DataArray) -> str:
    index = time.to_index()
    facts = [
        f"{len(index)}, from {index[0]} to {index[-1]}" if len(index) > 1 else f"1, {index[0]}"
    ]
    steps = np.diff(index.values)
    steps = pd.to_timedelta(steps) if time.dtype.kind in "MOm" else steps.round(6)
    for step, count in Counter(steps).most_common(1):
        facts.append(
            f"every {step / pd.Timedelta('1h'):g} h"
            if time.dtype.kind in "MOm"
            else f"every {step:g}"
        )
        if others := len(steps) - count:
            facts.append(
                f"but for {others} of the steps, the first after {index[np.argmax(steps != step)]}"
            )
    return ", ".join(
        facts + [f"{time.dt.calendar} calendar" for _ in index[:1] if time.dtype.kind == "O"]
    )


def _facts(array: xr.DataArray) -> Iterator[str]:
    if long_name := array.attrs.get("long_name"):
        yield str(long_name)
    yield str(array.attrs.get("units") or "no units")
    yield f"({', '.join(map(str, array.dims))})"
    if (alias := alias_of(array.name)) != str(array.name).lower():
        yield f"answers to {alias}"
    if is_unsummed(array):
        yield "an accumulation"
