"""Makes an append atomic, and keeps what the store knows of each one. See docs/formats.md.

An append writes only where no reader looks: beyond the arrays' ends, or under chunk keys that the
metadata does not use. The root holds every array's metadata, so writing that one file commits it.
"""

import io
import json
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sciuq.store.array_files import ArrayFiles
from sciuq.store.folder import Folder
from sciuq.store.manifest import APPENDS, DONE, INTERNAL, JOURNAL, ROOT, Damaged, Manifest, node_of

_OLDEST = "oldest_summaries"
OLDEST_SUMMARIES = f"{INTERNAL}/{JOURNAL}/{_OLDEST}"
"""The file that gives the fewest members whose mean and spread are still in the store."""
_INTENT = "intent"
"""Describes the append that is under way."""
_PROGRESS = "progress"
"""The folder of its markers."""
_LAYOUT = "layout.zip"
"""A copy of the metadata and the coordinates, which no single forecast could give again."""


@dataclass(frozen=True)
class Journal:
    store: Manifest

    @property
    def folder(self) -> Folder:
        return self.store.internal / JOURNAL

    def intent(self) -> dict[str, Any]:
        """That of an append that has begun and is not settled, or nothing."""
        try:
            return dict(json.loads(self.folder.read(_INTENT) or "{}"))
        except ValueError:
            raise Damaged(
                f"{self.folder / _INTENT} is damaged. Delete it, and append the same forecast again."
            ) from None

    def begin(
        self, job: str, places: Sequence[int], new_arrays: Collection[str], lazy: Collection[str]
    ) -> None:
        """Gives up any other append that was interrupted. The same one resumes.

        Args:
            places: The starts of a planned store that it will mark.
            new_arrays: Those that it adds.
            lazy: All those that are written chunk by chunk.
        """
        if self.intent().get("job") == job:
            return
        self.abandon()
        intent = {
            "job": job,
            "number": self.store.attrs().get(APPENDS, 0) + 1,
            "markers": list(map(str, places)),
            "new_arrays": sorted(new_arrays),
            "lazy": sorted(lazy),
        }
        self.folder.write(_INTENT, json.dumps(intent).encode())

    def progress(self, part: int) -> Folder:
        """For the markers of one part of the append."""
        return self.folder / _PROGRESS / str(part)

    def keep_summaries_from(self, members: int) -> None:
        """Tells readers that the summaries of fewer members are about to be written over."""
        self.folder.write(_OLDEST, str(members).encode())

    def commit(self, attrs: Mapping[str, Any], arrays: Mapping[str, ArrayFiles]) -> None:
        """From here on the store has these attributes and these arrays."""
        root = json.loads(self.store.folder.read(ROOT) or "")
        root["attributes"] = {**attrs, APPENDS: self.intent()["number"]}
        nodes = {name: array.node for name, array in arrays.items()}
        root["consolidated_metadata"] = {
            "kind": "inline",
            "must_understand": False,
            "metadata": nodes,
        }
        self.store.folder.write(ROOT, json.dumps(root, indent=2).encode())
        self.settle()

    def settle(self) -> None:
        """Finishes an append that was committed. Of one that was not, it takes back the markers."""
        intent = self.intent()
        if not intent or self.store.has_lost_root():
            return
        if not self._is_committed(intent):
            for marker in intent["markers"]:
                (self.store.internal / DONE / marker).remove()
            return
        arrays = self.store.listed_arrays()
        # The members go last: until then, a reader of these files finds sizes that conflict.
        for name in sorted(
            arrays, key=lambda name: (name in intent["lazy"], len(arrays[name].dims))
        ):
            key, array = f"{name}/{ROOT}", arrays[name]
            if node_of(self.store.folder.read(key)) != array.node:
                self.store.folder.write(key, array.metadata())
            (self.store.folder / name).remove_partial_files(deep=name not in intent["lazy"])
        self.folder.write(_LAYOUT, _zipped(self.store.layout(intent["lazy"])))
        self._end()

    def abandon(self) -> None:
        """Settles an append, or else gives it up. The chunks that it leaves are never read."""
        self.settle()
        intent = self.intent()
        if intent and not self.store.has_lost_root():
            (self.folder / _PROGRESS).remove()
            for name in intent["new_arrays"]:
                (self.store.folder / name).remove()
            self._end()

    def hidden_markers(self) -> set[str]:
        """Those of an append that is not committed."""
        intent = self.intent()
        return set(intent["markers"]) if intent and not self._is_committed(intent) else set()

    def layout(self) -> dict[str, bytes]:
        """The metadata and the coordinates that the last append left, if there was one."""
        try:
            with zipfile.ZipFile(io.BytesIO(self.folder.read(_LAYOUT) or b"")) as copy:
                return {key: copy.read(key) for key in copy.namelist()}
        except zipfile.BadZipFile:
            return {}

    def forget_layout(self) -> None:
        """Before a new plan, which an interrupted append would not fit either."""
        self.abandon()
        (self.folder / _LAYOUT).remove()

    def keep_record(self, number: int, record: Mapping[str, Any]) -> None:
        """That of the cases which an append added. The first write counts as number 0."""
        self.folder.write(f"{number}.json", json.dumps(record, sort_keys=True).encode())

    def records(self, numbers: Iterable[int]) -> list[dict[str, Any]]:
        def record(key: str) -> dict[str, Any]:
            try:
                return dict(json.loads(self.folder.read(key) or ""))
            except ValueError:
                raise Damaged(
                    f"{self.folder / key} is missing or damaged, and with it the attributes of some "
                    "starts. Restore it. Meanwhile, xarray.open_zarr reads the values."
                ) from None

        return self.folder.map(record, [f"{number}.json" for number in numbers])

    def _is_committed(self, intent: Mapping[str, Any]) -> bool:
        return bool(self.store.attrs().get(APPENDS) == intent["number"])

    def _end(self) -> None:
        (self.folder / _PROGRESS).remove()
        self.folder.remove_partial_files(deep=False)
        (self.folder / _INTENT).remove()


def _zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as copy:
        for key in sorted(files):
            copy.writestr(zipfile.ZipInfo(key), files[key])  # With no date, the bytes repeat.
    return packed.getvalue()
