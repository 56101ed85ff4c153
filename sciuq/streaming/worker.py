"""Tells a task where it is running."""

import sys
from typing import Any


def this_worker() -> Any:
    """The Dask worker whose task this is, or ``None``."""
    try:
        return sys.modules["distributed"].get_worker()  # No worker runs without it.
    except (KeyError, ValueError):
        return None
