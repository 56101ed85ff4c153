"""Trials from the cases of a Dataset. Its tasks cut each field down to cells before it travels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from sciuq.adapters import Stepper
from sciuq.calibration._calibration import Calibration
from sciuq.calibration._cells import Cells
from sciuq.calibration._readout import Heard, features_of, places_to_fit
from sciuq.calibration._signs import Signs, by_place, choose_layers, joined_signs, known_mean
from sciuq.calibration._trials import SEED, Trials, recent_of, spaced
from sciuq.data import Cases
from sciuq.inference import Engine, PdeResidual, Rollout, Start, State, mean_squares, padded
from sciuq.noise import EVERY_LAYER, Hidden, Noise, Site, joined_rows
from sciuq.streaming import Output, Results, Unit, ref, stream

_MOST_HEARD, _AVERAGED_BLOCKS = 4, 64  # readings of attention; blocks that give their usual level


class _Quiet(NamedTuple):
    """What the noise-free run of some cases gave at one call. Fields are ``(case, channel, place)``."""

    signs: Signs
    recent: np.ndarray
    at_points: np.ndarray
    """The control where the cells' errors are taken."""
    truth: np.ndarray
    spread: np.ndarray | None
    heard: Hidden
    """Each reading of attention, as its mean over the queries."""
    features: np.ndarray
    """The read-out's, at the places that it is fitted on."""
    usual: np.ndarray
    """``(block, feature, place)``: their mean at every place, in some of the blocks of cases."""


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads a rollout's states as a calibration sees them."""

    stepper: Stepper
    residual: PdeResidual | None
    cells: Cells
    listened: tuple[str, ...] = ()
    """The readings of attention that a single pass takes."""

    def __dask_tokenize__(self) -> object:
        return self.cells.counts, self.listened  # The engine's token stands for the rest.

    def signs(self, start: Start, before: State | None, control: State) -> Signs:
        parts = start.fields[:, -1].numpy(), start.static.numpy()
        inputs = np.concatenate([self.cells.means(part) for part in parts], axis=1)
        squares = None
        if self.residual is not None:
            squares = mean_squares(self.residual, self.stepper, start, before, control)
        return Signs(inputs, self.cells.means(control.output[:, 0]), control.hidden, squares)

    def recent(self, start: Start) -> np.ndarray:
        return recent_of(self.cells.means(start.fields[:, -2:].numpy()))

    def spread(self, control: State) -> np.ndarray | None:
        return None if control.spread is None else self.cells.means(control.spread)

    def features(self, start: Start, control: State) -> np.ndarray:
        """The read-out's, ``(case, feature, lead, *cells)``."""
        (leads, *cells), rows = self.shape(start), len(start.labels)
        space = self.stepper.on_mesh(start.points).shape[1:]
        features = features_of(control.heard, self.listened, rows, space, cells)
        shape = features.shape[:2]
        return np.broadcast_to(features.reshape(*shape, 1, *cells), (*shape, leads, *cells))

    def shape(self, start: Start) -> tuple[int, ...]:
        return self.cells.shape(self.stepper.on_mesh(start.points).shape)

    def area(self, points: int | None = None) -> np.ndarray:
        stepper = self.stepper.on_mesh(points)
        return self.cells.sums(stepper.area.reshape(stepper.shape)).ravel()

    def quiet(
        self,
        start: Start,
        before: State | None,
        control: State,
        truth: np.ndarray,
        places: np.ndarray,
        averaged: bool,
    ) -> _Quiet:
        """With a small mesh padded. The inputs, which every call shares, come with the first."""
        signs, spread = self.signs(start, before, control), self.spread(control)
        inputs, recent = self._padded(signs.inputs), np.empty((len(truth), 0, 0), np.float32)
        if before is None:
            recent = recent_of(self._padded(self.cells.means(start.fields[:, -2:].numpy())))
        else:
            inputs = inputs[:, :0].copy()
        truth = self.cells.sampled(truth, start.labels).swapaxes(1, 2)
        unknown = [(0, 0), (0, 0), (0, self.stepper.leads - truth.shape[2])]
        truth = np.pad(truth, unknown + [(0, 0)] * (truth.ndim - 3), constant_values=np.nan)
        features = by_place(self._padded(self.features(start, control)))
        return _Quiet(
            signs._replace(inputs=inputs, control=self._padded(signs.control)),
            recent,
            self.members(start, control)[0][:, 0],
            by_place(truth),
            None if spread is None else by_place(self._padded(spread)),
            {name: reading.mean(-1) for name, reading in control.heard.items()},
            features[..., places],
            _mean_of(features)[None] if averaged else features[:0].copy(),
        )

    def members(self, start: Start, state: State) -> tuple[np.ndarray, Sequence[Site]]:
        """``(case, member, channel, place)``, and the sites that the noise met."""
        values = self._padded(self.cells.sampled(state.output, start.labels))
        return values.reshape(*values.shape[:3], -1), state.sites

    def _padded(self, values: np.ndarray) -> np.ndarray:
        return padded(values, self.cells.shape(self.stepper.shape)[1:])


def field_trials(
    engine: Engine,
    cases: Cases,
    steps: int,
    residual: PdeResidual | None,
    cells: Cells,
    like: Calibration | None = None,
) -> Trials:
    """With ``like``, the trials are for that calibration to judge, and not for a new one."""
    stepper, reader = engine.stepper, Reader(engine.stepper, residual, cells)

    def first_call(reader: Reader, rows: np.ndarray, layers: tuple[str, ...] = ()) -> _Quiet:
        some, bare = cases.take(rows), replace(reader, residual=None)
        return _quiet_run(engine, bare, some, min(steps, stepper.leads), layers, np.arange(0))[0]

    layers, listened = (like.layers, like.listened) if like else _choose(first_call, reader, cases)
    places = np.arange(len(reader.area()))
    if like is None:
        places = places_to_fit(len(places), len(cases) * stepper.calls(steps) * len(listened))
    quiet = _quiet_run(engine, replace(reader, listened=listened), cases, steps, layers, places)
    signs = [of_call.signs._replace(inputs=quiet[0].signs.inputs) for of_call in quiet]
    control = np.stack([by_place(of_call.control) for of_call in signs], axis=1)
    truth, offsets = np.stack([of_call.truth for of_call in quiet], axis=1), None
    if cells:  # A point's values are moved to stand about its cell's mean, as the control does.
        offsets = control - np.stack([of_call.at_points for of_call in quiet], axis=1)
        truth, control = truth + offsets, control + 0 * offsets
    typical = None if like is None else like.typical_spread
    if quiet[0].spread is not None:
        # All is fitted to errors as they would be at the typical spread.
        spread = np.stack([np.asarray(of_call.spread) for of_call in quiet], axis=1)
        typical = np.maximum(np.nanmean(spread, (0, 3)), 1e-30) if typical is None else typical
        truth = control + (truth - control) / relative_spread(spread, typical)

    def run(noise: Sequence[Noise], rows: np.ndarray, members: int, calls: int) -> np.ndarray:
        noisy = replace(engine, runner=engine.runner.using(noise))
        drawn = _noisy_run(noisy, reader, cases.take(rows), calls, members)
        return drawn if offsets is None else drawn + offsets[rows, None, :calls]

    def states(rows: np.ndarray) -> np.ndarray:
        some = cases.take(rows)
        fields = some.initial(some.block(engine.rows(2**25, 1024))).compute()
        return (engine.filled(fields, cases.needs.inputs, some.labels) / stepper.unit).numpy()

    def whole_errors(rows: np.ndarray) -> np.ndarray:
        whole = first_call(replace(reader, cells=Cells()), rows)
        return np.asarray(whole.truth - whole.at_points)

    now, end = cases.along_one_line([0, steps]).T
    return Trials(
        run=run,
        truth=truth,
        control=control,
        typical_spread=typical,
        recent=quiet[0].recent,
        signs=signs,
        states=states,
        output_shape=(len(stepper.channels), *stepper.shape),
        channels=stepper.channels,
        shape=cells.shape(stepper.shape),
        area=reader.area(),
        positions=now,
        runs=cases.runs,
        history=cases.needs.history,
        gap=int(np.median(end - now) * (1 + min(1, cases.needs.history - 1) / steps)),
        clock=cases.clock,
        on_mesh=cases.on_mesh,
        moving=cases.moving,
        cells=cells,
        heard=[Heard(listened, x.features, places, _mean_of(x.usual)) for x in quiet if listened],
        whole_errors=whole_errors if cells else None,
    )


def _choose(
    first_call: Callable[[Reader, np.ndarray, tuple[str, ...]], _Quiet],
    reader: Reader,
    cases: Cases,
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The hidden layers to observe, and the readings of attention to take."""
    layers = choose_layers(lambda r: first_call(reader, r, EVERY_LAYER).signs.hidden, len(cases))
    reader = replace(reader, listened=EVERY_LAYER)
    return layers, choose_layers(lambda r: first_call(reader, r, ()).heard, len(cases), _MOST_HEARD)


def relative_spread(spread: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """The model's own spread over its mean, with a floor: no case is taken as certain."""
    return np.maximum(spread / typical[..., None], 0.1)


def _quiet_run(
    engine: Engine,
    reader: Reader,
    cases: Cases,
    steps: int,
    layers: tuple[str, ...],
    places: np.ndarray,
) -> list[_Quiet]:
    """By call."""
    leads = engine.stepper.leads
    rollout = Rollout(
        engine, cases, engine.stepper.calls(steps), 0, SEED, reader, layers, reader.listened
    )
    starts, control = rollout.starts, rollout.control
    truths = [
        cases.truth(min(steps, first + leads), rollout.block, first)
        for first in range(0, steps, leads)
    ]

    averaged = spaced(rollout.blocks, _AVERAGED_BLOCKS)

    def read(block: int, call: int) -> tuple[Any, ...]:
        before = ref(control, block, 0, call - 1) if call else None
        state, truth = ref(control, block, 0, call), ref(truths[call], block)
        return Reader.quiet, ref(starts, block), before, state, truth, places, block in averaged

    tasks = rollout.tasks("quiet", [rollout.calls], read, starts, control, *truths)
    results: Results = {}
    stream([_by_call(tasks)], lambda _, of_block: results.update(of_block))
    return [
        _joined([results.pop((0, (block, call))) for block in range(rollout.blocks)])
        for call in range(rollout.calls)
    ]


def _noisy_run(
    engine: Engine, reader: Reader, cases: Cases, calls: int, members: int
) -> np.ndarray:
    """``(case, member, call, channel, place)``."""
    rollout = Rollout(engine, cases, calls, members, SEED, reader)
    starts, states = rollout.starts, rollout.members
    places = math.prod(reader.cells.shape(engine.stepper.shape))
    drawn = np.empty((len(cases), members, calls, len(engine.stepper.channels), places), np.float32)

    def read(block: int, group: int, call: int) -> tuple[Any, ...]:
        return Reader.members, ref(starts, block), ref(states, block, group, call)

    def keep(_: Unit, results: Results) -> None:
        for (_place, (block, group, call)), (values, sites) in results.items():
            numbers = rollout.groups[group]
            drawn[rollout.rows(block), numbers.start : numbers.stop, call] = values
            engine.runner.sites.update(dict.fromkeys(sites))

    tasks = rollout.tasks("drawn", [len(rollout.groups), calls], read, starts, states)
    stream([_by_call(tasks)], keep)
    return drawn


def _mean_of(rows: np.ndarray) -> np.ndarray:
    return known_mean(np.moveaxis(rows, 0, -1)).astype(np.float32)


def _by_call(tasks: da.Array) -> Output:
    return Output(tasks, (0,), tasks.ndim - 1)


def _joined(parts: Sequence[_Quiet]) -> _Quiet:
    signs, *fields, spread, heard, features, usual = zip(*parts, strict=True)
    recent, at_points, truth, features, usual = map(np.concatenate, (*fields, features, usual))
    own = None if spread[0] is None else np.concatenate(spread)
    return _Quiet(
        joined_signs(signs), recent, at_points, truth, own, joined_rows(heard), features, usual
    )
