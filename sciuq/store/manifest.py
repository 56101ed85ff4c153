"""What a store says of its own writing: whose it is, and which parts are done. See docs/formats.md."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sciuq.store.array_files import ArrayFiles
from sciuq.store.folder import Folder, is_partial
from sciuq.store.names import FORMAT_VERSION, VERSION_KEY

COMPLETE = "sciuq_complete"
"""The attribute that is 1 once every chunk is written."""
TOKEN = "sciuq_token"
"""The attribute that identifies the forecast. It is empty while the store is being cleared."""
PLANNED = "sciuq_planned"
"""The attribute that is 1 in a store that is filled start by start."""
APPENDS = "sciuq_appends"
"""The attribute that counts the appends which a store has had, if any."""

ROOT = "zarr.json"
"""The metadata of a Zarr group or array."""
INTERNAL = "_sciuq"
"""The group for sciuq's own files."""
DONE = "done"
"""The folder, in that group, of the markers: a file for each finished block of cases, or start."""
JOURNAL = "appends"
"""The folder, in that group, of what appends keep."""
_MARKER_NAME = re.compile(r"\d+(\.\d+)*")


class Damaged(ValueError):
    """A file of a store is lost, cut short or changed."""


def node_of(metadata: bytes | None) -> dict[str, Any] | None:
    """What a Zarr group's or array's metadata says, or ``None`` if it is missing or damaged."""
    try:
        node = json.loads(metadata or "")
    except ValueError:
        return None
    is_node = isinstance(node, dict) and isinstance(node.get("attributes", {}), dict)
    return node if is_node and "node_type" in node else None


def without_write_state(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Leaves out the attributes that describe a store, and not the forecast in it."""
    state = COMPLETE, TOKEN, PLANNED, APPENDS
    return {key: value for key, value in attrs.items() if key not in state}


@dataclass(frozen=True)
class Manifest:
    """Reads and writes a store's attributes and markers. It keeps nothing in memory."""

    folder: Folder

    @property
    def internal(self) -> Folder:
        """A Zarr group with no arrays, which holds the markers and the lock."""
        return self.folder / INTERNAL

    def attrs(self) -> dict[str, Any]:
        """The store's global attributes, or none if it has no metadata."""
        root = node_of(self.folder.read(ROOT))
        if root is None and self.has_lost_root():
            raise Damaged(
                f"{self.folder / ROOT} is missing or damaged. Restore it, or write the same "
                "forecast there again, which mends it."
            )
        return dict((root or {}).get("attributes", {}))

    def has_lost_root(self) -> bool:
        """Whether sciuq wrote arrays here, and the store's own metadata cannot be read."""
        if node_of(self.folder.read(ROOT)) is not None:
            return False
        return self.internal.read(ROOT) is not None and bool(self.arrays())

    def listed_arrays(self) -> dict[str, ArrayFiles]:
        """Each array that the store should have, from the copy of its metadata in the root."""
        root = node_of(self.folder.read(ROOT)) or {}
        listed = (root.get("consolidated_metadata") or {}).get("metadata", {})
        return _arrays_among({name: node for name, node in listed.items() if "/" not in name})

    def own_arrays(self) -> dict[str, ArrayFiles]:
        """Each array whose own metadata is sound."""
        names = sorted(set(self.folder.names()) - {ROOT, INTERNAL})
        nodes = self.folder.map(lambda name: node_of(self.folder.read(f"{name}/{ROOT}")), names)
        return _arrays_among(dict(zip(names, nodes, strict=True)))

    def arrays(self) -> list[str]:
        """The folders that hold an array, or what is left of one. Anything else is a user's."""

        def is_array(name: str) -> bool:
            within = {entry for entry in (self.folder / name).names() if not is_partial(entry)}
            if ROOT in within:
                node = node_of(self.folder.read(f"{name}/{ROOT}"))
                return node is None or node["node_type"] == "array"
            return within == {"c"} and self.folder.read(name) is None

        names = sorted(set(self.folder.names()) - {ROOT, INTERNAL})
        found = self.folder.map(is_array, names)
        return [name for name, is_one in zip(names, found, strict=True) if is_one]

    def checked_attrs(self) -> dict[str, Any]:
        """Those of a store that this release can read; none if it is something else."""
        attrs = self.attrs()
        if attrs.get(VERSION_KEY, 0) > FORMAT_VERSION:
            raise ValueError(
                f"{self.folder} has format version {attrs[VERSION_KEY]}, and this sciuq reads up to "
                f"{FORMAT_VERSION}. Upgrade sciuq."
            )
        return attrs if VERSION_KEY in attrs else {}

    def is_blank(self) -> bool:
        """Whether there is nothing here to lose."""
        names = set(self.folder.names()) - {INTERNAL}
        is_empty = all(is_partial(name) for name in names)
        return is_empty or self.attrs().get(TOKEN) == ""

    def claim(self) -> None:
        """Makes the internal group, if it is not there."""
        if self.internal.read(ROOT) is None:
            self.internal.write(ROOT, _group({}))

    def clear(self) -> None:
        """Deletes the arrays and their markers. From its first step, the store is blank."""
        self.folder.write(ROOT, _group({VERSION_KEY: FORMAT_VERSION, COMPLETE: 0, TOKEN: ""}))
        (self.internal / JOURNAL).remove()
        (self.internal / DONE).remove()
        for name in self.arrays():
            (self.folder / name).remove()

    def lay_out(self, files: Mapping[str, bytes]) -> None:
        """Replaces what is here with these files. Until the last, the root, the store is blank."""
        self.clear()
        self.claim()
        for name in {key.partition("/")[0] for key in files} - {ROOT}:
            (self.folder / name).remove_partial_files(deep=False)  # `clear` saw no array in those.
        self.folder.map(lambda key: self.folder.write(key, files[key]), files.keys() - {ROOT})
        self.folder.write(ROOT, files[ROOT])

    def layout(self, unwritten: Collection[str]) -> dict[str, bytes]:
        """The files that would lay out another such store: all but the chunks of these arrays."""
        keys = [ROOT, *(f"{name}/{ROOT}" for name in unwritten)]
        for name in set(self.arrays()) - set(unwritten):
            keys += [f"{name}/{key}" for key in (self.folder / name).files()]
        return {key: self.folder.read(key) or b"" for key in keys}

    def finish(self) -> None:
        """Marks the whole store as complete."""
        root = json.loads(self.folder.read(ROOT) or "")
        if not root["attributes"][COMPLETE]:
            root["attributes"][COMPLETE] = 1
            self.folder.write(ROOT, json.dumps(root, indent=2).encode())

    def remove_partial_files(self) -> None:
        for folder in (self.folder, self.internal, self.internal / DONE):
            folder.remove_partial_files(deep=False)

    def markers(self) -> set[str]:
        """The names of the parts that are done."""
        return {name for name in (self.internal / DONE).names() if _MARKER_NAME.fullmatch(name)}

    def records(self, markers: Iterable[str]) -> list[dict[str, Any]]:
        """What these markers hold."""

        def record(marker: str) -> dict[str, Any]:
            try:
                return dict(json.loads(self.internal.read(f"{DONE}/{marker}") or ""))
            except ValueError:
                raise ValueError(
                    f"The marker {self.internal / DONE / marker} is damaged. Delete it, and write its "
                    "start again."
                ) from None

        return self.folder.map(record, markers)

    def mark(self, marker: str, record: Mapping[str, Any]) -> None:
        """Says that a part is done."""
        self.internal.write(f"{DONE}/{marker}", json.dumps(record, sort_keys=True).encode())


def _arrays_among(nodes: Mapping[str, Any]) -> dict[str, ArrayFiles]:
    arrays = {name: node for name, node in nodes.items() if node and node["node_type"] == "array"}
    return {name: ArrayFiles(name, node) for name, node in arrays.items()}


def _group(attrs: Mapping[str, Any]) -> bytes:
    """The metadata of a Zarr group."""
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attrs}).encode()
