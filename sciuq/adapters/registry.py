"""Recognises models, and chooses their adapters."""

from typing import Any

import xarray as xr
from torch import nn

from sciuq.adapters.arches import ArchesWeather, is_arches
from sciuq.adapters.aurora import Aurora
from sciuq.adapters.earth2studio import Earth2Studio, is_prognostic
from sciuq.adapters.modules import as_module
from sciuq.adapters.prithvi import PrithviWxC, reads_merra2
from sciuq.adapters.protocol import Adapter, is_a, package_of
from sciuq.adapters.series import Series, is_series_model, unwrap_pipeline


def resolve_model(model: Any, adapter: Adapter | None) -> tuple[nn.Module, Adapter | None]:
    """The module inside what the user gave, and its adapter, if one was given or is known."""
    if adapter is not None and not isinstance(adapter, Adapter):
        raise TypeError(
            f"adapter needs the methods needs and predict, as sciuq.Channels has; {adapter!r} lacks "
            "them. Pass noise as noise=."
        )
    if not isinstance(model, nn.Module) and is_series_model(getattr(model, "model", None)):
        model, adapter = unwrap_pipeline(model, adapter)
    model = as_module(model)
    if adapter is None:
        adapter = _known_adapter(model)
    return model, adapter


def _known_adapter(model: nn.Module) -> Adapter | None:
    """For the families whose models say what they read."""
    if is_series_model(model):
        return Series()
    if is_prognostic(model):
        return Earth2Studio(scaled=True)
    if is_a(model, "Aurora") and "aurora" in package_of(model):
        return Aurora()
    if is_arches(model):
        return ArchesWeather()
    if reads_merra2(model):
        return PrithviWxC()
    return None


def suggested_adapter(model: nn.Module) -> str:
    """The adapter to name in an error."""
    if "neuralop" in package_of(model):
        return "sciuq.adapters.NeuralOperator"
    if is_a(model, "ScOT"):
        return "sciuq.adapters.Poseidon"
    for name in ("ClimaX", "PrithviWxC", "Stormer"):
        if is_a(model, name):
            return f"sciuq.adapters.{name}"
    return "sciuq.Channels"


def pinned(adapter: Adapter | None, data: xr.Dataset) -> Adapter | None:
    """The adapter with whatever it would read from the data fixed, as a calibration needs."""
    return adapter._pinned(data) if isinstance(adapter, Series) else adapter
