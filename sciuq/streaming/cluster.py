"""Runs task batches on a Dask cluster. The next is submitted early, so that no worker waits for it."""

import itertools
import uuid
from collections.abc import Callable
from typing import Any

from dask.task_spec import DataNode
from distributed import Client, as_completed

from sciuq.streaming.batches import Plan, Step, TaskBatch
from sciuq.streaming.broadcast import Broadcast
from sciuq.streaming.delivery import deliver
from sciuq.upstream import is_shuffle_barrier

_BATCHES_AT_ONCE = 2


def run_on(client: Client, plan: Plan, report: Callable[[Step, list[Any]], None]) -> None:
    """Calls ``report``, on this thread, with each step and its results as it ends."""
    # The threads are counted anew for each batch, as a queue grants workers when it will.
    batches = enumerate(plan.batches(lambda: list(client.nthreads().values())))
    ended = as_completed(loop=client.loop)
    running: dict[Any, tuple[int, Step]] = {}  # by future: the number of its batch, and its step
    steps_left: dict[int, int] = {}  # by the number of each batch that is under way

    def submit_more() -> None:
        room = _BATCHES_AT_ONCE - len(steps_left)
        for number, batch in itertools.islice(batches, room):
            futures = _submit(client, batch, priority=-number)
            for future, step in zip(futures, batch.steps.values(), strict=True):
                running[future] = number, step
                ended.add(future)
            steps_left[number] = len(futures)

    try:
        submit_more()
        while running:
            future = next(ended)
            values = future.result()
            number, step = running.pop(future)
            future.release()
            steps_left[number] -= 1
            if steps_left[number] == 0:
                del steps_left[number]
            report(step, values)
            submit_more()
    finally:
        if running and client.status == "running":
            client.cancel(list(running))


def _submit(client: Client, batch: TaskBatch, priority: int) -> list[Any]:
    """A future for each step.

    Two batches may read the same input and wait for different gates, so each has its own keys.
    """
    suffix = uuid.uuid4().hex
    new_keys = {key: _renamed(key, suffix) for key in batch.graph}
    graph = {}
    for key, task in batch.graph.items():
        if isinstance(task, DataNode) and isinstance(task.value, Broadcast):
            task = DataNode(key, deliver(client, task.value))
        graph[new_keys[key]] = task.substitute(new_keys, new_keys[key])
    wanted = [new_keys[key] for key in batch.steps]
    return list(client.get(graph, wanted, sync=False, priority=priority))


def _renamed(key: Any, suffix: str) -> Any:
    if isinstance(key, tuple):
        name, *index = key
        return f"{name}-{suffix}", *index
    return key if is_shuffle_barrier(key) else f"{key}-{suffix}"
