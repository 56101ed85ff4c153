"""The ensemble dataset and its Zarr store. Nothing here imports torch."""

from sciuq.store.edits import with_provenance
from sciuq.store.folder import Folder
from sciuq.store.manifest import Manifest
from sciuq.store.names import (
    BEYOND,
    CALIBRATION_KEY,
    FLAG,
    FORMAT_VERSION,
    LEAD,
    MEMBER,
    MODEL_KEY,
    NOVELTY,
    SUMMARIES,
    VERSION_KEY,
    as_output,
    check_output_names,
    coverage_of,
    forecast_variables,
    online_factor,
)
from sciuq.store.reading import open_forecast
from sciuq.store.summaries import with_true_summaries
from sciuq.store.writing import check_ours, write

__all__ = [
    "BEYOND",
    "CALIBRATION_KEY",
    "FLAG",
    "FORMAT_VERSION",
    "LEAD",
    "MEMBER",
    "MODEL_KEY",
    "NOVELTY",
    "SUMMARIES",
    "VERSION_KEY",
    "Folder",
    "Manifest",
    "as_output",
    "check_ours",
    "check_output_names",
    "coverage_of",
    "forecast_variables",
    "online_factor",
    "open_forecast",
    "with_provenance",
    "with_true_summaries",
    "write",
]
