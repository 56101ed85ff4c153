"""Calibration sets made straight from simulated arrays, with no model behind them."""

from dataclasses import replace

import numpy as np

from sciuq.postprocess import (
    CalibrationSet,
    Diagnostics,
    Pipeline,
    PredictorInputs,
    fit_postprocessors,
    steps_of,
)
from sciuq.stats import Design


def inputs_of(control, given=None, **more):
    """``control`` is ``(case, channel, point)``, and so are the inputs that were ``given``."""
    cases, _, points = control.shape
    given = control if given is None else given
    inputs = PredictorInputs(
        control=control,
        shape=(points,),
        area=np.full(points, 1 / points),
        seasons=np.empty((cases, 0)),
        recent=given.reshape(cases, 1, -1),
        diagnostics=Diagnostics(given, control),
    )
    return replace(inputs, **more)


def calibration_set(inputs, truth, **more):
    design = replace(Design.independent(len(truth), inputs.shape), seasons=inputs.seasons)
    return CalibrationSet(inputs=inputs, truth=truth, design=design, **more)


def fitted(data, method="mbm"):
    return fit_postprocessors(Pipeline(), steps_of(method), [data])
