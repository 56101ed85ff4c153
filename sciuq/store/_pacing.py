"""Computes a forecast's chunks lead by lead.

Left alone, Dask follows a rollout to its last step before it writes the first, and so holds every
lead in memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import finalize
from dask.base import get_scheduler
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from sciuq.store._names import LEAD

_AHEAD = 2  # leads that may be under way at once, so that the model runs while a chunk is written


def compute_by_lead(variables: Sequence[xr.Variable]) -> list[np.ndarray]:
    """Computes lazy variables together. Work on a lead waits for the earlier leads of its starts."""
    arrays = [variable.data for variable in variables]
    if not arrays:
        return []
    keys = [list(flatten(array.__dask_keys__())) for array in arrays]
    merged = HighLevelGraph.merge(*(array.dask for array in arrays))
    graph = dict(da.Array.__dask_optimize__(merged, keys))

    units: dict[tuple[Any, int], list[Any]] = defaultdict(list)
    for variable, of_variable in zip(variables, keys, strict=True):
        for key in of_variable if LEAD in variable.dims else ():
            index = dict(zip(variable.dims, key[1:], strict=True))
            units[(index.get("sample", 0), index.get("time", 0)), index[LEAD]].append(key)

    # A task belongs to the first unit that needs it, and waits for an earlier one: so no cycle.
    name, seen = f"written-{tokenize([array.name for array in arrays])}", set()
    for (starts, lead), unit in sorted(units.items()):
        gate = (name, *starts, lead)
        earlier = units.get((starts, lead - _AHEAD))
        if earlier:
            graph[gate] = Task(gate, _first, None, *map(TaskRef, earlier))
        pending = list(unit)
        while pending:
            if (key := pending.pop()) not in seen:
                seen.add(key)
                pending += graph[key].dependencies
                if earlier and isinstance(graph[key], Task):
                    graph[key] = Task(key, _first, graph[key], TaskRef(gate))

    blocks = get_scheduler(collections=arrays)(graph, [array.__dask_keys__() for array in arrays])
    return [finalize(nested) for nested in blocks]


def _first(value: Any, *_: Any) -> Any:
    return value
