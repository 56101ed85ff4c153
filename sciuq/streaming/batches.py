"""Cuts the chunks of some arrays into task batches: small graphs, each of a few blocks of cases.

Left alone, Dask follows a rollout to its last step before it writes the first, and so holds every
lead in memory. Within a batch, work on a lead therefore waits for the earlier leads of its cases.
Likewise it would step every member before it wrote one, so members are paced.
"""

import itertools
import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
from dask.task_spec import DataNode, List, Task, TaskRef
from scipy.cluster.hierarchy import DisjointSet

from sciuq.streaming.pacing import gate, held_back, pace
from sciuq.streaming.tasks import TaskFinder

_LEADS_AT_ONCE = 2
"""How many leads may be under way, so that the model runs while a chunk is written."""
_ROOM = 2**27
"""The bytes of state that a worker has under way, if that is two tasks' or more."""
_UNPACED = 2**23
"""The bytes of all the members of a lead, up to which their order is left to the scheduler."""

Index: TypeAlias = tuple[int, ...]
"""Which chunk of an array: its number along each axis."""
Unit: TypeAlias = tuple[int, ...]
"""A block of cases: the index of its chunk along each case axis."""


class Output(NamedTuple):
    """An array to compute. All outputs have the same chunks along a case axis, if they have it."""

    array: da.Array
    cases: tuple[int | None, ...]
    """Where each case axis is."""
    lead: int | None
    """Where the lead axis is."""
    consume: Callable[[Any, Index], Any] | None = None
    """Runs on each chunk and its index, where that was computed. Only its result comes back."""

    @property
    def leads(self) -> Sequence[int | None]:
        """The number of each chunk along the lead axis. Without that axis, ``None`` alone."""
        return [None] if self.lead is None else range(self.array.numblocks[self.lead])

    def chunks(self, unit: Unit, lead: int | None) -> Iterator[Index]:
        """The chunks of a unit at a lead. An array that lacks a case axis goes with its first unit."""
        if lead not in self.leads:
            return iter(())
        ranges: list[Sequence[int]] = [range(count) for count in self.array.numblocks]
        for axis, index in zip(self.cases, unit, strict=True):
            if axis is not None:
                ranges[axis] = [index]
            elif index > 0:
                return iter(())
        if self.lead is not None and lead is not None:
            ranges[self.lead] = [lead]
        return itertools.product(*ranges)


class Step(NamedTuple):
    """A unit at one lead. Its task gives a list, with a result for each of these chunks."""

    unit: Unit
    chunks: list[tuple[int, Index]]
    """The place of an output, and an index."""


@dataclass(frozen=True)
class TaskBatch:
    """A Dask graph that does all the work of a few units."""

    graph: dict[Any, Any]
    steps: dict[Any, Step]
    """The keys to ask the scheduler for, and what each stands for."""


def units_of(outputs: Sequence[Output]) -> list[Unit]:
    """Every block of cases that any of the outputs has."""
    counts_by_output = [
        [1 if axis is None else output.array.numblocks[axis] for axis in output.cases]
        for output in outputs
    ]
    counts = [max(along_axis) for along_axis in zip(*counts_by_output, strict=True)]
    return list(itertools.product(*map(range, counts)))


class Plan:
    """The work for some units of the outputs. Units that share a rollout stay in one batch."""

    def __init__(self, outputs: Sequence[Output], units: Collection[Unit]) -> None:
        self._outputs = outputs
        self._finder = TaskFinder(output.array for output in outputs)
        leads = {lead for output in outputs for lead in output.leads}
        # An output with no lead axis may need every lead, so it comes last.
        self.leads = sorted(leads, key=lambda lead: math.inf if lead is None else lead)
        self._groups = self._group_by_rollout(sorted(units))

    def batches(self, threads: Callable[[], Sequence[int]], spare: int = 1) -> Iterator[TaskBatch]:
        """Each is built when it is asked for, with work for as many threads as there then are.

        Args:
            threads: Gives those of each worker.
            spare: How many tasks to have for each thread.
        """
        units: list[Unit] = []
        fitting = max(2, _ROOM // max(1, self._finder.size))
        for group in self._groups:
            units += group
            workers = threads()
            wanted = sum(min(spare * count, fitting) for count in workers)
            if len(units) * self._finder.chains >= wanted or group is self._groups[-1]:
                window = sum(min(count + 1, fitting) for count in workers or [1])
                yield self._batch(units, window)
                units = []

    def _group_by_rollout(self, units: list[Unit]) -> list[list[Unit]]:
        """Joins the units that need the same expensive work, so that it is done once."""
        joined = DisjointSet(units)
        first_to_need: dict[Any, Unit] = {}
        for unit in units:
            keys = [key for output in self._outputs for key in self._keys_to_trace(output, unit)]
            for block in self._finder.expensive_blocks(keys):
                first_to_need.setdefault(block, unit)
                joined.merge(unit, first_to_need[block])
        groups = defaultdict(list)
        for unit in units:
            groups[joined[unit]].append(unit)
        return list(groups.values())

    def _keys_to_trace(self, output: Output, unit: Unit) -> Iterator[Any]:
        """Enough of a unit's keys to find its rollouts. If the array is unedited, one is."""
        chunks = (index for lead in output.leads for index in output.chunks(unit, lead))
        origin = self._finder.origin(output.array.name)
        unedited = origin is not None and set(range(origin.axes)) <= set(output.cases)
        for index in itertools.islice(chunks, 1 if unedited else None):
            yield output.array.name, *index

    def _batch(self, units: list[Unit], window: int) -> TaskBatch:
        batch = TaskBatch(graph={}, steps={})
        name = uuid.uuid4().hex
        for place, output in enumerate(self._outputs):
            key = f"consumer-{name}", place
            batch.graph[key] = DataNode(key, output.consume or _chunk)
        # A task belongs to the first step that needs it, and waits for an earlier one: so no cycle.
        steps = []
        for lead, unit in itertools.product(self.leads, units):
            steps += self._finder.paced(self._add_step(batch, name, unit, lead))
        chains = len(units) * self._finder.chains
        if chains > window and chains * self._finder.size > _UNPACED:
            pace(batch.graph, steps, window, f"pace-{name}")
        return batch

    def _add_step(self, batch: TaskBatch, name: str, unit: Unit, lead: int | None) -> list[Any]:
        """Adds the tasks that compute a unit's chunks at a lead, which it names, and their consumers."""
        chunks = [
            (place, index)
            for place, output in enumerate(self._outputs)
            for index in output.chunks(unit, lead)
        ]
        sources = [(self._outputs[place].array.name, *index) for place, index in chunks]
        tasks = self._finder.tasks(sources, known=batch.graph)
        leads_at_once = _LEADS_AT_ONCE if _LEADS_AT_ONCE * self._finder.size <= _ROOM else 1
        if lead is not None and lead >= leads_at_once:
            opened = f"gate-{name}", *unit, lead
            batch.graph[opened] = gate(opened, [(f"step-{name}", *unit, lead - leads_at_once)])
            waiting = (key for key in tasks if not self._finder.sets_aside(key))
            tasks |= {key: held_back(tasks[key], opened) for key in waiting}
        batch.graph.update(tasks)

        results = []
        for (place, index), source in zip(chunks, sources, strict=True):
            key: Any = f"consume-{name}", place, *index
            consumer = f"consumer-{name}", place
            batch.graph[key] = Task(key, _consume, TaskRef(consumer), TaskRef(source), index)
            results.append(TaskRef(key))

        key = f"step-{name}", *unit, -1 if lead is None else lead
        batch.graph[key] = Task(key, list, List(*results))
        batch.steps[key] = Step(unit, chunks)
        return list(tasks)


def _consume(consumer: Callable[[Any, Index], Any], values: Any, index: Index) -> Any:
    return consumer(values, index)


def _chunk(values: Any, index: Index) -> Any:
    """The consumer of an output that has none: the chunk itself comes back."""
    return values
