"""Calibration cases and how to run them, whether they come from a Dataset or from a loader."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import torch
from torch import Tensor

from sciuq._graph import Rollout
from sciuq._sampling import Call, control, joined, sample
from sciuq.calibration._setting import Folds, Setting, cycles_spanned, harmonics
from sciuq.data._cases import Cases
from sciuq.noise._runner import Runner
from sciuq.noise._source import Noise
from sciuq.rollout import Engine

FEWEST_CASES = 10
# A model that reads this many times finds a series' level for itself, and such levels drift.
_LONG_HISTORY = 32
_SEED = 2**63  # Not one that a user will pick, so no forecast repeats the draws that were fitted.

Run = Callable[[Sequence[Noise], np.ndarray, int, int], np.ndarray]
"""From noise, rows, members and calls to ``(case, member, call, channel, place)``."""


@dataclass(frozen=True, eq=False)
class Trials:
    """Cases with their truth and their noise-free run, each ``(case, call, channel, place)``."""

    run: Run
    truth: np.ndarray
    control: np.ndarray
    recent: np.ndarray
    """``(case, time, value)``: the last one or two input times."""
    states: Callable[[np.ndarray], np.ndarray] | None
    """From rows to their whole inputs in the model's units, if initial noise can act on them."""
    output_shape: tuple[int, ...]
    channels: list[str]
    shape: tuple[int, ...]
    area: np.ndarray
    positions: np.ndarray
    typical_spread: np.ndarray | None = None
    """``(call, channel)``: the mean of the model's own spread, if it has one."""
    history: int = 1
    gap: int = 0
    clock: np.ndarray | None = None

    def __post_init__(self) -> None:
        for channel, name in enumerate(self.channels):
            empty = np.isnan(self.truth[:, :, channel]).all(-1)
            if empty.all(0).any() or (empty.any() and self.truth.shape[-1] > 1):
                raise ValueError(
                    f"The truth for {name} is all NaN in {empty.any(1).sum()} of {len(empty)} cases: "
                    "the data is missing there. Leave those cases out, or add the file that holds it."
                )

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def calls(self) -> int:
        return int(self.truth.shape[1])

    @property
    def cycles(self) -> tuple[int, ...]:
        return cycles_spanned(self.clock)

    def setting(self, rows: np.ndarray) -> Setting:
        seasons = harmonics(self.clock, self.cycles, len(self))[rows]
        return Setting(
            Folds.of(self.positions[rows], self.gap),
            self.shape,
            self.area,
            seasons,
            self.history < _LONG_HISTORY,
        )


def check_enough(count: int) -> None:
    if count < FEWEST_CASES:
        raise ValueError(
            f"Too few cases to calibrate: there are {count}, and it takes at least {FEWEST_CASES} "
            "(a few hundred are better). Give more data, more times, or fewer steps."
        )


def spaced(total: int, count: int) -> np.ndarray:
    """At most ``count`` rows, one from each equal stretch. A fixed stride could lock onto one hour."""
    edges = np.linspace(0, total, min(total, count) + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def relative_spread(spread: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The model's own spread over its mean, with a floor: no case is taken as certain."""
    return np.maximum(spread / typical[..., None], 0.1)


def recent_of(fields: np.ndarray) -> np.ndarray:
    """From ``(case, history, ...)`` to the evidence that the correction reads."""
    last = fields[:, -2:]
    return last.reshape(*last.shape[:2], math.prod(last.shape[2:]))


def by_call(values: np.ndarray, leads: int) -> np.ndarray:
    """From ``(..., lead, channel, point)`` to ``(..., call, channel, place)``, padded with NaN.

    The leads of one call count as places, so that they are fitted together like neighbours.
    """
    *front, steps, channels, points = values.shape
    padding = [(0, 0)] * len(front) + [(0, -steps % leads), (0, 0), (0, 0)]
    values = np.pad(values, padding, constant_values=np.nan) if steps % leads else values
    by_lead = values.reshape(*front, -1, leads, channels, points)
    return by_lead.swapaxes(-3, -2).reshape(*front, -1, channels, leads * points)


def field_trials(engine: Engine, cases: Cases, steps: int) -> Trials:
    check_enough(len(cases))
    stepper = engine.stepper

    def rollout(noise: Sequence[Noise], rows: np.ndarray, members: int, calls: int) -> Rollout:
        noisy = replace(engine, runner=engine.runner.using(noise))
        return Rollout(noisy, cases.take(rows), calls, members, _SEED)

    def flat(values: np.ndarray, front: int) -> np.ndarray:
        return by_call(values.reshape(*values.shape[: front + 2], -1), stepper.leads)

    block = engine.rows(2**25, 1024)
    initial, truth = dask.compute(cases.initial(block), cases.truth(steps, block))
    fields = engine.filled(initial, cases.needs.inputs, cases.labels).numpy()
    now, end = cases.positions([0, steps]).T
    quiet = rollout((), np.arange(len(cases)), 1, stepper.calls(steps))
    control, spread = (flat(x[:, 0], 1) for x in dask.compute(quiet.raw(), quiet.own_spread()))
    truth, typical = flat(truth, 1), None
    if (spread != 1).any():  # All is fitted to errors as they would be at the typical spread.
        typical = np.maximum(spread.mean((0, 3)), 1e-30)
        truth = control + (truth - control) / relative_spread(spread, typical)
    return Trials(
        run=lambda *job: flat(rollout(*job).raw().compute(), 2),
        truth=truth,
        control=control,
        typical_spread=typical,
        recent=recent_of(fields),
        states=lambda rows: fields[rows] / stepper.unit.numpy(),
        output_shape=(len(stepper.channels), *stepper.shape),
        channels=stepper.channels,
        shape=stepper.shape,
        area=stepper.area,
        positions=now,
        history=cases.needs.history,
        gap=int(np.median(end - now) * (1 + min(1, cases.needs.history - 1) / steps)),
        clock=cases.clock,
    )


def tensor_trials(runner: Runner, loader: Iterable[Any]) -> Trials:
    call, targets, batch_size = _gathered(loader)
    check_enough(len(targets))

    def run(noise: Sequence[Noise], rows: np.ndarray, members: int, calls: int) -> np.ndarray:
        results = []
        for part in np.array_split(rows, math.ceil(len(rows) / batch_size)):
            batch = call.take(part).map(lambda x: x.to(runner.device))
            if noise:
                result = sample(runner.using(noise), batch, [*map(str, part)], members, _SEED)
            else:
                result = _like_targets(control(runner, batch), targets[part])[None]
            results.append(np.stack([as_channels(member) for member in result], axis=1))
        return np.concatenate(results)[:, :, None]

    rows, truth, main = np.arange(len(targets)), as_channels(targets), call.main
    return Trials(
        run=run,
        truth=truth[:, None],
        control=run((), rows, 1, 1)[:, 0],
        recent=recent_of_call(call),
        states=None if main is None else lambda rows: main[rows].float().cpu().numpy(),
        output_shape=tuple(targets.shape[1:]),
        channels=channel_names(truth.shape[1]),
        shape=space_of_tensor(targets),
        area=np.full(truth.shape[2], 1 / truth.shape[2]),
        positions=rows,
    )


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


def _gathered(loader: Iterable[Any]) -> tuple[Call, Tensor, int]:
    """All of a loader's batches as one call, with its targets and the largest batch's size."""
    calls, targets = [], []
    for batch in loader:
        if (
            not isinstance(batch, list | tuple)
            or len(batch) != 2
            or not isinstance(batch[1], Tensor)
        ):
            raise TypeError(
                f"calibrate takes an xarray Dataset, or batches of (x, y) tensors, but a batch is "
                f"a {type(batch).__name__}. For one pair of tensors, pass [(x, y)]."
            )
        x, y = batch
        calls.append(
            ((), dict(x))
            if isinstance(x, Mapping)
            else (tuple(x) if isinstance(x, list | tuple) else (x,), {})
        )
        targets.append(y.detach())
    check_enough(sum(map(len, targets)))
    try:
        return Call(*joined(torch.cat, calls)), torch.cat(targets), max(map(len, targets))
    except RuntimeError as error:
        raise ValueError(
            f"The batches differ in shape ({error}). Pad them to one shape."
        ) from error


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
