"""The calling convention of Prithvi WxC (Schmude et al., arXiv:2409.13598)."""

import os
import threading
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from sciuq.adapters.channels import dtype_of
from sciuq.adapters.protocol import Inputs, is_a
from sciuq.data import Needs, as_names, global_grid, parse_step

# MERRA-2's variables and model levels, as the published models read them.
_SURFACE = (
    *("EFLUX", "GWETROOT", "HFLUX", "LAI", "LWGAB", "LWGEM", "LWTUP", "PS", "QV2M", "SLP"),
    *("SWGNT", "SWTNT", "T2M", "TQI", "TQL", "TQV", "TS", "U10M", "V10M", "Z0M"),
)
_VERTICAL = ("CLOUD", "H", "OMEGA", "PL", "QI", "QL", "QV", "T", "U", "V")
_LEVELS = (34, 39, 41, 43, 44, 45, 48, 51, 53, 56, 63, 68, 71, 72)
_STATIC = ("FRACI", "FRLAND", "FROCEAN", "PHIS")
_AT_SEA = {"GWETROOT": 1.0, "LAI": 0.0}  # MERRA-2 masks these there.
_CLOCK_CHANNELS = 4
_HOUR = pd.Timedelta("1h")

_TURN = threading.Lock()
"""The model notes its windows' shift in itself as it runs, so two threads cannot share it."""


class PrithviWxC:
    """Adapter for Prithvi WxC, on MERRA-2. The defaults are those of the published models.

    No input is masked, whatever the model's ``mask_ratio_inputs``.

    Args:
        climatology: The folder of its files ``climate_surface_doy001_hour00.nc`` and so on, if the
            model predicts the departure from them.
        step: The interval between its two inputs, and to its prediction.
        surface: Its surface variables, in order.
        vertical: Those on model levels.
        levels: Those levels.
        static: Its static fields, which are read at the start.
    """

    frozen_tag: ClassVar[str] = "PrithviWxC"

    def __init__(
        self,
        climatology: str | os.PathLike[str] | None = None,
        *,
        step: str | timedelta = "6h",
        surface: Sequence[str] = _SURFACE,
        vertical: Sequence[str] = _VERTICAL,
        levels: Sequence[float] = _LEVELS,
        static: Sequence[str] = _STATIC,
    ) -> None:
        self._step = parse_step(step)
        if not isinstance(self._step, pd.Timedelta):
            raise ValueError(
                f"The step of Prithvi WxC is a duration, not {step!r}. Give one: '6h'."
            )
        self._climatology = (
            None if climatology is None else Path(climatology).expanduser().resolve()
        )
        self._surface, self._vertical = as_names(surface), as_names(vertical)
        self._levels = tuple(map(float, levels))
        self._static = as_names(static)

    def __repr__(self) -> str:
        return f"PrithviWxC(step={self._step})"

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        """What the model reads and predicts."""
        self._check(model)
        names = (*self._surface, *self._vertical)
        grid = _grid(model, data)
        channels: list[tuple[str, float | None]] = [(name, None) for name in self._surface]
        channels += [(name, level) for name in self._vertical for level in self._levels]
        climate = {
            f"climate of {name}{f' at level {level:g}' if level else ''}": partial(
                _climate, self._climatology, name, level, grid
            )
            for name, level in channels
            if model.residual == "climate"
        }
        mean, std = (
            {name: part.cpu() for name, part in self._by_name(scaler.flatten(), axis=0).items()}
            for scaler in (model.input_scalers_mu, model.input_scalers_sigma)
        )
        return Needs(
            names,
            names,
            history=model.input_size_time,
            step=self._step,
            static=self._static,
            forcing=climate,
            mean=mean,
            std=std,
            grid={"level": list(self._levels), **grid},
            fill={name: value for name, value in _AT_SEA.items() if name in names},
        )

    def predict(self, model: Any, inputs: Inputs) -> dict[str, Tensor]:
        """Stacks the inputs, in physical units: the model scales them itself."""
        from PrithviWxC.model import masked_inference

        fields = [x.reshape(*x.shape[:2], -1, *inputs.space) for x in inputs.fields.values()]
        x = torch.cat(fields, dim=2)
        hours = x.new_full((len(x),), self._step / _HOUR)
        batch = {
            "x": x,
            "y": x[:, -1],  # Only its shape is read.
            "static": self._static_channels(model, inputs, x),
            "input_time": hours,
            "lead_time": hours,
        }
        if inputs.forcing:
            batch["climate"] = torch.stack(list(inputs.forcing.values()), dim=1)
        batch = {name: value.to(dtype_of(model)) for name, value in batch.items()}
        # Even with nothing to mask, forward shuffles the tokens by the global generator, and in
        # local masking that changes its result.
        nothing = x.new_zeros(model.global_shape_mu, dtype=torch.bool)
        with _TURN:
            y = masked_inference(model, batch, mask_global=nothing)
        parts = self._by_name(y, axis=1)
        return {name: part.reshape(len(y), *inputs.shapes[name]) for name, part in parts.items()}

    def _settings(self) -> dict[str, Any]:
        return {
            "climatology": self._climatology and str(self._climatology),
            "step": self._step,
            "surface": self._surface,
            "vertical": self._vertical,
            "levels": self._levels,
            "static": self._static,
        }

    def _widths(self) -> dict[str, int]:
        return dict.fromkeys(self._surface, 1) | dict.fromkeys(self._vertical, len(self._levels))

    def _by_name(self, channels: Tensor, axis: int) -> dict[str, Tensor]:
        widths = self._widths()
        return dict(zip(widths, channels.split(list(widths.values()), axis), strict=True))

    def _check(self, model: Any) -> None:
        if not is_a(model, "PrithviWxC"):
            raise TypeError(
                f"This adapter suits the class PrithviWxC, not {type(model).__name__}. Wrap the "
                "network itself."
            )
        positions = 0 if model.positional_encoding == "fourier" else 3
        theirs = model.in_channels, model.in_channels_static - _CLOCK_CHANNELS - positions
        ours = sum(self._widths().values()), len(self._static)
        if ours != theirs:
            raise ValueError(
                f"The model reads {theirs[0]} channels and {theirs[1]} static fields, but the adapter "
                f"names {ours[0]} and {ours[1]}. Give PrithviWxC the surface, vertical, levels and "
                "static that it was trained with."
            )
        if model.residual == "climate" and not (self._climatology and self._climatology.is_dir()):
            found = f"there is no {self._climatology}" if self._climatology else "none was given"
            raise ValueError(
                f"The model predicts the departure from a climatology, and {found}. Give its folder, "
                "as in sciuq.adapters.PrithviWxC('climatology')."
            )

    def _static_channels(self, model: Any, inputs: Inputs, like: Tensor) -> Tensor:
        """The position, the season and the hour of the last input, then the static fields."""
        assert inputs.times is not None
        north, east = (
            like.new_tensor(np.deg2rad(inputs.grid[dim].values))
            for dim in ("latitude", "longitude")
        )
        north = north[:, None]
        channels = [north, east]
        if model.positional_encoding != "fourier":
            channels = [north.sin(), east.cos(), east.sin()]
        now = inputs.times - self._step
        for share in (np.array([_day(time) for time in now]) / 366, np.asarray(now.hour) / 24):
            angle = like.new_tensor(2 * np.pi * share)[:, None, None]
            channels += [angle.cos(), angle.sin()]
        channels += inputs.static.values()
        return torch.stack([x.expand(len(like), *inputs.space) for x in channels], dim=1)


def reads_merra2(model: Any) -> bool:
    """Whether it is a Prithvi WxC with as many channels as the published ones."""
    channels = len(_SURFACE) + len(_VERTICAL) * len(_LEVELS)
    return is_a(model, "PrithviWxC") and getattr(model, "in_channels", None) == channels


def _grid(model: Any, data: xr.Dataset) -> dict[str, np.ndarray]:
    """MERRA-2's order: from the south and from 180° west, without a surplus North Pole."""
    latitude = global_grid(data, north_first=False)["latitude"]
    longitude = data.longitude.values
    if len(latitude) - model.n_lats_px not in (0, 1) or len(longitude) != model.n_lons_px:
        raise ValueError(
            f"The model needs {model.n_lats_px} latitudes, or one more, by {model.n_lons_px} "
            f"longitudes, but the data has {len(latitude)} by {len(longitude)}. Regrid it."
        )
    west_first = np.sort(np.where(longitude >= 180, longitude - 360, longitude))
    return {"latitude": latitude[: model.n_lats_px], "longitude": west_first}


def _day(time: Any) -> int:
    """Of the year, from 1."""
    return int(time.timetuple().tm_yday)


def _climate(
    folder: Any, name: str, level: float | None, grid: dict[str, np.ndarray], time: Any
) -> np.ndarray:
    """One channel of the climatology at a time. Unlike netCDF4, h5py may open a file in any thread."""
    import h5py

    kind = "surface" if level is None else "vertical"
    path = folder / f"climate_{kind}_doy{min(_day(time), 365):03}_hour{time.hour:02}.nc"
    if not path.is_file():
        raise FileNotFoundError(
            f"A forecast for {time} needs the climatology {path}. Download it into that folder."
        )
    rows = len(grid["latitude"])
    with h5py.File(path, "r") as file:
        for ours, theirs in (("latitude", file["lat"][:rows]), ("longitude", file["lon"][:])):
            if theirs.shape != grid[ours].shape or not np.allclose(theirs, grid[ours], atol=1e-3):
                raise ValueError(f"{path} has another {ours} than the data. Regrid one of them.")
        field = file[name] if level is None else file[name][list(file["lev"]).index(level)]
        return np.asarray(field[:rows])
