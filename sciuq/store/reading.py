"""Opens a forecast store, and names any chunk of it that is lost or damaged."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import xarray as xr
from dask.tokenize import tokenize
from zarr.abc.store import Store
from zarr.storage import WrapperStore

from sciuq.store.chunks import has_valid_checksum
from sciuq.store.folder import Folder, Location, Remote
from sciuq.store.manifest import (
    COMPLETE,
    PLANNED,
    ROOT,
    TOKEN,
    Damaged,
    Manifest,
    without_write_state,
)
from sciuq.store.names import VERSION_KEY
from sciuq.store.netcdf import open_netcdf
from sciuq.store.planned import with_records
from sciuq.store.replacement import is_moving_plan
from sciuq.upstream import Rewrappable

_EVERY_CHUNK_SINCE = 2
"""The first format version in which even a chunk of NaN is written."""


def open_forecast(
    path: Location, *, storage_options: Mapping[str, Any] | None = None
) -> xr.Dataset:
    """Opens a store that `write` finished, lazily. Of a planned store it gives the finished starts.

    Args:
        path: A folder, a netCDF file, or an fsspec URL.
        storage_options: Passed to fsspec, for a URL.
    """
    folder = Folder.at(path, storage_options)
    manifest = Manifest(folder)
    if not folder.exists():
        raise FileNotFoundError(f"There is no forecast store at {folder}. Check the path.")
    if not isinstance(folder, Remote) and Path(folder.address).is_file():
        return open_netcdf(Path(folder.address))
    attrs = manifest.checked_attrs()
    if not attrs and not (manifest.is_blank() and manifest.internal.exists()):
        raise ValueError(f"{folder} is not a sciuq forecast store. Try sciuq.open_dataset.")
    markers = sorted(manifest.markers(), key=int) if attrs.get(PLANNED) else []
    if (not attrs.get(COMPLETE) and not markers) or is_moving_plan(manifest):
        raise ValueError(
            f"{folder} is unfinished: its write is still running, or was interrupted. Wait for it, "
            "or call write again, which resumes."
        )
    records = manifest.records(markers)
    ens = open_as_laid_out(manifest, tokenize(markers, [record["token"] for record in records]))
    if not markers:
        return ens
    finished = ens.isel(time=[int(marker) for marker in markers])
    return with_records(finished, records)


def open_as_laid_out(manifest: Manifest, token: str = "") -> xr.Dataset:
    """All that a store is laid out for, written or not.

    Args:
        token: Goes into the names of the Dask arrays, which must change when the values do.
    """
    folder = manifest.folder
    attrs = manifest.attrs()
    lost = manifest.lost_arrays()
    if lost:
        raise Damaged(
            f"{folder / lost[0] / ROOT} is missing or damaged, and with it the array {lost[0]!r}. "
            "Restore its folder, or write the same forecast there again, which mends it."
        )
    # A copy that xarray made keeps the version, but has no internal group and may skip chunks.
    whole = attrs[VERSION_KEY] >= _EVERY_CHUNK_SINCE and manifest.internal.read(ROOT) is not None
    token = tokenize(str(folder), folder.stamp(ROOT), attrs.get(TOKEN), token)
    store = _CheckedStore(folder.zarr(read_only=True), str(folder), token, whole)
    ens = xr.open_zarr(store, consolidated=isinstance(folder, Remote), decode_timedelta=True)
    ens.attrs = without_write_state(ens.attrs)
    loaded = ens.coords.to_dataset().compute()
    return ens.assign_coords(loaded.coords)


class _CheckedStore(Rewrappable, WrapperStore[Store]):
    """Zarr would read a lost chunk as NaN, and does not say which one failed its checksum.

    Args:
        whole: Whether every chunk was written, as sciuq does from format version 2.
    """

    def __init__(self, store: Store, name: str, token: str, whole: bool) -> None:
        super().__init__(store)
        self._name = name
        self._token = token
        self._whole = whole

    def __dask_tokenize__(self) -> str:
        return self._token

    def rewrap(self, store: Store) -> Self:
        return type(self)(store, self._name, self._token, self._whole)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await super().get(key, prototype, byte_range)
        array, *within = key.split("/")
        is_entire_chunk = within[:1] == ["c"] and byte_range is None
        if not is_entire_chunk or (data and has_valid_checksum(data.to_bytes())):
            return data
        # It is a fault only if the array has checksums.
        metadata = await super().get(f"{array}/{ROOT}", prototype)
        if metadata is not None and b'"crc32c"' in metadata.to_bytes():
            if data is not None:
                self._refuse(key, "fails its checksum")
            if self._whole:
                self._refuse(key, "is missing")
        return data

    def _refuse(self, key: str, fault: str) -> None:
        raise Damaged(
            f"The chunk {key} of {self._name} {fault}. Write the same forecast there again: only "
            "what is damaged will be computed."
        )
