"""The ensemble dataset and its Zarr store. Nothing here imports torch."""

from sciuq.store.calibration_files import (
    can_save_to,
    damaged_calibration,
    naming_damage,
    read_calibration_files,
    write_calibration_files,
)
from sciuq.store.checkpoint import Checkpoint, OtherJob, checkpoint_at, gather, remove_checkpoint
from sciuq.store.derived import summarize
from sciuq.store.edits import with_provenance
from sciuq.store.folder import Folder, appearing_whole, is_partial
from sciuq.store.lock import FOLDER_LOCK, exclusive
from sciuq.store.manifest import Damaged, Manifest
from sciuq.store.metadata import distribution_coords, summary_attrs
from sciuq.store.names import (
    BEYOND,
    CALIBRATION_KEY,
    FLAG,
    FORMAT_VERSION,
    LEAD,
    MEMBER,
    MODEL_KEY,
    NOVELTY,
    OF_CASES,
    PROBABILITY,
    QUANTILE,
    REASON,
    SIMULTANEOUS_KEY,
    SUMMARIES,
    VERSION_KEY,
    as_output,
    check_distribution_names,
    check_output_names,
    coverage_of,
    forecast_variables,
    online_factor,
    reason_attrs,
    threshold_dim,
)
from sciuq.store.naming import check_netcdf_names, check_zarr_names
from sciuq.store.netcdf import netcdf_attrs
from sciuq.store.reading import open_forecast
from sciuq.store.request import Request
from sciuq.store.summaries import with_true_summaries
from sciuq.store.writing import check_ours, clear, plan_of, write

__all__ = [
    "BEYOND",
    "CALIBRATION_KEY",
    "FLAG",
    "FOLDER_LOCK",
    "FORMAT_VERSION",
    "LEAD",
    "MEMBER",
    "MODEL_KEY",
    "NOVELTY",
    "OF_CASES",
    "PROBABILITY",
    "QUANTILE",
    "REASON",
    "SIMULTANEOUS_KEY",
    "SUMMARIES",
    "VERSION_KEY",
    "Checkpoint",
    "Damaged",
    "Folder",
    "Manifest",
    "OtherJob",
    "Request",
    "appearing_whole",
    "as_output",
    "can_save_to",
    "check_distribution_names",
    "check_netcdf_names",
    "check_ours",
    "check_output_names",
    "check_zarr_names",
    "checkpoint_at",
    "clear",
    "coverage_of",
    "damaged_calibration",
    "distribution_coords",
    "exclusive",
    "forecast_variables",
    "gather",
    "is_partial",
    "naming_damage",
    "netcdf_attrs",
    "online_factor",
    "open_forecast",
    "plan_of",
    "read_calibration_files",
    "reason_attrs",
    "remove_checkpoint",
    "summarize",
    "summary_attrs",
    "threshold_dim",
    "with_provenance",
    "with_true_summaries",
    "write",
    "write_calibration_files",
]
