"""Keeps a second writer out of a store: by a lock that dies with the process, or by a lease."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from sciuq.store.folder import Folder, Remote

_LEASE_SECONDS = 60.0


class Busy(OSError):
    """Another writer has the store."""


@contextmanager
def locked(store: Folder, within: Folder) -> Iterator[Callable[[], None]]:
    """Holds a store's lock, which lies in ``within``. It gives a check that it is still held."""
    if isinstance(within, Remote):
        with _Lease(store, within / "lease").held() as check:
            yield check
        return
    try:
        held = FileLock(str(within / "lock"), blocking=False).acquire()
    except Timeout:
        raise Busy(
            f"{store} is locked by another writer, which is still running. Wait for it to end, or "
            "stop it, or choose another path."
        ) from None
    with held:
        yield lambda: None


class _Lease:
    """Leases are numbered, and the highest counts. So of two writers, one alone can take the next."""

    def __init__(self, store: Folder, folder: Remote) -> None:
        self._store, self._folder, self._lock = store, folder, threading.Lock()
        self._number, self._expires = 0, 0.0

    @contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        self._take()
        ended = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(ended,), daemon=True)
        keeper.start()
        try:
            yield self._check
        finally:
            ended.set()
            keeper.join()
            with suppress(OSError):  # If it cannot be given back, it will expire.
                if self._is_ours():
                    self._folder.remove()

    def _take(self) -> None:
        latest = self._latest()
        terms = json.loads(self._folder.read(str(latest)) or "{}")
        if (left := terms.get("expires", 0) - time.time()) > 0:
            raise Busy(
                f"{self._store} is locked by another writer, {terms['writer']}. Wait for it to end. "
                f"If it was killed, its lease expires in {left:.0f} s; write again then."
            )
        self._number = latest + 1
        try:
            self._sign(self._folder.create)
        except FileExistsError:
            raise Busy(
                f"{self._store} is locked by another writer, which began just now. Wait for it to end."
            ) from None

    def _keep(self, ended: threading.Event) -> None:
        while not ended.wait(_LEASE_SECONDS / 4):
            with suppress(OSError):  # `_check` tries again, and reports it.
                self._renew()

    def _check(self) -> None:
        if self._expires - time.time() < _LEASE_SECONDS / 2:
            self._renew()

    def _renew(self) -> None:
        with self._lock:
            if not self._is_ours():
                raise Busy(
                    f"The lease on {self._store} expired, and another writer took it. Wait for that "
                    "one to end, then write again."
                )
            self._sign(self._folder.write)

    def _sign(self, put: Callable[[str, bytes], None]) -> None:
        expires, writer = time.time() + _LEASE_SECONDS, self._writer()
        put(str(self._number), json.dumps({"writer": writer, "expires": expires}).encode())
        self._expires = expires

    def _is_ours(self) -> bool:
        terms = json.loads(self._folder.read(str(self._number)) or "{}")
        return self._latest() == self._number and terms.get("writer") == self._writer()

    def _latest(self) -> int:
        return max((int(name) for name in self._folder.names() if name.isdigit()), default=0)

    @staticmethod
    def _writer() -> str:
        return f"process {os.getpid()} on {socket.gethostname()}"
