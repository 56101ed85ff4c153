"""VTK's XML formats, as "VTK File Formats" in its documentation lays them down.

meshio writes no field data and no grids, leaves names unescaped, and holds a whole file in memory.
"""

import base64
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from sciuq.data import POSITIONS
from sciuq.exporting.geometry import Geometry
from sciuq.exporting.vtk_arrays import Array, Frame, active
from sciuq.streaming import printable

TYPES = {
    ".vtu": "UnstructuredGrid",
    ".vts": "StructuredGrid",
    ".vtr": "RectilinearGrid",
    ".vti": "ImageData",
}
"""Each holds less than the one before it, in a smaller file."""
_KINDS = {"f": "Float", "i": "Int", "u": "UInt"}
_BLOCK_BYTES = 2**20
"""An array is compressed in blocks of this size."""


def suffixes_for(geometry: Geometry) -> list[str]:
    """Of the formats that can hold it."""
    holds = [True, geometry.is_grid, geometry.axes(), geometry.spacings()]
    return [suffix for suffix, can in zip(TYPES, holds, strict=True) if can]


def write_frame(frame: Frame, suffix: str, path: Path) -> None:
    geometry = frame.geometry
    extent = " ".join(f"0 {size - 1}" for size in geometry.shape)
    whole: dict[str, Any] = {"WholeExtent": extent}
    piece: dict[str, Any] = {"Extent": extent}
    if suffix == ".vtu":
        cells = geometry.cells()
        whole = {}
        piece = {"NumberOfPoints": math.prod(geometry.shape), "NumberOfCells": len(cells.types)}
    elif suffix == ".vti":
        whole["Origin"] = " ".join(str(axis[0]) for axis in geometry.axes() or [])
        whole["Spacing"] = " ".join(map(str, geometry.spacings() or []))

    encoding = {"header_type": "UInt64", "compressor": "vtkZLibDataCompressor"}
    with _document(path, TYPES[suffix], encoding) as file, _element(file, TYPES[suffix], whole):
        with _element(file, "FieldData"):
            for array in frame.field_data:
                _data_array(file, array.name, array.values(), {"NumberOfTuples": array.tuples})
        with _element(file, "Piece", piece):
            _attributes(file, "PointData", frame.point_data)
            _attributes(file, "CellData", frame.cell_data)
            if suffix in (".vtu", ".vts"):
                with _element(file, "Points"):
                    _data_array(file, "Points", geometry.points())
            if suffix == ".vtu":
                with _element(file, "Cells"):
                    _data_array(file, "connectivity", cells.connectivity)
                    _data_array(file, "offsets", cells.sizes.cumsum())
                    _data_array(file, "types", cells.types)
            if suffix == ".vtr":
                with _element(file, "Coordinates"):
                    for name, axis in zip(POSITIONS, geometry.axes() or [], strict=True):
                        _data_array(file, name, axis)


def write_collection(entries: Iterable[tuple[float, str]], path: Path) -> None:
    """ParaView's ``.pvd``, from the time and the relative path of each file."""
    with _document(path, "Collection", {}) as file, _element(file, "Collection"):
        for time, name in entries:
            file.write(f'<DataSet timestep="{time}" part="0" file={quoteattr(name)}/>\n')


@contextmanager
def _document(path: Path, kind: str, attrs: dict[str, str]) -> Iterator[TextIO]:
    with path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0"?>\n')
        root = {"type": kind, "version": "1.0", "byte_order": "LittleEndian"}
        with _element(file, "VTKFile", root | attrs):
            yield file


@contextmanager
def _element(file: TextIO, tag: str, attrs: dict[str, Any] | None = None) -> Iterator[None]:
    """XML can hold no control character, so those are spelled out."""
    pairs = (f" {key}={quoteattr(printable(str(value)))}" for key, value in (attrs or {}).items())
    file.write(f"<{tag}{''.join(pairs)}>\n")
    yield
    file.write(f"</{tag}>\n")


def _attributes(file: TextIO, tag: str, arrays: list[Array]) -> None:
    with _element(file, tag, {role: array.name for role, array in active(arrays).items()}):
        for array in arrays:
            _data_array(file, array.name, array.values(), units=array.variable.attrs.get("units"))


def _data_array(
    file: TextIO,
    name: str,
    values: np.ndarray,
    attrs: dict[str, Any] | None = None,
    units: str | None = None,
) -> None:
    kind = f"{_KINDS[values.dtype.kind]}{8 * values.dtype.itemsize}"
    attrs = {"type": kind, "Name": name, "format": "binary", **(attrs or {})}
    if values.size > len(values):
        attrs["NumberOfComponents"] = values.shape[1]
    raw = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    starts = range(0, len(raw), _BLOCK_BYTES)
    blocks = [zlib.compress(raw[start : start + _BLOCK_BYTES], 1) for start in starts]
    header = np.array(
        [len(blocks), _BLOCK_BYTES, len(raw) % _BLOCK_BYTES, *map(len, blocks)], "<u8"
    )
    with _element(file, "DataArray", attrs):
        for part in (header.tobytes(), b"".join(blocks)):
            file.write(base64.b64encode(part).decode())
        file.write("\n")
        if units:
            key = '<InformationKey name="UNITS_LABEL" location="vtkDataArray">'
            file.write(f"{key}{escape(printable(str(units)))}</InformationKey>\n")
