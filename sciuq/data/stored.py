"""A variable whose values are still in a file: where each part lies, and how it is read."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from dask.tokenize import tokenize

from sciuq.data.netcdf3 import check_whole
from sciuq.data.stamps import ChunkFiles, Files, OneFile, Region
from sciuq.data.validity import Validity
from sciuq.upstream import Unread, backend_of, unwrapped

Slices = tuple[slice, ...]

_PACKING = ("scale_factor", "add_offset", "_Unsigned", "_FillValue")
"""The attributes that xarray moves to the encoding as it decodes."""


class Stored:
    """An array for Dask to read from. It masks what is not data, and names a damaged file."""

    def __init__(self, unread: Unread, files: Files, validity: Validity, identity: str) -> None:
        self.files = files
        self.shape: tuple[int, ...] = unread.array.shape
        self.ndim = len(self.shape)
        self.dtype: np.dtype = unread.array.dtype
        self._unread = unread
        self._validity = validity
        self._identity = identity

    @classmethod
    def of(cls, array: Any, may_promote: bool) -> Self | None:
        """From one of xarray's lazy arrays, if its files are of a kind that is known.

        Args:
            may_promote: Integers may become floats, to have NaN.
        """
        unread = unwrapped(array)
        backend = unread and backend_of(unread)
        if unread is None or backend is None:
            return None
        files: Files
        if backend.zarr is None and Path(backend.path).is_file():
            check_whole(backend.path, backend.path)
            files = OneFile(str(Path(backend.path).resolve()), backend.name)
        elif backend.zarr is not None and isinstance(backend.zarr.store, ChunkFiles.STORES):
            files = ChunkFiles(backend.zarr)
        else:
            return None

        dtype = unread.array.dtype
        encoding = {"dtype": backend.dtype}
        if unread.decoders:
            encoding |= {key: backend.attrs[key] for key in _PACKING if key in backend.attrs}
        is_netcdf = backend.zarr is None
        validity = Validity.of(files.label, dtype, backend.attrs, encoding, is_netcdf)
        if dtype.kind in "iu" and may_promote and (validity.fills or validity.ranges):
            dtype = np.promote_types(dtype, np.float32)
        identity = tokenize(
            files.label, backend.within, unread.decoders, str(dtype), repr(validity)
        )
        stored = cls(unread, files, validity, identity)
        stored.dtype = dtype
        return stored

    @classmethod
    def in_file(cls, array: Any, path: str, name: str) -> Self:
        """From an array of a reader's own, with a shape and a type, which takes slices."""
        files = OneFile(path, name)
        validity = Validity.of(files.label, array.dtype, {}, {}, is_netcdf=False)
        identity = tokenize(files.label, str(array.dtype))
        return cls(Unread(array, [], [], None), files, validity, identity)

    def __getitem__(self, slices: Any) -> np.ndarray:
        try:
            values = np.asarray(self._unread.array[slices])
        except (MemoryError, FileNotFoundError, PermissionError, Warning):  # These name the cause.
            raise
        except Exception as error:  # Each library and each codec has errors of its own.
            region, _ = self.locate(slices)
            raise ValueError(self.files.damage(region, error)) from error
        if self.dtype.kind != "f":
            return values
        return self._validity.masked(values.astype(self.dtype, copy=False))

    def token(self) -> str:
        """A name for the whole array as it was opened. It looks at no chunk of a store."""
        selections = [key for key, _, _ in self._unread.selections]
        return tokenize(self._identity, self.shape, selections, self.files.overall_stamp())

    def locate(self, slices: Any) -> tuple[Region, list[bytes]]:
        """Where a part lies in the file, and a description of it that ignores the rest of the file."""
        kept = [_positions(part, size) for part, size in zip(slices, self.shape, strict=True)]
        description = [self._identity.encode()]
        for key, shape, is_pointwise in self._unread.selections:
            inner = [_positions(part, size) for part, size in zip(key, shape, strict=True)]
            if is_pointwise:  # All that it picks is taken to be read.
                description += [tokenize(kept, key).encode()]
                kept = [np.unique(positions) for positions in inner]
                continue
            outer = iter(kept)
            kept = [
                _taken(positions, next(outer))
                if np.ndim(part) or isinstance(part, slice)
                else positions
                for part, positions in zip(key, inner, strict=True)
            ]
        region = [_as_array(positions) for positions in kept]
        return region, description + [positions.tobytes() for positions in region]


def _positions(part: Any, size: int) -> range | np.ndarray:
    """Those that an index picks along an axis. A slice is not written out, as axes may be long."""
    return range(size)[part] if isinstance(part, slice) else np.atleast_1d(part) % size


def _taken(positions: range | np.ndarray, places: range | np.ndarray) -> np.ndarray:
    if isinstance(positions, range):
        return positions.start + positions.step * _as_array(places)
    return positions[_as_array(places)]


def _as_array(positions: range | np.ndarray) -> np.ndarray:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step, dtype=np.int64)
    return positions.astype(np.int64, copy=False)
