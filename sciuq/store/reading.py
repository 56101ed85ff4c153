"""Opens a forecast store, and names any chunk of it that is lost or damaged."""

from collections.abc import Mapping
from typing import Any, Self

import xarray as xr
from dask.tokenize import tokenize
from zarr.abc.store import Store
from zarr.storage import WrapperStore

from sciuq.store.chunks import is_sound
from sciuq.store.folder import Folder, Location, Remote
from sciuq.store.ledger import COMPLETE, PLANNED, ROOT, TOKEN, Ledger
from sciuq.store.names import VERSION_KEY
from sciuq.store.planned import with_records


def open_forecast(
    path: Location, *, storage_options: Mapping[str, Any] | None = None
) -> xr.Dataset:
    """Opens a store that `write` finished, lazily. Of a planned store it gives the finished starts.

    Args:
        path: A folder, or an fsspec URL.
        storage_options: Passed to fsspec, for a URL.
    """
    ledger = Ledger(folder := Folder.at(path, storage_options))
    if not folder.exists():
        raise FileNotFoundError(f"There is no forecast store at {folder}. Check the path.")
    attrs = ledger.checked_attrs()
    if not attrs and not (ledger.is_blank() and ledger.own.exists()):
        raise ValueError(f"{folder} is not a sciuq forecast store. Try sciuq.open_dataset.")
    markers = sorted(ledger.markers(), key=int) if attrs.get(PLANNED) else []
    if not attrs.get(COMPLETE) and not markers:
        raise ValueError(
            f"{folder} is unfinished: its write is still running, or was interrupted. Wait for it, "
            "or call write again, which resumes."
        )
    records = ledger.records(markers)
    ens = opened(ledger, tokenize(markers, [record["token"] for record in records]))
    return with_records(ens.isel(time=[*map(int, markers)]), records) if markers else ens


def opened(ledger: Ledger, token: str = "") -> xr.Dataset:
    """All that a store is laid out for, written or not."""
    folder, attrs = ledger.folder, ledger.attrs()
    whole = attrs[VERSION_KEY] > 1 and ledger.own.read(ROOT) is not None
    token = tokenize(str(folder), folder.stamp(ROOT), attrs.get(TOKEN), token)
    store = _Checked(folder.zarr(read_only=True), str(folder), token, whole)
    ens = xr.open_zarr(store, consolidated=isinstance(folder, Remote), decode_timedelta=True)
    ens.attrs = {k: v for k, v in ens.attrs.items() if k not in (COMPLETE, TOKEN, PLANNED)}
    return ens.assign_coords(ens.coords.to_dataset().compute().coords)


class _Checked(WrapperStore[Store]):
    """Zarr would read a lost chunk as NaN, and does not say which one failed its checksum.

    Args:
        whole: Whether every chunk was written, as sciuq does from format version 2.
    """

    def __init__(self, store: Store, name: str, token: str, whole: bool) -> None:
        super().__init__(store)
        self._name, self._token, self._whole = name, token, whole

    def __dask_tokenize__(self) -> str:
        return self._token

    def _with_store(self, store: Store) -> Self:
        return type(self)(store, self._name, self._token, self._whole)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data, (array, *within) = await super().get(key, prototype, byte_range), key.split("/")
        if within[:1] != ["c"] or byte_range is not None or (data and is_sound(data.to_bytes())):
            return data
        metadata = await super().get(f"{array}/{ROOT}", prototype)
        if metadata is not None and b'"crc32c"' in metadata.to_bytes():
            if data is not None:
                self._refuse(key, "fails its checksum")
            if self._whole:
                self._refuse(key, "is missing")
        return data

    def _refuse(self, key: str, fault: str) -> None:
        raise ValueError(
            f"The chunk {key} of {self._name} {fault}. Write the same forecast there again: only "
            "what is damaged will be computed."
        )
