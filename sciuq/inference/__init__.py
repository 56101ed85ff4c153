"""Runs a model, on Datasets or on tensors, and fits nothing. Internal to sciuq."""

from sciuq.inference.budget import BUDGET, affordable, within_budget
from sciuq.inference.collect import Collector, Recording
from sciuq.inference.collect_dataset import DatasetCollector
from sciuq.inference.collect_tensors import (
    TensorCollector,
    channel_names,
    channels_in,
    members_as_channels,
    tensor_diagnostics,
    tensor_inputs,
)
from sciuq.inference.devices import fault_of, is_for_workers
from sciuq.inference.graph import Rollout, check_feedback, padded
from sciuq.inference.identity import fingerprint, structure
from sciuq.inference.moments import Moments
from sciuq.inference.reader import Reader, flattened_times
from sciuq.inference.residual import PdeResidual
from sciuq.inference.step import Engine, Start, State, warn_of_faults
from sciuq.inference.tensors import Call, gathered, recorded_control, sample

__all__ = [
    "BUDGET",
    "Call",
    "Collector",
    "DatasetCollector",
    "Engine",
    "Moments",
    "PdeResidual",
    "Reader",
    "Recording",
    "Rollout",
    "Start",
    "State",
    "TensorCollector",
    "affordable",
    "channel_names",
    "channels_in",
    "check_feedback",
    "fault_of",
    "fingerprint",
    "flattened_times",
    "gathered",
    "is_for_workers",
    "members_as_channels",
    "padded",
    "recorded_control",
    "sample",
    "structure",
    "tensor_diagnostics",
    "tensor_inputs",
    "warn_of_faults",
    "within_budget",
]
