"""`Forecaster.adapt`: learns a new regime from a few solved cases."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sciuq.data import Data, as_dataset, is_data
from sciuq.exceptions import DataWarning, warn
from sciuq.formats import Calibration
from sciuq.postprocess import CalibrationSet, Pipeline
from sciuq.shift import Adaptation, Novelty
from sciuq.stats import known_mean
from sciuq.workflows.arguments import check_timeless
from sciuq.workflows.solved import calibration_for, solved_dataset, solved_tensors
from sciuq.workflows.wrapped import Wrapped

_MANY_MISSED = 0.5  # of the points, by bounds of 90%


def adapted(own: Wrapped, solved: Data | Iterable[Any], times: Any) -> Wrapped:
    fitted = calibration_for(own, "adapt", is_data(solved), "batches of (x, y)")
    require_novelty(fitted, "adapt")
    if not is_data(solved):
        check_timeless(None, times, "(x, y) batches")
        calls = solved_tensors(own, fitted, solved).calls
    else:
        data = as_dataset(solved)
        if own.needs(data).step is None:
            check_timeless(None, times, "a steady problem")
        with warnings.catch_warnings():
            if times is None:  # The stretches about a few starts have gaps between them.
                warnings.filterwarnings("ignore", r"\d+ of \d+ starts are left out", DataWarning)
            calls = solved_dataset(own, fitted, data, times)[0].calls
    calls = [data.without_fixed_points() for data in calls]
    calls = [replace(data, inputs=replace(data.inputs, single_pass=True)) for data in calls]
    others = fitted.pipeline.without(Adaptation)
    _warn_if_inputs_show_nothing(others, calls[0])
    pipeline = others.then(Adaptation.fit(fitted.pipeline, calls))
    return replace(own, calibration=fitted.with_pipeline(pipeline))


def require_novelty(fitted: Calibration, method: str) -> Novelty:
    novelty = fitted.pipeline.find(Novelty)
    if novelty is None:
        raise ValueError(
            f"{method} needs the novelty of cases, which a calibration in format 1 lacks. Call "
            "calibrate again."
        )
    return novelty


def _warn_if_inputs_show_nothing(pipeline: Pipeline, data: CalibrationSet) -> None:
    prediction = pipeline.apply(data.inputs)
    distribution = prediction.required_distribution()
    extremity = distribution.extremity(*distribution.scores(data.truth, data.observed.truth))
    missed = known_mean(np.where(np.isnan(extremity), np.nan, extremity > 1), data.design.area)
    is_unseen = (prediction.reason == 0) & (missed.mean(1) > _MANY_MISSED)
    if len(data) > 1 and np.mean(is_unseen) > 0.5:
        warn(
            "The bounds miss much of these cases, but their inputs are like the calibration's. So "
            "adapt cannot tell later cases of their kind. If the truth has changed for good, use "
            "update, or calibrate again.",
            DataWarning,
        )
