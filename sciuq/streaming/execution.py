"""Computes arrays batch by batch, on the active scheduler, and hands over each block of cases."""

import ctypes
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import dask
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from sciuq.streaming.batches import Index, Output, Plan, Step, TaskBatch, Unit, units_of
from sciuq.streaming.console import progress

_LONG_BATCH_SECONDS = 0.25
"""After a batch that took longer, it is worth the time to hand freed memory back."""
_WORK_PER_THREAD = 2
"""In this process no batch starts before the last has ended, so each has work to spare."""

Results: TypeAlias = dict[tuple[int, Index], Any]
"""By the place of an output, and the index of its chunk."""


def stream(
    outputs: Sequence[Output],
    finished: Callable[[Unit, Results], None],
    label: str | None = None,
    units: Collection[Unit] | None = None,
) -> None:
    """Calls ``finished``, on this thread, as each unit ends.

    Args:
        label: That of the progress bar, if there is to be one.
        units: Left out, all.
    """
    units = units_of(outputs) if units is None else units
    if not outputs or not units:
        return
    plan = Plan(outputs, units)
    results: dict[Unit, Results] = defaultdict(dict)
    steps_done: Counter[Unit] = Counter()
    with progress(label, len(units) * len(plan.leads)) as advance:

        def report(step: Step, values: list[Any]) -> None:
            results[step.unit].update(zip(step.chunks, values, strict=True))
            steps_done[step.unit] += 1
            if steps_done[step.unit] == len(plan.leads):
                finished(step.unit, results.pop(step.unit))
            advance()

        client = active_client()
        if client:
            from sciuq.streaming.cluster import run_on

            run_on(client, plan, report)
        else:
            threads = dask.config.get("num_workers", None) or CPU_COUNT
            batches = plan.batches(lambda: [threads], _WORK_PER_THREAD)
            scheduler = get_scheduler(cls=dask.array.Array)
            for batch in batches:
                _run_here(batch, scheduler, report)


def edges_of(chunks: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """Along each axis, where each chunk starts, and then where the last one ends."""
    return [np.cumsum([0, *sizes]) for sizes in chunks]


def region_of(edges: Sequence[np.ndarray], index: Index) -> tuple[slice, ...]:
    """The part of the array that a chunk covers."""
    return tuple(
        slice(int(along[number]), int(along[number + 1]))
        for along, number in zip(edges, index, strict=True)
    )


def active_client() -> Any:
    """The Dask client that would compute an array now, or ``None``."""
    # With a client, the scheduler is its bound method `get`.
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "register_plugin") else None


def _run_here(batch: TaskBatch, scheduler: Any, report: Callable[[Step, list[Any]], None]) -> None:
    """Runs a batch without a cluster, and reports each step as it ends."""
    began = time.monotonic()
    pending = dict(batch.steps)

    def task_ended(key: Any, values: Any, *_: Any) -> None:
        if key in pending:
            report(pending.pop(key), values)

    # Dask's hooks, in order: start, start_state, pretask, posttask, finish.
    hooks = None, None, None, task_ended, None
    by_step = scheduler(batch.graph, list(batch.steps), callbacks=[*Callback.active, hooks])
    for key, values in zip(batch.steps, by_step, strict=True):  # Some schedulers call no hook.
        task_ended(key, values)
    if time.monotonic() - began > _LONG_BATCH_SECONDS:
        _release_memory()


def _release_memory() -> None:
    """glibc keeps what each thread has freed, and a queue counts that against the job."""
    if sys.platform == "linux":
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        if trim:
            trim(0)
