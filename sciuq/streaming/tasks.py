"""Dask arrays whose tasks are made only when they are needed, and the tasks that some chunks need.

A forecast can have tens of millions of tasks. Written out at once they would take more memory than
its fields do.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from sciuq.upstream import as_graph_nodes

Chunks = tuple[tuple[int, ...], ...]
Positions = Mapping[int, Sequence[int]]
"""By axis."""
Make = Callable[..., tuple[Any, ...]]
"""From a chunk's indices to a function and its arguments."""


class Origin(NamedTuple):
    """Marks tasks that are too expensive to run twice. Those with the same first indices share work."""

    token: str
    """The same for all the arrays that one rollout gives."""
    axes: int
    """How many of the first indices tell the block of cases."""
    chains: int
    """How many tasks of one block can run side by side."""
    size: int = 0
    """The bytes of state in each of those."""
    paced: bool = False
    """Whether these are the members' steps, of which only a few may be under way at once.

    They are then indexed by block, group and call, and then by 0 for the step itself, or 1 for the
    task that sets its state aside.
    """
    remake: Callable[[Positions], da.Array | None] | None = None
    """Gives the array at some of its cases and members, by tasks that run no others; or ``None``."""


class LazyLayer(Layer):
    """A task for each chunk of an array, made each time that it is looked up."""

    has_legacy_tasks = False

    def __init__(self, name: str, counts: Sequence[int], make: Make, origin: Origin | None) -> None:
        super().__init__()
        self.name = name
        self.origin = origin
        self._counts = counts
        self._make = make

    def __contains__(self, key: Any) -> bool:
        if not isinstance(key, tuple) or key[:1] != (self.name,):
            return False
        index = key[1:]
        if len(index) != len(self._counts):
            return False
        return all(0 <= number < count for number, count in zip(index, self._counts, strict=True))

    def __getitem__(self, key: Any) -> Task:
        if key not in self:
            raise KeyError(key)
        function, *arguments = self._make(*key[1:])
        return Task(key, function, *arguments)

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
        """The tasks of this layer that these keys need, and what each of them depends on."""
        tasks = {}
        pending = list(keys)
        while pending:
            key = pending.pop()
            if key not in tasks and key in self:
                tasks[key] = self[key]
                pending += tasks[key].dependencies
        dependencies = {key: set(task.dependencies) for key, task in tasks.items()}
        return MaterializedLayer(tasks), dependencies


def lazy(
    name: str,
    chunks: Chunks,
    make: Make,
    after: Sequence[da.Array] = (),
    dtype: Any = object,
    origin: Origin | None = None,
) -> da.Array:
    """An array whose tasks read chunks of the arrays ``after``, and may read its own."""
    layer = LazyLayer(name, [len(sizes) for sizes in chunks], make, origin)
    graph = HighLevelGraph.from_collections(name, layer, after)  # type: ignore[arg-type]
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def constant(name: str, value: object) -> da.Array:
    """Puts something into the graph once, for many tasks to use."""
    graph = HighLevelGraph.from_collections(name, {(name, 0): DataNode((name, 0), value)})
    return da.Array(graph, name, ((1,),), meta=np.empty(0, object))


def ref(array: da.Array, *index: int) -> TaskRef:
    """A chunk, as a task's argument. Indices left out are 0."""
    zeros = [0] * (array.ndim - len(index))
    return TaskRef((array.name, *index, *zeros))


def taken(array: da.Array, positions: Positions) -> da.Array:
    """The array at these positions. If it is just as a rollout gave it, no other member is run."""
    origin = origin_of(array)
    remade = origin.remake(positions) if origin and origin.remake else None
    if remade is not None:
        return remade
    for axis, along in positions.items():
        array = da.take(array, np.asarray(along), axis)
    return array


def is_expensive(array: da.Array) -> bool:
    """Whether computing it runs a rollout."""
    return any(getattr(layer, "origin", None) for layer in array.dask.layers.values())


def origin_of(array: da.Array) -> Origin | None:
    """That of an array which is just as a rollout gave it."""
    return getattr(array.dask.layers.get(array.name), "origin", None)


class TaskFinder:
    """Finds the tasks behind some chunks, at a cost that the rest of the graph does not add to."""

    def __init__(self, arrays: Iterable[da.Array]) -> None:
        self._materialized: dict[Any, Any] = {}  # tasks, by key
        self._lazy_layers: dict[str, LazyLayer | Blockwise] = {}  # by the name of their array
        graph = HighLevelGraph.merge(*(array.dask for array in arrays))
        for layer in graph.layers.values():
            if isinstance(layer, LazyLayer):
                self._lazy_layers[layer.name] = layer
            elif isinstance(layer, Blockwise):
                self._lazy_layers[layer.output] = layer
            else:
                self._materialized.update(layer)

    def __contains__(self, key: Any) -> bool:
        return key in self._materialized or _name(key) in self._lazy_layers

    @cached_property
    def chains(self) -> int:
        """The most tasks of one block of cases that can run side by side."""
        return max((origin.chains for origin in self._origins), default=1)

    @cached_property
    def size(self) -> int:
        """The most bytes of state in one of those."""
        return max((origin.size for origin in self._origins), default=0)

    def paced(self, keys: Iterable[Any]) -> list[Any]:
        """Those that are members' steps, call by call."""
        steps = [key for key in keys if _name(key) in self._paced_names and not key[-1]]
        return sorted(steps, key=lambda key: (key[-2], key))

    def sets_aside(self, key: Any) -> bool:
        """Whether it frees the memory of a member's step, and so must never wait."""
        return _name(key) in self._paced_names and bool(key[-1])

    @cached_property
    def _paced_names(self) -> set[str]:
        return {name for name in self._lazy_layers if getattr(self.origin(name), "paced", False)}

    @property
    def _origins(self) -> list[Origin]:
        return [origin for name in self._lazy_layers if (origin := self.origin(name))]

    def origin(self, name: str | None) -> Origin | None:
        """That of the array with this name, if its tasks are expensive."""
        return getattr(self._lazy_layers.get(name or ""), "origin", None)

    def expensive_blocks(self, keys: Iterable[Any]) -> set[Hashable]:
        """The expensive work that these keys need: each rollout's token, and its block of cases."""
        found: set[Hashable] = set()

        def note_or_follow(key: Any) -> bool:
            origin = self.origin(_name(key))
            if origin is None:
                return True
            block = key[1 : 1 + origin.axes]
            found.add((origin.token, block))
            return False

        self.tasks(keys, known=(), wanted=note_or_follow)
        return found

    def tasks(
        self,
        keys: Iterable[Any],
        known: Container[Any],
        wanted: Callable[[Any], bool] = lambda _: True,
    ) -> dict[Any, GraphNode]:
        """The tasks behind these keys, short of those that are known or not wanted."""
        found: dict[Any, GraphNode] = {}
        while True:
            missing = {key for key in keys if key not in found and key not in known and wanted(key)}
            if not missing:
                return found
            new = self._look_up(missing)
            found |= new
            keys = [key for task in new.values() for key in task.dependencies]

    def _look_up(self, keys: set[Any]) -> dict[Any, GraphNode]:
        """Keys with no task are left out: a cluster already holds their values."""
        tasks = {}
        keys_by_layer = defaultdict(set)
        for key in keys:
            name = _name(key)
            if key in self._materialized:
                tasks[key] = self._materialized[key]
            elif name in self._lazy_layers:
                keys_by_layer[name].add(key)
        for name, own_keys in keys_by_layer.items():
            layer: Layer = self._lazy_layers[name]
            if isinstance(layer, Blockwise):  # Uncut, it would make all of its tasks to give one.
                layer, _ = layer.cull(own_keys, ())
            tasks.update({key: layer[key] for key in own_keys})
        return as_graph_nodes(tasks, all_keys=self)


def _name(key: Any) -> str | None:
    """That of the array whose chunk this is."""
    return key[0] if isinstance(key, tuple) and key and isinstance(key[0], str) else None
