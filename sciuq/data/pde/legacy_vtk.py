"""Reads VTK's legacy format through meshio, and makes up for what that passes over in silence."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

_GEOMETRY = re.compile(rb"\n(?:POINTS|DIMENSIONS) ")
_SINGLE_NUMBER = re.compile(rb"\n(\S+) 1 1 (float|double|int|vtktypeint64) *\r?\n")
"""The heading of an array of field data that has one value."""
_TYPES = {b"float": ">f4", b"double": ">f8", b"int": ">i4", b"vtktypeint64": ">i8"}


def read_legacy(path: str) -> Any:
    """meshio's mesh, with the single numbers of its field data, and ``%20`` in names decoded."""
    import meshio

    mesh = meshio.vtk.read(path)
    content = Path(path).read_bytes()
    stated = re.search(rb"\nCELL_TYPES +(\d+)", content)
    count = sum(map(len, mesh.cells))
    if stated and int(stated[1]) != count:  # It skips voxels, for example.
        raise ValueError(f"meshio knows the kinds of only {count} of its {int(stated[1])} cells")
    mesh.field_data = _single_numbers(_GEOMETRY.split(content, maxsplit=1)[0])
    for arrays in (mesh.point_data, mesh.cell_data, mesh.field_data):
        for name in list(arrays):
            arrays[unquote(name)] = arrays.pop(name)
    return mesh


def _single_numbers(head: bytes) -> dict[str, np.ndarray]:
    """The third line says whether they are text."""
    is_text = head.split(b"\n", 3)[2].strip().upper() == b"ASCII"
    numbers = {}
    for match in _SINGLE_NUMBER.finditer(head):
        rest, dtype = head[match.end() :], _TYPES[match[2]]
        value = np.array(rest.split()[0], dtype) if is_text else np.frombuffer(rest, dtype, 1)
        numbers[match[1].decode()] = value
    return numbers
