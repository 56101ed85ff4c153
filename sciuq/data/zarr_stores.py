"""Opens a Zarr store, and names any part of it that is lost or cut short."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr
import zarr

from sciuq.data.axes import standard_name
from sciuq.data.lazy import deferred, in_chunks
from sciuq.data.stamps import RESTORE, ChunkFiles
from sciuq.exceptions import DataWarning, warn

_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs")
"""The files that describe a group or an array, in format 3 and in format 2."""
_AXES = ("time", "level", "latitude", "longitude")
_MOST_LAID_OUT = 20_000
"""The chunks of a store that has more are laid out only once they are selected and used."""


def open_store(path: str, options: Mapping[str, Any] | None) -> xr.Dataset:
    """Lazily, in the store's own chunks."""
    is_url = "://" in path
    if not is_url:
        _check_metadata(Path(path))
    consolidated = None if is_url else False  # It saves requests, and a disk has none.
    try:
        data = xr.open_zarr(path, chunks=None, consolidated=consolidated, storage_options=options)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"A zarr.json or other metadata file of {path} is damaged or cut short. {RESTORE}"
        ) from error
    except Exception:
        if not is_url:  # The coordinates are read at once, and a codec does not say which failed.
            _check_axis_chunks(Path(path))
        raise
    if not is_url:
        _check_arrays(Path(path), data)
    return _in_own_chunks(_filled(data))


def _filled(data: xr.Dataset) -> xr.Dataset:
    """ARCO's time axis runs for decades before and after its values."""
    if "valid_time_start" not in data.attrs:
        return data
    stop = data.attrs.get("valid_time_stop_era5t", data.attrs.get("valid_time_stop"))
    return data.sel(time=slice(data.attrs["valid_time_start"], stop))


def _in_own_chunks(data: xr.Dataset) -> xr.Dataset:
    chunks = {name: data.variables[name].encoding.get("preferred_chunks", {}) for name in data}
    count = sum(
        math.prod(math.ceil(data.sizes[dim] / size) for dim, size in own.items())
        for own in chunks.values()
    )
    if count > _MOST_LAID_OUT:
        return data.assign({name: deferred(data.variables[name], chunks[name]) for name in data})
    return data.assign({name: in_chunks(data[name], chunks[name]) for name in data})


def _check_metadata(store: Path) -> None:
    for folder in (store, *store.iterdir()):
        for file in filter(Path.is_file, (folder / name for name in _METADATA)):
            try:
                json.loads(file.read_bytes())
            except ValueError:
                raise ValueError(f"{file} is damaged or cut short. {RESTORE}") from None


def _check_arrays(store: Path, data: xr.Dataset) -> None:
    """Zarr passes over an array that has lost its folder, and fills in a lost chunk."""
    lost = sorted(_once_held(store) - set(map(str, data.variables)))
    for name in lost:
        if name in data.dims:
            raise ValueError(
                f"{store} has lost the coordinate {name!r}, or its metadata. {RESTORE}"
            )
    if lost:
        warn(
            f"{store} has lost {lost}, or their metadata, and opens without. {RESTORE}", DataWarning
        )
    unlabelled = [
        dim for dim in data.dims if standard_name(dim) in _AXES and dim not in data.coords
    ]
    if unlabelled:
        warn(
            f"{store} has no coordinate for {unlabelled}, so values are taken in the order that they "
            f"have. If it had one, the folder is lost. {RESTORE}",
            DataWarning,
        )
    if any(index.has_duplicates or index.hasnans for index in data.indexes.values()):
        _check_axis_chunks(store)


def _once_held(store: Path) -> set[str]:
    """The arrays that the consolidated metadata lists, and the folders that hold chunks."""
    names = set()
    if (store / "zarr.json").exists():
        consolidated = json.loads((store / "zarr.json").read_bytes()).get("consolidated_metadata")
        listed = (consolidated or {}).get("metadata", {})
        names = {name for name, node in listed.items() if node.get("node_type") == "array"}
    elif (store / ".zmetadata").exists():
        try:
            listed = json.loads((store / ".zmetadata").read_bytes())["metadata"]
        except ValueError:  # The arrays have their own metadata, which is what is read.
            listed = {}
        names = {key.removesuffix("/.zarray") for key in listed if key.endswith("/.zarray")}
    for folder in store.iterdir():
        is_group = (folder / ".zgroup").exists() or (folder / "zarr.json").exists()
        if not is_group and any((folder / name).exists() for name in ("c", "0", ".zattrs")):
            names.add(folder.name)
    return {name for name in names if "/" not in name}


def _check_axis_chunks(store: Path) -> None:
    """Raises for a chunk of a coordinate that is missing or cannot be read."""
    for name, array in zarr.open_group(store, mode="r", use_consolidated=False).arrays():
        dims = getattr(array.metadata, "dimension_names", None) or array.attrs.get(
            "_ARRAY_DIMENSIONS"
        )
        if dims in ((name,), [name]):
            ChunkFiles(array).check_all()
