"""Lays rollouts out as a Dask graph: a chain of steps for each block of cases and members."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize

from sciuq.data._cases import Cases
from sciuq.data._needs import Needs
from sciuq.rollout import Engine, State

_TASK_BYTES, _TASK_ROWS = 2**23, 256  # the most state that one task holds


class Rollout:
    """Lazy rollouts of some cases. Every array made from one shares its steps with the others."""

    def __init__(self, engine: Engine, cases: Cases, calls: int, members: int, seed: int) -> None:
        _check_feedback(cases.needs, calls)
        rows = max(engine.rows(_TASK_BYTES, _TASK_ROWS), engine.batch_size or 2)
        block = cases.block(max(1, rows // members))
        self._blocks = [slice(i, i + block) for i in range(0, len(cases), block)]
        self._groups = [range(members)[i : i + rows] for i in range(0, members, rows)]
        self._engine, self._cases, self._seed, self._labels = engine, cases, seed, cases.labels
        # The first lead of each call
        self._leads = [1 + call * engine.stepper.leads for call in range(calls)]
        self._initial, self._static = cases.initial(block), cases.static(block)
        self._forcing = [cases.forcing(lead, block) for lead in self._leads]
        self._sources: list[Any] = [self._initial, self._static, *self._forcing]
        self._token = tokenize(
            engine.token,
            engine.runner.noise,
            self._labels,
            cases.points,
            members,
            seed,
            rows,
            *(array.name for array in self._sources),
        )
        self._tasks: dict[Any, Any] = {}
        self._starts = self._start()

    def members(self) -> list[list[list[TaskRef]]]:
        """Each `State`, by block of cases, group of members and call."""
        return self._chains("member", self._engine, self._groups)

    def control(self, layers: tuple[str, ...]) -> list[list[TaskRef]]:
        """Each `State` of the noise-free run, with these layers, by block of cases and call."""
        quiet = self._engine.quiet(layers)
        return [chains[0] for chains in self._chains("control", quiet, [range(1)])]

    def start(self, block: int) -> TaskRef:
        return self._starts[block]

    def add(
        self, name: str, index: tuple[int, ...], func: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> TaskRef:
        """Adds a task to the graph."""
        key: Any = (f"{name}-{self._token}", *index)
        self._tasks[key] = Task(key, func, *args, **kwargs)
        return TaskRef(key)

    def share(self, name: str, value: object) -> TaskRef:
        """Puts something large into the graph once, for many tasks to use."""
        key = f"{name}-{self._token}"
        self._tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def array(
        self, name: str, block: Callable[[int, int, int], tuple[Any, ...]], width: int | None = None
    ) -> da.Array:
        """A lazy ``(case, member, lead, channel, *space)``.

        Args:
            block: From the indices of a block of cases, a group of members and a call, gives a
                function and its arguments, whose result is ``(case, member, channel, lead, *space)``.
            width: The size of the second axis, if it is not the members'.
        """
        stepper = self._engine.stepper
        field_shape = (len(stepper.channels), *stepper.layout.grid.shape)
        chunks = (
            self._initial.chunks[0],
            tuple(map(len, self._groups)) if width is None else (width,),
            (stepper.leads,) * len(self._leads),
            *((size,) for size in field_shape),
        )
        for index in np.ndindex(*map(len, chunks)):
            self.add(name, index, _as_chunk, field_shape, *block(*index[:3]))
        return self._collected(name, chunks)

    def by_case(self, name: str, func: Callable[[Any], np.ndarray], of: list[TaskRef]) -> da.Array:
        """A lazy ``(case,)``, from a function of one task for each block."""
        for block, task in enumerate(of):
            self.add(name, (block,), func, task)
        return self._collected(name, self._initial.chunks[:1])

    def compute(self, tasks: list[list[TaskRef]]) -> list[list[Any]]:
        """Runs tasks now, on the active scheduler."""
        key = self.add("gathered", (), list, List(*(List(*row) for row in tasks))).key
        graph = HighLevelGraph.from_collections(key[0], dict(self._tasks), self._sources)  # type: ignore[index, arg-type]
        return list(Delayed(key, graph, layer=key[0]).compute())  # type: ignore[index]

    def raw(self) -> da.Array:
        """The members as the model gave them."""
        states = self.members()
        return self.array("raw", lambda i, j, call: (_output, states[i][j][call]))

    def _collected(self, name: str, chunks: tuple[tuple[int, ...], ...]) -> da.Array:
        full_name = f"{name}-{self._token}"
        graph = HighLevelGraph.from_collections(full_name, dict(self._tasks), self._sources)
        return da.Array(graph, full_name, chunks, meta=np.empty((0,) * len(chunks), np.float32))

    def _start(self) -> list[TaskRef]:
        engine = self.share("member-engine", self._engine)
        clock, points = self._cases.clock, self._cases.points
        return [
            self.add(
                "start",
                (i,),
                Engine.start,
                engine,
                _chunk(self._initial, i),
                _chunk(self._static, i),
                self._labels[rows],
                None if clock is None else clock[rows],
                None if points is None else int(points[i]),
            )
            for i, rows in enumerate(self._blocks)
        ]

    def _chains(self, name: str, engine: Engine, groups: list[range]) -> list[list[list[TaskRef]]]:
        shared = self.share(f"{name}-engine", engine)
        times = [self._cases.times(lead) for lead in self._leads]
        chains: list[list[list[TaskRef]]] = [[[] for _ in groups] for _ in self._blocks]
        for i, j, call in np.ndindex(len(self._blocks), len(groups), len(self._leads)):
            chain = chains[i][j]
            chain.append(
                self.add(
                    f"{name}-step",
                    (i, j, call),
                    Engine.step,
                    shared,
                    self._starts[i],
                    chain[-1] if chain else None,
                    _chunk(self._forcing[call], i),
                    None if (when := times[call]) is None else when[self._blocks[i]],
                    members=groups[j],
                    seed=self._seed,
                    call=call,
                )
            )
        return chains


def _check_feedback(needs: Needs, calls: int) -> None:
    unfed = [name for name in needs.inputs if name not in needs.outputs]
    if unfed and calls > 1 and not needs.direct:
        raise ValueError(
            f"The model reads {unfed} but does not predict them, so it cannot take a second step. "
            "Move them to static or forcing, or use steps=1."
        )


def _chunk(array: da.Array, block: int) -> TaskRef:
    return TaskRef((array.name, block, *(0,) * (array.ndim - 1)))


def _output(state: State) -> np.ndarray:
    return state.output


def _as_chunk(shape: tuple[int, ...], func: Callable[..., np.ndarray], *args: Any) -> np.ndarray:
    """A function's result with its leads before its channels, and a small mesh padded."""
    return padded(func(*args).swapaxes(2, 3).astype(np.float32, copy=False), shape[-1])


def padded(values: np.ndarray, points: int) -> np.ndarray:
    if missing := points - values.shape[-1]:
        return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, missing)], constant_values=np.nan)
    return values
