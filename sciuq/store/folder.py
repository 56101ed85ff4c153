"""The files of a store, on a disk or behind an fsspec URL. A key is a path within it."""

import os
import re
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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
_REQUESTS = 16
"""How many are made of an object store at a time."""
_PARTIAL_NAME = re.compile(r"(zarr\.)?[0-9a-f]{32}\.partial")


def is_partial(name: str) -> bool:
    """Whether it is the name that sciuq, or Zarr, gives a file while it writes it."""
    return bool(_PARTIAL_NAME.fullmatch(name))


@contextmanager
def appearing_whole(path: Path) -> Iterator[Path]:
    """Gives a path to write to. If all goes well, that file then takes the place of ``path``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(uuid.uuid4().hex + PARTIAL)
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


@dataclass(frozen=True)
class Folder(ABC):
    """A place for files, which need not exist yet. ``folder / key`` is one within it."""

    address: str

    @staticmethod
    def at(path: Location, storage_options: Mapping[str, Any] | None = None) -> "Folder":
        """The folder at a path or a URL. A ``file://`` URL counts as a path."""
        address = os.fspath(path)
        options = dict(storage_options or {})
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
    def read(self, key: str) -> bytes | None:
        """A file's bytes, or ``None`` if there is no such file."""

    @abstractmethod
    def write(self, key: str, data: bytes | memoryview) -> None:
        """All at once, or not at all."""

    @abstractmethod
    def stamp(self, key: str) -> object:
        """What changes when the file is written again."""

    @abstractmethod
    def move_from(self, source: Self, key: str) -> None:
        """Puts another folder's file in place, all at once. The original may remain."""

    @abstractmethod
    def remove(self) -> None:
        """Deletes it, be it a folder or a file, if it is there."""

    @abstractmethod
    def remove_partial_files(self, deep: bool) -> None:
        """Deletes the half-written files that a killed writer or worker left.

        Args:
            deep: This is an array's folder, which holds nothing of a user's at any depth.
        """

    def map(self, job: Callable[[str], T], keys: Iterable[str]) -> list[T]:
        """Does a job for each key, several at a time where that is quicker."""
        return [job(key) for key in keys]


@dataclass(frozen=True)
class Local(Folder):
    """On a disk, where a file is written under another name and then renamed."""

    def zarr(self, read_only: bool) -> Store:
        return LocalStore(self.address, read_only=read_only)

    def exists(self) -> bool:
        return Path(self.address).exists()

    def names(self) -> list[str]:
        path = Path(self.address)
        if path.is_dir():
            return [entry.name for entry in path.iterdir()]
        return [path.name] if path.exists() else []

    def files(self) -> list[str]:
        files = (path for path in Path(self.address).rglob("*") if path.is_file())
        return [path.relative_to(self.address).as_posix() for path in files]

    def read(self, key: str) -> bytes | None:
        path = Path(self.address, key)
        return path.read_bytes() if path.is_file() else None

    def write(self, key: str, data: bytes | memoryview) -> None:
        with appearing_whole(Path(self.address, key)) as partial:
            partial.write_bytes(data)

    def stamp(self, key: str) -> object:
        return Path(self.address, key).stat().st_mtime_ns

    def move_from(self, source: Self, key: str) -> None:
        Path(source.address, key).replace(self._room_for(key))

    def remove(self) -> None:
        path = Path(self.address)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def remove_partial_files(self, deep: bool) -> None:
        pattern = f"**/*{PARTIAL}" if deep else f"*{PARTIAL}"
        for path in Path(self.address).glob(pattern):
            if deep or is_partial(path.name):
                path.unlink(missing_ok=True)

    def _room_for(self, key: str) -> Path:
        """A file's path, once the folders above it are made."""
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
            entries = system.ls(path, detail=False)
        except FileNotFoundError:
            return []
        return [entry.rstrip("/").rpartition("/")[2] for entry in entries]

    def files(self) -> list[str]:
        system, path = self._locate()
        return [file.removeprefix(path).lstrip("/") for file in system.find(path)]

    def read(self, key: str) -> bytes | None:
        system, path = self._locate(key)
        try:
            return bytes(system.cat_file(path))
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes | memoryview) -> None:
        system, path = self._locate(key)
        system.pipe_file(path, bytes(data))

    def create(self, key: str, data: bytes) -> None:
        """`write`, but the server refuses it, with FileExistsError, if the file is there."""
        system, path = self._locate(key)
        system.pipe_file(path, data, mode="create")

    def stamp(self, key: str) -> object:
        system, path = self._locate(key)
        return system.ukey(path)

    def move_from(self, source: Self, key: str) -> None:
        system, path = self._locate(key)
        _, original = source._locate(key)
        system.cp_file(original, path)

    def remove(self) -> None:
        system, path = self._locate()
        self.map(system.rm_file, system.find(path))

    def remove_partial_files(self, deep: bool) -> None:
        """An object appears whole or not at all, so there are none."""

    def map(self, job: Callable[[str], T], keys: Iterable[str]) -> list[T]:
        with ThreadPoolExecutor(_REQUESTS) as pool:
            return list(pool.map(job, keys))

    def _locate(self, key: str = "") -> tuple[Any, str]:
        """The fsspec file system, and a key's path in it."""
        system, path = fsspec.url_to_fs(f"{self.address}/{key}".rstrip("/"), **self.options)
        system.invalidate_cache()  # Other processes write here too.
        return system, path
