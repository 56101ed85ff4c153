"""PDEBench's HDF5 files (Takamoto et al., 2022), as the generators in its repository write them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data.components import COMPONENT
from sciuq.data.pde.on_disk import InHdf5, as_variable
from sciuq.data.pde.runs import finished, numbers_among, with_times
from sciuq.data.topology import POSITIONS
from sciuq.exceptions import DataWarning, warn

_FIELDS = {"tensor", "density", "omega_x"}
"""A file with coordinates such as ``x-coordinate`` has one of these."""
_PARAMETERS = (
    *("D", "por", "rho_s", "k_f", "n_f", "sol"),  # diffusion-sorption
    *("Du", "Dv", "k"),  # diffusion-reaction
    *("gravity", "dam_radius"),  # shallow water
    "NU",  # incompressible Navier-Stokes
)
"""The physical ones among a generator's settings."""
_SETTING = re.compile(
    rf"^(?:  )?({'|'.join(_PARAMETERS)}): ([-+]?\d+\.?\d*(?:[eE][-+]?\d+)?)$", re.MULTILINE
)
"""Such a line of a run's YAML. To parse the whole of 10,000 runs' would take minutes."""
_CHANNELS = {(1, 1): ["u"], (2, 1): ["h"], (2, 2): ["u", "v"]}
"""The generators' names for the channels of ``data``, by the number of space axes and channels."""


def read_pdebench(file: Any) -> xr.Dataset | None:
    """``None`` if the open file has none of its layouts."""
    if "x-coordinate" in file and any(name in file for name in _FIELDS):
        data = _on_coordinates(file)
    elif all(name in file for name in ("velocity", "particles", "force", "t")):
        data = _incompressible(file)
    elif len(file) and all(map(str.isdecimal, file)) and f"{next(iter(file))}/grid/t" in file:
        data = _by_seed(file)
    else:
        return None
    return finished(data.assign_attrs(layout="PDEBench"))


def _on_coordinates(file: Any) -> xr.Dataset:
    """Advection, Burgers, reaction-diffusion, compressible flow and Darcy flow."""
    grid = {dim: file[f"{dim}-coordinate"][()] for dim in POSITIONS if f"{dim}-coordinate" in file}
    grid = {dim: labels for dim, labels in grid.items() if labels.size > 1}
    is_steady = "nu" in file or "t-coordinate" not in file
    cases = ["sample"] if is_steady else ["sample", "time"]
    variables = {}
    for name in (name for name in file if not name.endswith("-coordinate")):
        shape = file[name].shape
        places = [place for place, size in enumerate(shape) if size > 1][-len(grid) :]
        if [shape[place] for place in places] != [len(labels) for labels in grid.values()]:
            raise ValueError(f"{name!r} has the shape {shape}, which does not end in the grid's")
        dims: list[str | None] = [None] * len(shape)
        leading = cases[-places[0] :] if places[0] else []  # A test problem is a single run.
        dims[: len(leading)] = leading
        for place, dim in zip(places, grid, strict=True):
            dims[place] = dim
        if any(dim is None and size > 1 for dim, size in zip(dims, shape, strict=True)):
            raise ValueError(f"{name!r} has the shape {shape}, with an axis too many")
        variables[name] = as_variable(InHdf5.of(file[name]), dims)
    data = xr.Dataset(numbers_among(file.attrs) | variables, grid)
    data = data[[*variables, *(name for name in data if name not in variables)]]
    if "sample" not in data.dims:
        data = data.assign({name: data[name].expand_dims("sample") for name in variables})
    return _at_times(data, file["t-coordinate"][()], file) if "time" in data.dims else data


def _at_times(data: xr.Dataset, times: np.ndarray, file: Any) -> xr.Dataset:
    """Most generators write one time more than they save fields for. The surplus is the last."""
    count = data.sizes["time"]
    if len(times) not in (count, count + 1):
        raise ValueError(f"it has {len(times)} times for {count} steps")
    return with_times(data, times[:count], file.filename)


def _by_seed(file: Any) -> xr.Dataset:
    """Diffusion-sorption, 2-D diffusion-reaction and shallow water: a group for each run."""
    groups = sorted(file, key=int)
    first = file[groups[0]]
    grid = {dim: first["grid"][dim][()] for dim in POSITIONS if dim in first["grid"]}
    space = list(grid)
    names = _CHANNELS.get((len(grid), first["data"].shape[-1]), [])
    if names == ["u", "v"]:  # Diffusion-reaction is saved with y first, against its own docstring.
        space.reverse()
    values = InHdf5.of(first["data"]).in_each(groups).lazy(["sample", "time", *space, COMPONENT])
    variables = {name: values.isel({COMPONENT: place}) for place, name in enumerate(names)}
    data = xr.Dataset(variables or {"data": values}, {"sample": list(map(int, groups)), **grid})
    settings = [_settings(file[group].attrs) for group in groups]
    for name in settings[0]:
        data[name] = "sample", [own.get(name, np.nan) for own in settings]
    return _at_times(data, first["grid/t"][()], file)


def _incompressible(file: Any) -> xr.Dataset:
    """The file does not hold its grid's positions."""
    space = list(POSITIONS[: file["force"].shape[-1]])
    axes: dict[str, list[str | None]] = {
        "velocity": ["sample", "time", *space, COMPONENT],
        "particles": ["sample", "time", *space, None],
        "force": ["sample", *space, COMPONENT],
    }
    variables = {name: as_variable(InHdf5.of(file[name]), dims) for name, dims in axes.items()}
    data = xr.Dataset(variables, {COMPONENT: space}).assign(_settings(file.attrs))
    times = file["t"][()]
    written = 1 + int(np.argmax(times[0]))  # The arrays are made whole, and filled as the run goes.
    if written < times.shape[1]:
        warn(
            f"The run of {file.filename} ended after {written} of its {times.shape[1]} times. The "
            "others were never written, and are left out.",
            DataWarning,
        )
    return with_times(data.isel(time=slice(written)), times[:, :written], file.filename)


def _settings(attrs: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in _SETTING.findall(str(attrs.get("config", "")))}
