"""The pytest plugin of the process that has a device. See test_on_a_device.py."""

import os

import pytest
import toys

DEVICE = os.environ["SCIUQ_TEST_DEVICE"]


@pytest.fixture(autouse=True)
def device(monkeypatch):
    monkeypatch.setattr(toys, "DEVICE", DEVICE)
    if DEVICE == "cuda":
        yield DEVICE
        return
    import stand_in

    with stand_in.present():
        yield DEVICE


def pytest_collection_modifyitems(items):
    """Of the adapters' tests, it keeps the one that every family has."""
    items[:] = [
        item
        for item in items
        if item.path.parent.name == "device" or "check_family" in item.function.__code__.co_names
    ]
