"""The extremes of whole fields, for a calibration in cells, whose fit sees only some of the points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sciuq.postprocess.conformal import Conformal
from sciuq.postprocess.pipeline import PerCall, Pipeline
from sciuq.postprocess.protocols import Step
from sciuq.postprocess.recalibration import Recalibration


def with_extremes(pipeline: Pipeline, by_call: Sequence[np.ndarray]) -> Pipeline:
    """Gives them to the last step that sets the bounds. They are for the grid that they were taken on.

    Args:
        by_call: From `field_extremes`.
    """
    is_recalibrated = pipeline.find(Recalibration) is not None

    def replaced(step: Step | PerCall) -> Step | PerCall:
        if isinstance(step, Recalibration):
            return replace(step, extremes=np.stack(by_call))
        if isinstance(step, PerCall) and step.tag == Conformal.tag and not is_recalibrated:
            return replace(
                step, by_point=_each(step.by_point, by_call), pooled=_each(step.pooled, None)
            )
        return step

    return replace(pipeline, steps=tuple(map(replaced, pipeline.steps)))


def _each(fits: Sequence[Step | None], by_call: Sequence[np.ndarray] | None) -> tuple[Step, ...]:
    tables = [fit.quantiles for fit in fits if isinstance(fit, Conformal)]
    return tuple(Conformal(x, by_call[call] if by_call else None) for call, x in enumerate(tables))
