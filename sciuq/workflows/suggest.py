"""`Forecaster.suggest`: the unsolved cases that `adapt` would learn most from."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from torch import Tensor

from sciuq.data import Data, Timeline, as_dataset, cases_at, is_data, possible_starts
from sciuq.formats import Calibration
from sciuq.inference import SEED, Call, Rollout
from sciuq.limits import check_counts
from sciuq.nn import as_tensors
from sciuq.postprocess import Prediction
from sciuq.shift import Positions, positions_of, worth_solving
from sciuq.streaming import Output, Results, ref, stream
from sciuq.workflows.adapt import require_novelty
from sciuq.workflows.arguments import check_timeless
from sciuq.workflows.postprocessing import BlockPrediction, RolloutPostProcessor, prediction_tasks
from sciuq.workflows.sample import predicted
from sciuq.workflows.solved import calibration_for
from sciuq.workflows.wrapped import Wrapped

_BATCH = 32  # rows of a tensor in one model call, unless the user has said

_Reading = tuple[Positions, np.ndarray]
"""Of some cases: their positions, and their novelty."""


def suggested(own: Wrapped, cases: Data | Tensor, count: int, times: Any) -> pd.Index:
    check_counts(n=count)
    fitted = calibration_for(own, "suggest", is_data(cases), "a tensor of inputs")
    threshold = require_novelty(fitted, "suggest").threshold
    if is_data(cases):
        labels, readings = _of_dataset(own, fitted, as_dataset(cases), count, times)
    else:
        check_timeless(None, times, "a tensor")
        labels, readings = _of_tensor(own, fitted, as_tensors(cases), count)
    parts, novelties = zip(*readings, strict=True)
    positions = parts[0]._replace(values=np.concatenate([part.values for part in parts]))
    return labels[worth_solving(positions, np.concatenate(novelties) / threshold, count)]


def _of_dataset(
    own: Wrapped, fitted: Calibration, data: xr.Dataset, count: int, times: Any
) -> tuple[pd.Index, list[_Reading]]:
    """A run of a simulation is judged by its first start."""
    needs = own.needs(data)
    engine, postprocessor = own.prepare(data, needs, 1)
    starts = None
    if needs.step is None:
        check_timeless(None, times, "a steady problem")
    else:
        starts = possible_starts(Timeline.of(data), needs, times)
        starts = starts[:1] if "sample" in data.dims else starts
    cases = cases_at(data, engine.stepper.layout, needs, starts)
    _check_enough(len(cases), count)
    helper = replace(postprocessor, single_pass=True)
    rollout = Rollout(engine, cases, 1, 0, SEED, helper, fitted.recording.layers)
    predictions = prediction_tasks(rollout)

    def task(block: int, call: int) -> tuple[Any, ...]:
        return _of_block, ref(predictions, block, call)

    results: Results = {}
    tasks = rollout.tasks("positions", [1], task, predictions)
    stream([Output(tasks, (0,), 1)], lambda _, of_block: results.update(of_block))
    return cases.index.get_level_values(0), [results[key] for key in sorted(results)]


def _of_tensor(
    own: Wrapped, fitted: Calibration, inputs: Any, count: int
) -> tuple[pd.Index, list[_Reading]]:
    if not isinstance(inputs, Tensor):
        raise TypeError(
            f"suggest takes a tensor with one case in each row, not a {type(inputs).__name__}."
        )
    _check_enough(len(inputs), count)
    runner = own.runner(own.fitted(on_tensors=True))
    calls = (Call((x.to(runner.device),), {}) for x in inputs.split(own.batch_size or _BATCH))
    return pd.RangeIndex(len(inputs)), [_read(predicted(fitted, runner, x)[0]) for x in calls]


def _check_enough(cases: int, count: int) -> None:
    if cases < count:
        raise ValueError(f"There are only {cases} cases to choose {count} from. Ask for fewer.")


def _of_block(_: RolloutPostProcessor, block: BlockPrediction) -> _Reading:
    return _read(block.prediction)


def _read(prediction: Prediction) -> _Reading:
    assert prediction.novelty is not None
    return positions_of(prediction), prediction.novelty
