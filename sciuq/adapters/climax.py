"""ClimaX's calling convention."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, ClassVar

import pandas as pd
import xarray as xr
from torch import Tensor

from sciuq.adapters.channels import Channels
from sciuq.adapters.protocol import Inputs
from sciuq.data import Needs, global_grid

_LEAD_UNIT = 100  # hours, in which the model is told its lead


class ClimaX(Channels):
    """Adapter for ClimaX, which predicts each lead directly from the initial state.

    Args:
        inputs: Its variables, by its own names. ``geopotential_500`` finds ``z`` at 500 hPa.
        outputs: Those to predict; left out, the inputs.
        step: The first lead. The others are its multiples.
        mean: By name, the mean that it was trained with.
        std: By name, the deviation that it was trained with.
        grid: Left out, the data's points, with latitude rising and longitude rising from 0.
    """

    frozen_tag: ClassVar[str] = "ClimaX"

    def __init__(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str] | None = None,
        *,
        step: str | timedelta,
        mean: Mapping[Any, Any],
        std: Mapping[Any, Any],
        grid: xr.Dataset | Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(inputs, outputs, step=step, mean=mean, std=std, grid=grid)

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        """What the model reads and predicts."""
        grid = self._needs.grid or global_grid(data, north_first=False)
        return replace(self._needs, grid=grid, direct=True)

    def _settings(self) -> dict[str, Any]:
        names = ("inputs", "outputs", "step", "mean", "std")
        return {name: getattr(self._needs, name) for name in names}

    def _forward(self, model: Any, x: Tensor, inputs: Inputs) -> Any:
        needs = self._needs
        hours = (inputs.call + 1) * needs.step / pd.Timedelta("1h")
        leads = x.new_full((len(x),), hours / _LEAD_UNIT)
        # The targets, the metric and the latitudes serve only the loss, which comes back first.
        return model(x, None, leads, list(needs.inputs), list(needs.outputs), None, None)[1]
