"""The HDF5 files of The Well (Ohana et al., 2024), as its page on the data format lays them out."""

from typing import Any

import numpy as np
import xarray as xr

from sciuq.data.components import COMPONENT
from sciuq.data.pde.on_disk import InHdf5, as_variable
from sciuq.data.pde.runs import finished, numbers_among, with_times

_COMPONENTS = (COMPONENT, f"{COMPONENT}_2")
_FLAT = f"{COMPONENT}_both"
"""The one axis of a tensor that is saved row after row."""


def read_well(file: Any) -> xr.Dataset | None:
    """``None`` if the open file is not laid out so."""
    if "dimensions" not in file or "spatial_dims" not in file["dimensions"].attrs:
        return None
    dimensions = file["dimensions"]
    space = _names(dimensions.attrs["spatial_dims"])
    variables = {}
    for order in range(len(_COMPONENTS) + 1):
        for name, dataset in _listed(file, f"t{order}_fields").items():
            variables[name] = _field(dataset, space, order)
    parameters = _names(file.attrs.get("simulation_parameters", []))
    stated = numbers_among({name: file.attrs.get(name) for name in parameters})
    scalars = {name: xr.Variable((), value) for name, value in stated.items()}
    for name, dataset in _listed(file, "scalars").items():
        dims = _cases(dataset)
        values = np.asarray(dataset[()])
        scalars[name] = xr.Variable(dims, values.reshape(values.shape[: len(dims)]))
    for name, scalar in scalars.items():
        variables[f"{name}_scalar" if name in (*variables, *space, "time") else name] = scalar

    conditions = []
    for name, group in file.get("boundary_conditions", {}).items():
        along = _names(group.attrs["associated_dims"])
        conditions.append(f"{_names(group.attrs['bc_type'])[0].lower()} in {' and '.join(along)}")
        if len(along) > 1:  # It may outline an obstacle. That of one axis only marks its ends.
            dims = [*_cases(group), *(dim for dim in space if dim in along)]
            variables[f"{name}_mask"] = as_variable(InHdf5.of(group["mask"]), dims)

    data = xr.Dataset(variables, attrs={"layout": "The Well"})
    for name in ("dataset_name", "grid_type"):
        if name in file.attrs:
            data.attrs[name] = _names(file.attrs[name])[0]
    if conditions:
        data.attrs["boundary_conditions"] = ", ".join(conditions)
    data = data.assign_coords({dim: space for dim in _COMPONENTS if dim in data.dims})
    data = data.assign_coords(sample=np.arange(int(file.attrs["n_trajectories"])))
    for dim in space:
        rows = np.atleast_2d(dimensions[dim][()])
        is_shared = (rows == rows[0]).all()
        own = {dim: rows[0]} if is_shared else {f"{dim}_position": (("sample", dim), rows)}
        data = data.assign_coords(own)
    return finished(with_times(data, dimensions["time"][()], file.filename))


def _field(dataset: Any, space: list[str], order: int) -> xr.Variable:
    """An axis along which it does not vary is left out, whether the file has it once or not at all."""
    varies = np.broadcast_to(dataset.attrs.get("dim_varying", True), len(space))
    cases = _cases(dataset)
    kept = [dim if flag else None for dim, flag in zip(space, varies, strict=True)]
    is_flat = order == 2 and dataset.shape[-1] == len(space) ** 2 > 1
    components = [_FLAT] if is_flat else _COMPONENTS[:order]
    if dataset.ndim < len(cases) + len(space) + len(components):
        kept = [dim for dim in kept if dim]
    dims = [*cases, *kept, *components]
    sizes = zip(dims, dataset.shape, strict=False)
    if len(dims) != dataset.ndim or any(dim is None and size > 1 for dim, size in sizes):
        raise ValueError(f"{dataset.name} has the shape {dataset.shape}, against its attributes")
    variable = as_variable(InHdf5.of(dataset), dims)
    return (
        variable.unstack({_FLAT: dict.fromkeys(_COMPONENTS, len(space))}) if is_flat else variable
    )


def _listed(file: Any, group: str) -> dict[str, Any]:
    if group not in file:
        return {}
    return {name: file[group][name] for name in _names(file[group].attrs["field_names"])}


def _cases(item: Any) -> list[str]:
    return [dim for dim in ("sample", "time") if item.attrs.get(f"{dim}_varying", False)]


def _names(attribute: Any) -> list[str]:
    """An attribute may hold one name or several, as text or as bytes."""
    return [x.decode() if isinstance(x, bytes) else str(x) for x in np.atleast_1d(attribute)]
