"""Trials from the cases of a Dataset."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import dask
import numpy as np

from sciuq._graph import Rollout, padded
from sciuq._residual import PdeResidual, mean_squares
from sciuq.adapters._stepper import Stepper
from sciuq.calibration._calibration import Calibration
from sciuq.calibration._signs import Signs, by_place, choose_layers, joined_signs
from sciuq.calibration._trials import SEED, Trials, recent_of
from sciuq.data._cases import Cases
from sciuq.noise._observe import EVERY_LAYER
from sciuq.noise._source import Noise
from sciuq.rollout import Engine, Start, State


def field_trials(
    engine: Engine,
    cases: Cases,
    steps: int,
    residual: PdeResidual | None,
    like: Calibration | None = None,
) -> Trials:
    """With ``like``, the trials are for that calibration to judge, and not for a new one."""
    stepper, calls = engine.stepper, engine.stepper.calls(steps)

    def flat(values: np.ndarray, front: int) -> np.ndarray:
        return _by_call(values.reshape(*values.shape[: front + 2], -1), stepper.leads)

    def run(noise: Sequence[Noise], rows: np.ndarray, members: int, calls: int) -> np.ndarray:
        noisy = replace(engine, runner=engine.runner.using(noise))
        return flat(Rollout(noisy, cases.take(rows), calls, members, SEED).raw().compute(), 2)

    block = engine.rows(2**25, 1024)
    initial, truth = dask.compute(cases.initial(block), cases.truth(steps, block))
    fields = engine.filled(initial, cases.needs.inputs, cases.labels).numpy()
    if like is None:
        layers = choose_layers(
            lambda rows: _quiet_run(engine, cases.take(rows), 1, EVERY_LAYER, None)[0][0].hidden,
            len(cases),
        )
    else:
        layers = like.layers
    signs, spread = _quiet_run(engine, cases, calls, layers, residual)
    control = np.stack([by_place(of_call.control) for of_call in signs], axis=1)
    truth, typical = flat(truth, 1), None if like is None else like.typical_spread
    if spread is not None:  # All is fitted to errors as they would be at the typical spread.
        typical = np.maximum(np.nanmean(spread, (0, 3)), 1e-30) if typical is None else typical
        truth = control + (truth - control) / relative_spread(spread, typical)
    now, end = cases.along_one_line([0, steps]).T
    return Trials(
        run=run,
        truth=truth,
        control=control,
        typical_spread=typical,
        recent=recent_of(fields),
        signs=signs,
        states=lambda rows: fields[rows] / stepper.unit.numpy(),
        output_shape=(len(stepper.channels), *stepper.shape),
        channels=stepper.channels,
        shape=stepper.shape,
        area=stepper.area,
        positions=now,
        runs=cases.runs,
        history=cases.needs.history,
        gap=int(np.median(end - now) * (1 + min(1, cases.needs.history - 1) / steps)),
        clock=cases.clock,
        on_mesh=cases.moving or cases.layout.grid.is_mesh,
        moving=cases.moving,
    )


def signs_of(
    stepper: Stepper,
    residual: PdeResidual | None,
    start: Start,
    before: State | None,
    control: State,
) -> Signs:
    inputs = np.concatenate([start.fields[:, -1].numpy(), start.static.numpy()], axis=1)
    squares = None if residual is None else mean_squares(residual, stepper, start, before, control)
    return Signs(inputs, control.output[:, 0], control.hidden, squares)


def relative_spread(spread: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The model's own spread over its mean, with a floor: no case is taken as certain."""
    return np.maximum(spread / typical[..., None], 0.1)


def _quiet_run(
    engine: Engine, cases: Cases, calls: int, layers: tuple[str, ...], residual: PdeResidual | None
) -> tuple[list[Signs], np.ndarray | None]:
    """The signs of each call, and the model's own spread, shaped like the truth, if it has one."""
    rollout, points = Rollout(engine, cases, calls, 1, SEED), engine.stepper.shape[-1]
    given, tasks = rollout.share("reader", (engine.stepper, residual)), []
    for block, chain in enumerate(rollout.control(layers)):
        steps, job = (
            itertools.pairwise([None, *chain]),
            (_read, given, rollout.start(block), points),
        )
        tasks.append([rollout.add("signs", (block, i), *job, *two) for i, two in enumerate(steps)])
    signs: list[Signs] = []
    spreads = []
    for of_call in zip(*rollout.compute(tasks), strict=True):
        parts, own = zip(*of_call, strict=True)
        joined = joined_signs(parts)
        signs.append(joined._replace(inputs=signs[0].inputs) if signs else joined)
        spreads += [] if own[0] is None else [by_place(np.concatenate(own))]
    return signs, np.stack(spreads, axis=1) if spreads else None


def _read(
    given: tuple[Stepper, PdeResidual | None],
    start: Start,
    points: int,
    before: State | None,
    control: State,
) -> tuple[Signs, np.ndarray | None]:
    signs = signs_of(*given, start, before, control)
    inputs = padded(signs.inputs if before is None else signs.inputs[:, :0].copy(), points)
    spread = None if control.spread is None else padded(control.spread, points)
    return signs._replace(inputs=inputs, control=padded(signs.control, points)), spread


def _by_call(values: np.ndarray, leads: int) -> np.ndarray:
    """From ``(..., lead, channel, point)`` to ``(..., call, channel, place)``, padded with NaN.

    The leads of one call count as places, so that they are fitted together like neighbours.
    """
    *front, steps, channels, points = values.shape
    padding = [(0, 0)] * len(front) + [(0, -steps % leads), (0, 0), (0, 0)]
    values = np.pad(values, padding, constant_values=np.nan) if steps % leads else values
    by_lead = values.reshape(*front, -1, leads, channels, points)
    return by_lead.swapaxes(-3, -2).reshape(*front, -1, channels, leads * points)
