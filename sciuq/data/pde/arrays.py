"""Files of plain arrays: NumPy's, MATLAB's, PyTorch's, and HDF5 without dimension scales."""

import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data.pde.dims import Arrays, Axes, Dims, named, with_axes
from sciuq.data.pde.on_disk import Array, InHdf5, InNpy, Reversed
from sciuq.data.pde.pdebench import read_pdebench
from sciuq.data.pde.runs import is_real, numbers_among
from sciuq.data.pde.well import read_well
from sciuq.exceptions import DataWarning, warn

NUMBERED = re.compile(r"(.*?)[-_. ]?(\d+(?:\.\d+)?)")
"""The stem of a file that is one of a series: a name and a number."""

_TENSOR_SPACE = (["point"], ["row", "column"], ["layer", "row", "column"])
"""The names of a tensor's space dimensions, if it has one, two or three."""


@contextmanager
def reading(path: str, kind: str, cure: str = "download or write it again") -> Iterator[None]:
    """Names the file in any error of a library's."""
    try:
        yield
    except (MemoryError, PermissionError, Warning):  # These name the cause.
        raise
    except Exception as error:  # Each library has errors of its own.
        raise ValueError(
            f"{path} cannot be read as {kind} ({str(error) or type(error).__name__}). If it is damaged "
            f"or cut short, {cure}."
        ) from error


def read_hdf5(path: str, dims: Dims | None) -> xr.Dataset:
    """``dims`` overrules a layout that is known."""
    import h5py

    with reading(path, "HDF5"):
        file = h5py.File(path, "r")
    with file:
        cure = "download it again; if it is laid out in a way of its own, name its axes with dims="
        for kind, reader in {"The Well's": read_well, "PDEBench's": read_pdebench}.items():
            with reading(path, f"a file of {kind}", cure):
                data = reader(file) if dims is None else None
            if data is not None:
                return data
        with reading(path, "HDF5"):
            arrays = numbers_among(file.attrs) | _datasets(file)
    return named(_real(arrays, path), dims, path)


def _datasets(file: Any) -> dict[str, InHdf5]:
    """Each by its own name or, if another has that too, with its groups' names before it."""
    import h5py

    found: list[InHdf5] = []

    def note(name: str, item: Any) -> None:
        is_text = item.attrs.get("MATLAB_class") == b"char" or "MATLAB_empty" in item.attrs
        if isinstance(item, h5py.Dataset) and item.size and not (is_text or name.startswith("#")):
            found.append(InHdf5.of(item))

    file.visititems(note)
    own = {array.name: array.name.rpartition("/")[2] for array in found}
    counts = Counter(own.values())
    return {own[x.name] if counts[own[x.name]] == 1 else x.name.replace("/", "_"): x for x in found}


def read_matlab(path: str, dims: Dims | None) -> xr.Dataset:
    """The axes are in the order in which MATLAB shows them. Version 7.3 is HDF5, and stays lazy."""
    import h5py
    from scipy.io import loadmat

    held: Mapping[str, Any]
    with reading(path, "a MATLAB file"):
        with Path(path).open("rb") as start:
            is_hdf5 = start.read(10) == b"MATLAB 7.3" or h5py.is_hdf5(path)
        if is_hdf5:
            with h5py.File(path, "r") as file:
                held = {name: Reversed(array) for name, array in _datasets(file).items()}
        else:
            held = {name: x for name, x in loadmat(path).items() if isinstance(x, np.ndarray)}
    arrays = _real(held, path)
    axes = _fno_axes(arrays) if dims is None else None
    return with_axes(arrays, axes, path) if axes else named(arrays, dims, path)


def _fno_axes(arrays: Arrays) -> dict[str, Axes] | None:
    """The Burgers, Darcy and Navier-Stokes sets of the Fourier neural operator (Li et al., 2021)."""
    shapes = defaultdict(tuple, {name: array.shape for name, array in arrays.items()})
    a, u, t, coeff = (shapes[name] for name in ("a", "u", "t", "coeff"))
    plane = ("sample", "x", "y")
    if len(a) == 3 and u[:-1] == a and t in ((1, u[-1]), (u[-1], 1)):
        return {"a": plane, "u": (*plane, "time"), "t": ("time",)}
    if len(a) == 2 and u == a and not t:
        return {name: plane[:2] for name in arrays if shapes[name] == a and name not in plane}
    if len(coeff) == 3 and shapes["sol"] == coeff:
        return {name: plane for name in arrays if shapes[name] == coeff and name not in plane}
    return None


def read_npz(path: str, dims: Dims | None) -> xr.Dataset:
    """It is read whole. An array of objects is a pickle, which could run any code, and is left out."""
    arrays = {}
    with reading(path, "a NumPy archive"), zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            name = member.removesuffix(".npy")
            try:
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                warn(
                    f"{name!r} of {path} is left out: it holds Python objects, and sciuq loads no "
                    "pickle. Save it as an array of numbers.",
                    DataWarning,
                )
    return named(_real(arrays, path), dims, path)


def read_npy(paths: Sequence[str], dims: Dims | None) -> dict[str, xr.Dataset]:
    """The files of a folder are its variables. In a series, each number is a set of samples."""
    shared: dict[Path, dict[str, Array]] = defaultdict(dict)
    by_number: dict[Path, dict[str, Array]] = defaultdict(dict)
    numbered = {path: NUMBERED.fullmatch(path.stem) for path in map(Path, paths)}
    series = Counter((path.parent, match[1]) for path, match in numbered.items() if match)
    for path, match in numbered.items():
        with reading(str(path), "a NumPy array of numbers"):
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        array = InNpy(str(path), path.stem, mapped.shape, mapped.dtype.newbyteorder("="))
        is_named = isinstance(dims, Mapping) and path.stem in dims
        if match and series[path.parent, match[1]] > 1 and not is_named:
            by_number[path.with_stem(match[2])][match[1] or "data"] = array
        else:
            shared[path.parent][path.stem] = array
    sets = {path: shared.get(path.parent, {}) | arrays for path, arrays in by_number.items()}
    for folder in shared.keys() - {path.parent for path in by_number}:
        sets[folder] = shared[folder]
    parts = {}
    for place, arrays in sets.items():
        label = paths[0] if len(paths) == 1 else f"{place.with_suffix('')} (.npy files)"
        parts[str(place)] = named(_real(arrays, label), dims, label)
    return parts


def from_tensors(arrays: Mapping[str, np.ndarray], dims: Dims | None, path: str) -> xr.Dataset:
    """NeuralOperator's sets have ``x`` and ``y`` by sample. If ``y`` has one more axis, that is time."""
    x, y = (arrays.get(name, np.empty(0)) for name in "xy")
    has_time = y.ndim > x.ndim
    fits = y.shape[:1] + y.shape[1 + has_time :] == x.shape
    if dims is not None or not fits or not 0 < x.ndim - 1 <= len(_TENSOR_SPACE):
        return named(_real(arrays, path), dims, path)
    x, y = (array.astype(np.float32, copy=False) for array in (x, y))
    space = _TENSOR_SPACE[x.ndim - 2]
    time = {"time": np.arange(y.shape[1])} if has_time else {}
    return xr.Dataset({"x": (["sample", *space], x), "y": (["sample", *time, *space], y)}, time)


def _real(arrays: Mapping[str, Any], label: str) -> dict[str, Array]:
    """Text, and MATLAB's cells and structures, are passed over."""
    for name, array in arrays.items():
        if array.dtype.kind == "c" or array.dtype.names == ("real", "imag"):
            warn(
                f"{name!r} of {label} is left out: it is complex. Save its real and imaginary parts "
                "as two arrays.",
                DataWarning,
            )
    return {name: array for name, array in arrays.items() if is_real(array)}
