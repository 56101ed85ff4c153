"""Writes an ensemble to Zarr, and opens it again."""

import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from sciuq.store._names import FORMAT_VERSION, VERSION_KEY
from sciuq.store._pacing import compute_by_lead

_COMPLETE_KEY = "sciuq_complete"


def write(ens: xr.Dataset, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Computes a forecast, chunk by chunk, into a Zarr store in a local folder.

    It writes the values it is given, so the forecast may be edited or subset first. The work runs
    on the active Dask client, if there is one.

    Args:
        overwrite: Replace a store that sciuq wrote. The old one stays until the new one is whole.
    """
    if not isinstance(ens, xr.Dataset):
        raise TypeError(
            f"write takes a Dataset, not a {type(ens).__name__}. Select as in ens[['z']]."
        )
    with _destination(_local(path), overwrite) as target:
        ens = _evenly_chunked(ens).drop_encoding()
        ens = ens.assign_attrs({VERSION_KEY: FORMAT_VERSION, _COMPLETE_KEY: 0})
        encoding = {name: _encoding(array) for name, array in ens.data_vars.items()}
        ens.to_zarr(
            target, mode="w-", encoding=encoding, zarr_format=3, consolidated=False, compute=False
        )
        group = zarr.open_group(target, mode="r+")
        compute_by_lead(
            [
                _stored(array.variable, group[str(name)])
                for name, array in ens.items()
                if array.chunks
            ]
        )
        with warnings.catch_warnings():  # xarray looks for this, though Zarr 3 has not adopted it.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(target)
            zarr.open_group(target, mode="r+").attrs[_COMPLETE_KEY] = 1


def open_forecast(path: str | os.PathLike[str]) -> xr.Dataset:
    """Opens a store that `write` finished, lazily."""
    target = _local(path)
    if not target.exists():
        raise FileNotFoundError(f"There is no forecast store at {target}. Check the path.")
    attrs = _attributes(target)
    if VERSION_KEY not in attrs:
        raise ValueError(f"{target} is not a sciuq forecast store. Try sciuq.open_dataset.")
    if attrs[VERSION_KEY] > FORMAT_VERSION:
        raise ValueError(
            f"{target} has format version {attrs[VERSION_KEY]}, and this sciuq reads up to "
            f"{FORMAT_VERSION}. Upgrade sciuq."
        )
    if not attrs.get(_COMPLETE_KEY):
        raise ValueError(
            f"{target} is unfinished: its write is still running, or was interrupted. Wait for it, "
            "or write it again with overwrite=True."
        )
    ens = xr.open_zarr(target, consolidated=False, decode_timedelta=True)
    del ens.attrs[_COMPLETE_KEY]
    return ens.assign_coords(ens.coords.to_dataset().compute().coords)


def check_writable(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Raises what `write` would about its path, so that a long job can ask first."""
    target = _local(path)
    if _is_free(target):
        return
    if VERSION_KEY not in _attributes(target):
        raise FileExistsError(
            f"{target} exists and is not a sciuq forecast store. Choose another path."
        )
    if not overwrite:
        raise FileExistsError(f"{target} exists. Choose another path, or ask to overwrite it.")


@contextmanager
def _destination(target: Path, overwrite: bool) -> Iterator[Path]:
    check_writable(target, overwrite)
    if _is_free(target):
        yield target
        return
    # The forecast being written may be read from the very store that it replaces.
    with tempfile.TemporaryDirectory(prefix=f"{target.name}.", dir=target.parent) as aside:
        yield Path(aside, "new")
        shutil.move(target, Path(aside, "old"))
        shutil.move(Path(aside, "new"), target)


def _local(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise ValueError(f"{path} is a URL, but forecast stores are local folders. Give a path.")
    return Path(path).expanduser().resolve()


def _is_free(target: Path) -> bool:
    return not target.exists() or (target.is_dir() and not any(target.iterdir()))


def _attributes(target: Path) -> dict[str, Any]:
    if not (target / "zarr.json").is_file():
        return {}
    return dict(zarr.open(target, mode="r").attrs)


def _evenly_chunked(ens: xr.Dataset) -> xr.Dataset:
    """Gives each task whole Zarr chunks of its own, which a subset's ragged ones are not.

    Coordinates, dates and text are loaded instead, for xarray to encode.
    """
    variables = {}
    for name, variable in ens.variables.items():
        if variable.chunks and name in ens.data_vars and variable.dtype.kind in "fiub":
            variables[name] = variable.chunk({d: max(c) for d, c in variable.chunksizes.items()})
        else:
            variables[name] = variable.compute()
    return xr.Dataset(variables, attrs=ens.attrs).set_coords(list(ens.coords))


def _stored(variable: xr.Variable, target: Any) -> xr.Variable:
    """One lazy element a chunk. Computing it writes that chunk."""
    chunks = [(1,) * count for count in variable.data.numblocks]
    meta = np.empty((0,) * variable.ndim, bool)
    return xr.Variable(
        variable.dims, variable.data.map_blocks(_put, target, chunks=chunks, meta=meta)
    )


def _put(values: np.ndarray, target: Any, block_id: tuple[int, ...] = ()) -> np.ndarray:
    target.blocks[block_id] = values
    return np.ones((1,) * values.ndim, bool)


def _encoding(array: xr.DataArray) -> dict[str, Any]:
    """A checksum on each chunk, and NaN rather than zero wherever one is missing."""
    encoding: dict[str, Any] = {
        "compressors": [BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()]
    }
    if array.dtype.kind == "f":
        encoding["fill_value"] = math.nan
    return encoding
