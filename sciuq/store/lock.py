"""Keeps a second writer out of a store: by a lock that dies with the process, or by a lease."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sciuq.store.folder import Folder, Remote

_LEASE_SECONDS = 60.0
"""How long a lease lasts unless it is renewed."""
_RENEWALS = 4
"""How many times it is renewed within that time."""
FOLDER_LOCK = ".sciuq-lock"
"""The file that `exclusive` holds in a folder of a user's."""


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
        raise _busy(store) from None
    with held:
        yield lambda: None


@contextmanager
def exclusive(path: Path, file: Path, wait: bool = False) -> Iterator[None]:
    """Keeps other writers from ``path``, by a lock on ``file``, which is deleted afterwards.

    A writer that waited may find that it has locked a deleted file. It then begins again.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with file.open("ab") as opened:
            try:
                held = FileLock(file, blocking=wait).acquire()
            except Timeout:
                raise _busy(path) from None
            with held:
                if not _is_at(file, opened.fileno()):
                    continue
                try:
                    yield
                finally:
                    with suppress(OSError):  # Windows deletes no open file.
                        file.unlink()
                return


def _is_at(file: Path, descriptor: int) -> bool:
    """Whether the path still leads to this open file."""
    try:
        return os.path.samestat(file.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def _busy(path: Path | Folder) -> Busy:
    return Busy(
        f"{path} is locked by another writer, which is still running. Wait for it to end, or "
        "stop it, or choose another path."
    )


class _Lease:
    """Leases are numbered, and the highest counts. So of two writers, one alone can take the next."""

    def __init__(self, store: Folder, folder: Remote) -> None:
        self._store = store
        self._folder = folder
        self._lock = threading.Lock()
        self._number = 0
        self._expires = 0.0

    @contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        self._take()
        ended = threading.Event()
        renewer = threading.Thread(target=self._keep_renewing, args=(ended,), daemon=True)
        renewer.start()
        try:
            yield self._check
        finally:
            ended.set()
            renewer.join()
            with suppress(OSError):  # If it cannot be given back, it will expire.
                if self._is_ours():
                    self._folder.remove()

    def _take(self) -> None:
        latest = self._latest()
        terms = self._terms(latest)
        left = terms.get("expires", 0) - time.time()
        if left > 0:
            raise Busy(
                f"{self._store} is locked by another writer, {terms['writer']}. Wait for it to end. "
                f"If it was killed, its lease expires in {left:.0f} s; write again then."
            )
        self._number = latest + 1
        try:
            self._write_terms(self._folder.create)
        except FileExistsError:
            raise Busy(
                f"{self._store} is locked by another writer, which began just now. Wait for it to end."
            ) from None

    def _keep_renewing(self, ended: threading.Event) -> None:
        while not ended.wait(_LEASE_SECONDS / _RENEWALS):
            with suppress(OSError):  # `_check` tries again, and reports it.
                self._renew()

    def _check(self) -> None:
        """Renews a lease that is half spent, as the thread that should have done so has failed."""
        if self._expires - time.time() < _LEASE_SECONDS / 2:
            self._renew()

    def _renew(self) -> None:
        with self._lock:
            if not self._is_ours():
                raise Busy(
                    f"The lease on {self._store} expired, and another writer took it. Wait for that "
                    "one to end, then write again."
                )
            self._write_terms(self._folder.write)

    def _write_terms(self, put: Callable[[str, bytes], None]) -> None:
        expires = time.time() + _LEASE_SECONDS
        terms = {"writer": self._writer(), "expires": expires}
        put(str(self._number), json.dumps(terms).encode())
        self._expires = expires

    def _is_ours(self) -> bool:
        terms = self._terms(self._number)
        return self._latest() == self._number and terms.get("writer") == self._writer()

    def _terms(self, number: int) -> dict[str, Any]:
        """Who holds a lease, and when it expires. Empty if there is no such lease."""
        return dict(json.loads(self._folder.read(str(number)) or "{}"))

    def _latest(self) -> int:
        return max((int(name) for name in self._folder.names() if name.isdigit()), default=0)

    @staticmethod
    def _writer() -> str:
        return f"process {os.getpid()} on {socket.gethostname()}"
