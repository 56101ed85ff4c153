"""Reads one file or store. Downloads are often misnamed, so a file's first bytes tell its kind."""

import shutil
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import xarray as xr
from dask.tokenize import tokenize
from dask.utils import format_bytes

from sciuq.data.netcdf3 import check_whole
from sciuq.data.pde import is_simulation
from sciuq.data.sources import data_in, is_store, simulations_in
from sciuq.data.stamps import stamp
from sciuq.data.zarr_stores import open_store
from sciuq.exceptions import DataWarning, warn
from sciuq.limits import UNZIPPED_BYTES, UNZIPPED_FILES

# The first bytes of each kind of file.
_ZIP = b"PK\x03\x04"
_GRIB = b"GRIB"

_CUT_GRIB_ENDS = (b"G", b"GR", b"GRI", b"GRIB")
"""How a GRIB file ends if it is cut within the first bytes of a message."""


def read(
    path: str, options: Mapping[str, Any] | None, forecasts: bool = False
) -> dict[str, xr.Dataset]:
    """Its datasets, by a name for messages. A zip or a GRIB file may hold several.

    Args:
        forecasts: Whether a GRIB file's fields stay by start and lead, and not by valid time.
    """
    if "://" in path or Path(path).is_dir():
        return {path: open_store(path, options)}
    if not _begins(path, _ZIP):
        return _file(path, path, forecasts)
    folder = _unzipped(Path(path))
    parts: dict[str, xr.Dataset] = {}
    for inner in data_in(folder, deep=True):
        label = f"{inner.relative_to(folder)} in {path}"
        if is_store(inner):
            parts[label] = open_store(str(inner), None)
        else:
            parts |= _file(str(inner), label, forecasts)
    if not parts:
        raise ValueError(f"{path} is a zip with no netCDF, GRIB or Zarr data in it. Leave it out.")
    return parts


def simulation_files(path: str) -> list[str]:
    """The file itself if it is a simulation's, or those in a zip that holds no other data."""
    if "://" in path or Path(path).is_dir():
        return []
    if is_simulation(path):
        return [path]
    if not _begins(path, _ZIP):
        return []
    folder = _unzipped(Path(path))
    if data_in(folder, deep=True):
        return []
    return [file for file in map(str, simulations_in(folder, deep=True)) if is_simulation(file)]


def _begins(path: str, magic: bytes) -> bool:
    with Path(path).open("rb") as file:
        return file.read(len(magic)) == magic


def _last_bytes(path: str) -> bytes:
    with Path(path).open("rb") as file:
        file.seek(max(0, Path(path).stat().st_size - len(_GRIB)))
        return file.read()


def _file(path: str, label: str, forecasts: bool) -> dict[str, xr.Dataset]:
    """The datasets of a GRIB or a netCDF file."""
    if _begins(path, _GRIB):
        first, *others = _grib(path, label, forecasts)
        numbered = {f"{label} (part {number})": part for number, part in enumerate(others, start=2)}
        return {label: first} | numbered
    check_whole(path, label)
    try:
        data = xr.open_dataset(path, engine="netcdf4")
    except OSError as error:
        raise ValueError(
            f"{label} cannot be read as netCDF ({error.strerror}), and is neither GRIB nor a zip. If "
            "it is cut short, download it again; if it is compressed, unpack it; or leave it out."
        ) from error
    except ValueError as error:
        raise ValueError(f"{label} cannot be decoded: {error}") from error
    return {label: data}


def _grib(path: str, label: str, forecasts: bool) -> list[xr.Dataset]:
    """Variables that conflict come apart, where one call of xarray's would skip some."""
    try:
        import cfgrib
        from eccodes import CodesInternalError
    except ImportError as error:
        raise ImportError(f'{label} is a GRIB file. Install "sciuq[grib]" to read it.') from error
    if _last_bytes(path).endswith(_CUT_GRIB_ENDS):  # ecCodes takes these for padding.
        raise ValueError(f"{label} is cut short at the start of a message. Download it again.")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "In a future version of xarray")
        options = {"indexpath": f"{folder}/{{short_hash}}.idx", "errors": "raise"}
        try:
            parts = cfgrib.open_datasets(path, backend_kwargs=options)
        except (CodesInternalError, EOFError) as error:
            raise ValueError(
                f"{label} is damaged or cut short ({error}). Download it again."
            ) from error
        if forecasts:
            return [_without_grib_scalars(part, "step", "number") for part in parts]
        for times in (part.valid_time for part in parts):
            if len(np.unique(times)) < times.size:
                raise ValueError(
                    f"{label} holds several forecasts for one time. Download one lead of them."
                )
        if any(part.valid_time.ndim > 1 for part in parts):  # ERA5's totals come from forecasts.
            parts = cfgrib.open_datasets(
                path, backend_kwargs=options | {"time_dims": ["valid_time"]}
            )
    return [_without_grib_scalars(part) for part in parts]


def _without_grib_scalars(part: xr.Dataset, *more: str) -> xr.Dataset:
    """Drops coordinates of one value, such as a height, on which the variables would conflict."""
    kept = ("time", "valid_time", "isobaricInhPa", *more)
    scalars = [name for name, coord in part.coords.items() if not coord.ndim]
    return part.drop_vars([name for name in scalars if name not in kept])


def tensors(path: str) -> dict[str, np.ndarray]:
    """The tensors and numbers in a file of PyTorch's. A tensor by itself takes the file's name."""
    import torch

    try:
        held = torch.load(path, map_location="cpu", weights_only=True)
        by_name = held if isinstance(held, Mapping) else {Path(path).stem: held.detach()}
        arrays = {}
        listed = []
        for name, value in _flattened(by_name):
            if isinstance(value, torch.Tensor):
                is_short = value.dtype in (torch.bfloat16, torch.float16)
                arrays[name] = (value.float() if is_short else value).numpy(force=True)
            elif isinstance(value, int | float):
                arrays[name] = np.array(value)
            elif isinstance(value, list | tuple) and any(map(torch.is_tensor, value)):
                listed.append(name)
    except Exception as error:  # Any object may be in the file, and PyTorch refuses most.
        raise ValueError(
            f"{path} is neither a tensor nor a dict of tensors, as NeuralOperator's sets are, and "
            "sciuq loads no other objects. If it is cut short, download it again; or else save its "
            "values with torch.save({'x': x, 'y': y}, path)."
        ) from error
    if listed:
        warn(
            f"{listed} of {path} are left out: they are lists of tensors. Join each with "
            "torch.stack, or save a file for each case.",
            DataWarning,
        )
    return arrays


def _flattened(held: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A value in an inner dict has that one's name first, as in ``train_u``."""
    for name, value in held.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}_")
        else:
            yield f"{prefix}{name}", value


def _unzipped(path: Path) -> Path:
    """In the user's cache, where workers find it too, and under the same name in every run."""
    cache = platformdirs.user_cache_path("sciuq") / "unzipped"
    folder = cache / tokenize(str(path), stamp(path))
    if folder.exists():
        return folder
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, archive.infolist(), cache)
            with tempfile.TemporaryDirectory(dir=cache) as partial:
                archive.extractall(Path(partial, "files"))
                if not folder.exists():
                    Path(partial, "files").rename(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(
            f"{path} is a zip that cannot be unpacked ({error}). Download it again."
        ) from error
    return folder


def _check_size(path: Path, files: list[zipfile.ZipInfo], cache: Path) -> None:
    """Raises if a zip holds more than the limit, or than the cache has room for."""
    size = sum(file.file_size for file in files)
    if size > UNZIPPED_BYTES or len(files) > UNZIPPED_FILES:
        raise ValueError(
            f"{path} would unzip to {format_bytes(size)} in {len(files):,} files, and the limit is "
            f"{format_bytes(UNZIPPED_BYTES)} in {UNZIPPED_FILES:,}. If you trust it, unzip it yourself."
        )
    cache.mkdir(parents=True, exist_ok=True)
    if size > shutil.disk_usage(cache).free:
        raise ValueError(
            f"{path} would unzip to {format_bytes(size)}, which {cache} has no room for. Unzip it "
            "elsewhere yourself."
        )
