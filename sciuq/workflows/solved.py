"""Runs new solved cases as an existing calibration reads them, for `update` and `adapt`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import xarray as xr

from sciuq.data import solved_cases
from sciuq.formats import Calibration
from sciuq.inference import DatasetCollector, TensorCollector, affordable
from sciuq.postprocess import CalibrationSet
from sciuq.workflows.calibrate import MEMBERS
from sciuq.workflows.extrapolation import tensors_are_pooled
from sciuq.workflows.postprocessing import RolloutPostProcessor
from sciuq.workflows.runs import Runs, with_fixed_points
from sciuq.workflows.wrapped import Wrapped


class Solved(NamedTuple):
    runs: Runs
    calls: list[CalibrationSet]
    """Of the control run."""


def calibration_for(own: Wrapped, method: str, on_dataset: bool, tensors: str) -> Calibration:
    """Raises unless there is one, for this kind of cases."""
    fitted = own.calibration
    if fitted is None:
        raise ValueError(f"{method} needs a calibration. Call calibrate first.")
    if on_dataset == (fitted.layout is None):
        kind = "batches of (x, y)" if fitted.layout is None else "a Dataset"
        wanted = tensors if fitted.layout is None else kind
        raise TypeError(f"The calibration was on {kind}, so give {method} {wanted} too.")
    return fitted


def solved_tensors(own: Wrapped, fitted: Calibration, batches: Iterable[Any]) -> Solved:
    collector = TensorCollector(own.runner(own.fitted(on_tensors=True)), batches)
    own.examine_on_tensors(collector.runner, collector.call, rows_are_cases=True)
    runs = Runs(collector)
    calls, _ = runs.control(fitted.recording)
    pooled = tensors_are_pooled(fitted, collector.output_shape, calls[0].inputs)
    return Solved(runs, _marked(with_fixed_points(calls, fitted.fixed_points(pooled)), pooled))


def solved_dataset(
    own: Wrapped, fitted: Calibration, truth: xr.Dataset, times: Any = None
) -> tuple[Solved, RolloutPostProcessor]:
    needs, steps = own.needs(truth), fitted.scope.steps
    engine, postprocessor = own.prepare(truth, needs, steps)
    # Solved cases may lie far apart in time, so a gap is no error.
    times = slice(None) if times is None else times
    cases = solved_cases(truth, engine.stepper.layout, needs, steps, times)
    if not len(cases):
        raise ValueError(
            f"The truth holds no whole case: {needs.history} times of history, then the {steps} "
            "steps that were calibrated. Give longer stretches of it."
        )
    reader = postprocessor.reader
    cases = affordable(cases, steps, MEMBERS, reader.coarsening)
    runs = Runs(
        DatasetCollector(engine, cases, steps, own.residual, reader.coarsening, reader.fixed)
    )
    calls, _ = runs.control(fitted.recording)
    return Solved(runs, _marked(calls, postprocessor.pooled)), postprocessor


def _marked(calls: list[CalibrationSet], pooled: bool) -> list[CalibrationSet]:
    return [replace(data, inputs=replace(data.inputs, pooled=pooled)) for data in calls]
