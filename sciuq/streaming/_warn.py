"""Warns from inside a task."""

import sys
import warnings
from typing import Any


def this_worker() -> Any:
    """The Dask worker whose task this is, or ``None``."""
    try:
        return sys.modules["distributed"].get_worker()  # No worker runs without it.
    except (KeyError, ValueError):
        return None


def warn(message: str) -> None:
    """From a worker, whose log nobody reads, it warns the client too."""
    (sys.modules["distributed"] if this_worker() else warnings).warn(message, stacklevel=3)
