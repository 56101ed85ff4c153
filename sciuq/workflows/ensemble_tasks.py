"""The tasks between a rollout's steps and the variables of the ensemble dataset."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
from dask.task_spec import List
from dask.tokenize import tokenize

from sciuq.inference import Moments, Rollout, accumulated, padded, warn_of_no_spread
from sciuq.store import Request
from sciuq.streaming import Make, ref
from sciuq.workflows.postprocessing import RolloutPostProcessor, prediction_tasks

_SUMMED_BYTES, _SUMMED_GROUPS = 2**22, 8  # the most members that wait for one task to sum them

Summaries: TypeAlias = dict[str, tuple[Make, da.Array]]
"""By kind: what makes the task of a block and a call, and the array that it reads."""


class Cut(NamedTuple):
    """The part of a call's output, ``(case, member, channel, lead, *space)``, that is one variable."""

    channels: slice
    leads: int
    space: tuple[int, ...]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """``(case, member, lead, channel, *space)``."""
        return padded(values[:, :, self.channels, : self.leads].swapaxes(2, 3), self.space)


class EnsembleTasks:
    """Arrays of tasks, by block and call. The rollout's helper is a `RolloutPostProcessor`."""

    def __init__(self, rollout: Rollout, calibrated: bool, request: Request) -> None:
        self._rollout, self._calibrated, self._request = rollout, calibrated, request

    @cached_property
    def predictions(self) -> da.Array:
        return prediction_tasks(self._rollout)

    @cached_property
    def members(self) -> da.Array:
        """By block, group and call."""
        rollout, seed = self._rollout, self._request.seed
        predictions = [self._at_points] if self._calibrated else []

        def task(block: int, group: int, call: int) -> tuple[Any, ...]:
            members = partial(
                RolloutPostProcessor.members,
                numbers=rollout.groups[group],
                seed=seed,
                size=len(rollout.numbers),
            )
            prediction = ref(self._at_points, block, call) if predictions else None
            state = ref(rollout.members, block, group, call)
            return members, ref(rollout.starts, block), state, prediction

        counts = len(rollout.groups), rollout.calls
        return rollout.tasks("members", counts, task, rollout.starts, rollout.members, *predictions)

    @cached_property
    def bounds(self) -> da.Array:
        request = self._request
        options = {"coverage": request.coverage, "simultaneous": request.simultaneous}
        return self._summary(RolloutPostProcessor.bounds, **options)

    @cached_property
    def quantiles(self) -> da.Array:
        return self._summary(RolloutPostProcessor.quantiles, levels=self._request.quantiles)

    def chances(self, name: str) -> da.Array:
        thresholds = self._request.thresholds[name]
        return self._summary(RolloutPostProcessor.chances, name=name, thresholds=thresholds)

    def moments(self, name: str, cuts: Sequence[Cut]) -> Summaries:
        """The mean and the spread of one output: of its members, or else of a single pass."""
        rollout = self._rollout
        if not rollout.groups:
            return rows(["mean", "spread"], self._single_pass, cuts)
        sums = self._sums(name, cuts)
        # A task with one member cannot tell that it is like the others.
        unchecked = len(rollout.groups[0]) == 1 and not self._calibrated
        channels = rollout.stepper.channels[cuts[0].channels] if unchecked else []

        def moment(function: Callable[..., np.ndarray], block: int, call: int) -> tuple[Any, ...]:
            return function, ref(sums, block, sums.numblocks[1] - 1, call)

        kinds: dict[str, Callable[..., np.ndarray]] = {
            "mean": _mean,
            "spread": partial(_spread, channels),
        }
        if len(rollout.numbers) == 1:
            del kinds["spread"]
        return {kind: (partial(moment, function), sums) for kind, function in kinds.items()}

    @cached_property
    def _at_points(self) -> da.Array:
        return self._each("at-points", RolloutPostProcessor.at_points, self.predictions)

    @cached_property
    def _single_pass(self) -> da.Array:
        return self._summary(RolloutPostProcessor.moments)

    def _summary(self, func: Callable[..., np.ndarray], **options: Any) -> da.Array:
        """Of the predictive distribution."""
        return self._each(
            f"{func.__name__}{tokenize(options)}", partial(func, **options), self._at_points
        )

    def _each(self, name: str, func: Callable[..., Any], source: da.Array) -> da.Array:
        starts = self._rollout.starts

        def task(block: int, call: int) -> tuple[Any, ...]:
            return func, ref(starts, block), ref(source, block, call)

        return self._rollout.tasks(name, [self._rollout.calls], task, starts, source)

    def _sums(self, name: str, cuts: Sequence[Cut]) -> da.Array:
        """A chain of `Moments`, each with a few more groups, so that no member waits for the last."""
        rollout, members = self._rollout, self.members
        label, groups = f"{name}_sums{sum(cut.leads for cut in cuts)}", range(len(rollout.groups))
        at_once = max(1, min(_SUMMED_GROUPS, _SUMMED_BYTES // rollout.task_bytes))

        def task(block: int, part: int, call: int) -> tuple[Any, ...]:
            some = groups[part * at_once : (part + 1) * at_once]
            before = rollout.before(label, block, part, call, axis=1)
            return _summed, cuts[call], before, List(*(ref(members, block, x, call) for x in some))

        return rollout.tasks(
            label, (math.ceil(len(groups) / at_once), rollout.calls), task, members
        )


def rows(kinds: Sequence[str], source: da.Array, cuts: Sequence[Cut]) -> Summaries:
    """The summaries that a task gives together, where it might have given members."""

    def task(row: int, block: int, call: int) -> tuple[Any, ...]:
        return _row, row, cuts[call], ref(source, block, call)

    return {kind: (partial(task, row), source) for row, kind in enumerate(kinds)}


def _row(row: int, cut: Cut, values: np.ndarray) -> np.ndarray:
    return cut(values)[:, row]


def _summed(
    _: RolloutPostProcessor, cut: Cut, before: Moments | None, groups: list[np.ndarray]
) -> Moments:
    return accumulated(before, [cut(group) for group in groups])


def _mean(moments: Moments) -> np.ndarray:
    return moments.mean


def _spread(channels: Sequence[str], moments: Moments) -> np.ndarray:
    """It warns if any of these channels has none."""
    if channels:
        squares = np.moveaxis(moments.squares, 2, 0).reshape(len(channels), -1)
        warn_of_no_spread(channels, np.fmax.reduce(squares, axis=1) == 0)
    return moments.spread
