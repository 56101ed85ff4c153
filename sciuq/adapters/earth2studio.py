"""The calling convention of earth2studio's prognostic models. `wrap` chooses it by itself."""

import copyreg
import sys
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from sciuq.adapters.deviations import typical_deviation
from sciuq.adapters.protocol import Inputs
from sciuq.data import Needs, standard_name
from sciuq.nn import is_session, shallow_copy

# earth2studio's u100 is at 100 hPa, but ERA5's is at 100 m.
_OUR_NAMES = {f"{wind}{level}": f"{wind}_{level}" for wind in "uv" for level in (10, 100)}


class Earth2Studio:
    """Reads the variables, the times and the grid from the model's coordinate signatures.

    Args:
        scaled: Initial noise is in units of each variable's typical deviation. In the calibrations of
            earlier releases it is in physical units.
    """

    frozen_tag: ClassVar[str] = "Earth2Studio"

    def __init__(self, scaled: bool = False) -> None:
        self._scaled = scaled

    def __repr__(self) -> str:
        return "Earth2Studio"

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        given, made = _signatures(model)
        past = pd.TimedeltaIndex(given.lead_time.values)
        ahead = pd.TimedeltaIndex(made.lead_time.values)
        evenly_spaced = ahead[0] * np.arange(1 - len(past), len(ahead) + 1)
        if not np.array_equal([*past, *ahead], evenly_spaced):
            raise ValueError(
                f"The model reads at {list(past)} and predicts at {list(ahead)}, which are not one "
                "step apart. Write an adapter for it."
            )
        deviations = map(typical_deviation, map(str, given["variable"].values))
        std = {name: size for name, size in zip(_names(given), deviations, strict=True) if size}
        return Needs(
            _names(given),
            _names(made),
            history=len(past),
            step=ahead[0],
            leads=len(ahead),
            grid={standard_name(dim): given[dim].values for dim in _space(given)},
            std=std if self._scaled else {},
            batched=False,
        )

    def predict(self, model: Any, inputs: Inputs) -> dict[str, Tensor]:
        from earth2studio.utils.cupy import from_torch

        # Its wrappers assign to themselves as they run: Aurora its static fields, FuXi its session.
        own, device = shallow_copy(model), next(iter(inputs.fields.values())).device
        if inputs.call == 0:
            fields = torch.stack(list(inputs.fields.values()), dim=2)
            signature = _for_one_case(model, inputs)
            y, state = own.initialize(from_torch(fields.view(signature.shape), signature))
        else:
            y, state = own.step(_continued(inputs), inputs.memory["state"])
        # A session that it has opened takes too long to open again.
        vars(model).update({name: x for name, x in vars(own).items() if is_session(x)})
        inputs.memory.update(y=y, state=state)
        values = y.e2s.to_torch()[0].to(device).reshape(1, y.sizes["lead_time"], -1, *inputs.space)
        values = values.squeeze(1)  # A single lead has no axis.
        variable_axis = -1 - len(inputs.space)
        return dict(zip(_names(y), values.unbind(variable_axis), strict=True))

    def _settings(self) -> dict[str, Any]:
        return {"scaled": True} if self._scaled else {}


def is_prognostic(model: object) -> bool:
    return all(
        hasattr(model, name) for name in ("input_coords", "output_coords", "initialize", "step")
    )


def let_checkpoints_pickle() -> None:
    """A copy of the state that many of its models hold recurses without end. This one is unbound."""
    if checkpoint := sys.modules.get("earth2studio.utils.checkpoint"):
        copyreg.pickle(checkpoint.CheckpointState, lambda x: (type(x), (x.checkpoint_dataclass,)))


def _signatures(model: Any) -> tuple[xr.DataArray, xr.DataArray]:
    """The coordinates of what the model is given, and of what it makes."""
    if getattr(model, "stochastic", False):
        raise ValueError(
            f"{type(model).__name__} is an ensemble already, with a generator of its own, so no seed "
            "of sciuq's could fix its members. Wrap a deterministic model."
        )
    given = model.input_coords()
    made = None if isinstance(given, tuple) else model.output_coords(given)
    forced = hasattr(model, "forcing_coords") and model.forcing_coords() is not None
    if forced or not isinstance(made, xr.DataArray):
        reason = "takes forcing at each step" if forced else "takes or gives several arrays"
        raise ValueError(
            f"{type(model).__name__} {reason}, and sciuq drives only those of earth2studio's models "
            "that map one array to one. Write an adapter for it."
        )
    return given, made


def _names(array: xr.DataArray) -> list[str]:
    return [_OUR_NAMES.get(str(name), str(name)) for name in array["variable"].values]


def _space(signature: xr.DataArray) -> tuple[Any, ...]:
    return signature.dims[signature.dims.index("variable") + 1 :]


def _for_one_case(model: Any, inputs: Inputs) -> Any:
    """The input signature, with its open leading axes set to this case."""
    from earth2studio.utils.coords import coord_array

    assert inputs.times is not None
    signature, made = _signatures(model)
    start = (inputs.times - made.lead_time.values[0]).as_unit("ns").to_numpy()
    lead_axis = signature.dims.index("lead_time")
    leading = [dim for dim in signature.dims[:lead_axis] if dim != "time"]
    fixed = {name: coord.variable for name, coord in signature.coords.items() if coord.size}
    coords = fixed | {dim: [0] for dim in leading} | {"time": start}
    dims = (*leading, "time", *signature.dims[lead_axis:])
    return coord_array(dims, coords, attrs=signature.attrs)


def _continued(inputs: Inputs) -> xr.DataArray:
    """The model's last output, with the noise that sciuq has added to it since."""
    from earth2studio.utils.cupy import from_torch

    y = inputs.memory["y"]
    shaped = y.e2s.to_torch()[0].clone(memory_format=torch.contiguous_format)
    values = shaped.view(y.sizes["lead_time"], -1, *inputs.space)
    for index, name in enumerate(_names(y)):
        if name in inputs.fields:
            recent = inputs.fields[name][0, -len(values) :]
            values[-len(recent) :, index] = recent
    continued: xr.DataArray = from_torch(shaped, y)
    return continued
