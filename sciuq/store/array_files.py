"""What an array's Zarr metadata says of its files: their keys, their chunks and their checksums.

A shard is laid out as in Zarr's ``sharding_indexed`` codec: its chunks, and then an index of each
one's offset and length. Every chunk, and the index, ends in its own CRC-32C.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import google_crc32c
import numpy as np

_CHECKSUM_BYTES = 4
_INDEX_TYPE = np.dtype("<u8")
ABSENT = np.iinfo(_INDEX_TYPE).max
"""In a shard's index, the offset of a chunk that it lacks."""


def has_valid_checksum(data: bytes | None) -> bool:
    """Whether these bytes end in the CRC-32C of the rest."""
    if not data:
        return False
    stored = int.from_bytes(data[-_CHECKSUM_BYTES:], "little")
    return bool(google_crc32c.value(data[:-_CHECKSUM_BYTES]) == stored)


def key_encoding(name: str) -> dict[str, Any]:
    """Zarr's ``default`` gives keys like ``c/0/1``, and its ``v2`` keys like ``0/1``."""
    return {"name": name, "configuration": {"separator": "/"}}


@dataclass(frozen=True, eq=False)
class ArrayFiles:
    name: str
    node: Mapping[str, Any]
    """Its ``zarr.json``."""

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.node.get("dimension_names") or ())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.node["shape"])

    @property
    def attrs(self) -> dict[str, Any]:
        return dict(self.node.get("attributes", {}))

    @property
    def file_shape(self) -> tuple[int, ...]:
        """That of a shard or, where there are none, of a chunk."""
        return tuple(self.node["chunk_grid"]["configuration"]["chunk_shape"])

    @property
    def file_sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.file_shape, strict=True))

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return tuple(self._sharding["chunk_shape"]) if self._sharding else self.file_shape

    @cached_property
    def chunks_per_file(self) -> tuple[int, ...]:
        return tuple(a // b for a, b in zip(self.file_shape, self.chunk_shape, strict=True))

    @property
    def is_sharded(self) -> bool:
        return bool(self._sharding)

    @property
    def is_checked(self) -> bool:
        """Whether it has checksums where sciuq puts them. A copy that a user made may not."""
        if not self._sharding:
            return bool(self.node["codecs"][-1]["name"] == "crc32c")
        return bool(
            len(self.node["codecs"]) == 1
            and self._sharding["codecs"][-1]["name"] == "crc32c"
            and [codec["name"] for codec in self._sharding["index_codecs"]] == ["bytes", "crc32c"]
            and self._sharding.get("index_location", "end") == "end"
        )

    @property
    def index_bytes(self) -> int:
        return 2 * _INDEX_TYPE.itemsize * math.prod(self.chunks_per_file) + _CHECKSUM_BYTES

    def key(self, file: Sequence[int]) -> str:
        """That of the file with this index, within the store."""
        encoding = self.node["chunk_key_encoding"]
        is_default = encoding["name"] == "default"
        separator = encoding.get("configuration", {}).get("separator", "/" if is_default else ".")
        parts = ["c", *map(str, file)] if is_default else list(map(str, file)) or ["0"]
        return f"{self.name}/{separator.join(parts)}"

    def spans(self, shard_end: bytes) -> np.ndarray | None:
        """Each chunk's offset and length, from a shard's last bytes. ``None`` if they are damaged."""
        index = shard_end[-self.index_bytes :]
        if len(index) != self.index_bytes or not has_valid_checksum(index):
            return None
        return np.frombuffer(index[:-_CHECKSUM_BYTES], _INDEX_TYPE).reshape(
            *self.chunks_per_file, 2
        )

    def is_sound(self, file: bytes | None) -> bool:
        """Whether a file is there, and passes all its checksums."""
        if not file or not self.is_sharded:
            return has_valid_checksum(file)
        spans = self.spans(file)
        return spans is not None and all(
            has_valid_checksum(file[offset : offset + length])
            for offset, length in spans.reshape(-1, 2).tolist()
            if offset != ABSENT
        )

    def resized(self, sizes: Mapping[str, int]) -> Self:
        """With these sizes, along those of the dimensions that it has."""
        shape = [sizes.get(dim, size) for dim, size in zip(self.dims, self.shape, strict=True)]
        return self.changed(shape=shape)

    def beside(self, other: "ArrayFiles") -> Self:
        """With the keys that another version of the array does not use, so that both can be read."""
        is_default = other.node["chunk_key_encoding"]["name"] == "default"
        return self.changed(chunk_key_encoding=key_encoding("v2" if is_default else "default"))

    def unsharded(self) -> Self:
        """As it would be with a file for each chunk, under the default keys."""
        return self.changed(
            chunk_grid={"name": "regular", "configuration": {"chunk_shape": self.chunk_shape}},
            chunk_key_encoding=key_encoding("default"),
            codecs=(self._sharding or self.node)["codecs"],
        )

    def changed(self, **items: Any) -> Self:
        return replace(self, node={**self.node, **items})

    def metadata(self) -> bytes:
        return json.dumps(self.node, indent=2).encode()

    @property
    def _sharding(self) -> Mapping[str, Any]:
        first = self.node["codecs"][0]
        return first["configuration"] if first["name"] == "sharding_indexed" else {}
