"""Opens files as one lazy Dataset."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from sciuq.data.accumulations import is_unsummed, marked, summed
from sciuq.data.axes import standardize
from sciuq.data.catalog import Entry, read_catalog
from sciuq.data.combine import combined
from sciuq.data.lazy import chunked
from sciuq.data.meshes import Data, as_dataset
from sciuq.data.pde import Dims, joined, read_simulations
from sciuq.data.readers import read, simulation_files, tensors
from sciuq.data.sources import found
from sciuq.data.tables import from_table, is_table, read_tables

Source = str | os.PathLike[str]


def open_dataset(
    source: Source | Iterable[Source],
    *,
    dims: Dims | None = None,
    rename: Mapping[str, str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    accumulate: str | None = None,
    catalog: Source | None = None,
) -> xr.Dataset:
    """Opens netCDF and GRIB files, zips of them, and Zarr stores as one Dataset, lazily.

    It also reads stations' observations from long tables, as CSV or Parquet.
    Files may divide the data by variable, time or level. The axes come back named ``time``
    (sorted), ``level`` (in hPa), ``latitude`` and ``longitude``.

    It reads the files of simulations too: PDEBench's, The Well's and other HDF5 files, ``.npz``,
    ``.npy``, ``.mat`` and ``.pt`` files, and meshes. Several of those are joined along ``sample``.

    Args:
        source: A file, store, folder, glob, Zarr URL or catalog name, or a list of them.
        dims: The names of the axes, for files that do not state them: one tuple, such as
            ``("sample", "time", "x")``, or a dict with a tuple for each array to read. For
            numbered files of meshes, ``"time"`` or ``"sample"`` says what the numbers count.
        rename: Old names to new, for variables and dimensions.
        storage_options: Passed to fsspec, for a URL.
        accumulate: Sums hourly totals, such as ERA5's ``tp``, over a period such as ``"6h"``.
        catalog: A catalog of your own, beside the shipped one.

    Returns:
        The variables as Dask arrays, under the names that the files give them.
    """
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    known = read_catalog(catalog)
    paths: dict[str, Entry | None] = {}
    for one in sources:
        paths |= found(os.fspath(one), known, Path())
    return open_paths(paths, rename or {}, storage_options, accumulate, dims)


def opened_data(given: Data | Source | Sequence[Source]) -> xr.Dataset:
    """One Dataset with standard names, from data or from the paths of its files."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return as_dataset(open_dataset(given) if isinstance(first, str | os.PathLike) else given)  # type: ignore[arg-type]


def open_paths(
    paths: Mapping[str, Entry | None],
    rename: Mapping[str, str],
    options: Mapping[str, Any] | None,
    accumulate: str | None,
    dims: Dims | None = None,
) -> xr.Dataset:
    """`open_dataset`, for the paths that `found` gives."""
    if not paths:
        raise ValueError("The list of sources is empty. Give at least one file.")
    # Earlier releases gave HDF5 files the netCDF library's names, which a program may rename.
    is_phony = dims is None and any(str(name).startswith("phony_dim_") for name in rename)
    simulations = {x: simulation_files(x) for x in paths if not (is_phony or is_table(x))}
    if dims is not None and not any(simulations.values()):
        raise ValueError(
            f"{next(iter(paths))} names its own axes, so dims does not apply. Leave it out, and "
            "change any name with rename."
        )
    if all(map(is_table, paths)):
        table = read_tables(paths)
        _check_renamed(rename, set(table.columns))
        data = _prepared(from_table(table.rename(columns=rename)))
        return data if accumulate is None else summed(marked(data), accumulate)
    parts = _simulated({file: paths[x] for x in simulations for file in simulations[x]}, dims)
    closers: list[Callable[[], None]] = []
    for path, entry in paths.items():  # In turn: the netCDF library crashes on several threads.
        if simulations.get(path):
            continue
        entry_options = entry.storage_options if entry else None
        for label, part in read(path, options or entry_options).items():
            if not part.data_vars:
                raise ValueError(f"{label} holds no variables at its top level. Leave it out.")
            closers.append(part.close)
            parts[label] = _renamed(marked(part), entry.rename if entry else {})
    _check_renamed(rename, {str(name) for x in parts.values() for name in (*x.variables, *x.dims)})
    parts = {label: _prepared(_renamed(part, rename)) for label, part in parts.items()}
    data = next(iter(parts.values())) if len(parts) == 1 else combined(parts)
    if accumulate is not None:
        data = summed(data, accumulate)
    for array in filter(is_unsummed, data.values()):
        array.encoding["source"] = next(iter(paths))  # `check_summed` reads it.
    data.set_close(partial(_close, closers))
    return data


def _simulated(files: Mapping[str, Entry | None], dims: Dims | None) -> dict[str, xr.Dataset]:
    """The files of simulations as one Dataset, by a name for messages; or nothing."""
    parts = {}
    for entry in {id(entry): entry for entry in files.values()}.values():
        own = [file for file in files if files[file] is entry]
        own_dims = entry.dims if entry and dims is None else dims
        for path, part in read_simulations(own, own_dims, tensors).items():
            parts[path] = _renamed(part, entry.rename if entry else {})
    return {next(iter(files)): joined(parts)} if parts else {}


def _check_renamed(rename: Mapping[str, str], held: set[str]) -> None:
    if unknown := sorted(rename.keys() - held):
        raise ValueError(f"Cannot rename {unknown}: the files have {sorted(held)}. Correct rename.")


def _renamed(data: xr.Dataset, names: Mapping[str, str]) -> xr.Dataset:
    """With those of the new names that apply to it."""
    return data.rename({old: new for old, new in names.items() if old in data or old in data.dims})


def _prepared(data: xr.Dataset) -> xr.Dataset:
    """It keeps a store's own chunks, and cuts a file along its cases. Packing must not pass on."""
    if "expver" in data.dims:  # To merge the versions would load them, unmasked.
        data = _chunked(data, ["time", "valid_time"])
    return _chunked(standardize(data), ["sample", "time"]).drop_encoding()


def _chunked(data: xr.Dataset, along: list[str]) -> xr.Dataset:
    names = [name for name in data if data.variables[name].chunks is None]
    return data.assign({name: chunked(data[name], along) for name in names})


def _close(closers: Iterable[Callable[[], None]]) -> None:
    for close in closers:
        close()
