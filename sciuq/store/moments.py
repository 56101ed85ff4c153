"""The mean and the spread of the members in a store, which are read back a chunk at a time."""

import itertools
import operator
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks

from sciuq.store.array_files import ArrayFiles
from sciuq.store.chunks import Places
from sciuq.store.names import MEMBER
from sciuq.store.snapshot import Snapshot
from sciuq.streaming import constant, edges_of, lazy, ref, region_of


def stored_moments(
    snapshot: Snapshot, members: ArrayFiles, summaries: Sequence[ArrayFiles], places: Places
) -> dict[str, xr.Variable]:
    """Lazily, in a Dask chunk for each file of the first summary. The members are read once for both.

    Args:
        places: Those of the cases. They have gaps only where a file holds one case.
    """
    sizes = dict(zip(members.dims, members.shape, strict=True))
    dims = [dim for dim in sizes if dim != MEMBER]
    along = [places.get(dim, np.arange(sizes[dim])) for dim in dims]
    file_sizes = summaries[0].file_sizes
    chunks = normalize_chunks(tuple(file_sizes[dim] for dim in dims), tuple(map(len, along)))
    edges = edges_of(chunks)
    label = f"moments-{uuid.uuid4().hex}"
    source = constant(f"members-{label}", snapshot.array(members.name))
    dtypes = {summary.name: summary.node["data_type"] for summary in summaries}

    def task(*index: int) -> tuple[Any, ...]:
        rows = zip(along, region_of(edges, index), strict=True)
        region = [range(own[part.start], own[part.stop - 1] + 1) for own, part in rows]
        return _moments, ref(source), members.dims.index(MEMBER), region, dtypes

    both = lazy(label, chunks, task, [source])

    def one(summary: ArrayFiles) -> xr.Variable:
        def part(*index: int) -> tuple[Any, ...]:
            return operator.getitem, ref(both, *index), summary.name

        values = lazy(f"{summary.name}-{label}", chunks, part, [both], dtypes[summary.name])
        return xr.Variable(dims, values).transpose(*summary.dims)

    return {summary.name: one(summary) for summary in summaries}


def _moments(
    members: Any, axis: int, region: Sequence[range], dtypes: dict[str, str]
) -> dict[str, np.ndarray]:
    results = {name: np.empty(list(map(len, region)), dtype) for name, dtype in dtypes.items()}
    chunk = [size for at, size in enumerate(members.chunks) if at != axis]
    for part in itertools.product(*map(_by_chunk, region, chunk)):
        within = [
            slice(x.start - r.start, x.stop - r.start) for x, r in zip(part, region, strict=True)
        ]
        mean, spread = _accumulated(members, axis, part)
        for name, result in results.items():
            result[tuple(within)] = mean if name.endswith("_mean") else spread
    return results


def _by_chunk(places: range, size: int) -> list[slice]:
    starts = range(places.start // size * size, places.stop, size)
    return [slice(max(start, places.start), min(start + size, places.stop)) for start in starts]


@np.errstate(invalid="ignore")  # Members that blew up have had their warning.
def _accumulated(members: Any, axis: int, part: tuple[slice, ...]) -> tuple[Any, Any]:
    """In float64, by the pairwise update of Chan, Golub and LeVeque (1979)."""
    total: Any = 0.0
    squares: Any = 0.0
    for group in _by_chunk(range(members.shape[axis]), members.chunks[axis]):
        values = members[(*part[:axis], group, *part[axis:])].astype(float)
        before, count = group.start, group.stop - group.start
        own_total = values.sum(axis)
        squares += np.square(values - np.expand_dims(own_total / count, axis)).sum(axis)
        if before:
            squares += np.square(own_total / count - total / before) * before * count / group.stop
        total += own_total
    return total / members.shape[axis], np.sqrt(squares / (members.shape[axis] - 1))
