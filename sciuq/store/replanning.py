"""Gives a planned store another list of starts, and keeps those that it has issued."""

import pandas as pd
import xarray as xr

from sciuq.data import is_valid_time
from sciuq.store.array_files import ArrayFiles
from sciuq.store.content import Content, consolidated
from sciuq.store.journal import Journal
from sciuq.store.manifest import ROOT, Manifest
from sciuq.store.planned import places_among
from sciuq.store.replacement import Replacement


def replan(store: Manifest, old: pd.Index, new: xr.Variable, content: Content) -> None:
    """If starts are only added at the end, no chunk moves. Otherwise the issued ones are copied.

    Args:
        old: The starts that the store is laid out for.
        new: They include every start that is issued.
        content: A forecast that fits the store.
    """
    new_places = places_among(new.to_index(), old).tolist()
    Journal(store).forget_layout()
    replacement = Replacement(store, "another plan")
    replacement.begin(_layout(store, new, content))
    if new_places == list(range(len(old))):
        replacement.move_in_plan()
        return
    issued = sorted(store.markers())
    moves = {marker: str(new_places[int(marker)]) for marker in issued}
    for array in _by_start(store).values():
        _copy_starts(store, replacement.staging, array, moves)
    for marker, record in zip(issued, store.records(issued), strict=True):
        replacement.staging.mark(moves[marker], record)
    replacement.move_in(only_starts=False)


def _by_start(store: Manifest) -> dict[str, ArrayFiles]:
    """The arrays that are filled start by start."""
    arrays, of_plan = store.listed_arrays(), _of_plan(store)
    return {name: x for name, x in arrays.items() if name not in of_plan and "time" in x.dims}


def _of_plan(store: Manifest) -> list[str]:
    """The arrays that follow from the list of starts."""
    return [
        name
        for name, x in store.listed_arrays().items()
        if name == "time" or is_valid_time(x.attrs)
    ]


def _layout(store: Manifest, starts: xr.Variable, content: Content) -> dict[str, bytes]:
    """The store's own layout, with these starts."""
    arrays = _by_start(store)
    old, of_plan = store.layout(arrays), tuple(f"{name}/" for name in _of_plan(store))
    files = {key: data for key, data in old.items() if not key.startswith(of_plan)}
    files |= {key: data for key, data in content.layout(starts).items() if key.startswith(of_plan)}
    for name, array in arrays.items():
        files[f"{name}/{ROOT}"] = array.resized({"time": starts.size}).metadata()
    return consolidated(files)


def _copy_starts(
    source: Manifest, target: Manifest, array: ArrayFiles, moves: dict[str, str]
) -> None:
    """Copies an array's files, each of which holds one start, to that start's new place."""
    axis = array.dims.index("time")

    def copy(key: str) -> None:
        index = key.split("/")[-len(array.dims) :]
        is_in_use = all(map(str.isdigit, index)) and array.key(list(map(int, index))) == key
        if is_in_use and len(index) == len(array.dims) and index[axis] in moves:
            index[axis] = moves[index[axis]]
            target.folder.write(array.key(list(map(int, index))), source.folder.read(key) or b"")

    keys = [f"{array.name}/{key}" for key in (source.folder / array.name).files()]
    source.folder.map(copy, keys)
