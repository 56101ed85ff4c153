"""Sends each parcel to each worker of a cluster once, as a plugin, which also reaches later workers."""

import hashlib
import threading
import weakref
from typing import Any, NamedTuple

from distributed import Client, Scheduler, SchedulerPlugin, WorkerPlugin, get_worker

from sciuq.streaming.broadcast import Broadcast, SerializedBroadcast


class BroadcastRef(NamedTuple):
    """Stands for a parcel in a graph."""

    name: str

    def open(self) -> Any:
        plugin: Any = get_worker().plugins[self.name]
        return plugin.sealed.open()


class _Held(WorkerPlugin):
    def __init__(self, sealed: SerializedBroadcast) -> None:
        self.sealed = sealed


class _Cleaner(SchedulerPlugin):
    """Drops a client's parcels when it leaves, however it does."""

    name, idempotent = "sciuq-cleaner", True

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for name in [name for name in scheduler.worker_plugins if name.startswith(_prefix(client))]:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)


class _Courier:
    """Knows what one client has sent. Parcels are named by their bytes, so none is ever stale."""

    def __init__(self) -> None:
        self._names = weakref.WeakKeyDictionary[Broadcast, str]()
        self._sent: set[str] = set()

    def send(self, client: Client, parcel: Broadcast) -> BroadcastRef:
        if parcel not in self._names:
            parts = [self.send(client, part) for part in parcel.parts]
            digest = hashlib.sha256(data := parcel.packed())
            digest.update(repr((parts, parcel.unpack)).encode())
            name = _prefix(client.id) + digest.hexdigest()[:32]
            if name not in self._sent:
                client.register_plugin(
                    _Held(SerializedBroadcast(data, parts, parcel.unpack)), name=name
                )
                self._sent.add(name)
            self._names[parcel] = name
        return BroadcastRef(self._names[parcel])

    def drop_unused(self, client: Client) -> None:
        for name in self._sent - set(self._names.values()):
            client.unregister_worker_plugin(name)
            self._sent.remove(name)


_couriers = weakref.WeakKeyDictionary[Client, _Courier]()
_sending = threading.Lock()


def deliver(client: Client, parcel: Broadcast) -> BroadcastRef:
    """Sends a parcel if need be, and has the workers drop those that nothing here refers to."""
    with _sending:
        if client not in _couriers:
            client.register_plugin(_Cleaner())
            _couriers[client] = _Courier()
        receipt = _couriers[client].send(client, parcel)
        _couriers[client].drop_unused(client)
    return receipt


def _prefix(client: str) -> str:
    return f"sciuq-{client}-"
