import operator
import pickle

import dask.array as da
import numpy as np

from sciuq.streaming import Origin, constant, is_expensive, lazy, ref
from sciuq.streaming.tasks import TaskFinder


def numbered(count, made, origin=None):
    """An array whose chunks hold their own numbers. It notes each task that is made."""

    def make(number):
        made.append(number)
        return np.full, 1, number

    return lazy("numbered", ((1,) * count,), make, dtype=int, origin=origin)


def test_only_the_tasks_that_are_asked_for_are_made():
    made = []
    doubled = 2 * numbered(1000, made)
    assert made == []
    tasks = TaskFinder([doubled]).tasks([(doubled.name, 7)], known=())
    assert tasks.keys() == {(doubled.name, 7), ("numbered", 7)}
    assert made == [7]


def test_known_tasks_are_not_found_again():
    doubled = 2 * numbered(3, [])
    tasks = TaskFinder([doubled]).tasks([(doubled.name, 1)], known={("numbered", 1)})
    assert tasks.keys() == {(doubled.name, 1)}


def test_a_task_may_read_a_constant_and_its_own_array():
    factor = constant("factor", 3)

    def make(number):
        previous = ref(powers, number - 1) if number else np.ones(1, int)
        return operator.mul, previous, ref(factor)

    powers = lazy("powers", ((1,) * 4,), make, after=[factor], dtype=int)
    assert powers[-1].compute() == 81
    assert pickle.loads(pickle.dumps(powers)).compute().tolist() == [3, 9, 27, 81]


def test_what_derives_from_a_rollout_is_expensive():
    rollout = numbered(4, [], Origin("token", axes=1, chains=1))
    pairs = (rollout + 1).rechunk(2)
    assert is_expensive(pairs)
    assert not is_expensive(numbered(4, []) + da.ones(4))
    blocks = TaskFinder([pairs]).expensive_blocks([(pairs.name, 1)])
    assert blocks == {("token", (2,)), ("token", (3,))}
