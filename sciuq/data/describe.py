"""Says in words what was understood of a dataset. It reads coordinates and parameters, and no fields."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from dask.utils import format_bytes

from sciuq.data.accumulations import is_unsummed
from sciuq.data.combine import bounds_in
from sciuq.data.components import is_component
from sciuq.data.pde import VTK_TYPES
from sciuq.data.topology import CELL_POINTS, CELL_TYPE
from sciuq.data.variables import alias_of

_MOST_LISTED = 40
"""More levels than this are given as a range."""
_EVEN_TOLERANCE = 1e-2
"""How far, relatively, the steps of an evenly spaced axis may differ."""
_STEP_DECIMALS = 6
"""Steps between times that are plain numbers are compared to so many places."""
_STATED = ("layout", "dataset_name", "grid_type", "boundary_conditions")
"""The attributes that the readers of simulations give."""


def described(data: xr.Dataset) -> list[list[str]]:
    """Rows of a name and its facts: the axes, an empty row, the variables, and their size."""
    data = data.drop_vars(bounds_in(data))
    unlabelled = [dim for dim in data.dims if dim not in data.coords]
    rows = [[name, str(data.attrs[name])] for name in _STATED if name in data.attrs]
    rows += [[str(name), _labels(coord)] for name, coord in data.coords.items()]
    rows += [[str(dim), f"{data.sizes[dim]}, without labels"] for dim in unlabelled]
    variables = [[str(name), "; ".join(_facts(array))] for name, array in data.items()]
    return [
        *rows,
        ["", ""],
        *variables,
        ["", ""],
        ["size", f"{format_bytes(data.nbytes)}, decoded"],
    ]


def _labels(coord: xr.DataArray) -> str:
    """A coordinate's values, or their range and spacing."""
    values = coord.values.ravel()
    stated = coord.attrs.get("units", "1")
    units = "" if stated == "1" else f" {stated}"
    if not values.size:
        return "empty"
    if coord.name == "time" and coord.ndim == 1:
        return _times(coord)
    if is_component(coord.name) and values.size <= _MOST_LISTED:
        return ", ".join(map(str, values))
    if coord.name in (CELL_TYPE, CELL_POINTS):
        return f"along {', '.join(map(str, coord.dims))}: {_cells(coord)}"
    if values.dtype.kind not in "fiu":
        first, last = pd.Index(values)[[0, -1]]
        return f"{values.size}, from {first} to {last}" if values.size > 1 else str(first)
    if values.size == 1 or (coord.name == "level" and values.size <= _MOST_LISTED):
        return ", ".join(f"{value:g}" for value in values) + units
    if coord.dims != (coord.name,):
        span = f"from {np.nanmin(values):g} to {np.nanmax(values):g}{units}"
        return f"along {', '.join(map(str, coord.dims))}, {span}"
    steps = np.diff(values.astype(float))
    is_even = np.allclose(steps, steps[0], rtol=_EVEN_TOLERANCE)
    apart = f"every {abs(steps.mean()):.5g}" if is_even else "unevenly"
    return f"{values.size}, from {values[0]:g} to {values[-1]:g}{units}, {apart}"


def _cells(coord: xr.DataArray) -> str:
    if coord.name == CELL_POINTS:
        return "each cell's points"
    names = {number: name for name, number in VTK_TYPES.items()}
    counts = Counter(coord.values[coord.values > 0].tolist()).most_common()
    return ", ".join(f"{count:,} {names.get(kind, f'of type {kind}')}" for kind, count in counts)


def _times(time: xr.DataArray) -> str:
    """How many there are, their range and their spacing, and any calendar but the usual one."""
    index = time.to_index()
    if len(index) > 1:
        facts = [f"{len(index)}, from {index[0]} to {index[-1]}", *_spacing(time)]
    else:
        facts = [f"1, {index[0]}"]
    if time.dtype.kind == "O":
        facts.append(f"{time.dt.calendar} calendar")
    return ", ".join(facts)


def _spacing(time: xr.DataArray) -> Iterator[str]:
    """The commonest step, and where the first other one is."""
    index = time.to_index()
    are_durations = time.dtype.kind in "MOm"
    steps = np.diff(index.values)
    steps = pd.to_timedelta(steps) if are_durations else steps.round(_STEP_DECIMALS)
    ((usual, count),) = Counter(steps).most_common(1)
    yield f"every {usual / pd.Timedelta('1h'):g} h" if are_durations else f"every {usual:g}"
    if count < len(steps):
        first_other = index[np.argmax(steps != usual)]
        yield f"but for {len(steps) - count} of the steps, the first after {first_other}"


def _facts(array: xr.DataArray) -> Iterator[str]:
    long_name = array.attrs.get("long_name")
    if long_name:
        yield str(long_name)
    yield str(array.attrs.get("units") or "no units")
    yield f"({', '.join(map(str, array.dims))})"
    if array.dims == ("sample",) and array.size and array.dtype.kind in "fiu":
        values = array.to_series()
        least, most = values.min(), values.max()
        yield f"always {least:g}" if least == most else f"from {least:g} to {most:g}"
    alias = alias_of(array.name)
    if alias != str(array.name).lower():
        yield f"answers to {alias}"
    if is_unsummed(array):
        yield "an accumulation"
