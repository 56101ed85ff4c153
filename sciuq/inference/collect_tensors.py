"""Collects a calibration set from batches of tensors, and reads one call on tensors likewise."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor

from sciuq.inference.channels import (
    as_array,
    as_channels,
    channel_names,
    channels_in,
    members_as_channels,
    space_of,
)
from sciuq.inference.collect import (
    MOST_LAYERS,
    SEED,
    Collector,
    Recording,
    chosen_readings,
    joined_diagnostics,
)
from sciuq.inference.reader import flattened_times
from sciuq.inference.tensors import Call, gathered, recorded_control, sample
from sciuq.noise import EVERY_LAYER, Hidden, Noise, Runner
from sciuq.postprocess import CalibrationSet, Diagnostics, PredictorInputs
from sciuq.stats import Design, by_point


class TensorCollector(Collector):
    def __init__(self, runner: Runner, loader: Iterable[Any]) -> None:
        self.runner = runner
        self.call, self._targets, self._batch_size = gathered(loader)
        self.labels = [str(row) for row in range(len(self._targets))]
        self.output_shape = tuple(self._targets.shape[1:])
        self.channels = channel_names(channels_in(self.output_shape))

    def __len__(self) -> int:
        return len(self._targets)

    def collect(self, recording: Recording | None = None) -> tuple[list[CalibrationSet], Recording]:
        if recording is None:
            layers = chosen_readings(self._every_layer, len(self), MOST_LAYERS)
            recording = Recording(layers, attention_sites=(), cycles=())
        diagnostics = self._diagnostics(np.arange(len(self)), recording.layers)
        inputs = tensor_inputs(self.call, diagnostics)
        data = CalibrationSet(
            inputs=inputs,
            truth=as_channels(self._targets),
            design=Design.independent(len(self), inputs.shape),
            input_order=_input_order(inputs),
        )
        self.check_truth([data])
        return [data], recording

    def take(self, rows: np.ndarray) -> Self:
        some = copy.copy(self)
        some.call, some._targets = self.call.take(rows), self._targets[rows]
        some.labels = [self.labels[row] for row in rows]
        return some

    def members(
        self, noise: Sequence[Noise], rows: np.ndarray, members: int, calls: int
    ) -> np.ndarray:
        runner, results = self.runner.using(noise), []
        for some, batch in self._batches(rows):
            drawn = sample(runner, batch, [str(row) for row in some], members, SEED)
            results.append(members_as_channels(drawn))
        return np.concatenate(results)[:, :, None]

    def initial_states(self, rows: np.ndarray) -> np.ndarray | None:
        main = self.call.main
        return None if main is None else as_array(main[rows])

    def _batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Call]]:
        for some in np.array_split(rows, math.ceil(len(rows) / self._batch_size)):
            yield some, self.call.take(some).map(lambda x: x.to(self.runner.device))

    def _every_layer(self, rows: np.ndarray) -> Hidden:
        return self._diagnostics(rows, EVERY_LAYER).hidden

    def _diagnostics(self, rows: np.ndarray, layers: Sequence[str]) -> Diagnostics:
        parts = []
        for some, batch in self._batches(rows):
            control, hidden = recorded_control(self.runner, batch, layers)
            _check_like(control, self._targets[some])
            parts.append(tensor_diagnostics(batch, control, hidden))
        return joined_diagnostics(parts)


def tensor_diagnostics(call: Call, control: Tensor, hidden: Hidden) -> Diagnostics:
    """The input is the call's first floating-point tensor."""
    inputs, main = _recent(call)[:, 0], call.main
    if main is not None and main.ndim > 1 and inputs.size:
        inputs = inputs.reshape(main.shape)
    outputs = as_channels(control).reshape(len(control), -1, *space_of(control))
    return Diagnostics(np.nan_to_num(inputs, posinf=0, neginf=0), outputs, hidden)


def tensor_inputs(call: Call, diagnostics: Diagnostics) -> PredictorInputs:
    control = by_point(diagnostics.control)
    return PredictorInputs(
        control=control,
        shape=diagnostics.control.shape[2:],
        area=np.full(control.shape[2], 1 / control.shape[2]),
        seasons=np.empty((len(control), 0)),
        recent=_recent(call),
        diagnostics=diagnostics,
    )


def _recent(call: Call) -> np.ndarray:
    main = call.main
    if main is None or main.shape[:1] != (len(call),):
        return np.empty((len(call), 1, 0), np.float32)
    return flattened_times(as_array(main)[:, None])


def _input_order(inputs: PredictorInputs) -> tuple[int, ...] | None:
    """Nothing is fed back here, and no adapter names the channels.

    So the output is compared with the input if that has its shape, or that of one of its leads.
    """
    _, channels, points = inputs.control.shape
    per_channel, remainder = divmod(inputs.recent.shape[2], channels)
    if not per_channel or remainder or points % per_channel:
        return None
    return tuple(range(channels))


def _check_like(result: object, targets: Tensor) -> None:
    if not isinstance(result, Tensor):
        got = f"a {type(result).__name__}"
    elif result.shape != targets.shape:
        got = f"shape {tuple(result.shape)}"
    else:
        return
    raise ValueError(
        f"The model returned {got}, but y has shape {tuple(targets.shape)}. calibrate needs one "
        "tensor shaped like y: reshape y, or wrap the model in a module that picks it out."
    )
