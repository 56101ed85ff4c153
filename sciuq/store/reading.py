"""Opens a forecast store, as it stands before an append or after it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr
import zarr
from dask.tokenize import tokenize

from sciuq.data import with_valid_time
from sciuq.store.array_files import ArrayFiles
from sciuq.store.content import NUMERIC_KINDS
from sciuq.store.flags import without_flags
from sciuq.store.folder import Folder, Location, Remote
from sciuq.store.journal import Journal
from sciuq.store.manifest import (
    APPENDS,
    COMPLETE,
    PLANNED,
    ROOT,
    TOKEN,
    Damaged,
    Manifest,
    without_write_state,
)
from sciuq.store.names import GROWING, VERSION_KEY
from sciuq.store.netcdf import open_netcdf
from sciuq.store.records import record_dim, records_at, with_records
from sciuq.store.replacement import is_moving_plan
from sciuq.store.snapshot import Snapshot

EVERY_CHUNK_SINCE = 2
"""The first format version in which even a chunk of NaN is written."""
_CHUNKS_AT_ONCE = 64
"""Of one read, that Zarr decodes together. One by one, small chunks take half as long again."""


def open_forecast(
    path: Location, *, storage_options: Mapping[str, Any] | None = None
) -> xr.Dataset:
    """Opens a store that `write` finished, lazily. Of a planned store it gives the finished starts.

    What is appended later changes nothing in the Dataset.

    Args:
        path: A folder, a netCDF file, or an fsspec URL.
        storage_options: Passed to fsspec, for a URL.

    Returns:
        The ensemble dataset, with its cases and members in order.
    """
    folder = Folder.at(path, storage_options)
    store = Manifest(folder)
    if not folder.exists():
        raise FileNotFoundError(f"There is no forecast store at {folder}. Check the path.")
    if not isinstance(folder, Remote) and Path(folder.address).is_file():
        return with_valid_time(open_netcdf(Path(folder.address)))

    def state() -> object:
        return folder.read(ROOT), Journal(store).intent()

    while True:  # It takes several reads, and an append may be committed between two of them.
        before = state()
        try:
            ens = _finished(store)
        except Exception:
            if state() == before:
                raise
        else:
            if state() == before:
                return with_valid_time(ens)


def _finished(store: Manifest) -> xr.Dataset:
    attrs = store.checked_attrs()
    if not attrs and not (store.is_blank() and store.internal.exists()):
        raise ValueError(f"{store.folder} is not a sciuq forecast store. Try sciuq.open_dataset.")
    markers = store.markers() - Journal(store).hidden_markers() if attrs.get(PLANNED) else set()
    if (not attrs.get(COMPLETE) and not markers) or is_moving_plan(store):
        raise ValueError(
            f"{store.folder} is unfinished: its write is still running, or was interrupted. Wait "
            "for it, or call write again, which resumes."
        )
    is_appended = APPENDS in attrs and store.internal.exists()
    if markers:
        places = sorted(map(int, markers))
        records = store.records(map(str, places))
        ens = open_as_laid_out(store, tokenize(places, [record["token"] for record in records]))
        ens = with_records(ens.isel(time=places), records, "time", planned=True)
    else:
        ens = open_as_laid_out(store)
        if is_appended and (dim := record_dim(ens.indexes)):
            records = records_at(store, ens, range(ens.sizes[dim]))
            ens = with_records(ens, records, dim, planned=False)
    return _in_order(ens) if is_appended or markers else ens


def _in_order(ens: xr.Dataset) -> xr.Dataset:
    """The files have what was appended in the order that it came. Labels of text stay so."""
    order = {}
    for dim in (dim for dim in GROWING if dim in ens.indexes):
        labels = ens.indexes[dim]
        if not isinstance(labels[0], str) and not labels.is_monotonic_increasing:
            order[dim] = labels.argsort()
    return ens.isel(order)


def open_as_laid_out(store: Manifest, token: str = "") -> xr.Dataset:
    """All that a store is laid out for, written or not.

    Args:
        token: Goes into the names of the Dask arrays, which must change when the values do.
    """
    folder = store.folder
    attrs = store.attrs()
    # A copy that xarray made keeps the version, but has no internal group and may skip chunks.
    whole = attrs[VERSION_KEY] >= EVERY_CHUNK_SINCE and store.internal.read(ROOT) is not None
    token = tokenize(str(folder), folder.stamp(ROOT), attrs.get(TOKEN), attrs.get(APPENDS), token)
    snapshot = Snapshot(folder, without_write_state(attrs), arrays_of(store), whole, token)
    with zarr.config.set({"codec_pipeline.batch_size": _CHUNKS_AT_ONCE}):
        ens = without_flags(xr.open_zarr(snapshot, consolidated=False, decode_timedelta=True))
    # Like the coordinates, dates and text are written anew by each append.
    text = [name for name, array in ens.items() if array.dtype.kind not in NUMERIC_KINDS]
    loaded = ens.coords.to_dataset().compute()
    return ens.assign_coords(loaded.coords).assign({x: ens[x].variable.compute() for x in text})


def arrays_of(store: Manifest) -> dict[str, ArrayFiles]:
    """Each array describes itself. While an append is under way, only the root's copy is whole."""
    listed = store.listed_arrays()
    if listed and Journal(store).intent():
        return listed
    own = store.own_arrays()
    if lost := sorted(listed.keys() - own.keys()):
        raise Damaged(
            f"{store.folder / lost[0] / ROOT} is missing or damaged, and with it the array "
            f"{lost[0]!r}. Restore its folder, or write the same forecast there again, which mends it."
        )
    return own
