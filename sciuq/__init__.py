"""Calibrated ensembles from frozen PyTorch models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sciuq import adapters, nn, noise, plot
    from sciuq.adapters import Adapter
    from sciuq.adapters._channels import Channels
    from sciuq.data._open import open_dataset
    from sciuq.forecaster import Forecaster, distill, load, wrap
    from sciuq.noise import Noise
    from sciuq.store._read import open_forecast
    from sciuq.store._write import write
    from sciuq.verification._compare import compare
    from sciuq.verification._report import report
    from sciuq.verification._scores import verify

__version__ = "0.1.0"
__all__ = [
    "Adapter",
    "Channels",
    "Forecaster",
    "Noise",
    "adapters",
    "compare",
    "distill",
    "load",
    "nn",
    "noise",
    "open_dataset",
    "open_forecast",
    "plot",
    "report",
    "verify",
    "wrap",
    "write",
]

# Each name loads on first use, so that reading or scoring a store never imports torch.
_HOMES = {
    "Adapter": "adapters",
    "Channels": "adapters",
    "Noise": "noise",
    "Forecaster": "forecaster",
    "distill": "forecaster",
    "load": "forecaster",
    "open_dataset": "data._open",
    "open_forecast": "store._read",
    "compare": "verification._compare",
    "report": "verification._report",
    "verify": "verification._scores",
    "wrap": "forecaster",
    "write": "store._write",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"sciuq.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"sciuq.{name}")
    raise AttributeError(f"module 'sciuq' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
