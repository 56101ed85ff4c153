"""Scores raw members by what they will be worth once post-processed, to choose among noise sources."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sciuq.postprocess.inputs import PredictorInputs
from sciuq.postprocess.linear import channel_regressions
from sciuq.postprocess.mbm import fit_by_point
from sciuq.postprocess.predictors import Predictors
from sciuq.postprocess.protocols import CalibrationSet
from sciuq.stats import fair_crps, nonzero, stratified_rows


@dataclass(frozen=True)
class Constants:
    """They keep a score cheap."""

    most_channels: int = 8
    most_points: int = 512
    rounds: int = 2
    """Of the member-by-member fit."""


CONSTANTS = Constants()


class HeldOutCrps:
    """Each case's fair CRPS after a member-by-member fit, over the control's mean absolute error.

    Args:
        rows: The cases whose members will be scored.
    """

    constants = CONSTANTS

    def __init__(self, calls: Sequence[CalibrationSet], rows: np.ndarray) -> None:
        control = np.stack([data.inputs.control[rows] for data in calls], axis=1)
        errors = np.stack([data.errors[rows] for data in calls], axis=1)
        self._channels = stratified_rows(errors.shape[2], CONSTANTS.most_channels)
        usable = np.flatnonzero(np.isfinite(errors).any((0, 1, 2)))
        self._points = usable[stratified_rows(len(usable), CONSTANTS.most_points)]
        self._control, self._errors = self._part(control), self._part(errors)

        design = calls[0].design.take(rows)
        self._area = design.area[self._points] / design.area[self._points].sum()
        is_whole = len(self._points) == len(design.area)
        shape = design.shape if is_whole else (len(self._points),)
        design = replace(design, shape=shape, area=self._area)

        self._regressions = []
        for call in range(len(calls)):
            inputs = PredictorInputs(
                control=self._control[:, call],
                shape=shape,
                area=self._area,
                seasons=design.seasons,
                recent=np.empty((len(rows), 1, 0)),
            )
            truth = inputs.control + self._errors[:, call]
            data = CalibrationSet(inputs=inputs, truth=truth, design=design)
            _, held_out = Predictors.fit(data, components=False)
            assert held_out.features is not None
            by_channel = channel_regressions(self._errors[:, call], held_out.features, design)
            self._regressions.append(list(by_channel))

    def __call__(self, members: np.ndarray) -> np.ndarray:
        """``(case,)``, from ``(case, member, call, channel, point)``. Infinite if any blew up."""
        perturbations = self._part(members) - self._control[:, None]
        scores = []
        for call, index in np.ndindex(self._errors.shape[1:3]):
            channel, of_channel = self._regressions[call][index], perturbations[:, :, call, index]
            if not np.isfinite(of_channel.swapaxes(0, 1)[:, channel.valid]).all():
                return np.full(len(members), np.inf)
            _, member_errors = fit_by_point(channel, of_channel, CONSTANTS.rounds)
            absolute_error = np.abs(channel.errors).mean(0) @ self._area
            scores.append(fair_crps(member_errors) @ self._area / nonzero(absolute_error))
        return np.asarray(np.mean(scores, axis=0))

    def _part(self, values: np.ndarray) -> np.ndarray:
        return values[..., self._channels, :][..., self._points]
