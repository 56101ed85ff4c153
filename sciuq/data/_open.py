"""Opens files as one lazy Dataset."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data._catalog import read_catalog
from sciuq.data._conventions import SURFACE_GEOPOTENTIAL, in_units, standardize
from sciuq.data._grid import Grid
from sciuq.data._lazy import chunked

Source = str | os.PathLike[str]

_SUFFIXES = (".nc", ".nc4", ".zarr")


def open_dataset(
    source: Source | Iterable[Source],
    *,
    rename: Mapping[str, str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Opens Zarr stores and netCDF files as one Dataset, lazily.

    Files may divide the data by variable, time or level. The axes come back named ``time``
    (sorted), ``level`` (in hPa), ``latitude`` and ``longitude``.

    Args:
        source: A file, store, folder, glob, Zarr URL or catalog name, or a list of them.
        rename: Old names to new, for variables and dimensions.
        storage_options: Passed to fsspec, for a URL.
    """
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    found = dict(pair for one in sources for pair in _resolve(os.fspath(one), storage_options))
    if not found:
        raise ValueError("The list of sources is empty. Give at least one file.")
    # One at a time: the netCDF library crashes when files are opened from several threads.
    parts = {path: _open_one(path, options) for path, options in found.items()}
    files = [part.close for part in parts.values()]
    rename = rename or {}
    held = {str(name) for part in parts.values() for name in (*part.variables, *part.dims)}
    if unknown := sorted(rename.keys() - held):
        raise ValueError(f"Cannot rename {unknown}: the files have {sorted(held)}. Correct rename.")
    for path, part in parts.items():
        part = part.rename(
            {old: new for old, new in rename.items() if old in part or old in part.dims}
        )
        parts[path] = _chunked(standardize(part)).drop_encoding()
    data = next(iter(parts.values())) if len(parts) == 1 else _combine(parts)
    data.set_close(partial(_close, files))
    return data


def _close(files: Iterable[Callable[[], None]]) -> None:
    for close in files:
        close()


def _resolve(source: str, options: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    """The files and stores that a source names, each with its storage options."""
    if "://" in source:
        return [(source, options)]
    path = Path(source).expanduser()
    if path.is_dir() and not _is_store(path):
        paths = [p for p in path.iterdir() if p.suffix.lower() in _SUFFIXES and p.name[0] != "."]
    else:
        paths = [path] if path.exists() else [*map(Path, glob.glob(str(path), recursive=True))]
    if paths:
        return [(str(p.resolve()), None) for p in sorted(paths)]
    catalog = read_catalog()
    if source not in catalog.datasets:
        raise FileNotFoundError(
            f"No netCDF file or Zarr store matches {source!r}. Check the path, or name a catalog "
            f"entry: {', '.join(catalog.datasets)}."
        )
    entry = catalog.datasets[source]
    try:
        return _resolve(catalog.path(source), options or entry.storage_options)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"The catalog looks for {source!r} at {entry.path}, and nothing matches "
            f"{catalog.path(source)}. Set that environment variable, or give the files' path."
        ) from None


def _is_store(path: Path) -> bool:
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()


def _open_one(path: str, options: Mapping[str, Any] | None) -> xr.Dataset:
    if "://" in path or Path(path).is_dir():
        consolidated = None if "://" in path else False  # It saves requests, and a disk has none.
        return xr.open_zarr(path, chunks={}, consolidated=consolidated, storage_options=options)
    try:
        return xr.open_dataset(path, engine="netcdf4")
    except OSError as error:
        raise ValueError(
            f"{path} cannot be read as netCDF ({error.strerror}). If it is a zip, unpack it; if it "
            "is cut short, download it again; otherwise leave it out."
        ) from error


def _chunked(data: xr.Dataset) -> xr.Dataset:
    """Keeps a store's own chunks, and cuts a netCDF file along its cases."""
    return data.assign({name: chunked(array, ["sample", "time"]) for name, array in data.items()})


def _combine(parts: dict[str, xr.Dataset]) -> xr.Dataset:
    """Joins files by label. A file on another grid is an error: joining would pad it with NaN."""
    widest = max(parts, key=lambda path: len(Grid.of(parts[path]).sizes))
    grid = Grid.of(parts[widest].drop_vars(_bounds(parts[widest])))
    grid = Grid(grid.sizes, grid.coords.drop_dims("level", errors="ignore"))
    pieces: dict[Hashable, dict[str, xr.DataArray]] = defaultdict(dict)
    for path, part in parts.items():
        part = part.drop_vars(_bounds(part))
        if "time" in part.coords and "time" not in part.dims:
            part = part.expand_dims("time")
        same_size = all(part.sizes.get(dim) == size for dim, size in grid.sizes.items())
        if not same_size or not grid.holds(Grid.of(part := grid.place(part))):
            raise ValueError(
                f"{path} is on the grid {Grid.of(part)}, but {widest} is on {grid}. "
                "Open them apart, and interpolate one onto the other."
            )
        for name, array in part.data_vars.items():
            pieces[name][path] = array
    flat = {path: z for path, z in pieces.get("z", {}).items() if "level" not in z.coords}
    if 0 < len(flat) < len(pieces.get("z", {})):  # ERA5 calls the ground's geopotential z as well.
        pieces[SURFACE_GEOPOTENTIAL] = {
            p: pieces["z"].pop(p).rename(SURFACE_GEOPOTENTIAL) for p in flat
        }
    arrays = [_join(name, of_name) for name, of_name in pieces.items()]
    if any(array.sizes.get("time", 0) > 1 for array in arrays):
        # A field downloaded for one time only, such as the land-sea mask, is static.
        arrays = [a.squeeze("time", drop=True) if a.sizes.get("time") == 1 else a for a in arrays]
    merged = xr.merge(arrays, join="outer", compat="override", combine_attrs="drop_conflicts")
    return merged.drop_attrs(deep=False).assign_attrs(parts[widest].attrs)


def _bounds(data: xr.Dataset) -> list[str]:
    named = (coord.attrs.get("bounds") for coord in data.coords.values())
    return [name for name in named if name in data.variables]


def _join(name: Hashable, pieces: dict[str, xr.DataArray]) -> xr.DataArray:
    """One variable's pieces, end to end in time, then stacked by level."""
    first = next(iter(pieces.values()))
    levels_differ = len({str(np.asarray(p.coords.get("level"))) for p in pieces.values()}) > 1
    by_levels: dict[tuple[Any, ...], dict[str, xr.DataArray]] = defaultdict(dict)
    for path, piece in pieces.items():
        if "level" in piece.coords and "level" not in piece.dims:
            piece = piece.expand_dims("level") if levels_differ else piece.drop_vars("level")
        if by_levels and set(piece.dims) - {"level"} != set(first.dims) - {"level"}:
            raise _clash(name, pieces, "with different dimensions")
        levels = tuple(sorted(piece.indexes.get("level", ())))
        by_levels[levels][path] = in_units(piece, first.attrs.get("units"))
    if len(by_levels) > 1 and () in by_levels:
        raise _clash(name, pieces, "with levels in some and none in others")
    runs = [_along_time(name, run) for run in by_levels.values()]
    if len(runs) == 1:
        return runs[0]
    joined = xr.concat(runs, "level", join="outer", coords="minimal", compat="override")
    if joined.indexes["level"].has_duplicates:
        raise _clash(name, pieces, "on sets of levels that overlap but differ")
    return joined.sortby("level")


def _along_time(name: Hashable, pieces: dict[str, xr.DataArray]) -> xr.DataArray:
    first, *rest = arrays = list(pieces.values())
    if not rest or "time" not in first.dims:
        return first
    joined = xr.concat(arrays, "time", join="outer", coords="minimal", compat="override")
    times = joined.indexes["time"]
    if times.has_duplicates:
        time = times[times.duplicated()][0]
        holders = {path: piece for path, piece in pieces.items() if time in piece.indexes["time"]}
        raise _clash(name, holders, f"for the same time, {time}")
    return joined if times.is_monotonic_increasing else joined.sortby("time")


def _clash(name: Hashable, pieces: Iterable[str], how: str) -> ValueError:
    return ValueError(
        f"{name!r} is in {' and '.join(list(pieces)[:3])} {how}. Leave one out, or open them "
        "apart and rename or trim one."
    )
