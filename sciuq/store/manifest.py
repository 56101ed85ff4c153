"""What a store says of its own writing: whose it is, and which parts are done. See docs/formats.md."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sciuq.store.folder import PARTIAL, Folder
from sciuq.store.names import FORMAT_VERSION, VERSION_KEY

COMPLETE = "sciuq_complete"
"""The attribute that is 1 once every chunk is written."""
TOKEN = "sciuq_token"
"""The attribute that identifies the forecast. It is empty while the store is being cleared."""
PLANNED = "sciuq_planned"
"""The attribute that is 1 in a store that is filled start by start."""

ROOT = "zarr.json"
"""The metadata of a Zarr group or array."""
INTERNAL = "_sciuq"
"""The group for sciuq's own files."""
DONE = "done"
"""The folder, in that group, of the markers: a file for each finished block of cases, or start."""


def without_write_state(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Leaves out the attributes that describe a store, and not the forecast in it."""
    return {key: value for key, value in attrs.items() if key not in (COMPLETE, TOKEN, PLANNED)}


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
        try:
            return dict(json.loads(self.folder.read(ROOT) or "{}").get("attributes", {}))
        except ValueError:
            raise ValueError(
                f"{self.folder / ROOT} is damaged. Restore it, or write to another path."
            ) from None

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
        is_empty = all(name.endswith(PARTIAL) for name in names)
        return is_empty or self.attrs().get(TOKEN) == ""

    def claim(self) -> None:
        """Makes the internal group, if it is not there."""
        if self.internal.read(ROOT) is None:
            self.internal.write(ROOT, _group({}))

    def clear(self) -> None:
        """Deletes the arrays and their markers. From its first step, the store is blank."""
        self.folder.write(ROOT, _group({VERSION_KEY: FORMAT_VERSION, COMPLETE: 0, TOKEN: ""}))
        (self.internal / DONE).remove()
        for name in set(self.folder.names()) - {ROOT, INTERNAL}:
            (self.folder / name).remove()

    def lay_out(self, files: Mapping[str, bytes]) -> None:
        """Replaces what is here with these files. Until the last, the root, the store is blank."""
        self.clear()
        self.claim()
        self.folder.map(lambda key: self.folder.write(key, files[key]), files.keys() - {ROOT})
        self.folder.write(ROOT, files[ROOT])

    def layout(self, unwritten: Collection[str]) -> dict[str, bytes]:
        """The files that would lay out another such store: all but the chunks of these arrays."""
        keys = [ROOT, *(f"{name}/{ROOT}" for name in unwritten)]
        for name in set(self.folder.names()) - {ROOT, INTERNAL, *unwritten}:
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
        return {name for name in (self.internal / DONE).names() if not name.endswith(PARTIAL)}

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


def _group(attrs: Mapping[str, Any]) -> bytes:
    """The metadata of a Zarr group."""
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attrs}).encode()
