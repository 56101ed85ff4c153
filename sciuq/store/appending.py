"""One call of `write` with ``append=True``, on a store that holds a forecast already."""

from collections.abc import Callable, Iterator
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from sciuq.store.candidate import Candidate
from sciuq.store.chunk_writer import ChunkWriter, marker_of
from sciuq.store.content import Content
from sciuq.store.digests import digest_of
from sciuq.store.grown_layout import GrownLayout
from sciuq.store.growth import at_rows
from sciuq.store.journal import Journal
from sciuq.store.manifest import (
    APPENDS,
    COMPLETE,
    PLANNED,
    ROOT,
    TOKEN,
    Manifest,
    without_write_state,
)
from sciuq.store.moments import stored_moments
from sciuq.store.names import CASES, FORMAT_VERSION, MEMBER, VERSION_KEY, is_factor, moments_among
from sciuq.store.reading import EVERY_CHUNK_SINCE, arrays_of
from sciuq.store.records import DIGEST, first_record, record_dim, record_of
from sciuq.store.replacement import Replacement
from sciuq.store.snapshot import Snapshot
from sciuq.streaming import Unit, messages


def check_appendable(store: Manifest) -> None:
    """Raises for a store that may lack chunks, or has no markers to say what it holds."""
    if store.has_lost_root() or store.is_blank():
        return
    if store.attrs()[VERSION_KEY] < EVERY_CHUNK_SINCE or store.internal.read(ROOT) is None:
        raise FileExistsError(
            f"{store.folder} is of format version 1, or is a copy that write did not make. Write "
            "what open_forecast gives to a new path, and append to that."
        )


def holds_a_forecast(store: Manifest, ens: xr.Dataset) -> bool:
    """Whether there is one to append to. If not, the call begins, resumes or mends a first write."""
    if store.has_lost_root() or store.is_blank():
        return False
    attrs = store.attrs()
    if attrs.get(PLANNED):
        return True
    return APPENDS in attrs or bool(attrs[COMPLETE] and attrs[TOKEN] != Content.of(ens).token)


def whole_again(store: Manifest, given: xr.Dataset, ens: xr.Dataset) -> Candidate | None:
    """The forecast, if it has just the cases and members that appends have brought the store to."""
    if store.has_lost_root() or APPENDS not in store.attrs() or store.attrs().get(PLANNED):
        return None
    try:
        candidate = Candidate.of(store, given, ens, None)
    except FileExistsError:  # It is another forecast, and is refused as one.
        return None
    has_all = all((axis.rows >= 0).all() for axis in candidate.growth.axes.values())
    return candidate if has_all and candidate.growth.is_none else None


class Append:
    """For a store whose lock is held. ``check`` raises if that has been lost."""

    def __init__(self, candidate: Candidate, check: Callable[[], None]) -> None:
        self._candidate = candidate
        self._check = check
        self._store = candidate.store
        self._content = candidate.content
        self._growth = candidate.growth
        self._journal = Journal(self._store)
        self._attrs = self._store.attrs()
        self._old = arrays_of(self._store)
        self._dim = record_dim(self._growth.axes)

    def run(self, mended: bool) -> None:
        """``mended`` tells whether the store's metadata has just been."""
        self._candidate.check()
        if not self._growth.is_none:
            self._add()
        elif not self._mend() and not mended:
            messages().print(
                f"{self._store.folder} holds this forecast already: nothing to compute"
            )

    def _mend(self) -> bool:
        """With nothing to add, it checks the forecast's files. Tells whether any was damaged."""
        places = self._growth.shared
        names = self._content.lazy.keys() & self._old.keys()
        if MEMBER in places and len(places[MEMBER]) < self._growth.sizes[MEMBER]:
            moments = moments_among({name: array.dims for name, array in self._old.items()})
            names -= {
                key for keys in moments.values() for key in keys
            }  # They are of other members.
        if not all(map(len, places.values())):
            return False
        writer = ChunkWriter(self._store.folder, self._old, self._at(sorted(names), places), places)
        pending = writer.pending(writer.units)
        if pending:
            self._journal.abandon()  # An interrupted append may have added to these files.
            writer.write(pending, lambda _: self._check())
        return bool(pending)

    def _add(self) -> None:
        layout = GrownLayout.of(self._old, self._candidate.stored, self._content, self._growth)
        lazy = [x for x in layout.arrays if x not in self._old or self._candidate.stored[x].chunks]
        marked = self._growth.axes["time"].added.tolist() if self._attrs.get(PLANNED) else []
        Replacement(self._store, "").discard()  # What it has staged would no longer fit.
        job = tokenize(self._content.token, self._growth.sizes)
        self._journal.begin(job, marked, layout.arrays.keys() - self._old.keys(), lazy)
        if layout.moments:
            self._journal.keep_summaries_from(self._growth.axes[MEMBER].size_before)
        writers = list(self._writers(layout))
        for part, writer in enumerate(writers):
            self._write(writer, part, later=range(part + 1, len(writers)))
        folder = self._store.folder
        folder.map(lambda key: folder.write(key, layout.files[key]), layout.files)
        attrs = self._recorded()
        self._check()
        self._journal.commit(attrs, layout.arrays)
        self._store.remove_partial_files()

    def _writers(self, layout: GrownLayout) -> Iterator[ChunkWriter]:
        """In order. One may add to the files of an earlier one, or read them."""
        folder, growth, lazy = self._store.folder, self._growth, self._content.lazy
        factors = [name for name in lazy if is_factor(name) and name not in self._old]
        if factors:  # Until the first online update, the bounds had a factor of 1.
            held = {dim: axis.held for dim, axis in growth.axes.items()}
            sizes = {dim: axis.size_before for dim, axis in growth.axes.items()}
            arrays = {name: layout.arrays[name].resized(sizes) for name in factors}
            ones = {
                name: xr.Variable(x.dims, da.ones(x.shape, lazy[name].dtype, chunks=x.file_shape))
                for name, x in arrays.items()
            }
            yield ChunkWriter(folder, arrays, ones, held)
        recomputed = {key for keys in layout.moments.values() for key in keys}
        for piece in growth.pieces():
            names = [x for x in lazy if piece.dim in lazy[x].dims and x in layout.arrays]
            names = [name for name in names if name not in recomputed]
            arrays = {name: layout.arrays[name].resized(piece.sizes) for name in names}
            yield ChunkWriter(folder, arrays, self._at(names, piece.places), piece.places)
        if layout.moments:
            snapshot = Snapshot(folder, {}, layout.arrays)
            cases = {dim: axis.filled for dim, axis in growth.axes.items() if dim in CASES}
            moments: dict[str, xr.Variable] = {}
            for name, keys in layout.moments.items():
                summaries = [layout.arrays[key] for key in keys]
                moments |= stored_moments(snapshot, layout.arrays[name], summaries, cases)
            yield ChunkWriter(folder, layout.arrays, moments, cases)

    def _at(self, names: list[str], places: dict[str, np.ndarray]) -> dict[str, xr.Variable]:
        rows, ens = self._growth.rows(places), self._content.given
        whole = self._candidate.unselected
        if whole is not None and all(MEMBER in ens[name].dims for name in names):
            # A task of the selection may run its neighbours too, which the store has already.
            ens, rows = whole, rows | {MEMBER: ens[MEMBER].values[rows[MEMBER]]}
        return {name: at_rows(ens[name].variable, rows) for name in names}

    def _write(self, writer: ChunkWriter, part: int, later: range) -> None:
        progress = self._journal.progress(part)
        marked = set(progress.names())
        pending = writer.pending([unit for unit in writer.units if marker_of(unit) in marked])
        if pending:
            for other in later:
                self._journal.progress(other).remove()

        def finished(unit: Unit) -> None:
            self._check()
            progress.write(marker_of(unit), b"")

        writer.write(pending, finished)

    def _recorded(self) -> dict[str, Any]:
        """Keeps the attributes of the new cases, and gives those of the whole store."""
        record = record_of(self._content, self._candidate.lead_flags)
        attrs = self._attrs | {VERSION_KEY: FORMAT_VERSION, TOKEN: self._content.token}
        axis = self._growth.axes[self._dim] if self._dim else None
        added = axis.added if axis else np.zeros(0, int)
        record[DIGEST] = digest_of(self._content.given, axis.rows[added], added) if axis else None
        if attrs.get(PLANNED):
            for place in added:
                self._store.mark(str(place), record)
            return attrs
        number = self._attrs.get(APPENDS, 0) + 1
        if number == 1:
            self._journal.keep_record(0, first_record(self._store, self._candidate.stored))
        del record["variables"]
        first = axis.size_before if axis else 1
        self._journal.keep_record(number, record | {"first": first})
        own = without_write_state(attrs).keys() - {"coordinates"} if len(added) else ()
        return {k: v for k, v in attrs.items() if k not in own or record["attrs"].get(k) == v}
