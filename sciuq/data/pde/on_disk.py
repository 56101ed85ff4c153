"""Arrays that stay in an HDF5 or a NumPy file until they are needed.

Each holds only names, and opens its file for each read, so that it can travel to any worker.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from sciuq.data.lazy import case_chunks, from_stored
from sciuq.data.stored import Stored

_STRIDED_BYTES = 2**28
"""Cases that lie interleaved in a file are read together, up to this size."""


@dataclass(frozen=True)
class OnDisk(ABC):
    """Its ``shape`` is that in the file."""

    path: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        """Dask may pass on a list of positions, in an order that HDF5 refuses. Their span is read."""
        spans = [x if isinstance(x, slice) else slice(np.min(x), np.max(x) + 1) for x in index]
        within = [slice(None) if isinstance(x, slice) else x - np.min(x) for x in index]
        return np.asarray(self.read(tuple(spans))[tuple(within)], self.dtype)

    @abstractmethod
    def read(self, index: tuple[slice, ...]) -> np.ndarray: ...

    def lazy(self, dims: Sequence[str]) -> xr.Variable:
        """In chunks of whole fields. The axes in ``dims`` are in the file's order."""
        sizes = dict(zip(dims, self.shape, strict=True))
        cases = [dim for dim in dims if dim in ("sample", "time")]
        leading = [dim for place, dim in enumerate(cases) if dim == dims[place]]
        size = math.prod(self.shape) * self.dtype.itemsize
        chunks = case_chunks(sizes, size, leading)
        for dim in leading:
            size = size * min(chunks[dim], sizes[dim]) // max(1, sizes[dim])
        chunks |= case_chunks(sizes, size, cases[len(leading) :], _STRIDED_BYTES)
        stored = Stored.in_file(self, self.path, self.name)
        return xr.Variable(dims, from_stored(stored, tuple(chunks.get(dim, -1) for dim in dims)))


@dataclass(frozen=True)
class InHdf5(OnDisk):
    groups: tuple[str, ...] = ()
    """If there are any, each has a dataset of this name, and the first axis runs along them."""

    @classmethod
    def of(cls, dataset: Any) -> Self:
        native = dataset.dtype.newbyteorder("=")
        return cls(dataset.file.filename, dataset.name.lstrip("/"), dataset.shape, native)

    def in_each(self, groups: Sequence[str]) -> Self:
        """The datasets that these groups have in the place of this one."""
        name = self.name.partition("/")[2]
        return replace(self, name=name, shape=(len(groups), *self.shape), groups=tuple(groups))

    def read(self, index: tuple[slice, ...]) -> np.ndarray:
        import h5py

        with h5py.File(self.path, "r") as file:
            if not self.groups:
                return np.asarray(file[self.name][index])
            datasets = [file[group][self.name] for group in self.groups[index[0]]]
            for dataset in datasets:
                if dataset.shape != self.shape[1:]:
                    raise ValueError(f"{dataset.name} is {dataset.shape}, not {self.shape[1:]}")
            return np.stack([dataset[index[1:]] for dataset in datasets])


class InNpy(OnDisk):
    def read(self, index: tuple[slice, ...]) -> np.ndarray:
        return np.array(np.load(self.path, mmap_mode="r", allow_pickle=False)[index])


@dataclass(frozen=True)
class Reversed:
    """An array of MATLAB's in an HDF5 file, which has its axes in the opposite order."""

    array: OnDisk

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[::-1]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def lazy(self, dims: Sequence[str]) -> xr.Variable:
        return self.array.lazy(dims[::-1]).transpose(*dims)


Array = np.ndarray | OnDisk | Reversed


def as_variable(array: Array, dims: Sequence[str | None]) -> xr.Variable:
    """Without the axes named ``None``, which have one value each. It stays lazy if it was."""
    names = [dim or f"dropped {place}" for place, dim in enumerate(dims)]
    variable = xr.Variable(names, array) if isinstance(array, np.ndarray) else array.lazy(names)
    return variable.isel({name: 0 for name in names if name not in dims})
