"""The calling convention of ArchesWeather (Couairon et al., arXiv:2412.12971), from geoarches."""

from importlib import resources
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from sciuq.adapters.channels import dtype_of
from sciuq.adapters.protocol import Inputs, is_a, package_of
from sciuq.data import Needs

_UNITS = {
    "surface": {
        "10m_u_component_of_wind": "m s**-1",
        "10m_v_component_of_wind": "m s**-1",
        "2m_temperature": "K",
        "mean_sea_level_pressure": "Pa",
    },
    "level": {
        "geopotential": "m**2 s**-2",
        "u_component_of_wind": "m s**-1",
        "v_component_of_wind": "m s**-1",
        "temperature": "K",
        "specific_humidity": "kg kg**-1",
        "vertical_velocity": "Pa s**-1",
    },
}
"""The two parts of a state, each with its variables in the model's order."""
_LEVELS = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000)
_STATISTICS = "pangu_norm_stats2_with_w.pt"  # by which geoarches's Era5Forecast scales


class ArchesWeather:
    """Reads the grid, the step and the history from the model, and the scaling from geoarches."""

    frozen_tag: ClassVar[str] = "ArchesWeather"

    def __repr__(self) -> str:
        return "ArchesWeather"

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        model = model.core[0] if is_a(model, "AvgModule") else model
        _check(model, data)
        units = _UNITS["surface"] | _UNITS["level"]
        _, rows, columns = model.embedder.img_size
        return Needs(
            list(units),
            list(units),
            history=1 + model.embedder.n_concatenated_states,
            step=pd.Timedelta(hours=model.lead_time_hours),
            mean=_statistic("mean"),
            std=_statistic("std"),
            units=units,
            grid={
                "level": list(_LEVELS),
                "latitude": np.linspace(90, -90, rows),
                # Its loader rolls ERA5 by half a turn, to have Europe in the middle.
                "longitude": np.linspace(-180, 180, columns, endpoint=False),
            },
        )

    def predict(self, model: Any, inputs: Inputs) -> dict[str, Tensor]:
        from tensordict import TensorDict

        assert inputs.times is not None
        states = {part: _scaled(inputs, part).to(dtype_of(model)) for part in _UNITS}
        like = states["surface"]
        history = TensorDict(states, batch_size=like.shape[:2], device=like.device)
        hours = (model.core[0] if is_a(model, "AvgModule") else model).lead_time_hours
        seconds = [pd.Timestamp(time.isoformat()).timestamp() for time in inputs.times]
        now = torch.tensor(seconds, dtype=torch.int64, device=like.device) - int(3600 * hours)
        batch = {"state": history[:, -1], "timestamp": now}
        if like.shape[1] > 1:
            batch["prev_state"] = history[:, 0]

        prediction = model(batch)
        outputs = {}
        for part, names in _UNITS.items():
            for name, scaled in zip(names, prediction[part].float().unbind(1), strict=True):
                field = scaled.reshape(len(scaled), *inputs.shapes[name])
                outputs[name] = inputs.mean[name] + inputs.std[name] * field
        return outputs

    def _settings(self) -> dict[str, Any]:
        return {}


def is_arches(model: object) -> bool:
    """Whether it is one of geoarches's Lightning modules."""
    is_whole = is_a(model, "BaseLightningModule") or is_a(model, "AvgModule")
    return is_whole and "geoarches" in package_of(model)


def _check(model: Any, data: xr.Dataset) -> None:
    if not is_a(model, "ForecastModuleWithCond"):
        raise ValueError(
            f"sciuq runs geoarches's deterministic ForecastModuleWithCond, not {type(model).__name__}. "
            "Wrap that, or calibrate a generative model's own forecasts with sciuq.calibrate."
        )
    if model.avg_modules is not None:
        raise ValueError(
            "This model averages the separate rollouts of its avg_modules, and a member has only one "
            "state. Wrap one of them, or geoarches's AvgModule, which averages at each step."
        )
    embedder = model.embedder
    levels, *shape = embedder.img_size
    channels = embedder.surface_ch, embedder.level_ch, levels
    if channels != (*map(len, _UNITS.values()), len(_LEVELS)) or embedder.n_concatenated_states > 1:
        raise ValueError(
            "This model reads other channels than ArchesWeather's 4 surface variables and 6 on 13 "
            "levels, at one time or two, and does not name them. Write an adapter for it."
        )
    held = [data.sizes.get(dim) for dim in ("latitude", "longitude")]
    if held != shape or "level" not in data.indexes:
        raise ValueError(
            f"ArchesWeather needs pressure levels and a global grid of {shape[0]} latitudes, with "
            f"both poles, by {shape[1]} longitudes, but the data has {dict(data.sizes)}. Regrid it."
        )


def _statistic(kind: str) -> dict[str, np.ndarray]:
    """By name: one number, or one a level."""
    with (resources.files("geoarches.stats") / _STATISTICS).open("rb") as file:
        held = torch.load(file, weights_only=True)
    return {
        name: values.flatten().numpy()
        for part, names in _UNITS.items()
        for name, values in zip(names, held[f"{part}_{kind}"], strict=True)
    }


def _scaled(inputs: Inputs, part: str) -> Tensor:
    """``(case, history, variable, level, latitude, longitude)``. The surface has one level."""
    fields = [(inputs.fields[name] - inputs.mean[name]) / inputs.std[name] for name in _UNITS[part]]
    return torch.stack([x.reshape(*x.shape[:2], -1, *inputs.space) for x in fields], dim=2)
