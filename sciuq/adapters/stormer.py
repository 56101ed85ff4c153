"""Stormer's calling convention."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch.nn.functional as F
import xarray as xr
from torch import Tensor

from sciuq.adapters.channels import Channels
from sciuq.adapters.protocol import Inputs
from sciuq.data import Needs, as_names, global_grid

_INTERVAL_UNIT = pd.Timedelta("10h")  # in which the model is told its interval


class Stormer(Channels):
    """Adapter for Stormer's network, which predicts a scaled increment over one interval.

    Args:
        variables: All its channels, in order. ``geopotential_500`` finds ``z`` at 500 hPa.
        step: The interval to roll out with.
        mean: By name, the mean that it was trained with.
        std: By name, the deviation that it was trained with.
        increment_std: By name, the deviation of the change over that interval.
        static: Those of the variables that do not change.
        grid: Left out, the data's points, with latitude rising and longitude rising from 0.
    """

    frozen_tag: ClassVar[str] = "Stormer"

    def __init__(
        self,
        variables: Sequence[str],
        *,
        step: str | timedelta,
        mean: Mapping[Any, Any],
        std: Mapping[Any, Any],
        increment_std: Mapping[str, Any],
        static: Sequence[str] = (),
        grid: xr.Dataset | Mapping[str, Any] | None = None,
    ) -> None:
        self._variables = as_names(variables)
        static = as_names(static)
        moving = [name for name in self._variables if name not in static]
        super().__init__(moving, step=step, mean=mean, std=std, static=static, grid=grid)
        absent = [name for name in moving if name not in increment_std]
        if absent:
            raise ValueError(f"increment_std has nothing for {absent}. Give it for this step.")
        unknown = [name for name in static if name not in self._variables]
        if unknown:
            raise ValueError(f"The static {unknown} are not among variables. List them in both.")
        self._scales = {name: float(np.asarray(increment_std[name]).item()) for name in moving}

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        """What the model reads and predicts."""
        grid = self._needs.grid or global_grid(data, north_first=False)
        return replace(self._needs, grid=grid)

    def _settings(self) -> dict[str, Any]:
        shared = {name: getattr(self._needs, name) for name in ("step", "mean", "std", "static")}
        return shared | {"variables": self._variables, "increment_std": self._scales}

    def _forward(self, model: Any, x: Tensor, inputs: Inputs) -> Any:
        stacked = [*self._needs.inputs, *self._needs.static]
        in_model_order = [stacked.index(name) for name in self._variables]
        predicted = [self._variables.index(name) for name in self._needs.outputs]
        padding = -x.shape[-2] % model.patch_size  # It was trained with rows of zeros in front.
        x = F.pad(x[:, in_model_order], (0, 0, padding, 0))
        interval = x.new_full((len(x),), self._needs.step / _INTERVAL_UNIT)
        y = model(x, list(self._variables), interval)
        return y[:, predicted, padding:]

    def _decoding(self, name: str, inputs: Inputs) -> tuple[Tensor, Tensor]:
        last = inputs.fields[name][:, -1]
        return last, last.new_tensor(self._scales[name])
