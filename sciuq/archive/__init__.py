"""Calibrates forecasts that were made elsewhere, with no model. Nothing here imports torch."""

from sciuq.archive.calibration import Calibration, calibrate, load_archive_calibration
from sciuq.archive.inputs import opened_forecasts

__all__ = ["Calibration", "calibrate", "load_archive_calibration", "opened_forecasts"]
