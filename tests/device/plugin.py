"""The pytest plugin of the process that has a device. See test_on_a_device.py."""

import os

import pytest
import toys

from sciuq.noise import philox
from sciuq.stats import mlp

DEVICE = os.environ["SCIUQ_TEST_DEVICE"]


@pytest.fixture(autouse=True)
def device(monkeypatch, request):
    monkeypatch.setattr(toys, "DEVICE", DEVICE)
    if DEVICE == "cuda":
        yield DEVICE
        return
    import stand_in

    if (
        request.node.name != "test_draws_are_those_of_the_cpu"
    ):  # Its 250 operations a draw are slow.
        monkeypatch.setattr(philox, "_blocks", stand_in.as_one_kernel(philox._blocks))
    monkeypatch.setattr(mlp, "_trained", stand_in.absent()(mlp._trained))  # It is the host's work.
    with stand_in.present():
        yield DEVICE


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    try:
        return (yield)
    except toys.SameOnTheDevice:
        return True


def pytest_collection_modifyitems(items):
    """Of the adapters' tests, it keeps the one that every family has."""
    items[:] = [
        item
        for item in items
        if item.path.parent.name == "device" or "check_family" in item.function.__code__.co_names
    ]
