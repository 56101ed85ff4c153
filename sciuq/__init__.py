"""Calibrated ensembles from frozen PyTorch models, and from archives of forecasts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sciuq import adapters, exceptions, nn, noise, plot
    from sciuq.adapters import Adapter, Channels
    from sciuq.archive import Calibration, calibrate
    from sciuq.data import open_dataset
    from sciuq.exporting import export
    from sciuq.forecaster import Forecaster, distill, wrap
    from sciuq.loading import load
    from sciuq.noise import Noise
    from sciuq.plot import report
    from sciuq.store import open_forecast, summarize, write
    from sciuq.verification import compare, verify

__version__ = "0.1.0"
__all__ = [
    "Adapter",
    "Calibration",
    "Channels",
    "Forecaster",
    "Noise",
    "adapters",
    "calibrate",
    "compare",
    "distill",
    "exceptions",
    "export",
    "load",
    "nn",
    "noise",
    "open_dataset",
    "open_forecast",
    "plot",
    "report",
    "summarize",
    "verify",
    "wrap",
    "write",
]

# Each name loads on first use, so that reading or scoring a store never imports torch.
_HOMES = {
    "Adapter": "adapters",
    "Calibration": "archive",
    "Channels": "adapters",
    "Noise": "noise",
    "Forecaster": "forecaster",
    "distill": "forecaster",
    "export": "exporting",
    "load": "loading",
    "open_dataset": "data",
    "open_forecast": "store",
    "calibrate": "archive",
    "summarize": "store",
    "compare": "verification",
    "report": "plot",
    "verify": "verification",
    "wrap": "forecaster",
    "write": "store",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"sciuq.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"sciuq.{name}")
    raise AttributeError(f"module 'sciuq' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
