"""`Forecaster.sample`: the members of one call on tensors."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sciuq.formats import Calibration
from sciuq.inference import (
    Call,
    channel_names,
    members_as_channels,
    recorded_control,
    sample,
    tensor_diagnostics,
    tensor_inputs,
    warn_of_faults,
)
from sciuq.limits import check_counts, checked_seed
from sciuq.noise import Runner
from sciuq.postprocess import Prediction, without_fixed
from sciuq.workflows.extrapolation import tensors_are_pooled, warn_if_out_of_distribution
from sciuq.workflows.postprocessing import coupling_variates
from sciuq.workflows.runs import fields_of
from sciuq.workflows.wrapped import Wrapped


def sampled(own: Wrapped, call: Call, members: int, seed: int) -> Any:
    check_counts(members=members)
    seed = checked_seed(seed)
    fitted = own.fitted(on_tensors=True)
    runner = own.runner(fitted)
    if own.device:
        call = call.map(lambda x: x.to(runner.device))
    own.examine_on_tensors(runner, call, rows_are_cases=fitted is not None)
    drawn = runner.choosing(lambda chosen: sample(chosen, call, _labels(call), members, seed))
    if not isinstance(drawn, Tensor) or drawn.ndim < 2 or not drawn.numel() or drawn.is_complex():
        return drawn

    raw = members_as_channels(drawn)
    warn_of_faults(torch.from_numpy(raw), None, channel_names(raw.shape[2]))
    if fitted is None:
        return drawn
    calibrated = torch.from_numpy(_postprocessed(fitted, runner, call, raw, seed))
    return calibrated.transpose(0, 1).reshape(drawn.shape).to(drawn)


def _postprocessed(
    fitted: Calibration, runner: Runner, call: Call, raw: np.ndarray, seed: int
) -> np.ndarray:
    """Of members ``(case, member, channel, point)``."""
    prediction, area, fixed = predicted(fitted, runner, call)
    warn_if_out_of_distribution(fitted, prediction)
    uniforms = partial(coupling_variates, seed, _labels(call), range(raw.shape[1]))
    return prediction.at_points(fixed).members(raw, area, uniforms)


def predicted(
    fitted: Calibration, runner: Runner, call: Call
) -> tuple[Prediction, np.ndarray, np.ndarray | None]:
    """From the control run; with each point's share of the domain, and the fixed points' values."""
    control, hidden = recorded_control(runner, call, fitted.recording.layers)
    inputs = tensor_inputs(call, tensor_diagnostics(call, control, hidden))
    pooled = tensors_are_pooled(fitted, tuple(control.shape[1:]), inputs)
    rules = fitted.fixed_points(pooled)
    fixed = rules.values(fields_of(inputs)) if rules else None
    inputs = replace(inputs, control=without_fixed(inputs.control, fixed), pooled=pooled)
    return fitted.pipeline.apply(inputs), inputs.area, fixed


def _labels(call: Call) -> list[str]:
    return [str(row) for row in range(len(call))]
