"""Cuts the chunks of some arrays into waves: small graphs, each of a few blocks of cases.

Left alone, Dask follows a rollout to its last step before it writes the first, and so holds every
lead in memory. Within a wave, work on a lead therefore waits for the earlier leads of its cases.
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

from sciuq.streaming.tasks import Finder

_AHEAD = 2  # leads that may be under way at once, so that the model runs while a chunk is written

Index: TypeAlias = tuple[int, ...]
Unit: TypeAlias = tuple[int, ...]
"""A block of cases: the index of its chunk along each case axis."""


class Output(NamedTuple):
    """An array to compute. All outputs have the same chunks along a case axis, if they have it."""

    array: da.Array
    cases: tuple[int | None, ...]
    """Where each case axis is."""
    lead: int | None
    consume: Callable[[Any, Index], Any] | None = None
    """Runs on each chunk and its index, where that was computed. Only its result comes back."""

    @property
    def leads(self) -> Sequence[int | None]:
        return [None] if self.lead is None else range(self.array.numblocks[self.lead])

    def chunks(self, unit: Unit, lead: int | None) -> Iterator[Index]:
        """The chunks of a unit at a lead. An array that lacks a case axis goes with its first unit."""
        ranges: list[Sequence[int]] = [range(count) for count in self.array.numblocks]
        for axis, index in zip((*self.cases, self.lead), (*unit, lead), strict=True):
            if axis is not None and index is not None:
                ranges[axis] = [index]
            elif index:
                return iter(())
        return itertools.product(*ranges) if lead in self.leads else iter(())


class Step(NamedTuple):
    """A unit at one lead. Its task gives a list, with a result for each of these chunks."""

    unit: Unit
    chunks: list[tuple[int, Index]]
    """The place of an output, and an index."""


@dataclass(frozen=True)
class TaskBatch:
    graph: dict[Any, Any]
    steps: dict[Any, Step]


def units_of(outputs: Sequence[Output]) -> list[Unit]:
    counts = [
        [1 if axis is None else output.array.numblocks[axis] for axis in output.cases]
        for output in outputs
    ]
    return list(itertools.product(*(range(max(along)) for along in zip(*counts, strict=True))))


class Plan:
    """The work for some units of the outputs. Units that share a rollout stay in one wave."""

    def __init__(self, outputs: Sequence[Output], units: Collection[Unit]) -> None:
        self._outputs, self._finder = outputs, Finder(output.array for output in outputs)
        leads = {lead for output in outputs for lead in output.leads}
        self.leads = sorted(leads, key=lambda lead: math.inf if lead is None else lead)
        self._groups = self._grouped(sorted(units))

    def waves(self, threads: Callable[[], int]) -> Iterator[TaskBatch]:
        """Each is built when it is asked for, with work for as many threads as there then are."""
        units: list[Unit] = []
        for group in self._groups:
            units += group
            if len(units) * self._finder.chains >= threads() or group is self._groups[-1]:
                yield self._wave(units)
                units = []

    def _grouped(self, units: list[Unit]) -> list[list[Unit]]:
        sets, first = DisjointSet(units), dict[Any, Unit]()
        for unit in units:
            keys = [key for output in self._outputs for key in self._telling(output, unit)]
            for block in self._finder.blocks(keys):
                sets.merge(unit, first.setdefault(block, unit))
        groups = defaultdict(list)
        for unit in units:
            groups[sets[unit]].append(unit)
        return list(groups.values())

    def _telling(self, output: Output, unit: Unit) -> Iterator[Any]:
        """Enough of a unit's keys to find its rollouts. If the array is unedited, one is."""
        chunks = (index for lead in output.leads for index in output.chunks(unit, lead))
        origin = self._finder.origin(output.array.name)
        unedited = origin is not None and set(range(origin.axes)) <= set(output.cases)
        for index in itertools.islice(chunks, 1 if unedited else None):
            yield output.array.name, *index

    def _wave(self, units: list[Unit]) -> TaskBatch:
        wave, name = TaskBatch({}, {}), uuid.uuid4().hex
        for place, output in enumerate(self._outputs):
            key = f"consumer-{name}", place
            wave.graph[key] = DataNode(key, output.consume or _chunk)
        # A task belongs to the first step that needs it, and waits for an earlier one: so no cycle.
        for lead, unit in itertools.product(self.leads, units):
            self._add(wave, name, unit, lead)
        return wave

    def _add(self, wave: TaskBatch, name: str, unit: Unit, lead: int | None) -> None:
        chunks = [
            (place, index)
            for place, output in enumerate(self._outputs)
            for index in output.chunks(unit, lead)
        ]
        sources = [(self._outputs[place].array.name, *index) for place, index in chunks]
        graph, tasks = wave.graph, self._finder.tasks(sources, wave.graph)
        if lead is not None and lead >= _AHEAD:
            gate: Any = f"gate-{name}", *unit, lead
            earlier: Any = f"step-{name}", *unit, lead - _AHEAD
            graph[gate] = Task(gate, _first, None, TaskRef(earlier))
            for key, task in tasks.items():
                if isinstance(task, Task):
                    tasks[key] = Task(key, _first, task, TaskRef(gate))
        graph |= tasks
        results = []
        for (place, index), source in zip(chunks, sources, strict=True):
            key, consumer = (f"consume-{name}", place, *index), (f"consumer-{name}", place)
            graph[key] = Task(key, _consume, TaskRef(consumer), TaskRef(source), index)
            results.append(TaskRef(key))
        key = f"step-{name}", *unit, -1 if lead is None else lead
        graph[key], wave.steps[key] = Task(key, list, List(*results)), Step(unit, chunks)


def _consume(consumer: Callable[[Any, Index], Any], values: Any, index: Index) -> Any:
    return consumer(values, index)


def _chunk(values: Any, index: Index) -> Any:
    return values


def _first(value: Any, *_: Any) -> Any:
    return value
