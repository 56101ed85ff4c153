"""Runs waves on a Dask cluster. The next is submitted early, so that no worker waits for it."""

import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

from dask.task_spec import DataNode
from distributed import Client, as_completed

from sciuq.streaming.batches import Plan, Step, TaskBatch
from sciuq.streaming.broadcast import Broadcast
from sciuq.streaming.delivery import deliver

_WAVES = 2  # that are under way at once


def run_on(client: Client, plan: Plan, report: Callable[[Step, list[Any]], None]) -> None:
    # Asked anew for each wave, as a queue grants workers when it will.
    waves = enumerate(plan.waves(lambda: sum(client.nthreads().values())))
    ended, running = as_completed(loop=client.loop), dict[Any, tuple[int, Step]]()
    left: Counter[int] = Counter()
    try:
        while True:
            while len(left := +left) < _WAVES and (numbered := next(waves, None)):
                number, wave = numbered
                futures = _submit(client, wave, priority=-number)
                for future, step in zip(futures, wave.steps.values(), strict=True):
                    running[future] = number, step
                    ended.add(future)
                left[number] = len(futures)
            if not running:
                return
            future = next(ended)
            values = future.result()
            number, step = running.pop(future)
            future.release()
            left[number] -= 1
            report(step, values)
    finally:
        if running and client.status == "running":
            client.cancel(list(running))


def _submit(client: Client, wave: TaskBatch, priority: int) -> list[Any]:
    """Two waves may read the same input and wait for different gates, so each has its own keys."""
    suffix = uuid.uuid4().hex
    keys = {key: _renamed(key, suffix) for key in wave.graph}
    graph = {}
    for key, task in wave.graph.items():
        if isinstance(task, DataNode) and isinstance(task.value, Broadcast):
            task = DataNode(key, deliver(client, task.value))
        graph[keys[key]] = task.substitute(keys, keys[key])
    return list(client.get(graph, [keys[key] for key in wave.steps], sync=False, priority=priority))


def _renamed(key: Any, suffix: str) -> Any:
    if isinstance(key, tuple):
        return f"{key[0]}-{suffix}", *key[1:]
    # The scheduler knows the barrier of a peer-to-peer rechunk by its name.
    return key if str(key).startswith("shuffle-barrier") else f"{key}-{suffix}"
