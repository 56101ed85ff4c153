"""`export`: chooses the format, computes the ensemble once, and puts the files in place once whole."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import xarray as xr

from sciuq.exporting import netcdf, vtk_series
from sciuq.exporting.blocks import each, fits_in_memory
from sciuq.exporting.placeholders import Template
from sciuq.store import open_forecast, with_true_summaries, write
from sciuq.streaming import is_expensive, progress

_FORMATS = {suffix: form for form in (netcdf, vtk_series) for suffix in form.SUFFIXES}
"""Each has ``check(ens, path)``, ``files(ens, path)`` and ``save(ens, path, staged)``."""


def export(
    ens: xr.Dataset | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    variables: str | Iterable[str] | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Writes an ensemble for other programs: CF netCDF for CDO and ncview, or VTK for ParaView.

    A lazy forecast is computed once, and may be larger than memory. No file appears until all of
    them are whole. To keep a forecast for sciuq or xarray, use `write`.

    Args:
        ens: An ensemble Dataset, lazy or loaded, or the path or URL of a forecast store.
        path: Its suffix gives the format: ``.nc``, or one of VTK's ``.vtu``, ``.vti``, ``.vtr``,
            ``.vts``, ``.vtk`` and ``.pvd``. A dimension's name in braces gives a file for each of
            its labels, as in ``"forecast_{time:%Y%m%d%H}_{number}.nc"``. A VTK file holds one case
            at one lead, so more become numbered files, with a collection that lists them.
        variables: Export only these, such as ``["t_mean", "t_spread"]``. All coordinates are kept.
        overwrite: Replace files of the same names.

    Returns:
        The paths written. A VTK collection, which is the file to open, comes before those it lists.
    """
    form = _FORMATS[_suffix_of(path)]
    store = None if isinstance(ens, xr.Dataset) else _as_address(ens)
    data = with_true_summaries(ens) if isinstance(ens, xr.Dataset) else open_forecast(ens)
    if variables is not None:
        data = _selected(data, [variables] if isinstance(variables, str) else list(variables))
    _check_has_values(data)
    template = Template(os.fspath(path), data)
    paths = template.paths()
    first = data.isel(dict.fromkeys(template.dims, 0))
    form.check(first, paths[0])
    files = [file for one in paths for file in form.files(first, one)]
    _check_free(files, overwrite, store)

    nearest = next(folder for folder in files[0].absolute().parents if folder.exists())
    with tempfile.TemporaryDirectory(prefix=".sciuq-export-", dir=nearest) as scratch:
        if store is None:
            data = _computed(data, Path(scratch, "forecast.zarr"))
        staged = {file: Path(scratch, str(place)) for place, file in enumerate(files)}
        with progress("Exporting", len(files)) as advance:
            for one, part in zip(paths, each(data, template.dims), strict=True):
                for _ in form.save(part, one, staged):
                    advance()
        _check_free(files, overwrite, store)  # It refuses a file that has come meanwhile.
        for folder in {file.parent for file in files}:
            folder.mkdir(parents=True, exist_ok=True)
        for file in reversed(files):  # A collection appears after the files that it lists.
            shutil.move(staged[file], file)
    return files


def _suffix_of(path: str | os.PathLike[str]) -> str:
    if "://" in os.fspath(path):
        raise ValueError(
            f"export writes to a disk, and {path} is a URL. Export to a folder and upload that, or "
            "use sciuq.write for a Zarr store."
        )
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise ValueError(
            f"export takes the format from the suffix, and knows none for {os.fspath(path)!r}. End "
            f"the path in .nc for CDO and ncview, or in one of {', '.join(vtk_series.SUFFIXES)} for "
            "ParaView. For a Zarr store, use sciuq.write."
        )
    return suffix


def _as_address(store: object) -> str:
    if not isinstance(store, str | os.PathLike):
        raise TypeError(
            f"export takes a Dataset or the path of a forecast store, not a {type(store).__name__}. "
            "Select as in ens[['z']]."
        )
    return os.fspath(store)


def _selected(ens: xr.Dataset, names: list[str]) -> xr.Dataset:
    """Unlike ``ens[names]``, it keeps the coordinates of a mesh's cells."""
    unknown = [name for name in names if name not in ens.data_vars]
    if unknown:
        raise ValueError(f"The ensemble has no {unknown}. Choose from {list(ens.data_vars)}.")
    return ens.drop_vars([name for name in ens.data_vars if name not in names])


def _check_has_values(ens: xr.Dataset) -> None:
    empty = [dim for dim, size in ens.sizes.items() if not size]
    if empty or not ens.data_vars:
        lack = f"is empty along {empty}" if empty else "has no variables"
        raise ValueError(
            f"The ensemble {lack}, so there is nothing to export. Check the selection."
        )
    for name, variable in ens.variables.items():
        if variable.dtype.kind == "c":
            raise TypeError(
                f"{name!r} is complex, which neither CF nor VTK can hold. Export its real and "
                "imaginary parts as two variables."
            )


def _check_free(files: Iterable[Path], overwrite: bool, store: str | None) -> None:
    for file in filter(Path.exists, files):
        if file.is_dir():
            raise IsADirectoryError(f"{file} is a folder. Choose another path.")
        if store and file.resolve() == Path(store).expanduser().resolve():
            raise FileExistsError(
                f"{file} is the forecast that is being exported. Choose another path."
            )
        if not overwrite:
            raise FileExistsError(
                f"{file} exists. Choose another path, or pass overwrite=True, which is --overwrite "
                "on the command line."
            )


def _computed(ens: xr.Dataset, scratch: Path) -> xr.Dataset:
    """Loaded or in a store, so that reading it variable by variable repeats no work."""
    lazy = [array.data for array in ens.values() if array.chunks is not None]
    if not lazy:
        return ens
    if fits_in_memory(ens) and not any(map(is_expensive, lazy)):
        return ens.compute()
    write(ens, scratch)
    return open_forecast(scratch)
