"""Applies a calibration to what the model gave: to a rollout's blocks, or to one call on tensors."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sciuq.adapters import Stepper
from sciuq.calibration._calibration import Calibration
from sciuq.calibration._correction import Guide
from sciuq.calibration._field_trials import Reader, relative_spread
from sciuq.calibration._novelty import Track
from sciuq.calibration._predictors import Evidence
from sciuq.calibration._setting import at_call, harmonics
from sciuq.calibration._signs import by_place
from sciuq.calibration._tensor_trials import recent_of_call, signs_of_call
from sciuq.inference import Call, Start, State, observed, warn_of_faults
from sciuq.noise import Runner

_LEAST_TRUST = 0.25  # in a call's rows, on average, that goes without a warning


class Reading(NamedTuple):
    """What the noise-free run of a block of cases tells, after a model call."""

    evidence: Evidence
    track: Track | None
    control: np.ndarray
    """``(case, channel, point)``. The evidence's may be of cells."""


@dataclass(frozen=True, eq=False)
class Finisher:
    """Turns the states of a rollout into output, ``(case, member, channel, lead, *space)``."""

    reader: Reader
    calibration: Calibration | None
    pooled: bool

    def __dask_tokenize__(self) -> tuple[bool, bool]:
        return self.calibration is None, self.pooled  # The engine's token stands for the rest.

    def read(
        self, call: int, start: Start, before: State | None, control: State, last: Reading | None
    ) -> Reading:
        fitted, reader = self._fitted, self.reader
        signs, spread = reader.signs(start, before, control), reader.spread(control)
        seasons = harmonics(start.clock, fitted.cycles, len(start.labels))
        recent = last.evidence.recent if last else reader.recent(start)
        evidence = Evidence(recent, by_place(signs.control), seasons)
        if fitted.typical_spread is not None and spread is not None:
            typical = at_call(fitted.typical_spread, call)
            evidence = evidence._replace(size=relative_spread(by_place(spread), typical))
        if reader.listened:
            evidence = evidence._replace(heard=by_place(reader.features(start, control)))
        track = fitted.follow(last.track if last else None, signs)
        return Reading(
            fitted.widened(evidence, track, signs), track, by_place(control.output[:, 0])
        )

    def guide(self, call: int, start: Start, reading: Reading) -> Guide:
        shape, area = self.reader.shape(start), self.reader.area(start.points)
        guide = self._fitted.guide(call, self.pooled, reading.evidence, shape, area)
        if not self.reader.cells:
            return guide
        return Guide(
            reading.control,
            reading.control + self._at_points(guide.centre - guide.control),
            self._at_points(guide.stretch),
            self._at_points(guide.mode),
            guide.sizing,
            self._at_points(guide.gain) if isinstance(guide.gain, np.ndarray) else guide.gain,
        )

    def members(self, start: Start, state: State, guide: Guide | None) -> np.ndarray:
        members, stepper = state.output, self.reader.stepper.on_mesh(start.points)
        warn_of_faults(members, start.masked, stepper.channels)
        if guide is not None:
            members = guide.correct(members.reshape(*members.shape[:3], -1), stepper.area)
        return _limited(members, stepper)

    def bounds(self, call: int, start: Start, reading: Reading, coverage: float) -> np.ndarray:
        evidence, shape = reading.evidence, self.reader.shape(start)
        bounds = self._fitted.bounds(call, self.pooled, evidence, shape, coverage)
        return self._about_control(start, reading, bounds)

    def single_pass(
        self, call: int, start: Start, reading: Reading, coverage: float | None
    ) -> np.ndarray:
        """In place of members: the spread, the mean, and any bounds."""
        stepper = self.reader.stepper.on_mesh(start.points)
        warn_of_faults(_shaped(reading.control[:, None], stepper), start.masked, stepper.channels)
        evidence, shape = reading.evidence, self.reader.shape(start)
        fields, spread = self._fitted.single_pass(call, self.pooled, evidence, shape, coverage)
        fields = self._about_control(start, reading, fields)
        spread = self._at_points(spread) if self.reader.cells else spread
        spread = spread.reshape(fields[:, :1].shape) + 0 * fields[:, :1]
        return np.concatenate([spread, fields], axis=1, dtype=np.float32)

    def _about_control(self, start: Start, reading: Reading, fields: np.ndarray) -> np.ndarray:
        """From ``(case, any, channel, place)`` to output."""
        if self.reader.cells:
            shifts = self._at_points(fields - reading.evidence.control[:, None])
            fields = reading.control[:, None] + shifts
        return _limited(fields, self.reader.stepper.on_mesh(start.points))

    def _at_points(self, values: np.ndarray) -> np.ndarray:
        """From ``(..., cell)`` to ``(..., point)``."""
        if values.shape[-1] == 1:
            return values
        cells, fine = self.reader.cells, self.reader.stepper.shape
        coarse = values.reshape(*values.shape[:-1], *cells.shape(fine))
        return cells.interpolated(coarse, fine).reshape(*values.shape[:-1], -1)

    @property
    def _fitted(self) -> Calibration:
        assert self.calibration is not None
        return self.calibration


def _shaped(values: np.ndarray, stepper: Stepper) -> np.ndarray:
    return values.reshape(*values.shape[:3], *stepper.shape)


def _limited(values: np.ndarray, stepper: Stepper) -> np.ndarray:
    shaped = _shaped(values, stepper)
    if not stepper.needs.limits:
        return shaped
    return shaped.clip(stepper.least.numpy(), stepper.greatest.numpy())


def pooled_for_tensors(fitted: Calibration, shape: tuple[int, ...], recent: np.ndarray) -> bool:
    """Whether a call differs in shape from the calibration's. It warns if so."""
    pooled = (shape, recent.shape[2]) != (fitted.output_shape, fitted.input_size)
    moved = f"The input or the output, {shape}, differs in shape from the calibration's"
    fitted.warn_of_stand_ins(1, moved if pooled else None)
    channels, expected = shape[0] if len(shape) > 1 else 1, len(fitted.pooled[0].members.mode)
    if channels != expected:
        raise ValueError(
            f"The model returned {channels} channels, but it was calibrated with {expected}. "
            "Calibrate on inputs like these."
        )
    return pooled


def corrected(fitted: Calibration, runner: Runner, call: Call, raw: np.ndarray) -> np.ndarray:
    """Corrects the members of a call on tensors, ``(case, member, channel, place)``."""
    control, hidden = observed(runner, call, fitted.layers)
    recent, signs = recent_of_call(call), signs_of_call(call, control, hidden)
    pooled = pooled_for_tensors(fitted, tuple(control.shape[1:]), recent)
    evidence = Evidence(recent, by_place(signs.control), np.empty((len(raw), 0)))
    evidence = fitted.widened(evidence, fitted.follow(None, signs), signs)
    if fitted.refit is None and np.mean(evidence.trust) < _LEAST_TRUST:
        warnings.warn(
            "These inputs are out of distribution: far from the calibration's. Their members are "
            "widened, but by a guess. To be sure of the spread, use update or calibrate on such cases.",
            stacklevel=3,
        )
    area = np.full(raw.shape[3], 1 / raw.shape[3])
    return fitted.guide(0, pooled, evidence, signs.control.shape[2:], area).correct(raw, area)
