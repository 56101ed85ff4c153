"""Hands a model call's inputs and prediction to the user's PDE residual."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
import xarray as xr

from sciuq.adapters import Stepper
from sciuq.inference.states import Start, State
from sciuq.store import LEAD

PdeResidual: TypeAlias = Callable[[xr.Dataset, xr.Dataset], xr.DataArray]


def mean_squares(
    residual: PdeResidual, stepper: Stepper, start: Start, before: State | None, control: State
) -> np.ndarray:
    """The residual's mean square for each case. It is given one at a time, as a ``sample``."""
    needs, layout = stepper.needs, stepper.layout
    fields = start.fields if before is None else before.fields.cpu()
    prediction = torch.from_numpy(control.output[:, 0]).transpose(1, 2)

    def labelled(names: Sequence[str], packed: torch.Tensor, *dims: str) -> xr.Dataset:
        named = stepper.named(names, packed.clone(), 1 + len(dims))
        variables = {
            name: (("sample", *dims, *layout.dims(name)), values.numpy(), layout.attrs[name])
            for name, values in named.items()
        }
        data = xr.Dataset(variables, layout.grid.coords.coords)
        return data.squeeze([dim for dim in dims if data.sizes[dim] == 1])

    inputs = labelled(needs.inputs, fields, "time").assign(labelled(needs.static, start.static))
    predicted, squares = labelled(needs.outputs, prediction, LEAD), []
    for row, label in enumerate(start.labels):
        result = residual(inputs.isel(sample=[row]), predicted.isel(sample=[row]))
        if not isinstance(result, xr.DataArray | np.ndarray):
            raise TypeError(
                f"pde_residual returned a {type(result).__name__}. Return one DataArray, which is "
                "zero where the prediction satisfies the equation."
            )
        values = np.asarray(result, float)
        if np.isnan(values).all() and not np.isnan(control.output[row]).all():
            raise ValueError(
                f"pde_residual is NaN everywhere for the case {label}. Leave NaN only where the "
                "equation cannot be checked, as at the edges."
            )
        known = values[~np.isnan(values)].clip(-1e30, 1e30)
        squares.append(np.square(known).sum() / max(1, known.size))
    return np.array(squares)
