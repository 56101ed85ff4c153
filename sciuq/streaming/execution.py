"""Computes arrays wave by wave, on the active scheduler, and hands over each block of cases."""

import ctypes
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias

import dask
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from sciuq.streaming.batches import Index, Output, Plan, Step, TaskBatch, Unit, units_of
from sciuq.streaming.console import progress

_LONG_WAVE = 0.25  # seconds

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
    steps: Counter[Unit] = Counter()
    with progress(label, len(units) * len(plan.leads)) as advance:

        def report(step: Step, values: list[Any]) -> None:
            results[step.unit].update(zip(step.chunks, values, strict=True))
            steps[step.unit] += 1
            if steps[step.unit] == len(plan.leads):
                finished(step.unit, results.pop(step.unit))
            advance()

        if client := active_client():
            from sciuq.streaming.cluster import run_on

            run_on(client, plan, report)
        else:
            # Twice the work, as no wave starts before the last has ended.
            threads = 2 * (dask.config.get("num_workers", None) or CPU_COUNT)
            _run_here(plan.waves(lambda: threads), get_scheduler(cls=dask.array.Array), report)


def gather(outputs: Sequence[Output], label: str | None = None) -> list[np.ndarray]:
    """The outputs' values."""
    arrays = [np.empty(output.array.shape, output.array.dtype) for output in outputs]
    edges = [edges_of(output.array.chunks) for output in outputs]

    def keep(unit: Unit, results: Results) -> None:
        for (place, index), values in results.items():
            arrays[place][region_of(edges[place], index)] = values

    stream(outputs, keep, label)
    return arrays


def edges_of(chunks: Sequence[Sequence[int]]) -> list[np.ndarray]:
    return [np.cumsum([0, *sizes]) for sizes in chunks]


def region_of(edges: Sequence[np.ndarray], index: Index) -> tuple[slice, ...]:
    return tuple(slice(int(at[i]), int(at[i + 1])) for at, i in zip(edges, index, strict=True))


def active_client() -> Any:
    """The Dask client that would compute an array now, or ``None``."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "register_plugin") else None


def _run_here(
    waves: Iterator[TaskBatch], get: Any, report: Callable[[Step, list[Any]], None]
) -> None:
    for wave in waves:
        pending, began = dict(wave.steps), time.monotonic()

        def ended(key: Any, values: Any, *_: Any, pending: dict[Any, Step] = pending) -> None:
            if key in pending:
                report(pending.pop(key), values)

        callbacks = [*Callback.active, (None, None, None, ended, None)]
        by_step = get(wave.graph, list(wave.steps), callbacks=callbacks)
        for key, values in zip(wave.steps, by_step, strict=True):  # Some schedulers call nothing.
            ended(key, values)
        if time.monotonic() - began > _LONG_WAVE:
            _release_memory()


def _release_memory() -> None:
    """glibc keeps what each thread has freed, and a queue counts that against the job."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
