"""Dask arrays whose tasks are made only when they are needed, and the tasks that some chunks need.

A forecast can have tens of millions of tasks. Written out at once they would take more memory than
its fields do.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask._task_spec import GraphNode, convert_legacy_graph
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef

Chunks = tuple[tuple[int, ...], ...]
Make = Callable[..., tuple[Any, ...]]
"""From a chunk's indices to a function and its arguments."""


class Origin(NamedTuple):
    """Marks tasks that are too dear to run twice. Those with the same first indices share work."""

    token: str
    axes: int
    """How many of the first indices tell the block of cases."""
    chains: int
    """How many tasks of one block can run side by side."""


class Tasks(Layer):
    has_legacy_tasks = False

    def __init__(self, name: str, counts: Sequence[int], make: Make, origin: Origin | None) -> None:
        super().__init__()
        self.name, self.origin, self._counts, self._make = name, origin, counts, make

    def __contains__(self, key: Any) -> bool:
        if not isinstance(key, tuple) or key[:1] != (self.name,):
            return False
        return len(key) == 1 + len(self._counts) and all(
            0 <= index < count for index, count in zip(key[1:], self._counts, strict=True)
        )

    def __getitem__(self, key: Any) -> Task:
        if key not in self:
            raise KeyError(key)
        return Task(key, *self._make(*key[1:]))

    def __iter__(self) -> Iterator[Any]:
        return itertools.product([self.name], *map(range, self._counts))

    def __len__(self) -> int:
        return math.prod(self._counts)

    def __reduce__(self) -> Any:
        return MaterializedLayer, (dict(self),)

    def is_materialized(self) -> bool:
        return False

    def get_output_keys(self) -> Any:
        return self.keys()

    def cull(self, keys: Any, all_hlg_keys: Any) -> tuple[Layer, dict[Any, Any]]:
        tasks, pending = {}, list(keys)
        while pending:
            if (key := pending.pop()) not in tasks and key in self:
                tasks[key] = self[key]
                pending += tasks[key].dependencies
        return MaterializedLayer(tasks), {key: set(x.dependencies) for key, x in tasks.items()}


def lazy(
    name: str,
    chunks: Chunks,
    make: Make,
    after: Sequence[da.Array] = (),
    dtype: Any = object,
    origin: Origin | None = None,
) -> da.Array:
    """An array whose tasks read chunks of the arrays ``after``, and may read its own."""
    layer = Tasks(name, [len(sizes) for sizes in chunks], make, origin)
    graph = HighLevelGraph.from_collections(name, layer, after)  # type: ignore[arg-type]
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def constant(name: str, value: object) -> da.Array:
    """Puts something into the graph once, for many tasks to use."""
    graph = HighLevelGraph.from_collections(name, {(name, 0): DataNode((name, 0), value)})
    return da.Array(graph, name, ((1,),), meta=np.empty(0, object))


def ref(array: da.Array, *index: int) -> TaskRef:
    """A chunk, as a task's argument. Indices left out are 0."""
    return TaskRef((array.name, *index, *(0,) * (array.ndim - len(index))))


def is_expensive(array: da.Array) -> bool:
    """Whether computing it runs a rollout."""
    return any(getattr(layer, "origin", None) for layer in array.dask.layers.values())


class Finder:
    """Finds the tasks behind some chunks, at a cost that the rest of the graph does not add to."""

    def __init__(self, arrays: Iterable[da.Array]) -> None:
        self._written: dict[Any, Any] = {}
        self._unwritten: dict[str, Tasks | Blockwise] = {}
        for layer in HighLevelGraph.merge(*(array.dask for array in arrays)).layers.values():
            if isinstance(layer, Tasks | Blockwise):
                self._unwritten[layer.name if isinstance(layer, Tasks) else layer.output] = layer
            else:
                self._written.update(layer)

    def __contains__(self, key: Any) -> bool:
        return key in self._written or _name(key) in self._unwritten

    @property
    def chains(self) -> int:
        return max((o.chains for o in map(self.origin, self._unwritten) if o), default=1)

    def origin(self, name: str | None) -> Origin | None:
        return getattr(self._unwritten.get(name or ""), "origin", None)

    def blocks(self, keys: Iterable[Any]) -> set[Hashable]:
        """The blocks of dear work that these keys need."""
        found: set[Hashable] = set()

        def is_cheap(key: Any) -> bool:
            if origin := self.origin(_name(key)):
                found.add((origin.token, key[1 : 1 + origin.axes]))
            return origin is None

        self.tasks(keys, {}, is_cheap)
        return found

    def tasks(
        self, keys: Iterable[Any], known: Any, wanted: Callable[[Any], bool] = lambda _: True
    ) -> dict[Any, GraphNode]:
        """The tasks behind these keys, short of those that are known or not wanted."""
        found: dict[Any, GraphNode] = {}
        while keys := {k for k in keys if k not in found and k not in known and wanted(k)}:
            new = self._look_up(keys)
            found |= new
            keys = [key for task in new.values() for key in task.dependencies]
        return found

    def _look_up(self, keys: set[Any]) -> dict[Any, GraphNode]:
        """Keys with no task are left out: a cluster already holds their values."""
        tasks, by_layer = {}, defaultdict(set)
        for key in keys:
            if key in self._written:
                tasks[key] = self._written[key]
            elif (name := _name(key)) in self._unwritten:
                by_layer[name].add(key)
        for name, own in by_layer.items():
            layer: Layer = self._unwritten[name]
            layer = layer.cull(own, ())[0] if isinstance(layer, Blockwise) else layer
            tasks.update({key: layer[key] for key in own})
        return dict(convert_legacy_graph(tasks, self))


def _name(key: Any) -> str | None:
    """That of the array whose chunk this is."""
    return key[0] if isinstance(key, tuple) and key and isinstance(key[0], str) else None
