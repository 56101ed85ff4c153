"""Streams one channel and lead through Dask, in blocks of starts and of space.

What it keeps does not grow with the starts: each point's moments, and a sample of bounded size.
"""

import itertools
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import List

from sciuq.archive.series import Series
from sciuq.postprocess import Kind, Summary
from sciuq.stats import PointMoments, State
from sciuq.store import Checkpoint
from sciuq.streaming import Output, Results, Unit, edges_of, lazy, ref, stream

TASK_VALUES = (2**15, 2**23)
"""The fewest and the most members' values that a task reads, unless the archive's chunks are larger."""
TASKS = 16
"""To aim at, within those."""
POINTS_PER_SAVE = 2**16
"""For each so many points, one more task is added between two saves, whose cost grows with the points."""


class Wanted(NamedTuple):
    """The sample's starts and points, as rising positions, and whether it needs the members' quantiles."""

    starts: np.ndarray
    points: np.ndarray
    quantiles: bool = True


@dataclass(eq=False)
class Collected:
    moments: list[PointMoments | None]
    """By block of space."""
    summary: Summary
    truth: np.ndarray
    """Both are of the sample."""
    done: int = 0
    """How many tasks have been added."""

    @property
    def all_moments(self) -> PointMoments:
        return PointMoments.joined([x for x in self.moments if x is not None])

    def state(self) -> State:
        moments = [x and x.state() for x in self.moments]
        return {"moments": moments, "summary": self.summary, "truth": self.truth, "done": self.done}

    @classmethod
    def from_state(cls, state: State) -> "Collected":
        moments = [x and PointMoments.from_state(x) for x in state["moments"]]
        return cls(moments, Summary(*state["summary"]), state["truth"], state["done"])


def collect(
    series: Series,
    truth: da.Array,
    kinds: Sequence[Kind],
    wanted: Wanted,
    weighted_seasons: tuple[np.ndarray, np.ndarray] | None,
    checkpoint: tuple[Checkpoint, str] = (Checkpoint(), ""),
) -> Collected:
    """The tasks are added in their order, so no scheduler and no kill changes the result.

    Args:
        weighted_seasons: Each start's harmonics and its weight. Without them there are no moments.
    """
    series = series.in_chunks(*_chunks(series.members))
    truth = truth.rechunk(series.members[:, 0].chunks, method="tasks")
    start_edges, _, row_edges, *_ = edges_of(series.members.chunks)
    point_edges = row_edges * math.prod(series.members.shape[3:])
    # Where each block's part of the sample begins.
    rows = np.searchsorted(wanted.starts, start_edges)
    columns = np.searchsorted(wanted.points, point_edges)

    def task(stretch: int, block: int) -> tuple[Any, ...]:
        own = wanted._replace(
            starts=wanted.starts[rows[stretch] : rows[stretch + 1]] - start_edges[stretch],
            points=wanted.points[columns[block] : columns[block + 1]] - point_edges[block],
        )
        starts = slice(start_edges[stretch], start_edges[stretch + 1])
        job = _Job(
            series.groups, kinds, own, weighted_seasons and [x[starts] for x in weighted_seasons]
        )
        predictors = List(*(ref(x, stretch, block) for x in series.predictors))
        return job, ref(series.members, stretch, 0, block), predictors, ref(truth, stretch, block)

    counts = len(rows) - 1, len(columns) - 1
    tasks = lazy(
        f"collect-{uuid.uuid4().hex}",
        tuple((1,) * count for count in counts),
        task,
        [series.members, truth, *series.predictors],
    )
    order = list(itertools.product(*map(range, counts)))
    saved = checkpoint[0].read(checkpoint[1])
    collected = Collected.from_state(saved) if saved else _empty(series, kinds, wanted, counts[1])
    tasks_per_save = math.ceil(point_edges[-1] / POINTS_PER_SAVE)
    waiting: dict[Unit, Any] = {}

    def finished(unit: Unit, results: Results) -> None:
        waiting[unit] = results[0, unit]
        while collected.done < len(order) and order[collected.done] in waiting:
            stretch, block = order[collected.done]
            moments, *sample = waiting.pop((stretch, block))
            before = collected.moments[block]
            collected.moments[block] = before + moments if before else moments
            at = np.s_[..., rows[stretch] : rows[stretch + 1], columns[block] : columns[block + 1]]
            for whole, part in zip((*collected.summary, collected.truth), sample, strict=True):
                whole[at] = part
            collected.done += 1
            if checkpoint[0] and (
                collected.done % tasks_per_save == 0 or collected.done == len(order)
            ):
                checkpoint[0].write(checkpoint[1], collected.state())

    stream([Output(tasks, (0, 1), None)], finished, units=order[collected.done :])
    return collected


@dataclass(frozen=True)
class _Job:
    """A task: gives a block's moments, then its part of each of the sample's arrays."""

    groups: Sequence[Sequence[int]]
    kinds: Sequence[Kind]
    wanted: Wanted
    weighted_seasons: Sequence[np.ndarray] | None

    def __call__(
        self, members: np.ndarray, predictors: list[np.ndarray], truth: np.ndarray
    ) -> tuple[Any, ...]:
        members = members.reshape(*members.shape[:2], -1)
        truth, *predictors = (x.reshape(len(x), -1) for x in (truth, *predictors))
        moments = None
        if self.weighted_seasons:
            whole = Summary.of(members, self.groups, predictors, self.kinds, with_quantiles=False)
            moments = PointMoments.of(whole.mean, truth, whole.others, *self.weighted_seasons)
        starts, points, with_quantiles = self.wanted
        members, truth, *predictors = (
            x[..., points][starts] for x in (members, truth, *predictors)
        )
        sample = Summary.of(members, self.groups, predictors, self.kinds, with_quantiles)
        return moments, *sample, truth


def _chunks(members: da.Array) -> tuple[int, int]:
    """The starts and the rows of space in a task: whole chunks of the archive, and enough of them."""
    values = int(np.clip(members.size // TASKS, *TASK_VALUES))
    starts, _, rows, *_ = map(int, members.chunksize)
    row_values = int(members.shape[1] * math.prod(members.shape[3:]))
    rows = min(int(members.shape[2]), rows * max(1, values // (starts * rows * row_values)))
    return starts * max(1, values // (starts * rows * row_values)), rows


def _empty(series: Series, kinds: Sequence[Kind], wanted: Wanted, blocks: int) -> Collected:
    shape = len(wanted.starts), len(wanted.points)
    blank = np.zeros((0, series.members.shape[1], 0), np.float32)
    like = Summary.of(
        blank, series.groups, [blank[:, 0]] * len(series.predictors), kinds, wanted.quantiles
    )
    summary = Summary(*(np.zeros((*x.shape[:-2], *shape), np.float32) for x in like))
    return Collected([None] * blocks, summary, np.zeros(shape, np.float32))
