"""Runs the cases for `calibrate` and `update`, and keeps the runs that blew up out of the fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sciuq.exceptions import DataWarning, ModelWarning, SciuqWarning, warn
from sciuq.inference import Collector, Recording
from sciuq.noise import Noise, describe_noise
from sciuq.postprocess import (
    CalibrationSet,
    Fields,
    FixedPoints,
    PredictorInputs,
    blown_up_cases,
    blown_up_members,
    find_fixed_points,
    replace_members,
)
from sciuq.stats import stratified_rows
from sciuq.workflows.racing import Drawn

_PARTS = 12  # in which the members are run, for the progress bar
_NAMED = 3  # cases, in a message
_WHOLE_CASES = 12  # of a large grid, in which the fixed points are looked for


class Runs:
    """Those of one fit.

    Attributes:
        collector: It has only the cases that are kept.
        fixed: The points that the problem fixes, once `first_control` has looked for them.
        notes: What was done about faults in them.
    """

    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self.fixed: FixedPoints | None = None
        self.notes: list[str] = []

    def first_control(self) -> tuple[list[CalibrationSet], Recording]:
        """`control` for a new calibration. Among cells, a few whole cases show the fixed points."""
        collector = self.collector
        if collector.coarsening:
            rows = stratified_rows(len(collector.labels), _WHOLE_CASES)
            self.fixed = find_fixed_points(
                lambda: map(collector.uncoarsened, rows), len(rows), True
            )
            self.collector = collector.masking(self.fixed)
            return self.control()
        calls, recording = self.control()
        solved = [(fields_of(data.inputs), data.truth) for data in calls]
        self.fixed = find_fixed_points(lambda: solved, len(calls[0]), not collector.moving)
        return with_fixed_points(calls, self.fixed), recording

    def control(self, recording: Recording | None = None) -> tuple[list[CalibrationSet], Recording]:
        """As `Collector.collect`, of the sound cases.

        With a recording they are `update`'s, and a truth far beyond the rest may be the very shift.
        """
        calls, chosen = self.collector.collect(recording)
        controls = [data.inputs.control for data in calls]
        self.collector.check_finite(controls, "Without any noise, the", "fewer steps")
        blown_up = blown_up_cases(calls, trust_truth=recording is not None)
        if not blown_up.any():
            return calls, chosen
        labels = np.array(self.collector.labels)[blown_up][:_NAMED].tolist()
        self._note(
            f"{blown_up.sum()} of {len(blown_up)} cases are left out, because the model's error in "
            "them is far beyond any other",
            f"Check the data and the model at {labels}. The bounds do not allow for such cases.",
            DataWarning,
        )
        self.collector = self.collector.take(np.flatnonzero(~blown_up))
        return self.collector.collect(recording)

    def with_members(
        self,
        calls: Sequence[CalibrationSet],
        noise: Sequence[Noise],
        members: int,
        progress: Callable[[int, int], None] | None = None,
        drawn: Drawn | None = None,
    ) -> list[CalibrationSet]:
        """The sets with their raw members.

        Args:
            progress: With it they are run in parts. It is told how many have run, and of how many.
            drawn: Members of this noise, which are not run again unless they lack some calls.
        """
        cases, *field = calls[0].truth.shape
        ensemble = np.empty((cases, members, len(calls), *field), np.float32)
        have = np.zeros(cases, int)
        if drawn is not None and drawn.members.shape[2] == len(calls):
            have[drawn.rows] = count = drawn.members.shape[1]
            ensemble[drawn.rows, :count] = drawn.members
        done, total = 0, int((members - have).sum())
        for first in np.unique(have[have < members]).tolist():
            alike = np.flatnonzero(have == first)
            parts = max(1, min(_PARTS, len(alike) // 5)) if progress else 1
            for rows in np.array_split(alike, parts):
                later = self.collector.later_members(noise, rows, first, members, len(calls))
                ensemble[rows, first:] = later
                done += len(rows) * (members - first)
                if progress:
                    progress(done, total)
        by_call = [ensemble[:, :, call] for call in range(len(calls))]
        self.collector.check_finite(
            by_call, f"With {describe_noise(noise)}, the", "fewer steps or weaker noise"
        )
        calls = [replace(data, members=x) for data, x in zip(calls, by_call, strict=True)]

        blown_up = blown_up_members(calls)
        if blown_up.any():
            self._note(
                f"{blown_up.sum()} of {blown_up.size} members blew up, and are left out of the fit",
                f"Members of a forecast will blow up as often. Use weaker noise than "
                f"{describe_noise(noise)}, or give the adapter limits.",
                ModelWarning,
            )
            replace_members(calls, blown_up)
        return calls

    def _note(self, what: str, cure: str, category: type[SciuqWarning]) -> None:
        self.notes.append(what)
        warn(f"{what}. {cure}", category)


def with_fixed_points(
    calls: list[CalibrationSet], fixed: FixedPoints | None
) -> list[CalibrationSet]:
    """Of sets that are not in cells."""
    if fixed is None:
        return calls
    return [replace(data, fixed=fixed.values(fields_of(data.inputs))) for data in calls]


def fields_of(inputs: PredictorInputs) -> Fields:
    assert inputs.diagnostics is not None
    return Fields(inputs.diagnostics.inputs, inputs.diagnostics.control)
