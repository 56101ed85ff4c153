"""For a calibration in cells: one more control run, to see how far the worst point of a field errs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sciuq.data import Cases
from sciuq.formats import Calibration
from sciuq.inference import Engine, Rollout, Start
from sciuq.postprocess import field_extremes, with_extremes
from sciuq.stats import by_point
from sciuq.streaming import Output, Results, ref, stream
from sciuq.workflows.postprocessing import BlockPrediction, RolloutPostProcessor, prediction_tasks


def with_whole_fields(
    engine: Engine, postprocessor: RolloutPostProcessor, cases: Cases
) -> Calibration:
    """The post-processor's calibration, with the extremes of these cases at every point.

    The fit saw one point of each cell, so nearly all of these points are new to it.
    """
    fitted = postprocessor.calibration
    assert fitted is not None
    helper = replace(postprocessor, single_pass=True)
    rollout = Rollout(engine, cases, fitted.calls, 0, 0, helper, fitted.recording.layers)
    predictions, steps = prediction_tasks(rollout), fitted.scope.steps
    truths = [
        cases.truth(min(steps, first + fitted.leads), rollout.block, first)
        for first in range(0, steps, fitted.leads)
    ]

    def task(block: int, call: int) -> tuple[Any, ...]:
        start, truth = ref(rollout.starts, block), ref(truths[call], block)
        return _extremes, start, ref(predictions, block, call), truth

    tasks = rollout.tasks("extremes", [fitted.calls], task, rollout.starts, predictions, *truths)
    results: Results = {}
    stream([Output(tasks, (0,), 1)], lambda _, of_block: results.update(of_block))
    by_call: Sequence[np.ndarray] = [
        np.concatenate([results[0, (block, call)] for block in range(rollout.blocks)])
        for call in range(fitted.calls)
    ]
    return fitted.with_pipeline(with_extremes(fitted.pipeline, by_call))


def _extremes(
    postprocessor: RolloutPostProcessor, start: Start, block: BlockPrediction, truth: np.ndarray
) -> np.ndarray:
    """A task. The last call may give more leads than there is truth for."""
    leads = postprocessor.reader.stepper.leads
    whole = np.full((len(truth), leads, *truth.shape[2:]), np.nan, np.float32)
    whole[:, : truth.shape[1]] = truth
    whole = np.where(np.isnan(block.control), np.nan, by_point(whole.swapaxes(1, 2)))
    distribution = postprocessor.at_points(start, block).required_distribution()
    return field_extremes(distribution.scores(whole), distribution, leads)
