"""`Forecaster.update`: a recalibration on solved cases, or online steps from an issued forecast."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data import Data, as_dataset, is_data
from sciuq.formats import Calibration
from sciuq.inference import DatasetCollector
from sciuq.postprocess import AdaptiveConformal, Pipeline, Recalibration
from sciuq.shift import ModelSpread
from sciuq.workflows.calibrate import MEMBERS
from sciuq.workflows.every_point import at_every_point
from sciuq.workflows.online import after_online_steps
from sciuq.workflows.solved import Solved, calibration_for, solved_dataset, solved_tensors
from sciuq.workflows.wrapped import Wrapped


def updated(own: Wrapped, truth: Data | Iterable[Any], issued: xr.Dataset | None) -> Wrapped:
    fitted = calibration_for(own, "update", is_data(truth), "batches of (x, y)")
    if issued is not None and not (is_data(truth) and isinstance(issued, xr.Dataset)):
        raise TypeError("issued is a Dataset from forecast, predict or open_forecast.")

    if not is_data(truth):
        pipeline = _recalibrated(fitted, solved_tensors(own, fitted, truth))
    elif issued is None:
        return replace(own, calibration=_recalibrated_on_dataset(own, fitted, as_dataset(truth)))
    else:
        data = as_dataset(truth)
        online = after_online_steps(fitted, own.needs(data), data, issued)
        pipeline = fitted.pipeline.without(AdaptiveConformal).then(online)
    return replace(own, calibration=fitted.with_pipeline(pipeline))


def _recalibrated_on_dataset(own: Wrapped, fitted: Calibration, truth: xr.Dataset) -> Calibration:
    solved, postprocessor = solved_dataset(own, fitted, truth)
    fitted, collector = fitted.with_pipeline(_recalibrated(fitted, solved)), solved.runs.collector
    if postprocessor.pooled or not collector.coarsening:
        return replace(fitted, points=())
    assert isinstance(collector, DatasetCollector)
    postprocessor = replace(postprocessor, calibration=fitted)
    return at_every_point(collector.engine, postprocessor, collector.cases, learns=False)


def _recalibrated(fitted: Calibration, solved: Solved) -> Pipeline:
    """With the scale of the spread and the bounds taken from these cases alone."""
    calls = solved.runs.with_members(solved.calls, fitted.noise, MEMBERS)
    original = fitted.pipeline.without(Recalibration, AdaptiveConformal)
    # As in calibrate, a case that the model knows to be hard counts no more than another.
    if model_spread := original.find(ModelSpread):
        calls = [model_spread.removed_from(data) for data in calls]
    calls = [data.without_fixed_points() for data in calls]
    pipeline = original.then(Recalibration.fit(original.without(ModelSpread), calls))
    if online := fitted.pipeline.find(AdaptiveConformal):  # It keeps its record of cases.
        pipeline = pipeline.then(replace(online, log_factors=np.zeros_like(online.log_factors)))
    return pipeline
