"""Tells the files of simulations from others, and hands each to its reader."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from sciuq.data.pde.arrays import from_tensors, read_hdf5, read_matlab, read_npy, read_npz
from sciuq.data.pde.dims import Dims
from sciuq.data.pde.joining import in_natural_order
from sciuq.data.pde.mesh_files import COLLECTION, FORMATS, UNREAD, collected
from sciuq.data.pde.mesh_runs import read_meshes

_TENSORS = (".pt", ".pth")
_HDF5 = (".h5", ".hdf5")
_XDMF = (".xdmf", ".xmf")
_MESHES = (*FORMATS, COLLECTION, *UNREAD)
_STARTS = {b"\x89HDF": "hdf5", b"\x93NUMPY": "npy", b"MATLAB ": "matlab"}
"""The first bytes of each kind of file."""
_OTHERS = (b"CDF", b"GRIB")
_BY_SUFFIX = {
    **dict.fromkeys(_MESHES, "mesh"),
    **dict.fromkeys(_TENSORS, "tensors"),
    ".npz": "npz",
    ".npy": "npy",
    ".mat": "matlab",
}
_PREFERRED = (
    (COLLECTION,),
    _XDMF,
    (".vtu", ".vtk"),
    _HDF5,
    (".npz", ".mat"),
    (".npy",),
    _MESHES,
    _TENSORS,
)
"""Of a folder, only the first of these kinds that it holds is read. The others often serve it."""


def simulations_among(paths: Sequence[Path]) -> list[Path]:
    """Those to read, of a folder's files."""
    for suffixes in _PREFERRED:
        if files := [path for path in paths if path.suffix.lower() in suffixes and path.is_file()]:
            return files
    return []


def is_simulation(path: str) -> bool:
    """Whether a file is for `read_simulations`. An HDF5 file that is netCDF is not."""
    return _kind(path) is not None


def read_simulations(
    paths: Iterable[str], dims: Dims | None, load: Callable[[str], Mapping[str, np.ndarray]]
) -> dict[str, xr.Dataset]:
    """Their Datasets, each by the path that names its samples.

    Args:
        load: Gives the arrays of a file of PyTorch's.
    """
    by_kind = defaultdict(list)
    for path in _without_parts(in_natural_order(paths)):
        by_kind[_kind(path)].append(path)
    parts = {path: from_tensors(load(path), dims, path) for path in by_kind["tensors"]}
    for kind, reader in {"hdf5": read_hdf5, "matlab": read_matlab, "npz": read_npz}.items():
        parts |= {path: reader(path, dims) for path in by_kind[kind]}
    for kind, reader_of_all in {"npy": read_npy, "mesh": read_meshes}.items():
        if by_kind[kind]:
            parts |= reader_of_all(by_kind[kind], dims)
    return parts


def _without_parts(paths: Sequence[str]) -> list[str]:
    """A glob may match the files that hold a collection's or an XDMF file's values as well."""
    parts = set()
    for path in map(Path, paths):
        if path.suffix.lower() == COLLECTION:
            parts |= {Path(file).resolve() for _, file in collected(str(path))}
        elif path.suffix.lower() in _XDMF:
            parts.add(path.with_suffix(".h5"))
    return [path for path in paths if Path(path) not in parts]


def _kind(path: str) -> str | None:
    suffix = Path(path).suffix.lower()
    with Path(path).open("rb") as file:
        start = file.read(max(map(len, _STARTS)))
    if suffix in _BY_SUFFIX and not (start.startswith(_OTHERS) and suffix not in _MESHES):
        return _BY_SUFFIX[suffix]
    kind = next((kind for magic, kind in _STARTS.items() if start.startswith(magic)), None)
    if kind == "hdf5" or (suffix in _HDF5 and not start.startswith((*_OTHERS, b"PK"))):
        return "hdf5" if _is_plain_hdf5(path) else None
    return kind


def _is_plain_hdf5(path: str) -> bool:
    """netCDF-4 is HDF5 whose axes are dimension scales. A damaged file goes by its suffix."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            if "_NCProperties" in file.attrs:
                return False
            datasets = (x for x in file if file.get(x, getclass=True) is h5py.Dataset)
            return not any(file[name].is_scale for name in datasets)
    except (OSError, KeyError, RuntimeError):
        return Path(path).suffix.lower() in _HDF5
