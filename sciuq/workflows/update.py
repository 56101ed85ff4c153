"""`Forecaster.update`: a recalibration on solved cases, or online steps from an issued forecast."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data import Data, as_dataset, is_data, solved_cases
from sciuq.formats import Calibration
from sciuq.inference import DatasetCollector, TensorCollector, affordable
from sciuq.postprocess import AdaptiveConformal, CalibrationSet, Pipeline, Recalibration
from sciuq.shift import ModelSpread
from sciuq.workflows.calibrate import MEMBERS
from sciuq.workflows.every_point import at_every_point
from sciuq.workflows.extrapolation import tensors_are_pooled
from sciuq.workflows.online import after_online_steps
from sciuq.workflows.runs import Runs, with_fixed_points
from sciuq.workflows.wrapped import Wrapped


def updated(own: Wrapped, truth: Data | Iterable[Any], issued: xr.Dataset | None) -> Wrapped:
    fitted = own.calibration
    if fitted is None:
        raise ValueError("update needs a calibration. Call calibrate first.")
    if is_data(truth) == (fitted.layout is None):
        kind = "batches of (x, y)" if fitted.layout is None else "a Dataset"
        raise TypeError(f"The calibration was on {kind}, so give update {kind} too.")
    if issued is not None and not (is_data(truth) and isinstance(issued, xr.Dataset)):
        raise TypeError("issued is a Dataset from forecast, predict or open_forecast.")

    if not is_data(truth):
        pipeline = _recalibrated_on_tensors(own, fitted, truth)
    elif issued is None:
        return replace(own, calibration=_recalibrated_on_dataset(own, fitted, as_dataset(truth)))
    else:
        data = as_dataset(truth)
        online = after_online_steps(fitted, own.needs(data), data, issued)
        pipeline = fitted.pipeline.without(AdaptiveConformal).then(online)
    return replace(own, calibration=fitted.with_pipeline(pipeline))


def _recalibrated_on_tensors(own: Wrapped, fitted: Calibration, batches: Iterable[Any]) -> Pipeline:
    collector = TensorCollector(own.runner(own.fitted(on_tensors=True)), batches)
    own.examine_on_tensors(collector.runner, collector.call, rows_are_cases=True)
    runs = Runs(collector)
    calls, _ = runs.control(fitted.recording)
    pooled = tensors_are_pooled(fitted, collector.output_shape, calls[0].inputs)
    calls = with_fixed_points(calls, fitted.fixed_points(pooled))
    return _recalibrated(fitted, runs, calls, pooled)


def _recalibrated_on_dataset(own: Wrapped, fitted: Calibration, truth: xr.Dataset) -> Calibration:
    needs, steps = own.needs(truth), fitted.scope.steps
    engine, postprocessor = own.prepare(truth, needs, steps)
    # Solved cases may lie far apart in time, so a gap is no error.
    cases = solved_cases(truth, engine.stepper.layout, needs, steps, times=slice(None))
    if not len(cases):
        raise ValueError(
            f"The truth holds no whole case: {needs.history} times of history, then the {steps} "
            "steps that were calibrated. Give longer stretches of it."
        )
    coarsening = postprocessor.reader.coarsening
    cases = affordable(cases, steps, MEMBERS, coarsening)
    runs = Runs(
        DatasetCollector(engine, cases, steps, own.residual, coarsening, postprocessor.reader.fixed)
    )
    calls, _ = runs.control(fitted.recording)
    fitted = fitted.with_pipeline(_recalibrated(fitted, runs, calls, postprocessor.pooled))
    if postprocessor.pooled or not coarsening:
        return replace(fitted, points=())
    assert isinstance(runs.collector, DatasetCollector)
    postprocessor = replace(postprocessor, calibration=fitted)
    return at_every_point(engine, postprocessor, runs.collector.cases, learns=False)


def _recalibrated(
    fitted: Calibration, runs: Runs, calls: list[CalibrationSet], pooled: bool
) -> Pipeline:
    """With the scale of the spread and the bounds taken from these cases alone."""
    calls = runs.with_members(calls, fitted.noise, MEMBERS)
    calls = [replace(data, inputs=replace(data.inputs, pooled=pooled)) for data in calls]
    original = fitted.pipeline.without(Recalibration, AdaptiveConformal)
    # As in calibrate, a case that the model knows to be hard counts no more than another.
    if model_spread := original.find(ModelSpread):
        calls = [model_spread.removed_from(data) for data in calls]
    calls = [data.without_fixed_points() for data in calls]
    pipeline = original.then(Recalibration.fit(original.without(ModelSpread), calls))
    if online := fitted.pipeline.find(AdaptiveConformal):  # It keeps its record of cases.
        pipeline = pipeline.then(replace(online, log_factors=np.zeros_like(online.log_factors)))
    return pipeline
