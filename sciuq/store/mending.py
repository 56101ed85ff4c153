"""Writes again the metadata and the coordinates that a store has lost."""

import json
from collections.abc import Mapping

import xarray as xr

from sciuq.data import VALID_TIME, Timeline
from sciuq.store.array_files import has_valid_checksum
from sciuq.store.chunk_writer import warn_of_damage
from sciuq.store.content import Content, consolidated
from sciuq.store.journal import Journal
from sciuq.store.manifest import ROOT, Damaged, Manifest, node_of


def mend_layout(store: Manifest, files: Mapping[str, bytes]) -> bool:
    """Puts back those of a layout's files that are damaged. Tells whether any was."""

    def is_sound(key: str) -> bool:
        data = store.folder.read(key)
        return node_of(data) is not None if key.endswith(ROOT) else has_valid_checksum(data)

    listed = store.listed_arrays()
    if listed and VALID_TIME not in listed:  # An earlier release wrote none.
        files = {key: data for key, data in files.items() if not key.startswith(f"{VALID_TIME}/")}
    damaged = [key for key in files if not is_sound(key)]
    if damaged:
        warn_of_damage(store.folder, damaged)
    for key in damaged:
        store.folder.write(key, files[key])
    return bool(damaged)


def mend_appended(store: Manifest) -> bool:
    """From the copy that the last append made, unless the store has changed since."""
    files = Journal(store).layout()
    is_current = bool(files) and (store.has_lost_root() or store.folder.read(ROOT) == files[ROOT])
    return is_current and mend_layout(store, files)


def mend_root(
    store: Manifest, content: Content, starts: xr.Variable | None, overwrite: bool
) -> None:
    """The markers say what the store held. If they cannot, only ``overwrite`` gives that up."""
    records = store.records(store.markers())
    if records and "attrs" in records[0]:
        # A planned store's attributes are in its markers, and each array describes itself.
        root = json.loads(content.layout(content.data.time.variable)[ROOT])
        root["attributes"] |= records[0]["attrs"]
        files = {f"{name}/{ROOT}": store.folder.read(f"{name}/{ROOT}") for name in store.arrays()}
        sound = {key: data for key, data in files.items() if data and node_of(data)}
        mend_layout(store, {ROOT: consolidated(sound | {ROOT: json.dumps(root).encode()})[ROOT]})
    elif records and starts is None and records[0].get("token") == content.token:
        mend_layout(store, {ROOT: content.layout()[ROOT]})
    elif overwrite or not records:
        store.clear()
    else:
        raise Damaged(
            f"{store.folder / ROOT} is missing or damaged, and nothing shows that the store holds "
            "this forecast. Restore that file, or replace the store with overwrite=True."
        )


def mend_planned(store: Manifest, content: Content, starts: xr.Variable | None) -> None:
    """The root has a copy of each array's metadata. Coordinates come from a forecast that was issued."""
    listed = store.listed_arrays()
    files = {f"{name}/{ROOT}": array.metadata() for name, array in listed.items()}
    markers = list(store.markers())
    records = zip(markers, store.records(markers), strict=True)
    own_places = {int(marker) for marker, record in records if record["token"] == content.token}
    if own_places or not markers:
        layout = content.layout(content.data.time.variable if starts is None else starts)
        chunks = {key: data for key, data in layout.items() if not key.endswith(ROOT)}
        of_plan = ("time/", f"{VALID_TIME}/")
        files |= {key: data for key, data in chunks.items() if not key.startswith(of_plan)}
        if starts is not None and (starts.size,) == listed["time"].shape:
            places = Timeline(starts.to_index()).locate(content.data.indexes["time"])
            if own_places <= set(places.tolist()):
                files |= chunks
    mend_layout(store, files)
