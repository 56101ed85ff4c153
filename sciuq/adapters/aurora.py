"""Aurora's calling convention. `wrap` chooses it by itself."""

import dataclasses
import datetime
from typing import Any, ClassVar

import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from sciuq.adapters.protocol import Inputs, is_a
from sciuq.data import SURFACE_GEOPOTENTIAL, Needs, global_grid

_HISTORY = 2  # times that every Aurora reads
_SUN = "insolation"  # Aurora 1.5 reads it, but computes it rather than predicts it.
_UNITS = {
    **dict.fromkeys(("2t", "2d", "skt", "stl1", "t"), "K"),
    **dict.fromkeys(("10u", "10v", "100u", "100v", "u", "v"), "m s**-1"),
    **dict.fromkeys(("z", SURFACE_GEOPOTENTIAL), "m**2 s**-2"),
    **dict.fromkeys(("msl", "sp"), "Pa"),
    "q": "kg kg**-1",
    "ci": "1",
}
_NONE_WHERE_MASKED = ("ci", "scaled_sd", "swvl1")  # Land has no sea ice, and the sea no soil water.
_LOG_SCALE = ("log1p", 1e-3)  # Aurora 1.5 applies it itself, to snow and rain.


class _UniversalTime(datetime.datetime):
    """Aurora compares its times with naive ones, yet reads them by ``timestamp()``, in the local zone."""

    def timestamp(self) -> float:
        return datetime.datetime.timestamp(self.replace(tzinfo=datetime.UTC))


class Aurora:
    """Reads Aurora's variables, step and scaling from the model."""

    frozen_tag: ClassVar[str] = "Aurora"

    def __repr__(self) -> str:
        return "Aurora"

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        _check(model, data)
        outputs = [name for name in (*model.surf_vars, *model.atmos_vars) if name != _SUN]
        output_only = (*model.output_only_surf_vars, *model.output_only_atmos_vars)
        static = [_static_name(name) for name in model.static_vars]
        std = _deviations(model, data)
        grid = global_grid(data, north_first=True)
        if len(grid["latitude"]) % model.patch_size == 1:  # Aurora drops the South Pole's row.
            grid["latitude"] = grid["latitude"][:-1]
        return Needs(
            [name for name in outputs if name not in output_only],
            outputs,
            history=_HISTORY,
            step=model.timestep,
            static=static,
            std=std,
            units={name: unit for name, unit in _UNITS.items() if name in (*outputs, *static)},
            grid=grid,
            transforms=dict.fromkeys(getattr(model, "log_transformed_surf_vars", ()), _LOG_SCALE),
            fill={name: 0.0 for name in _NONE_WHERE_MASKED if name in outputs},
            batched=not is_a(model, "AuroraAirPollution"),  # It broadcasts across the batch.
        )

    def predict(self, model: Any, inputs: Inputs) -> dict[str, Tensor]:
        batch = _clipped(model, _batch(model, inputs), inputs.call)
        like = next(iter(inputs.fields.values()))
        hours = like.new_full((len(like),), model.timestep / pd.Timedelta("1h"))
        prediction = model.forward(batch, lead_times=hours if model.variable_lead_time else None)
        fields = prediction.surf_vars | prediction.atmos_vars
        return {name: field[:, 0] for name, field in fields.items()}

    def _settings(self) -> dict[str, Any]:
        return {}


def _check(model: Any, data: xr.Dataset) -> None:
    if is_a(model, "AuroraWave"):
        raise ValueError(
            "AuroraWave reads and predicts NaN wherever a wave is absent, at other points in each "
            "member, and its directions are angles, which sciuq would average as numbers. Use "
            "another Aurora."
        )
    if getattr(model.backbone, "stochastic", False):
        raise ValueError(
            f"This {type(model).__name__} is an ensemble already, and draws from PyTorch's global "
            "generator, so no seed could fix its members. Wrap a deterministic one, such as "
            "AuroraV1p5, or calibrate its own forecasts with sciuq.calibrate."
        )
    if "level" not in data.indexes:
        raise ValueError(
            f"Aurora needs {list(model.atmos_vars)} on pressure levels. Add those files."
        )


def _deviations(model: Any, data: xr.Dataset) -> dict[str, Any]:
    """The standard deviations by which Aurora scales its variables, at the data's levels."""
    from aurora.normalisation import level_to_str, scales

    levels = data.level.values
    std: dict[str, Any] = {}
    for name in model.atmos_vars:
        try:
            by_level = [scales[f"{name}_{level_to_str(level)}"] for level in levels]
        except KeyError as error:
            raise ValueError(
                f"Aurora has no scaling for {error}. Select levels that it knows."
            ) from None
        std[name] = xr.DataArray(by_level, {"level": levels})
    surface = scales | {name: scale for name, (_, scale) in model.surf_stats.items()}
    return std | {name: surface[name] for name in model.surf_vars if name != _SUN}


def _static_name(name: str) -> str:
    return SURFACE_GEOPOTENTIAL if name == "z" else name


def _batch(model: Any, inputs: Inputs) -> Any:
    from aurora import Batch, Metadata, insolation

    assert inputs.times is not None
    predicted = [pd.Timestamp(time.isoformat()) for time in inputs.times]
    now = [(time - model.timestep).to_pydatetime() for time in predicted]
    latitude = inputs.grid["latitude"].values.astype("f4")
    longitude = inputs.grid["longitude"].values.astype("f4")
    fields = dict(inputs.fields)
    if _SUN in model.surf_vars:
        suns = []
        for time in now:
            history = [time - model.timestep, time]
            suns.append(torch.tensor(insolation(history, latitude, longitude, enforce_2d=True)))
        any_field = next(iter(fields.values()))
        fields[_SUN] = torch.stack(suns).to(any_field)
    return Batch(
        surf_vars={name: fields[name] for name in model.surf_vars if name in fields},
        static_vars={name: inputs.static[_static_name(name)][0] for name in model.static_vars},
        atmos_vars={name: fields[name] for name in model.atmos_vars if name in fields},
        metadata=Metadata(
            lat=torch.tensor(latitude),
            lon=torch.tensor(longitude),
            time=tuple(_UniversalTime.combine(time, time.time()) for time in now),
            atmos_levels=tuple(inputs.grid.level.values.tolist()),
            rollout_step=inputs.call,
        ),
    )


def _clipped(model: Any, batch: Any, calls: int) -> Any:
    """Aurora's rollout clips the times that it predicted, but not those that it was given."""
    given = max(0, _HISTORY - calls)
    clipped = model.apply_rollout_input_clipping(batch)

    def joined(before: dict[str, Tensor], after: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: torch.cat([before[name][:, :given], after[name][:, given:]], dim=1)
            for name in before
        }

    return dataclasses.replace(
        batch,
        surf_vars=joined(batch.surf_vars, clipped.surf_vars),
        atmos_vars=joined(batch.atmos_vars, clipped.atmos_vars),
    )
