"""Gives a planned store another list of starts, and keeps those that it has issued."""

import json

import pandas as pd
import xarray as xr

from sciuq.data import Timeline
from sciuq.store.content import Content, consolidated
from sciuq.store.manifest import ROOT, Manifest
from sciuq.store.replacement import Replacement


def replan(store: Manifest, old: pd.Index, new: xr.Variable, content: Content) -> None:
    """If starts are only added at the end, no chunk moves. Otherwise the issued ones are copied.

    Args:
        old: The starts that the store is laid out for.
        new: They include every start that is issued.
        content: A forecast that fits the store.
    """
    new_places = Timeline(new.to_index()).locate(old).tolist()
    replacement = Replacement(store, "another plan")
    replacement.begin(_layout(store, new, content))
    if new_places == list(range(len(old))):
        replacement.move_in_plan()
        return
    issued = sorted(store.markers())
    moves = {marker: str(new_places[int(marker)]) for marker in issued}
    for name, axis in _time_axes(store).items():
        _copy_starts(store, replacement.staging, name, axis, moves)
    for marker, record in zip(issued, store.records(issued), strict=True):
        replacement.staging.mark(moves[marker], record)
    replacement.move_in(only_starts=False)


def _time_axes(store: Manifest) -> dict[str, int]:
    """Where the starts lie, in each array that is filled start by start."""
    axes = {}
    for name, node in store.listed_arrays().items():
        dims = node.get("dimension_names") or []
        if name != "time" and "time" in dims:
            axes[name] = dims.index("time")
    return axes


def _layout(store: Manifest, starts: xr.Variable, content: Content) -> dict[str, bytes]:
    """The store's own layout, with these starts."""
    axes = _time_axes(store)
    old = store.layout(axes)
    files = {key: data for key, data in old.items() if not key.startswith("time/")}
    files |= {key: data for key, data in content.layout(starts).items() if key.startswith("time/")}
    for name, axis in axes.items():
        node = json.loads(files[f"{name}/{ROOT}"])
        node["shape"][axis] = starts.size
        files[f"{name}/{ROOT}"] = json.dumps(node, indent=2).encode()
    return consolidated(files)


def _copy_starts(
    source: Manifest, target: Manifest, name: str, axis: int, moves: dict[str, str]
) -> None:
    """Copies an array's chunks, each of which holds one start, to that start's new place."""
    chunks = source.folder / name / "c"

    def copy(key: str) -> None:
        index = key.split("/")
        if axis < len(index) and index[axis] in moves:
            index[axis] = moves[index[axis]]
            target.folder.write(f"{name}/c/{'/'.join(index)}", chunks.read(key) or b"")

    chunks.map(copy, chunks.files())
