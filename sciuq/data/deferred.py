"""Dask arrays of very many chunks, which are selected from first and laid out after.

To slice a Dask array takes a task for each chunk that is kept, and to make one takes a pass over all
its chunks. ARCO-ERA5 has 1.3 million for each of 270 variables. Here a selection only narrows the
positions along the first axis, which the variables share, and there is no graph until one is asked for.
"""

import html
import operator
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Self, TypeGuard

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.tokenize import tokenize

from sciuq.upstream import CountsAsItsBase, LazyGraph, set_graph_and_chunks

_SHARED = 8
"""How many of the latest selections are kept, for the next variable that makes the same one."""


class Rows:
    """Positions along the first axis of an array whose chunks there have this size."""

    def __init__(self, positions: np.ndarray, size: int) -> None:
        self.positions = positions
        self.size = size
        self.token = tokenize(np.ascontiguousarray(positions), size)

    @cached_property
    def edges(self) -> np.ndarray:
        """Those of their chunks. Neighbours that are stored together stay together."""
        cuts = np.flatnonzero(np.diff(self.positions // self.size)) + 1
        return np.concatenate([[0], cuts, [len(self.positions)]])

    @cached_property
    def chunks(self) -> tuple[int, ...]:
        return tuple(np.diff(self.edges).tolist())

    @property
    def index(self) -> slice | np.ndarray:
        return as_slice(self.positions)


def as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """A slice if they rise evenly, since that is not copied for each variable. Or else themselves."""
    steps = np.diff(positions)
    step = int(steps[0]) if len(steps) else 1
    if not len(positions) or step < 1 or (steps != step).any():
        return positions
    return slice(int(positions[0]), int(positions[-1]) + 1, step)


@lru_cache(_SHARED)
def all_rows(count: int, size: int) -> Rows:
    return Rows(np.arange(count), size)


def selected(rows: Rows, index: slice | np.ndarray) -> Rows:
    if isinstance(index, slice):
        is_all = index.indices(len(rows.positions)) == (0, len(rows.positions), 1)
        return rows if is_all else _sliced(rows, index.start, index.stop, index.step)
    return _picked(rows, index.tobytes(), index.dtype)


@lru_cache(_SHARED)
def _sliced(rows: Rows, *ends_and_step: int | None) -> Rows:
    return Rows(rows.positions[slice(*ends_and_step)], rows.size)


@lru_cache(_SHARED)
def _picked(rows: Rows, index: bytes, dtype: np.dtype) -> Rows:
    return Rows(rows.positions[np.frombuffer(index, dtype)], rows.size)


class Source(NamedTuple):
    """How to lay out any rows of an array."""

    lay_out: Callable[[Rows], da.Array]
    """It gives them in their own chunks."""
    token: str
    chunks: tuple[tuple[int, ...], ...]
    """Along the other axes."""
    dtype: np.dtype


class Deferred(da.Array, metaclass=CountsAsItsBase):
    """A Dask array like any other, but that indexing and transposing it lay out no chunks."""

    source: Source
    rows: Rows
    _graph: LazyGraph

    @classmethod
    def of(cls, source: Source, rows: Rows) -> Self:
        name = f"select-{tokenize(source.token, rows.token)}"
        meta = np.empty((0,) * (1 + len(source.chunks)), source.dtype)
        array = cls({}, name, ((0,),) * meta.ndim, meta=meta)
        array.source, array.rows = source, rows
        array._graph = LazyGraph(partial(_graph, source, rows, name))
        shape = len(rows.positions), *map(sum, source.chunks)
        set_graph_and_chunks(array, array._graph, (rows.chunks, *source.chunks), shape)
        return array

    def __getitem__(self, index: Any) -> da.Array:
        index = index if isinstance(index, tuple) else (index,)
        if not is_deferred(self) or not _is_orthogonal(index):
            return super().__getitem__(index)
        first, *rest = index
        array = self
        if any(not isinstance(part, slice) or part != slice(None) for part in rest):
            array = self._then(operator.itemgetter((slice(None), *rest)), tokenize(rest))
        if isinstance(first, slice | np.ndarray):
            return self.of(array.source, selected(self.rows, first))
        return laid_out(self.of(array.source, selected(self.rows, np.array([first]))))[0]

    def transpose(self, *axes: Any) -> da.Array:
        order = tuple(axes[0]) if len(axes) == 1 and isinstance(axes[0], Sequence) else axes
        if not is_deferred(self) or order[:1] != (0,):
            return super().transpose(*axes)
        return self._then(operator.methodcaller("transpose", order), f"transpose{order}")

    def copy(self) -> da.Array:
        return self.of(self.source, self.rows) if is_deferred(self) else super().copy()

    __copy__ = copy

    def _repr_html_(self) -> str:
        """Dask's own counts the layers of the graph, and a notebook asks for every variable's."""
        return f"<pre>{html.escape(repr(self))}</pre>"

    def _then(self, function: Callable[[da.Array], da.Array], token: str) -> Self:
        """After a function that leaves the first axis as it is."""
        source = self.source
        one_row = function(da.empty((1, *self.shape[1:]), chunks=((1,), *source.chunks)))
        lay_out = partial(_composed, function, source.lay_out)
        token = tokenize(source.token, token)
        return self.of(Source(lay_out, token, one_row.chunks[1:], source.dtype), self.rows)


def is_deferred(array: object) -> TypeGuard[Deferred]:
    """An assignment to a part of one gives it another graph, which its source knows nothing of."""
    return isinstance(array, Deferred) and array.dask is array._graph


def laid_out(array: da.Array) -> da.Array:
    """As an ordinary Dask array, whose selections share its tasks."""
    return array.source.lay_out(array.rows) if is_deferred(array) else array


def _is_orthogonal(index: tuple[Any, ...]) -> bool:
    """Whether it has only numbers, slices and at most one list of positions, which Dask allows."""
    lists = [part for part in index if type(part) not in (int, slice)]
    are_positions = all(isinstance(part, np.ndarray) and part.ndim == 1 for part in lists)
    return bool(index) and len(lists) <= 1 and are_positions


def _composed(
    function: Callable[[da.Array], da.Array], lay_out: Callable[[Rows], da.Array], rows: Rows
) -> da.Array:
    return function(lay_out(rows))


def _graph(source: Source, rows: Rows, name: str) -> HighLevelGraph:
    """Its last layer only gives the chunks the name that was promised."""
    array = source.lay_out(rows)
    axes = tuple(range(array.ndim))
    return da.blockwise(np.asarray, axes, array, axes, name=name, dtype=array.dtype).dask
