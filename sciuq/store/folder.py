"""The files of a store, on a disk or behind an fsspec URL. A key is a path within it."""

import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

T = TypeVar("T")
Location: TypeAlias = str | os.PathLike[str]

PARTIAL = ".partial"
"""Ends the name of a file that is being written, here and in Zarr."""
_REQUESTS = 16  # at a time


@dataclass(frozen=True)
class Folder(ABC):
    address: str

    @staticmethod
    def at(path: Location, storage_options: Mapping[str, Any] | None = None) -> "Folder":
        address, options = os.fspath(path), dict(storage_options or {})
        if "://" in address:
            system, within = fsspec.url_to_fs(address, **options)
            if not isinstance(system, LocalFileSystem):
                return Remote(address.rstrip("/"), options)
            address = within
        return Local(str(Path(address).expanduser().resolve()))

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, key: str) -> Self:
        return replace(self, address=f"{self.address}/{key}")

    @abstractmethod
    def zarr(self, read_only: bool) -> Store: ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """What lies directly in it. If it is a file, that is itself."""

    @abstractmethod
    def files(self) -> list[str]:
        """All of its files."""

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def write(self, key: str, data: bytes) -> None:
        """All at once, or not at all."""

    @abstractmethod
    def stamp(self, key: str) -> object:
        """What changes when the file is written again."""

    @abstractmethod
    def take(self, source: Self, key: str) -> None:
        """Puts another folder's file in place, all at once. The original may remain."""

    @abstractmethod
    def remove(self) -> None:
        """Deletes it, be it a folder or a file, if it is there."""

    @abstractmethod
    def tidy(self, deep: bool) -> None:
        """Deletes the half-written files that a killed writer or worker left."""

    def each(self, job: Callable[[str], T], keys: Iterable[str]) -> list[T]:
        return [job(key) for key in keys]


@dataclass(frozen=True)
class Local(Folder):
    def zarr(self, read_only: bool) -> Store:
        return LocalStore(self.address, read_only=read_only)

    def exists(self) -> bool:
        return Path(self.address).exists()

    def names(self) -> list[str]:
        path = Path(self.address)
        return [x.name for x in path.iterdir()] if path.is_dir() else [path.name] * path.exists()

    def files(self) -> list[str]:
        files = (path for path in Path(self.address).rglob("*") if path.is_file())
        return [path.relative_to(self.address).as_posix() for path in files]

    def read(self, key: str) -> bytes | None:
        path = Path(self.address, key)
        return path.read_bytes() if path.is_file() else None

    def write(self, key: str, data: bytes) -> None:
        partial = self._room_for(key).with_name(uuid.uuid4().hex + PARTIAL)
        try:
            partial.write_bytes(data)
            partial.replace(Path(self.address, key))
        finally:
            partial.unlink(missing_ok=True)

    def stamp(self, key: str) -> object:
        return Path(self.address, key).stat().st_mtime_ns

    def take(self, source: Self, key: str) -> None:
        Path(source.address, key).replace(self._room_for(key))

    def remove(self) -> None:
        path = Path(self.address)
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def tidy(self, deep: bool) -> None:
        for path in Path(self.address).glob("**/" * deep + f"*{PARTIAL}"):
            path.unlink(missing_ok=True)

    def _room_for(self, key: str) -> Path:
        path = Path(self.address, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


@dataclass(frozen=True)
class Remote(Folder):
    """It uses only those of fsspec's methods that do not read a name as a pattern."""

    options: dict[str, Any]

    def zarr(self, read_only: bool) -> Store:
        return FsspecStore.from_url(self.address, self.options, read_only)

    def exists(self) -> bool:
        system, path = self._locate()
        return bool(system.exists(path))

    def names(self) -> list[str]:
        system, path = self._locate()
        try:
            return [x.rstrip("/").rpartition("/")[2] for x in system.ls(path, detail=False)]
        except FileNotFoundError:
            return []

    def files(self) -> list[str]:
        system, path = self._locate()
        return [x.removeprefix(path).lstrip("/") for x in system.find(path)]

    def read(self, key: str) -> bytes | None:
        system, path = self._locate(key)
        try:
            return bytes(system.cat_file(path))
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes) -> None:
        system, path = self._locate(key)
        system.pipe_file(path, data)

    def create(self, key: str, data: bytes) -> None:
        """`write`, but the server refuses it, with FileExistsError, if the file is there."""
        system, path = self._locate(key)
        system.pipe_file(path, data, mode="create")

    def stamp(self, key: str) -> object:
        system, path = self._locate(key)
        return system.ukey(path)

    def take(self, source: Self, key: str) -> None:
        system, path = self._locate(key)
        system.cp_file(source._locate(key)[1], path)

    def remove(self) -> None:
        system, path = self._locate()
        self.each(system.rm_file, system.find(path))

    def tidy(self, deep: bool) -> None:
        """An object appears whole or not at all, so there are none."""

    def each(self, job: Callable[[str], T], keys: Iterable[str]) -> list[T]:
        with ThreadPoolExecutor(_REQUESTS) as pool:
            return list(pool.map(job, keys))

    def _locate(self, key: str = "") -> tuple[Any, str]:
        system, path = fsspec.url_to_fs(f"{self.address}/{key}".rstrip("/"), **self.options)
        system.invalidate_cache()  # Other processes write here too.
        return system, path
