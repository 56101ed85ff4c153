"""Recognises models, and saves and restores the adapters that sciuq ships."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from torch import nn

from sciuq.adapters.aurora import Aurora
from sciuq.adapters.channels import Channels
from sciuq.adapters.climax import ClimaX
from sciuq.adapters.earth2studio import Earth2Studio, is_prognostic
from sciuq.adapters.neuralop import NeuralOperator
from sciuq.adapters.protocol import Adapter, is_a, package_of
from sciuq.adapters.series import Series, is_series_model, unwrap_pipeline
from sciuq.adapters.stormer import Stormer
from sciuq.nn import uncompiled
from sciuq.noise import tag_of

_KINDS: dict[str, Any] = {
    kind.frozen_tag: kind
    for kind in (Aurora, Channels, ClimaX, Earth2Studio, NeuralOperator, Series, Stormer)
}


def resolve_model(model: Any, adapter: Adapter | None) -> tuple[nn.Module, Adapter | None]:
    """The module inside what the user gave, and its adapter, if one was given or is known."""
    if adapter is not None and not isinstance(adapter, Adapter):
        raise TypeError(
            f"adapter needs the methods needs and predict, as sciuq.Channels has; {adapter!r} lacks "
            "them. Pass noise as noise=."
        )
    if not isinstance(model, nn.Module) and is_series_model(getattr(model, "model", None)):
        model, adapter = unwrap_pipeline(model, adapter)
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"wrap takes a torch.nn.Module, not a {type(model).__name__}. Wrap the module itself."
        )
    model = uncompiled(model)
    if adapter is None and is_series_model(model):
        adapter = Series()
    elif adapter is None and is_prognostic(model):
        adapter = Earth2Studio()
    elif adapter is None and is_a(model, "Aurora") and "aurora" in package_of(model):
        adapter = Aurora()
    return model, adapter


def suggested_adapter(model: nn.Module) -> str:
    """The adapter to name in an error."""
    if "neuralop" in package_of(model):
        return "sciuq.adapters.NeuralOperator"
    known = (f"sciuq.adapters.{name}" for name in ("ClimaX", "Stormer") if is_a(model, name))
    return next(known, "sciuq.Channels")


def pinned(adapter: Adapter | None, data: xr.Dataset) -> Adapter | None:
    """The adapter with whatever it would read from the data fixed, as a calibration needs."""
    return adapter._pinned(data) if isinstance(adapter, Series) else adapter


def adapter_to_json(adapter: Any) -> dict[str, Any]:
    """Its kind and settings, and the names of whatever is code and so cannot be saved."""
    kind = tag_of(adapter)
    if _KINDS.get(kind) is not type(adapter):
        return {"kind": kind, "settings": {}, "callables": [kind]}
    callables: list[str] = []
    settings = {
        name: _encode(value, name, callables) for name, value in adapter._settings().items()
    }
    return {"kind": kind, "settings": settings, "callables": callables}


def adapter_identity(adapter: Any) -> object:
    """What tells it from another, the same whether it was built or loaded."""
    if _KINDS.get(tag_of(adapter)) is not type(adapter):
        return adapter
    saved, given = adapter_to_json(adapter), adapter._settings()
    return saved, [
        given[name] for name in given if any(c.startswith(name) for c in saved["callables"])
    ]


def adapter_from_json(saved: Mapping[str, Any]) -> Adapter:
    if saved["callables"]:
        raise ValueError(
            f"The saved adapter needs {', '.join(saved['callables'])}, which is code and cannot be "
            f"saved. Supply it again, in load(..., adapter={saved['kind']}(...))."
        )
    adapter: Adapter = _KINDS[saved["kind"]](**_decode(saved["settings"]))
    return adapter


def matching_adapter(saved: Mapping[str, Any], adapter: Adapter) -> Adapter:
    """The adapter that a user supplied again, if it does not contradict the saved one."""
    if isinstance(adapter, Series):  # What it left open was fixed at calibration.
        left_open = [name for name, value in adapter._settings().items() if value is None]
        adapter = adapter._with(**{name: saved["settings"].get(name) for name in left_open})
    given, differing = adapter_to_json(adapter), [f"its kind, which was {saved['kind']}"]
    if given["kind"] == saved["kind"]:
        differing = [
            name
            for name, value in saved["settings"].items()
            if json.dumps(given["settings"][name], sort_keys=True)
            != json.dumps(value, sort_keys=True)
        ]
    if differing:
        raise ValueError(
            f"The adapter differs from the saved one in {', '.join(differing)}. Give it the same "
            "settings, or calibrate again."
        )
    return adapter


def _encode(value: Any, name: str, callables: list[str]) -> Any:
    if isinstance(value, xr.DataArray):
        return {"labelled array": json.loads(json.dumps(value.drop_attrs().to_dict()))}
    if isinstance(value, Mapping):
        return {key: _encode(item, f"{name}[{key!r}]", callables) for key, item in value.items()}
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value).isoformat()
    if callable(value):
        callables.append(name)
        return "code"
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _decode(value: Any) -> Any:
    match value:
        case {"labelled array": saved}:
            return xr.DataArray.from_dict(saved)
        case dict():
            return {key: _decode(item) for key, item in value.items()}
    return value
