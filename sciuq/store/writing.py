"""`write`: decides whether to begin, resume, fill, replace or refuse, and does so under the lock."""

import errno
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from sciuq.store.chunk_writer import ChunkWriter, warn_of_damage
from sciuq.store.chunks import has_valid_checksum
from sciuq.store.content import Content
from sciuq.store.folder import Folder, Location
from sciuq.store.lock import locked
from sciuq.store.manifest import COMPLETE, PLANNED, ROOT, TOKEN, Manifest
from sciuq.store.planned import mismatch, places_in, planned_starts, ready_for_plan, record_of
from sciuq.store.reading import open_as_laid_out
from sciuq.store.replacement import Replacement
from sciuq.store.summaries import with_true_summaries
from sciuq.streaming import messages


def write(
    ens: xr.Dataset,
    path: Location,
    *,
    overwrite: bool = False,
    planned: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Computes a forecast, chunk by chunk, into a Zarr store. If it is interrupted, call it again.

    It writes the values it is given, so the forecast may be edited or subset first. The work runs
    on the active Dask client, if there is one. Given the forecast that the store was begun with, it
    computes only what is missing or damaged. It refuses any other.

    Args:
        path: A folder, or an fsspec URL.
        overwrite: Replace what sciuq wrote there: the whole store or, in a planned one that the
            forecast fits, these starts. The old values stay until the new ones are whole.
        planned: Lays the store out for these starts, which this call and later ones fill.
        storage_options: Passed to fsspec, for a URL.
    """
    if not isinstance(ens, xr.Dataset):
        raise TypeError(
            f"write takes a Dataset, not a {type(ens).__name__}. Select as in ens[['z']]."
        )
    ens = with_true_summaries(ens)
    store = Manifest(Folder.at(path, storage_options))
    check_ours(store)
    if planned is not None or (store.attrs().get(PLANNED) and "time" in ens.coords):
        ens = ready_for_plan(ens)
    starts = None if planned is None else planned_starts(planned, ens.time)
    job = _Job(Content.of(ens), starts, overwrite)
    if starts is not None:
        places_in(starts.to_index(), ens.indexes["time"])  # It refuses an unplanned start.
    with _explaining_full_disk(store.folder):
        store.claim()
        with locked(store.folder, store.internal) as check:
            job.run(store, check)
            store.remove_partial_files()


def check_ours(store: Manifest) -> None:
    """Raises if the folder holds anything but a forecast store, which is never touched."""
    if not store.is_blank() and not store.checked_attrs():
        raise FileExistsError(
            f"{store.folder} exists and is not a sciuq forecast store. Choose another path."
        )


class _Action(Enum):
    BEGIN = auto()
    CONTINUE = auto()
    REPLACE = auto()
    REPLACE_STARTS = auto()


@dataclass(frozen=True, eq=False)
class _Job:
    """One call of `write`."""

    content: Content
    starts: xr.Variable | None
    """The planned ones, if they were given."""
    overwrite: bool

    def run(self, store: Manifest, check: Callable[[], None]) -> None:
        """Writes into a store whose lock is held. ``check`` raises if that has been lost."""
        starts = None if self.starts is None else self.starts.values.tolist()
        replacement = Replacement(store, tokenize(self.content.token, starts))
        if replacement.finish():  # This same write was interrupted as it moved its values in.
            return
        match self._action(store):
            case _Action.BEGIN:
                store.lay_out(self.content.layout(self.starts))
                self._fill(store, check)
            case _Action.CONTINUE:
                self._resume(store, check)
            case _Action.REPLACE:
                self._replace(replacement, check, only_starts=False)
            case _Action.REPLACE_STARTS:
                self._replace(replacement, check, only_starts=True)

    def _resume(self, store: Manifest, check: Callable[[], None]) -> None:
        mended = self._mend_coordinates(store)
        computed = self._fill(store, check)
        if not mended and not computed:
            messages().print(f"{store.folder} holds this forecast already: nothing to compute")

    def _replace(
        self, replacement: Replacement, check: Callable[[], None], only_starts: bool
    ) -> None:
        if not replacement.is_begun():
            if only_starts:
                lazy = self.content.lazy
                by_start = [name for name, variable in lazy.items() if "time" in variable.dims]
                layout = replacement.store.layout(by_start)
            else:
                layout = self.content.layout(self.starts)
            replacement.begin(layout)
        self._fill(replacement.staging, check)
        replacement.move_in(only_starts)

    def _action(self, store: Manifest) -> _Action:
        """What to do, given what the store holds. It raises if that would lose another forecast."""
        attrs = store.attrs()
        if store.is_blank():
            return _Action.BEGIN
        if attrs.get(PLANNED):
            return self._planned_action(store)
        same = attrs.get(TOKEN) == self.content.token and self.starts is None
        if same and not (self.overwrite and attrs[COMPLETE]):
            return _Action.CONTINUE
        if self.overwrite:
            return _Action.REPLACE
        difference = _difference(attrs, self.content.data.attrs)
        state = "another forecast" if attrs.get(COMPLETE) else "part of another forecast"
        raise FileExistsError(
            f"{store.folder} exists, and holds {state}: {difference}. "
            "Write the same one to resume it, choose another path, or pass overwrite=True."
        )

    def _planned_action(self, store: Manifest) -> _Action:
        stored = open_as_laid_out(store)
        data = self.content.data
        difference = mismatch(stored, data, self.starts)
        if difference:
            if self.overwrite:
                return _Action.REPLACE
            raise FileExistsError(
                f"{store.folder} is planned for other forecasts: this one differs in {difference}. "
                "Use the same settings, choose another path, or replace it all with overwrite=True."
            )
        places = places_in(stored.indexes["time"], data.indexes["time"])
        finished = sorted(store.markers() & {*map(str, places)}, key=int)
        if finished and self.overwrite:
            return _Action.REPLACE_STARTS
        for marker, record in zip(finished, store.records(finished), strict=True):
            if record["token"] != self.content.token:
                raise FileExistsError(
                    f"{store.folder} holds the start {stored.indexes['time'][int(marker)]} already, "
                    f"from another forecast: {_difference(record['attrs'], data.attrs)}. Leave that "
                    "start out, or replace it with overwrite=True."
                )
        return _Action.CONTINUE

    def _fill(self, store: Manifest, check: Callable[[], None]) -> bool:
        """Tells whether there was anything to compute."""
        content = self.content
        places = None
        record = {}
        if store.attrs().get(PLANNED):
            planned = open_as_laid_out(store).indexes["time"]
            places = places_in(planned, content.data.indexes["time"])
            record = record_of(content)
        computed = ChunkWriter(store, content, places).run(record, check)
        check()
        store.remove_partial_files()
        if places is None:
            store.finish()
        return computed

    def _mend_coordinates(self, store: Manifest) -> bool:
        """Tells whether any was damaged."""
        files = {} if store.attrs().get(PLANNED) else self.content.layout()
        chunks = [key for key in files if not key.endswith(ROOT)]
        damaged = [key for key in chunks if not has_valid_checksum(store.folder.read(key))]
        if damaged:
            warn_of_damage(store, damaged)
        for key in damaged:
            store.folder.write(key, files[key])
        return bool(damaged)


def _difference(stored: Mapping[str, Any], given: Mapping[Any, Any]) -> str:
    """For a message: the first attribute in which two forecasts differ, or what else may."""
    for key, value in given.items():
        if key in stored and not np.array_equal(stored[key], value):
            return f"its {key} is {stored[key]}, not {value}"
    return "its starts, members, leads, variables, inputs, adapter or later edits differ"


@contextmanager
def _explaining_full_disk(folder: Folder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(
            error.errno,
            f"The disk is full, or its quota is, at {folder}. What was written is kept: free some "
            "space, and write again to resume",
        ) from error
