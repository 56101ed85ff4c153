"""The tasks that apply a calibration to a rollout's blocks of cases."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sciuq.adapters import Stepper
from sciuq.formats import Calibration
from sciuq.inference import Reader, Start, State, flattened_times, warn_of_faults
from sciuq.postprocess import MemberTransform, Prediction, PredictorInputs
from sciuq.stats import by_point, harmonics, masked_like
from sciuq.workflows.extrapolation import warn_of_far_inputs


class BlockPrediction(NamedTuple):
    """What a calibration makes of a block's control run, at one model call."""

    prediction: Prediction
    """It is of cells, if the calibration was coarsened."""
    coarse_control: np.ndarray
    control: np.ndarray
    """``(case, channel, point)``, at every point."""
    recent: np.ndarray
    """As in `PredictorInputs`; the next call takes it from here."""


@dataclass(frozen=True, eq=False)
class RolloutPostProcessor:
    """Turns the states of a rollout into output, ``(case, member, channel, lead, *space)``."""

    reader: Reader
    calibration: Calibration | None
    pooled: bool
    single_pass: bool

    def __dask_tokenize__(self) -> tuple[bool, bool]:
        return self.calibration is None, self.pooled  # The rollout's token stands for the rest.

    def predict(
        self,
        call: int,
        start: Start,
        before: State | None,
        control: State,
        previous: BlockPrediction | None,
    ) -> BlockPrediction:
        assert self.calibration is not None
        reader = self.reader
        diagnostics, spread = reader.diagnostics(start, before, control), reader.spread(control)
        if previous is None:
            warn_of_far_inputs(self.calibration, reader.stepper, diagnostics.inputs)
        inputs = PredictorInputs(
            control=by_point(diagnostics.control),
            shape=reader.shape(start.points),
            area=reader.area(start.points),
            seasons=harmonics(start.clock, self.calibration.scope.cycles, len(start.labels)),
            recent=previous.recent if previous else flattened_times(reader.recent(start)),
            call=call,
            pooled=self.pooled,
            single_pass=self.single_pass,
            spread=None if spread is None else by_point(spread),
            attention=by_point(reader.attention(start, control))
            if reader.attention_sites
            else None,
            diagnostics=diagnostics,
            previous=previous.prediction.carried if previous else {},
        )
        prediction = self.calibration.pipeline.apply(inputs)
        at_points = by_point(control.output[:, 0])
        return BlockPrediction(prediction, inputs.control, at_points, inputs.recent)

    def transform(self, start: Start, block: BlockPrediction) -> MemberTransform:
        """That of the members, at every point."""
        transform = block.prediction.required_transform()
        if not self.reader.coarsening:
            return transform
        gain, gaps = transform.gain, transform.gaps
        return replace(
            transform,
            control=block.control,
            centre=block.control + self._at_points(transform.centre - transform.control),
            inflation=self._at_points(transform.inflation),
            area_pattern=self._at_points(transform.area_pattern),
            gain=self._at_points(gain) if isinstance(gain, np.ndarray) else gain,
            gaps=gaps and gaps._replace(scale=self._at_points(gaps.scale)),
        )

    def members(self, start: Start, state: State, transform: MemberTransform | None) -> np.ndarray:
        members, stepper = state.output, self.reader.stepper.on_mesh(start.points)
        warn_of_faults(members, start.masked, stepper.channels)
        if transform is not None:
            members = transform(members.reshape(*members.shape[:3], -1), stepper.area)
        return _within_limits(members, stepper)

    def bounds(self, start: Start, block: BlockPrediction, coverage: float) -> np.ndarray:
        """In place of members: the lower and the upper one."""
        bounds = block.prediction.required_distribution().bounds(coverage)
        return self._as_output(start, block, bounds)

    def summaries(self, start: Start, block: BlockPrediction, coverage: float | None) -> np.ndarray:
        """In place of members, in a single pass: the spread, the mean, and any bounds."""
        stepper = self.reader.stepper.on_mesh(start.points)
        warn_of_faults(_on_grid(block.control[:, None], stepper), start.masked, stepper.channels)
        distribution = block.prediction.required_distribution()
        mean = self._as_output(start, block, distribution.location[:, None])
        spread = masked_like(self._at_points(distribution.spread).reshape(mean.shape), mean)
        bounds = [] if coverage is None else [self.bounds(start, block, coverage)]
        return np.concatenate([spread, mean, *bounds], axis=1, dtype=np.float32)

    def _as_output(self, start: Start, block: BlockPrediction, fields: np.ndarray) -> np.ndarray:
        """From ``(case, any, channel, point)``. A cell's value moves each of its points alike."""
        if self.reader.coarsening:
            fields = block.control[:, None] + self._at_points(
                fields - block.coarse_control[:, None]
            )
        return _within_limits(fields, self.reader.stepper.on_mesh(start.points))

    def _at_points(self, values: np.ndarray) -> np.ndarray:
        """From ``(..., cell)`` to ``(..., point)``."""
        coarsening, fine = self.reader.coarsening, self.reader.stepper.shape
        if not coarsening or values.shape[-1] == 1:
            return values
        coarse = values.reshape(*values.shape[:-1], *coarsening.shape(fine))
        return coarsening.interpolated(coarse, fine).reshape(*values.shape[:-1], -1)


def _on_grid(values: np.ndarray, stepper: Stepper) -> np.ndarray:
    return values.reshape(*values.shape[:3], *stepper.shape)


def _within_limits(values: np.ndarray, stepper: Stepper) -> np.ndarray:
    on_grid = _on_grid(values, stepper)
    if not stepper.needs.limits:
        return on_grid
    return on_grid.clip(stepper.least.numpy(), stepper.greatest.numpy())
