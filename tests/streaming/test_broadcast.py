import pickle
from types import SimpleNamespace
from unittest.mock import Mock

from sciuq.streaming import Broadcast, BroadcastCache
from sciuq.streaming.delivery import deliver


def sent(value):
    return pickle.loads(pickle.dumps(value))


def test_a_part_is_packed_apart_and_shared_on_arrival():
    weights = list(range(1000))
    part = Broadcast(weights)
    wholes = [Broadcast({"weights": weights, "seed": seed}, parts=[part]) for seed in (0, 1)]
    assert wholes[0].open()["weights"] is weights
    assert len(wholes[0].packed()) < len(part.packed()) / 10
    first, second = (whole.open() for whole in sent(wholes))
    assert first == {"weights": weights, "seed": 0}
    assert first["weights"] is second["weights"]


def test_it_is_unpacked_once_and_only_when_opened():
    unpack = Mock(return_value=None)
    arrived = Broadcast("model", pack=str.encode, unpack=unpack)
    kind, arguments = arrived.__reduce__()  # A mock cannot be pickled.
    serialized = kind(*arguments)
    unpack.assert_not_called()
    assert serialized.open() is None
    assert serialized.open() is None
    unpack.assert_called_once_with(b"model")


def test_the_cache_goes_by_identity_and_is_sent_empty():
    cache = BroadcastCache()
    value = SimpleNamespace()
    assert cache.get(value) is cache.get(value)
    assert cache.get(value) is not cache.get(SimpleNamespace())
    assert pickle.dumps(cache) == pickle.dumps(BroadcastCache())


def test_the_same_bytes_are_delivered_once_and_dropped_when_unused():
    client = Mock(id="client")
    first = Broadcast([1])
    reference = deliver(client, first)
    assert deliver(client, Broadcast([1])) == reference
    names = [call.kwargs.get("name") for call in client.register_plugin.call_args_list]
    assert names.count(reference.name) == 1
    client.unregister_worker_plugin.assert_not_called()

    del first
    assert deliver(client, Broadcast([2])) != reference
    client.unregister_worker_plugin.assert_called_once_with(reference.name)
