"""Names the tasks behind an input by what they read.

xarray names a Dask array by its path and its folder's time. That name stays when a chunk is written
again, and changes when later times are appended. Here each read is named by its region and the
stamps of its files, and each task after it by its function and its arguments' names. Only the tasks
behind the chunks in use are looked at, so the rest of a store costs nothing.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import getter
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, Layer
from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef
from dask.tokenize import TokenizationError, tokenize

from sciuq.data.stamps import Stamps
from sciuq.data.stored import Slices, Stored
from sciuq.exceptions import DataWarning, warn
from sciuq.upstream import (
    array_read_by,
    as_graph_nodes,
    is_shuffle_barrier,
    reading_task,
    unwrapped,
)


class Renamed(NamedTuple):
    """Some chunks of an array, under keys that stand for their values."""

    keys: list[Any]
    names: list[str]
    """For each chunk. They are alike in every process."""
    tasks: dict[Any, GraphNode]
    """The new ones."""
    rest: HighLevelGraph
    """The layers that they may depend on."""


def renamed(graph: HighLevelGraph, keys: Sequence[Any]) -> Renamed | None:
    """``None`` if the graph reads no file, so that Dask's own names are right."""
    layers = _FileLayers(graph)
    if not layers.arrays:
        return None
    tasks = layers.tasks_behind(keys)
    reads = _reads(tasks, layers)

    namer = _Namer()
    new_keys: dict[Any, Any] = {}
    new_tasks: dict[Any, GraphNode] = {}
    needed = {key: () if key in reads else task.dependencies for key, task in tasks.items()}
    for key in TopologicalSorter(needed).static_order():
        if key in reads:
            read = reads[key]
            namer.names[key] = read.name
            new_keys[key] = "read", read.name
            # Reads of one name give the same values, but only from the array that they were cut for.
            array_key = f"stored-{read.array_name}"
            new_tasks[array_key] = DataNode(array_key, read.stored)
            arguments = TaskRef(array_key), read.slices, DataNode(None, read.stamps)
            new_tasks[new_keys[key]] = reading_task(new_keys[key], _read, *arguments)
        elif key in tasks:
            task = tasks[key]
            namer.names[key] = namer.name(task)
            if isinstance(task, Alias):
                new_keys[key] = new_keys.get(task.target, task.target)
                continue
            new_keys[key] = "from-read", namer.names[key]
            changed = {old: new_keys[old] for old in task.dependencies if old in new_keys}
            new_tasks[new_keys[key]] = task.substitute(changed, key=new_keys[key])

    names = [namer.names.get(key, repr(key)) for key in keys]
    if any(map(is_shuffle_barrier, tasks)):  # The scheduler knows these tasks by their keys.
        return Renamed(list(keys), names, {}, graph)
    return Renamed([new_keys.get(key, key) for key in keys], names, new_tasks, layers.rest())


class _FileLayers:
    """The layers of a graph that read files through xarray, and those that follow from them."""

    def __init__(self, graph: HighLevelGraph) -> None:
        self._graph = graph
        self.arrays: dict[str, Any] = {}  # by the name of the layer that reads each
        for name, layer in graph.layers.items():
            array = array_read_by(layer, graph)
            if isinstance(array, Stored) or unwrapped(array):
                self.arrays[name] = array
        self._stored: dict[str, Stored | None] = {}
        self._following = set(self.arrays)
        pending = list(self.arrays)
        while pending:
            new = graph.dependents[pending.pop()] - self._following
            self._following |= new
            pending += new

    def stored(self, name: str) -> Stored | None:
        """What a layer reads. Its file is looked at only now, since most files are not needed."""
        if name not in self._stored:
            array = self.arrays.get(name)
            is_ours = array is None or isinstance(array, Stored)
            self._stored[name] = array if is_ours else Stored.of(array, may_promote=False)
        return self._stored[name]

    def tasks_behind(self, keys: Iterable[Any]) -> dict[Any, GraphNode]:
        """Those in these layers."""
        tasks: dict[Any, GraphNode] = {}
        pending = set(keys)
        while pending:
            found = self._look_up(pending)
            tasks |= found
            pending = {key for task in found.values() for key in task.dependencies} - tasks.keys()
        return tasks

    def rest(self) -> HighLevelGraph:
        """The other layers, without the arrays that are now read by new tasks."""
        graph = self._graph
        replaced = [name for name, stored in self._stored.items() if stored]
        unread = self.arrays.keys() - self._stored.keys()
        unused = {held for name in (*replaced, *unread) for held in graph.dependencies[name]}
        names = [
            name for name in graph.layers if name not in self._following and name not in unused
        ]
        layers = {name: graph.layers[name] for name in names}
        return HighLevelGraph(layers, {name: graph.dependencies[name] for name in names})

    def __contains__(self, key: Any) -> bool:
        """Whether an argument of an older kind of task is a key."""
        name = _layer_name(key)
        return name in self._graph.layers or key in self._listed_tasks

    def _look_up(self, keys: set[Any]) -> dict[Any, GraphNode]:
        keys_by_name = defaultdict(set)
        for key in keys:
            keys_by_name[_layer_name(key)].add(key)
        tasks: dict[Any, Any] = {}
        for name, own_keys in keys_by_name.items():
            layer: Layer | None = self._graph.layers.get(name)
            if layer is None:  # A layer may hold tasks of other names than its own.
                tasks |= {
                    key: self._listed_tasks[key] for key in own_keys & self._listed_tasks.keys()
                }
            elif name in self._following:
                if isinstance(layer, Blockwise):  # Uncut, it would make all of its tasks.
                    layer, _ = layer.cull(own_keys, ())
                tasks |= {key: layer[key] for key in own_keys}
        return as_graph_nodes(tasks, all_keys=self)

    @cached_property
    def _listed_tasks(self) -> dict[Any, Any]:
        tasks: dict[Any, Any] = {}
        for name in self._following:
            if not isinstance(self._graph.layers[name], Blockwise):
                tasks.update(self._graph.layers[name])
        return tasks


class _Read(NamedTuple):
    name: str
    array_name: str
    stored: Stored
    slices: Slices
    stamps: Stamps


def _reads(tasks: dict[Any, GraphNode], layers: _FileLayers) -> dict[Any, _Read]:
    """The tasks that read a file. Each variable's stamps are asked for together."""
    slices_by_layer: dict[str, dict[Any, Slices]] = defaultdict(dict)
    for key, task in tasks.items():
        if isinstance(task, Task) and task.func is getter and layers.stored(_layer_name(key)):
            slices = task.args[1]
            slices = slices({}) if isinstance(slices, GraphNode) else slices
            slices_by_layer[_layer_name(key)][key] = slices
    reads = {}
    for layer_name, slices_by_key in slices_by_layer.items():
        stored = layers.stored(layer_name)
        assert stored is not None
        files = {}
        descriptions = {}
        for key, slices in slices_by_key.items():
            region, description = stored.locate(slices)
            files[key] = stored.files.holding(region)
            descriptions[key] = _digest(*description)
        stamps = stored.files.stamps({file for held in files.values() for file in held})
        stored.files.check_present(stamps)
        array_name = tokenize(
            layer_name, stored.shape, list(descriptions.values()), repr(sorted(stamps.items()))
        )
        for key, slices in slices_by_key.items():
            own = {file: stamps[file] for file in files[key]}
            name = _digest(descriptions[key].encode(), repr(own).encode())
            reads[key] = _Read(name, array_name, stored, slices, own)
    return reads


def _read(stored: Stored, slices: Slices, stamps: Stamps) -> np.ndarray:
    values = stored[slices]
    if stored.files.is_local and stored.files.stamps(stamps) != stamps:
        warn(
            f"{stored.files.label} was written to after this lazy result was made, so the result may "
            "mix old values with new. Open the data and make it again, and write with overwrite=True.",
            DataWarning,
        )
    return values


class _Namer:
    """Names a task by what it does, whatever its key."""

    def __init__(self) -> None:
        self.names: dict[Any, str] = {}  # by key, for the tasks so far
        self._tokens: dict[
            int, tuple[object, str]
        ] = {}  # by id, with the object to keep that in use

    def name(self, task: GraphNode) -> str:
        if isinstance(task, Alias):
            return self._described(task)
        try:
            return _digest(self._described(task).encode())
        except TokenizationError:  # Then only its key can tell what it does.
            inputs = sorted(self.names.get(key, repr(key)) for key in task.dependencies)
            return _digest(repr((task.key, inputs)).encode())

    def _described(self, item: Any) -> str:
        if item is None or isinstance(item, str | int | float | slice):
            return repr(item)
        if isinstance(item, TaskRef | Alias):
            key = item.target if isinstance(item, Alias) else item.key
            return self.names.get(key) or repr(key)
        if isinstance(item, DataNode):
            return self._described(item.value)
        if isinstance(item, Task):
            return "task" + self._described((item.func, item.args, sorted(item.kwargs.items())))
        if type(item) in (tuple, list):
            return f"{type(item).__name__}({','.join(map(self._described, item))})"
        if id(item) not in self._tokens:
            self._tokens[id(item)] = item, tokenize(item, ensure_deterministic=True)
        return self._tokens[id(item)][1]


def _layer_name(key: Any) -> Any:
    return key[0] if isinstance(key, tuple) and key else key


def _digest(*parts: bytes) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.hexdigest()
