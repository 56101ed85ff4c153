"""The classes of sciuq's warnings, for ``warnings.filterwarnings``. Each is a ``UserWarning``."""

import inspect
import sys
import warnings

__all__ = [
    "DataWarning",
    "ExtrapolationWarning",
    "FallbackWarning",
    "ModelWarning",
    "SciuqWarning",
    "StoreWarning",
    "UncalibratedWarning",
]

_CALLERS = ("sciuq", "dask", "distributed", "xarray", "concurrent", "threading")
"""The packages whose code may lie between the user's line and a warning."""


class SciuqWarning(UserWarning):
    """The base class of all of sciuq's warnings."""


class UncalibratedWarning(SciuqWarning):
    """The members are raw, or the model is not the one that was calibrated.

    Their spread then says little about the error. Call `Forecaster.calibrate` on this model.
    """


class ExtrapolationWarning(SciuqWarning):
    """A lead, a grid or an input lies outside what was calibrated.

    The bounds have no guarantee there. Calibrate on such cases, or give a few to `Forecaster.adapt`.
    """


class FallbackWarning(SciuqWarning):
    """A method could not be used, and a simpler one stands in."""


class DataWarning(SciuqWarning):
    """The data has gaps, or is not what the model or the score expects."""


class ModelWarning(SciuqWarning):
    """The model is in a state, or gave a result, that spoils an ensemble."""


class StoreWarning(SciuqWarning):
    """A store was damaged, and is being mended."""


def warn(message: str, category: type[SciuqWarning]) -> None:
    """Warns at the user's own line. From a Dask worker, whose log nobody reads, it warns the client."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _CALLERS:
        frame, level = frame.f_back, level + 1
    level = level if frame else 2  # A worker's thread has no line of the user's.
    # No worker runs without distributed, whose `warn` is the standard one anywhere else.
    sys.modules.get("distributed", warnings).warn(message, category, stacklevel=level)
