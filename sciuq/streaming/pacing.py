"""Holds tasks back, so that a scheduler finishes with some members before it begins more."""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

from dask.task_spec import GraphNode, Task, TaskRef


def gate(key: Any, after: Sequence[Any]) -> Task:
    """A task that ends when these have. It gives ``None``, so no result has to reach what waits."""
    return Task(key, _first, None, *map(TaskRef, after))


def held_back(task: GraphNode, until: Any) -> GraphNode:
    """The same task, which does not start before a gate has ended."""
    return Task(task.key, _first, task, TaskRef(until)) if isinstance(task, Task) else task


def pace(graph: dict[Any, GraphNode], steps: Sequence[Any], window: int, name: str) -> None:
    """Makes each of these tasks wait for all the work that follows from the one ``window`` before.

    A task's rank is the place of the last of the steps that it needs. A step waits only for tasks of
    a lower rank than its own, so there is no cycle, whatever the user has done to the forecast.
    """
    ranks = {key: place for place, key in enumerate(steps)}
    needs = {key: task.dependencies for key, task in graph.items()}
    last_of_rank: dict[int, set[Any]] = defaultdict(set)
    for key in TopologicalSorter(needs).static_order():
        inputs = needs.get(key, ())
        ranks[key] = rank = max([ranks.get(key, -1), *(ranks[other] for other in inputs)])
        last_of_rank[rank].difference_update(inputs)
        last_of_rank[rank].add(key)
    earlier: list[Any] = []
    for rank, key in enumerate(steps[window:]):
        graph[name, rank] = gate((name, rank), [*earlier, *last_of_rank[rank]])
        graph[key] = held_back(graph[key], (name, rank))
        earlier = [(name, rank)]


def _first(value: Any, *_: Any) -> Any:
    """Gives its first argument. The others only make a task wait."""
    return value
