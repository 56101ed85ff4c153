import dask.array as da
import numpy as np
import pytest
from dask.core import get_deps

from sciuq.store import Checkpoint, gather
from sciuq.streaming import Origin, Output, lazy, stream, units_of
from sciuq.streaming.batches import Plan

CASES = 4
LEADS = 5
EXPECTED = 10 * np.arange(CASES)[:, None] + np.arange(LEADS)


def rollout(ran, chains=1):
    """An expensive ``(case, lead)`` array, with one value a chunk. It notes each task that runs."""

    def run(case, lead):
        ran.append((case, lead))
        return np.full((1, 1), 10 * case + lead)

    chunks = (1,) * CASES, (1,) * LEADS
    origin = Origin("token", axes=1, chains=chains)
    return lazy("rollout", chunks, lambda *index: (run, *index), dtype=int, origin=origin)


def by_case(array, consume=None):
    return Output(array, cases=(0,), lead=1, consume=consume)


def units_by_batch(outputs, threads):
    batches = Plan(outputs, units_of(outputs)).batches(lambda: [threads])
    return [sorted({step.unit[0] for step in batch.steps.values()}) for batch in batches]


@pytest.mark.parametrize(
    ("threads", "chains", "expected"),
    [(1, 1, [[0], [1], [2], [3]]), (3, 1, [[0, 1, 2], [3]]), (3, 2, [[0, 1], [2, 3]])],
)
def test_a_batch_has_just_enough_work_for_the_threads(threads, chains, expected):
    assert units_by_batch([by_case(rollout([], chains))], threads) == expected


def test_units_that_share_a_rollout_share_a_batch():
    array = rollout([])
    assert units_by_batch([by_case(array + array[::-1])], threads=1) == [[0, 3], [1, 2]]


def test_outputs_are_gathered_from_one_run_of_each_task():
    ran = []
    array = rollout(ran)
    without_leads = Output(array.sum(axis=1), cases=(0,), lead=None)
    without_cases = Output(da.arange(LEADS, chunks=1), cases=(None,), lead=0)
    mirrored, totals, leads = gather(
        [by_case(array[::-1]), without_leads, without_cases], Checkpoint()
    )
    np.testing.assert_array_equal(mirrored, EXPECTED[::-1])
    np.testing.assert_array_equal(totals, EXPECTED.sum(axis=1))
    np.testing.assert_array_equal(leads, np.arange(LEADS))
    assert sorted(ran) == list(np.ndindex(CASES, LEADS))


def test_a_lead_waits_until_the_one_two_before_it_is_consumed():
    (batch,) = Plan([by_case(rollout([]))], [(0,)]).batches(lambda: [1])
    dependencies, _ = get_deps(batch.graph)
    steps = list(batch.steps)
    assert not dependencies["rollout", 0, 0]
    assert not dependencies["rollout", 0, 1]
    for lead in range(2, LEADS):
        (gate,) = dependencies["rollout", 0, lead]
        assert dependencies[gate] == {steps[lead - 2]}


def test_only_the_units_asked_for_run_and_only_what_is_consumed_comes_back():
    ran = []
    finished = {}
    output = by_case(rollout(ran), consume=lambda values, index: -values.item())
    stream([output], finished.__setitem__, units=[(2,)])
    assert finished == {(2,): {(0, (2, lead)): -20 - lead for lead in range(LEADS)}}
    assert {case for case, _ in ran} == {2}
