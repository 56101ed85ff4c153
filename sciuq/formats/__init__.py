"""A calibration, and its files in every released format. Internal to sciuq. See docs/formats.md."""

from sciuq.formats.files import (
    Saved,
    digest,
    load_calibration,
    save_calibration,
)
from sciuq.formats.schema import Calibration, Scope

__all__ = [
    "Calibration",
    "Saved",
    "Scope",
    "digest",
    "load_calibration",
    "save_calibration",
]
