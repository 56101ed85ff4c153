"""Trials from batches of tensors."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sciuq.calibration._calibration import Calibration
from sciuq.calibration._signs import Signs, by_place, choose_layers, joined_signs
from sciuq.calibration._trials import SEED, Trials, check_enough, recent_of
from sciuq.inference import Call, gathered, observed, sample
from sciuq.noise import EVERY_LAYER, Hidden, Noise, Runner


def tensor_trials(runner: Runner, loader: Iterable[Any], like: Calibration | None = None) -> Trials:
    """With ``like``, the trials are for that calibration to judge, and not for a new one."""
    call, targets, batch_size = gathered(loader)

    def batches(rows: np.ndarray) -> Iterable[tuple[np.ndarray, Call]]:
        for part in np.array_split(rows, math.ceil(len(rows) / batch_size)):
            yield part, call.take(part).map(lambda x: x.to(runner.device))

    def run(noise: Sequence[Noise], rows: np.ndarray, members: int, calls: int) -> np.ndarray:
        results = []
        for part, batch in batches(rows):
            result = sample(runner.using(noise), batch, [*map(str, part)], members, SEED)
            results.append(np.stack([as_channels(member) for member in result], axis=1))
        return np.concatenate(results)[:, :, None]

    def quiet(rows: np.ndarray, layers: Sequence[str]) -> Signs:
        parts = []
        for part, batch in batches(rows):
            result, hidden = observed(runner, batch, layers)
            parts.append(signs_of_call(batch, _like_targets(result, targets[part]), hidden))
        return joined_signs(parts)

    rows, truth, main = np.arange(len(targets)), as_channels(targets), call.main
    if like is None:
        check_enough(len(rows))
        layers = choose_layers(lambda some: quiet(some, EVERY_LAYER).hidden, len(rows))
    else:
        layers = like.layers
    signs = quiet(rows, layers)
    return Trials(
        run=run,
        truth=truth[:, None],
        control=by_place(signs.control)[:, None],
        recent=recent_of_call(call),
        signs=[signs],
        states=None if main is None else lambda rows: main[rows].float().cpu().numpy(),
        output_shape=tuple(targets.shape[1:]),
        channels=channel_names(truth.shape[1]),
        shape=space_of_tensor(targets),
        area=np.full(truth.shape[2], 1 / truth.shape[2]),
        positions=rows,
        runs=rows,
    )


def signs_of_call(call: Call, control: Tensor, hidden: Hidden) -> Signs:
    """The input is the first floating-point tensor, as ``(case, channel, *space)``."""
    values, main = recent_of_call(call)[:, 0], call.main
    inputs = (
        values.reshape(main.shape) if main is not None and main.ndim > 1 and values.size else values
    )
    outputs = as_channels(control).reshape(len(control), -1, *space_of_tensor(control))
    return Signs(np.nan_to_num(inputs, posinf=0, neginf=0), outputs, hidden)


def space_of_tensor(y: Tensor) -> tuple[int, ...]:
    """``(case, channel, *space)``; with fewer than three axes there is one channel."""
    return tuple(y.shape[2:] if y.ndim > 2 else y.shape[1:])


def channel_names(count: int) -> list[str]:
    return [f"channel {index}" for index in range(count)]


def as_channels(y: Tensor) -> np.ndarray:
    """``(case, channel, place)``."""
    return y.detach().float().cpu().numpy().reshape(len(y), -1, math.prod(space_of_tensor(y)))


def recent_of_call(call: Call) -> np.ndarray:
    main = call.main
    if main is None or main.shape[:1] != (len(call),):
        return np.empty((len(call), 1, 0), np.float32)
    return recent_of(main.detach().float().cpu().numpy()[:, None])


def _like_targets(result: object, targets: Tensor) -> Tensor:
    if not isinstance(result, Tensor) or result.shape != targets.shape:
        got = (
            f"shape {tuple(result.shape)}"
            if isinstance(result, Tensor)
            else f"a {type(result).__name__}"
        )
        raise ValueError(
            f"The model returned {got}, but y has shape {tuple(targets.shape)}. calibrate needs one "
            "tensor shaped like y: reshape y, or wrap the model in a module that picks it out."
        )
    return result
