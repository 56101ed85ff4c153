"""Saves and restores the adapters that sciuq ships, and tells one from another."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.adapters.arches import ArchesWeather
from sciuq.adapters.aurora import Aurora
from sciuq.adapters.channels import OPTIONAL_SETTINGS, Channels
from sciuq.adapters.climax import ClimaX
from sciuq.adapters.earth2studio import Earth2Studio
from sciuq.adapters.neuralop import NeuralOperator
from sciuq.adapters.poseidon import Poseidon
from sciuq.adapters.prithvi import PrithviWxC
from sciuq.adapters.protocol import Adapter
from sciuq.adapters.series import CHRONOS_2_SETTINGS, Series
from sciuq.adapters.stormer import Stormer
from sciuq.noise import tag_of

_KINDS: dict[str, Any] = {
    kind.frozen_tag: kind
    for kind in (
        ArchesWeather,
        Aurora,
        Channels,
        ClimaX,
        Earth2Studio,
        NeuralOperator,
        Poseidon,
        PrithviWxC,
        Series,
        Stormer,
    )
}
_FOLDERS = ("climatology",)
"""Settings that say only where files lie, which may differ from one machine to the next."""


def adapter_to_json(adapter: Any) -> dict[str, Any]:
    """Its kind and settings, and the names of whatever is code and so cannot be saved."""
    kind = tag_of(adapter)
    if not _is_built_in(adapter):
        return {"kind": kind, "settings": {}, "callables": [kind]}
    callables: list[str] = []
    settings = {
        name: _encode(value, name, callables) for name, value in adapter._settings().items()
    }
    return {"kind": kind, "settings": settings, "callables": callables}


def adapter_identity(adapter: Any) -> object:
    """What tells it from another, the same whether it was built or loaded."""
    if not _is_built_in(adapter):
        return adapter
    saved = adapter_to_json(adapter)
    settings_with_code = []
    for name, value in adapter._settings().items():
        if any(path.startswith(name) for path in saved["callables"]):
            settings_with_code.append(value)
    return saved, settings_with_code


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
    if isinstance(adapter, Earth2Studio) and saved["kind"] == tag_of(adapter):
        return adapter_from_json(saved)  # An earlier release's has no deviations.
    differences = _differences(saved, adapter_to_json(adapter))
    if differences:
        raise ValueError(
            f"The adapter differs from the saved one in {', '.join(differences)}. Give it the same "
            "settings, or calibrate again."
        )
    return adapter


def _is_built_in(adapter: Any) -> bool:
    """A user's subclass of one is not."""
    return _KINDS.get(tag_of(adapter)) is type(adapter)


def _differences(saved: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    if given["kind"] != saved["kind"]:
        return [f"its kind, which was {saved['kind']}"]

    def text(adapter: Mapping[str, Any], name: str) -> str:
        return json.dumps(adapter["settings"].get(name), sort_keys=True)

    names = dict.fromkeys([*saved["settings"], *OPTIONAL_SETTINGS, *CHRONOS_2_SETTINGS])
    different = [name for name in names if text(given, name) != text(saved, name)]
    return [name for name in different if name not in _FOLDERS]


def _encode(value: Any, name: str, callables: list[str]) -> Any:
    """A setting as JSON. Where it holds code, its name is added to ``callables``."""
    if isinstance(value, xr.DataArray):
        return {"labelled array": json.loads(json.dumps(value.drop_attrs().to_dict()))}
    if isinstance(value, Mapping):
        return {key: _encode(item, f"{name}[{key!r}]", callables) for key, item in value.items()}
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value).isoformat()
    if callable(value) or (isinstance(value, tuple) and any(map(callable, value))):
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
