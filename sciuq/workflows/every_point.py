"""For a calibration in cells: streams its cases past once more, at full resolution."""

from dataclasses import replace
from typing import Any

import numpy as np

from sciuq.data import Cases
from sciuq.formats import Calibration
from sciuq.inference import BUDGET, SEED, Engine, Rollout, State
from sciuq.postprocess import (
    FEWEST_POINT_CASES,
    PointFit,
    Scored,
    Solved,
    VarianceHead,
    at_call,
    from_scores,
    sampled_points,
)
from sciuq.stats import by_point
from sciuq.streaming import Output, Results, Unit, ref, stream
from sciuq.workflows.postprocessing import BlockPrediction, RolloutPostProcessor, prediction_tasks

_HEAD_LEFT_OUT = (
    "each point has a fit of its own, which the cells' attention statistics do not know"
)


def has_room(fitted: Calibration, cases: int) -> bool:
    """Whether each point can have a fit of its own."""
    values = fitted.calls * np.prod(fitted.scope.output_shape)
    return bool(cases >= FEWEST_POINT_CASES and values <= BUDGET.most_point_fits)


def at_every_point(
    engine: Engine, postprocessor: RolloutPostProcessor, cases: Cases, learns: bool
) -> Calibration:
    """The post-processor's calibration, with its `FullResolution` taken from these cases.

    Args:
        learns: Whether the points get new fits, for which each case runs one member too.
    """
    fitted = postprocessor.calibration
    assert fitted is not None
    helper = replace(postprocessor, single_pass=not learns)
    rollout = Rollout(
        engine, cases, fitted.calls, int(learns), SEED, helper, fitted.recording.layers
    )
    predictions, steps = prediction_tasks(rollout), fitted.scope.steps
    truths = [
        cases.truth(min(steps, first + fitted.leads), rollout.block, first)
        for first in range(0, steps, fitted.leads)
    ]
    members = [rollout.members] if learns else []
    order = np.random.default_rng(0).permutation(rollout.blocks).tolist()

    def task(turn: int, call: int) -> tuple[Any, ...]:
        block = order[turn]
        given = ref(predictions, block, call), ref(truths[call], block)
        if learns:
            return _solved, *given, ref(rollout.members, block, 0, call)
        return _scored, *given, len(cases), block

    fits = [PointFit(len(cases), fitted.leads, engine.stepper.area) for _ in range(fitted.calls)]
    scored: list[list[Scored]] = [[] for _ in fits]
    waiting: dict[int, Results] = {}
    done = 0

    def finished(unit: Unit, results: Results) -> None:
        """In their order, so that no scheduler changes the result."""
        nonlocal done
        waiting[unit[0]] = results
        while done in waiting:
            for (_, (_, call)), of_block in waiting.pop(done).items():
                for case in of_block:
                    (fits[call].add if learns else scored[call].append)(case)
            done += 1

    after = [predictions, *members, *truths]
    stream([Output(rollout.tasks("solved", [fitted.calls], task, *after), (0,), 1)], finished)
    if learns:
        pipeline = fitted.pipeline.without_fits_of(VarianceHead.tag, _HEAD_LEFT_OUT)
        return replace(fitted, pipeline=pipeline, points=tuple(fit.finished() for fit in fits))
    kept = [(x.truth, x.members, x.member_quantiles) for x in fitted.points]
    kept = kept or [(None, None, None)] * fitted.calls
    return replace(
        fitted, points=tuple(from_scores(x, *y) for x, y in zip(scored, kept, strict=True))
    )


def _solved(
    postprocessor: RolloutPostProcessor,
    block: BlockPrediction,
    truth: np.ndarray,
    member: State | None = None,
) -> list[Solved]:
    """A task. The last call may give more leads than there is truth for."""
    stepper = postprocessor.reader.stepper
    whole = np.full((len(truth), stepper.leads, *truth.shape[2:]), np.nan, np.float32)
    whole[:, : truth.shape[1]] = truth
    whole = np.where(np.isnan(block.control), np.nan, by_point(whole.swapaxes(1, 2)))
    raw = None if member is None else member.output.reshape(*member.output.shape[:3], -1)
    return Solved.each_of(postprocessor.from_cells(block), whole, raw, stepper.area)


def _scored(
    postprocessor: RolloutPostProcessor,
    block: BlockPrediction,
    truth: np.ndarray,
    cases: int,
    seed: int,
) -> list[Scored]:
    """A task, under any fits that the points have."""
    assert postprocessor.calibration is not None
    stepper, fits = postprocessor.reader.stepper, postprocessor.calibration.points
    standardisation = at_call(fits, block.call).truth if fits else None
    points = sampled_points(stepper.area, cases, seed)
    solved = _solved(postprocessor, block, truth)
    return [case.scored(standardisation, None, points, stepper.leads) for case in solved]
