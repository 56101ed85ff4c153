"""The files that hold a variable, and their stamps: what changes when a file is written again."""

import hashlib
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore, MemoryStore, ZipStore

from sciuq.exceptions import DataWarning, warn
from sciuq.upstream import in_zarrs_loop, object_facts

Region = Sequence[np.ndarray]
"""Positions along each axis of a variable, as its file has them."""
Stamps = Mapping[str, object]
"""By file. That of a file that does not exist is ``None``."""

_VERSION_FIELDS = (
    "size",
    "etag",
    "generation",
    "mtime",
    "created",
    "lastmodified",
    "last-modified",
)
"""What fsspec's file systems call the facts that tell one version of an object from the next."""
RESTORE = "Copy or download the store again."


def stamp(path: str | os.PathLike[str]) -> tuple[int, int, int] | None:
    """A copy can keep a file's size and time of modification, but not its time of change."""
    try:
        status = Path(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Files(ABC):
    """Those that hold one variable."""

    label: str
    """The variable and its place, for messages."""
    is_local = True
    """Whether stamps are so cheap that they can be taken again at each read."""

    @abstractmethod
    def holding(self, region: Region) -> list[str]: ...

    @abstractmethod
    def stamps(self, files: Iterable[str]) -> Stamps: ...

    @abstractmethod
    def overall_stamp(self) -> object:
        """One that changes at least when the variable is made anew."""

    @abstractmethod
    def check_present(self, stamps: Stamps) -> None:
        """Warns or raises if any of these files seems to be lost."""

    @abstractmethod
    def damage(self, region: Region, error: Exception) -> str:
        """The message for a region that could not be read."""


class OneFile(Files):
    """A netCDF, GRIB, HDF5 or NumPy file."""

    def __init__(self, path: str, name: str) -> None:
        self.label = f"{name!r} in {path}"
        self._path = path

    def holding(self, region: Region) -> list[str]:
        return [self._path]

    def stamps(self, files: Iterable[str]) -> Stamps:
        return {file: stamp(file) for file in files}

    def overall_stamp(self) -> object:
        return stamp(self._path)

    def check_present(self, stamps: Stamps) -> None:
        """To read a lost file fails by itself."""

    def damage(self, region: Region, error: Exception) -> str:
        return f"{self.label} cannot be read ({error}). If the file is damaged, download it again."


class ChunkFiles(Files):
    """The chunks, or the shards, of a Zarr array."""

    STORES = (LocalStore, FsspecStore, MemoryStore, ZipStore)
    """The kinds of store whose stamps are known."""

    def __init__(self, array: "zarr.Array[Any]") -> None:
        self._array = array
        self._shape = array.shards or array.chunks
        self._indices: dict[str, tuple[int, ...]] = {}  # of each file that has been named
        metadata = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
        self._metadata = f"{array.path}/{metadata}"
        self.is_local = isinstance(array.store, LocalStore)
        self._store_name = _name_of(array.store)
        self.label = f"{array.path!r} in {self._store_name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._array,)

    def holding(self, region: Region) -> list[str]:
        along_axes = [
            np.unique(positions // size).tolist()
            for positions, size in zip(region, self._shape, strict=True)
        ]
        return [self._file(index) for index in itertools.product(*along_axes)]

    def stamps(self, files: Iterable[str]) -> Stamps:
        store = self._array.store
        files = list(files)
        if isinstance(store, LocalStore):
            return {file: stamp(f"{store.root}/{file}") for file in files}
        if isinstance(store, FsspecStore):
            store.fs.invalidate_cache()
        return dict(zip(files, in_zarrs_loop(partial(_stamp_in, store), files), strict=True))

    def overall_stamp(self) -> object:
        return self.stamps([self._metadata]) if self.is_local else repr(self._array.store)

    def check_present(self, stamps: Stamps) -> None:
        """Zarr leaves out a chunk that holds only the fill value, so a loss cannot be proved.

        A place that is empty beside this along the first axis too, as land is in a field of the
        sea, passes without a warning if other chunks hold values.
        """
        absent = [file for file, found in stamps.items() if found is None]
        if not absent:
            return
        if not self._exist([self._metadata]):
            raise ValueError(f"The folder of {self.label} is lost. {RESTORE}")
        if len(absent) < len(stamps):
            beside = {file: self._neighbours(file) for file in absent}
            present = self._exist({other for others in beside.values() for other in others})
            absent = [file for file in absent if not beside[file] or present & beside[file]]
        if absent:
            others = f", with {len(absent) - 1:,} more" if len(absent) > 1 else ""
            warn(
                f"The chunk {min(absent)} of {self._store_name} is missing{others}, and is read as "
                f"{self._array.fill_value}. Unless that is all it held, it is lost. {RESTORE}",
                DataWarning,
            )

    def damage(self, region: Region, error: Exception) -> str:
        faults = (self._fault(file) for file in self.holding(region))
        return next(filter(None, faults), f"{self.label} could not be read ({error}). Try again.")

    def check_all(self) -> None:
        """Raises if any chunk is missing or cannot be read. It reads the whole array."""
        files = self.holding([np.arange(size) for size in self._array.shape])
        for file, found in self.stamps(files).items():
            missing = f"The chunk {file} of {self._store_name} is missing. {RESTORE}"
            fault = missing if found is None else self._fault(file)
            if fault:
                raise ValueError(fault)

    def _fault(self, file: str) -> str | None:
        """The message for a chunk that cannot be read."""
        corner = np.multiply(self._indices[file], self._shape).astype(int).tolist()
        whole = [slice(at, at + size) for at, size in zip(corner, self._shape, strict=True)]
        try:
            self._array[tuple(whole)]
        except Exception as error:  # Each codec has errors of its own.
            return (
                f"The chunk {file} of {self._store_name} cannot be read ({error}). If it is damaged "
                "or cut short, copy or download it again."
            )
        return None

    def _file(self, index: tuple[int, ...]) -> str:
        file = f"{self._array.path}/{self._array.metadata.encode_chunk_key(index)}"
        self._indices[file] = index
        return file

    def _neighbours(self, file: str) -> set[str]:
        """The chunks before and after it along the first axis, and the first and the last there."""
        if not self._shape:
            return set()
        own, *rest = self._indices[file]
        last = (self._array.shape[0] - 1) // self._shape[0]
        places = {0, max(0, own - 1), min(last, own + 1), last} - {own}
        return {self._file((place, *rest)) for place in places}

    def _exist(self, files: Iterable[str]) -> set[str]:
        return {file for file, found in self.stamps(files).items() if found is not None}


async def _stamp_in(store: Store, file: str) -> object:
    """That of a file of a store that is no folder on a disk."""
    if isinstance(store, ZipStore):
        return stamp(store.path) if await store.exists(file) else None
    if not isinstance(store, FsspecStore):  # It is in memory.
        held = await store.get(file, default_buffer_prototype())
        return None if held is None else hashlib.sha256(held.to_bytes()).hexdigest()
    try:
        facts = await object_facts(store, file)
    except FileNotFoundError:
        return None
    return [(key, str(facts[key])) for key in sorted(facts) if key.lower() in _VERSION_FIELDS]


def _name_of(store: object) -> str:
    """Its path, which is alike in every process."""
    if isinstance(store, LocalStore):
        return str(store.root.resolve())
    return str(store.path) if isinstance(store, FsspecStore | ZipStore) else "a store in memory"
