"""Sends each broadcast object to each worker of a cluster once.

It goes as a worker plugin, which also reaches the workers that join later.
"""

import hashlib
import threading
import weakref
from typing import Any, NamedTuple

from distributed import Client, Scheduler, SchedulerPlugin, WorkerPlugin, get_worker

from sciuq.streaming.broadcast import Broadcast, SerializedBroadcast

_DIGEST_LENGTH = 32
"""How many hexadecimal digits of its SHA-256 name a broadcast object."""


class BroadcastRef(NamedTuple):
    """Stands for a broadcast object in a graph."""

    name: str

    def open(self) -> Any:
        plugin: Any = get_worker().plugins[self.name]
        return plugin.serialized.open()


class _BroadcastPlugin(WorkerPlugin):
    """Keeps one broadcast object on a worker."""

    def __init__(self, serialized: SerializedBroadcast) -> None:
        self.serialized = serialized


class _CleanupPlugin(SchedulerPlugin):
    """Drops a client's broadcast objects when it leaves, however it does."""

    name = "sciuq-cleaner"
    idempotent = True

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        names = [name for name in scheduler.worker_plugins if name.startswith(_prefix(client))]
        for name in names:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)


class _Sender:
    """Knows what one client has sent. Objects are named by their bytes, so none is ever stale."""

    def __init__(self) -> None:
        self._names = weakref.WeakKeyDictionary[Broadcast, str]()
        self._sent: set[str] = set()

    def send(self, client: Client, broadcast: Broadcast) -> BroadcastRef:
        """Sends it, and its parts, unless the workers have the same bytes already."""
        if broadcast not in self._names:
            parts = [self.send(client, part) for part in broadcast.parts]
            data = broadcast.packed()
            digest = hashlib.sha256(data)
            digest.update(repr((parts, broadcast.unpack)).encode())
            name = _prefix(client.id) + digest.hexdigest()[:_DIGEST_LENGTH]
            if name not in self._sent:
                plugin = _BroadcastPlugin(SerializedBroadcast(data, parts, broadcast.unpack))
                client.register_plugin(plugin, name=name)
                self._sent.add(name)
            self._names[broadcast] = name
        return BroadcastRef(self._names[broadcast])

    def drop_unused(self, client: Client) -> None:
        for name in self._sent - set(self._names.values()):
            client.unregister_worker_plugin(name)
            self._sent.remove(name)


_senders = weakref.WeakKeyDictionary[Client, _Sender]()
_sending = threading.Lock()


def deliver(client: Client, broadcast: Broadcast) -> BroadcastRef:
    """Sends it if need be, and has the workers drop those that nothing here refers to."""
    with _sending:
        if client not in _senders:
            client.register_plugin(_CleanupPlugin())
            _senders[client] = _Sender()
        reference = _senders[client].send(client, broadcast)
        _senders[client].drop_unused(client)
    return reference


def _prefix(client: str) -> str:
    """What the names of a client's plugins begin with."""
    return f"sciuq-{client}-"
