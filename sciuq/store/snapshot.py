"""A store as it stood at one moment, for Zarr to read. It names any file that is lost or damaged."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, NoReturn

import zarr
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.buffer import default_buffer_prototype

from sciuq.store.array_files import ABSENT, ArrayFiles, has_valid_checksum
from sciuq.store.folder import Folder
from sciuq.store.journal import OLDEST_SUMMARIES
from sciuq.store.manifest import ROOT, Damaged
from sciuq.store.names import MEMBER, moments_among


class Snapshot(Store):
    """The metadata is kept in memory, so a later append changes nothing that is read.

    Zarr would read a lost chunk as NaN, and does not say which one failed its checksum. So it is shown
    arrays without shards, and each chunk is taken from its shard and checked here. This is no
    ``WrapperStore``, which hands any new way of reading straight to the store within.

    Args:
        whole: Whether every chunk was written, as sciuq does from format version 2.
        token: Goes into the names of the Dask arrays, which must change when the values do.
    """

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(
        self,
        folder: Folder,
        attrs: Mapping[str, Any],
        arrays: Mapping[str, ArrayFiles],
        whole: bool = True,
        token: str = "",
    ) -> None:
        super().__init__(read_only=True)
        self._files = folder.zarr(read_only=True)
        self._name = str(folder)
        self._whole = whole
        self._token = token
        self._checked = {name: array for name, array in arrays.items() if array.is_checked}
        root = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
        self._metadata = {ROOT: json.dumps(root).encode()}
        for name, array in arrays.items():
            shown = array.unsharded() if array.is_checked else array
            self._metadata[f"{name}/{ROOT}"] = json.dumps(shown.node).encode()
        self._members = {  # by the name of each mean and spread, how many it is of
            key: arrays[name].shape[arrays[name].dims.index(MEMBER)]
            for name, keys in moments_among({k: v.dims for k, v in arrays.items()}).items()
            for key in keys
        }

    def array(self, name: str) -> "zarr.Array[Any]":
        return zarr.open_array(self, path=name, mode="r", zarr_format=3)

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        prototype = prototype or default_buffer_prototype()
        if key in self._metadata:
            return prototype.buffer.from_bytes(self._metadata[key])
        name, *within = key.split("/")
        if name not in self._checked or within[:1] != ["c"]:
            return await self._files.get(key, prototype, byte_range)
        chunk = await self.chunk(self._checked[name], [int(part) for part in within[1:]])
        if name in self._members:
            await self.check_kept(name)
        return None if chunk is None else prototype.buffer.from_bytes(chunk)

    async def chunk(self, array: ArrayFiles, index: list[int]) -> bytes | None:
        counts = array.chunks_per_file
        file = [at // count for at, count in zip(index, counts, strict=True)]
        within = tuple(at % count for at, count in zip(index, counts, strict=True))
        key = array.key(file)
        if math.prod(counts) == 1:
            chunk = await self.read(key)
            if chunk is not None and array.is_sharded:
                span = self._span(array, key, chunk, within)
                chunk = None if span is None else chunk[span.start : span.end]
        else:
            ends = zip(file, array.file_shape, array.shape, strict=True)
            has_room = any((at + 1) * size > length for at, size, length in ends)
            chunk = await self.from_shard(array, key, within, has_room)
        if chunk is None and self._whole:
            self._refuse(key, "is missing")
        if chunk is not None and not has_valid_checksum(chunk):
            self._refuse(key, "fails its checksum")
        return chunk

    async def from_shard(
        self, array: ArrayFiles, key: str, within: tuple[int, ...], has_room: bool
    ) -> bytes | None:
        """Reads the index, and then that chunk alone. An append may refill a shard that has room."""
        end = SuffixByteRequest(array.index_bytes)
        index = await self.read(key, end)
        while index is not None and (span := self._span(array, key, index, within)):
            chunk = await self.read(key, span)
            earlier, index = index, await self.read(key, end) if has_room else index
            if index == earlier:
                return chunk
        return None

    def _span(
        self, array: ArrayFiles, key: str, shard_end: bytes, within: tuple[int, ...]
    ) -> RangeByteRequest | None:
        spans = array.spans(shard_end)
        if spans is None:
            self._refuse(key, "fails its checksum")
        offset, length = spans[within].tolist()
        return None if offset == ABSENT else RangeByteRequest(offset, offset + length)

    async def check_kept(self, name: str) -> None:
        """An append of members keeps the summaries that it replaces, until the next one."""
        if int(await self.read(OLDEST_SUMMARIES) or 0) > self._members[name]:
            raise ValueError(
                f"{self._name} has been given more members twice since it was opened, and no longer "
                f"has the {name} of its first {self._members[name]}. Open it again."
            )

    async def read(self, key: str, byte_range: Any = None) -> bytes | None:
        data = await self._files.get(key, default_buffer_prototype(), byte_range)
        return None if data is None else data.to_bytes()

    def _refuse(self, key: str, fault: str) -> NoReturn:
        raise Damaged(
            f"The chunk {key} of {self._name} {fault}. Write the same forecast there again: only "
            "what is damaged will be computed."
        )

    def __dask_tokenize__(self) -> str:
        return self._token

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    # The rest of what Zarr asks of a store.

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> Any:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await self.get(key) is not None

    async def set(self, key: str, value: Any) -> None:
        raise ValueError(f"{self._name} is opened to be read.")

    async def delete(self, key: str) -> None:
        raise ValueError(f"{self._name} is opened to be read.")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._metadata:
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = f"{prefix.rstrip('/')}/".lstrip("/")
        async for key in self.list_prefix(folder):
            yield key.removeprefix(folder).partition("/")[0]

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")
