"""VTK's legacy format, version 4.2, and the list that gives ParaView the times of such files."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import numpy as np

from sciuq.exporting.vtk_arrays import Array, Frame, active

_TYPES = {"float32": "float", "int32": "int", "int16": "short", "uint8": "unsigned_char"}
"""Values of any other type are written as doubles."""


def write_frame(frame: Frame, path: Path) -> None:
    """As an unstructured grid, in binary."""
    points, cells = frame.geometry.points(), frame.geometry.cells()
    listed = np.insert(cells.connectivity, cells.sizes.cumsum() - cells.sizes, cells.sizes)
    with path.open("wb") as file:
        file.write(b"# vtk DataFile Version 4.2\nsciuq\nBINARY\nDATASET UNSTRUCTURED_GRID\n")
        _field(file, frame.field_data)
        _section(file, f"POINTS {len(points)} double", points)
        _section(file, f"CELLS {len(cells.types)} {len(listed)}", listed.astype(np.int32))
        _section(file, f"CELL_TYPES {len(cells.types)}", cells.types.astype(np.int32))
        for title, arrays in (("POINT_DATA", frame.point_data), ("CELL_DATA", frame.cell_data)):
            if arrays:
                file.write(f"{title} {arrays[0].tuples}\n".encode())
                _attributes(file, arrays)


def write_collection(entries: Iterable[tuple[float, str]], path: Path) -> None:
    """ParaView's ``.series``, from the time and the relative path of each file."""
    files = [{"name": name, "time": time} for time, name in entries]
    path.write_text(json.dumps({"file-series-version": "1.0", "files": files}, indent=1))


def _attributes(file: BinaryIO, arrays: list[Array]) -> None:
    """VTK's reader takes only the first array of each role, but all those of a field."""
    roles = active(arrays)
    for role, array in roles.items():
        kind, values = _typed(array)
        table = " 1\nLOOKUP_TABLE default" if role == "Scalars" else ""
        _section(file, f"{role.upper()} {_name(array)} {kind}{table}", values)
    shown = {array.name for array in roles.values()}
    _field(file, [array for array in arrays if array.name not in shown])


def _field(file: BinaryIO, arrays: list[Array]) -> None:
    if arrays:
        file.write(f"FIELD FieldData {len(arrays)}\n".encode())
    for array in arrays:
        kind, values = _typed(array)
        _section(file, f"{_name(array)} {array.components} {array.tuples} {kind}", values)


def _name(array: Array) -> str:
    """A name is one word, in which VTK decodes ``%20`` and the like."""
    return quote(array.name, safe="=,")


def _typed(array: Array) -> tuple[str, np.ndarray]:
    values = array.values()
    kind = _TYPES.get(values.dtype.name)
    return (kind, values) if kind else ("double", values.astype(np.float64))


def _section(file: BinaryIO, heading: str, values: np.ndarray) -> None:
    file.write(f"{heading}\n".encode())
    file.write(values.astype(values.dtype.newbyteorder(">")).tobytes())
    file.write(b"\n")
