"""What a store says of its own writing: whose it is, and which parts are done. See docs/formats.md."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sciuq.store.folder import PARTIAL, Folder
from sciuq.store.names import FORMAT_VERSION, VERSION_KEY

COMPLETE, TOKEN, PLANNED = "sciuq_complete", "sciuq_token", "sciuq_planned"
ROOT, OWN, DONE = "zarr.json", "_sciuq", "done"


@dataclass(frozen=True)
class Ledger:
    folder: Folder

    @property
    def own(self) -> Folder:
        """A Zarr group with no arrays, which holds the markers and the lock."""
        return self.folder / OWN

    def attrs(self) -> dict[str, Any]:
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
        strangers = [x for x in self.folder.names() if x != OWN and not x.endswith(PARTIAL)]
        return not strangers or self.attrs().get(TOKEN) == ""

    def claim(self) -> None:
        if self.own.read(ROOT) is None:
            self.own.write(ROOT, _group({}))

    def clear(self) -> None:
        """Deletes the arrays and their markers. From its first step, the store is blank."""
        self.folder.write(ROOT, _group({VERSION_KEY: FORMAT_VERSION, COMPLETE: 0, TOKEN: ""}))
        (self.own / DONE).remove()
        for name in set(self.folder.names()) - {ROOT, OWN}:
            (self.folder / name).remove()

    def lay_out(self, files: Mapping[str, bytes]) -> None:
        self.clear()
        self.claim()
        self.folder.each(lambda key: self.folder.write(key, files[key]), files.keys() - {ROOT})
        self.folder.write(ROOT, files[ROOT])

    def layout(self, unwritten: Collection[str]) -> dict[str, bytes]:
        """The files that would lay out another such store: all but the chunks of these arrays."""
        keys = [ROOT, *(f"{name}/{ROOT}" for name in unwritten)]
        for name in set(self.folder.names()) - {ROOT, OWN, *unwritten}:
            keys += [f"{name}/{key}" for key in (self.folder / name).files()]
        return {key: self.folder.read(key) or b"" for key in keys}

    def finish(self) -> None:
        root = json.loads(self.folder.read(ROOT) or "")
        if not root["attributes"][COMPLETE]:
            root["attributes"][COMPLETE] = 1
            self.folder.write(ROOT, json.dumps(root, indent=2).encode())

    def tidy(self) -> None:
        for folder in (self.folder, self.own, self.own / DONE):
            folder.tidy(deep=False)

    def markers(self) -> set[str]:
        return {name for name in (self.own / DONE).names() if not name.endswith(PARTIAL)}

    def records(self, markers: Iterable[str]) -> list[dict[str, Any]]:
        """What these markers hold."""

        def record(marker: str) -> dict[str, Any]:
            try:
                return dict(json.loads(self.own.read(f"{DONE}/{marker}") or ""))
            except ValueError:
                raise ValueError(
                    f"The marker {self.own / DONE / marker} is damaged. Delete it, and write its "
                    "start again."
                ) from None

        return self.folder.each(record, markers)

    def mark(self, marker: str, record: Mapping[str, Any]) -> None:
        self.own.write(f"{DONE}/{marker}", json.dumps(record, sort_keys=True).encode())


def _group(attrs: Mapping[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attrs}).encode()
