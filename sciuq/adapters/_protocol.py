"""What the rest of sciuq asks of an adapter."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pandas as pd
import xarray as xr
from torch import Tensor, nn

from sciuq.data._cases import Needs
from sciuq.data._layout import Layout


@dataclass(frozen=True)
class Inputs:
    """One model call's worth of cases, in physical units, as float32, with no NaN."""

    fields: Tensor
    """``(case, history, channel, *space)``, oldest time first."""
    static: Tensor
    """``(case, channel, *space)``."""
    forcing: Tensor
    """``(case, channel, *space)``, at the time being predicted."""
    times: pd.Index
    """The time being predicted, for each case."""


class Stepper(Protocol):
    """An adapter on one grid. Its tensors are ``(channel, *space)``, or broadcast to that."""

    @property
    def unit(self) -> Tensor:
        """The physical size of one unit of the model's input."""

    @property
    def limits(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest value of each output."""

    def predict(self, model: nn.Module, inputs: Inputs) -> Tensor:
        """The outputs one step on, ``(case, channel, *space)``, in physical units."""


@runtime_checkable
class Adapter(Protocol):
    """Connects a model's calling convention to named variables."""

    def needs(self) -> Needs:
        """The variables and times that the model reads and predicts."""

    def layout(self, data: xr.Dataset) -> Layout:
        """The grid, levels and units in which the model takes this data."""

    def stepper(self, layout: Layout) -> Stepper:
        """The adapter's calling convention, on that layout."""

    def to_json(self) -> dict[str, Any]:
        """Its settings, with the names of any callables under ``"callables"``."""
