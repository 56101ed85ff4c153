"""Runs a model, and fits nothing."""

from sciuq.inference.devices import fault_of, is_for_workers
from sciuq.inference.graph import Rollout, check_feedback, padded
from sciuq.inference.identity import fingerprint, structure
from sciuq.inference.moments import Moments
from sciuq.inference.residual import PdeResidual, mean_squares
from sciuq.inference.step import Engine, Start, State, warn_of_faults
from sciuq.inference.tensors import Call, gathered, observed, sample

__all__ = [
    "Call",
    "Engine",
    "Moments",
    "PdeResidual",
    "Rollout",
    "Start",
    "State",
    "check_feedback",
    "fault_of",
    "fingerprint",
    "gathered",
    "is_for_workers",
    "mean_squares",
    "observed",
    "padded",
    "sample",
    "structure",
    "warn_of_faults",
]
