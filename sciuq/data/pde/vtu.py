"""Reads VTK's XML unstructured grids, as "VTK File Formats" in its documentation lays them down.

meshio 5.3 misreads them without an error. It may swap arrays of one size in raw appended data, keeps
only the cells of a file's last piece, and skips the kinds of cell that it does not know.
"""

import base64
import itertools
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

_APPENDED = re.compile(rb"(<AppendedData[^>]*>)\s*_")
_END = b"</AppendedData>"
_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "vtkZLibDataCompressor": zlib.decompress,
    "vtkLZMADataCompressor": lzma.decompress,
}
_POLYHEDRON = 42


class Unstructured(NamedTuple):
    """A mesh, with its cells as `topology` lays them out."""

    points: np.ndarray
    cell_points: np.ndarray
    cell_type: np.ndarray
    point_data: dict[str, np.ndarray]
    cell_data: dict[str, np.ndarray]
    field_data: dict[str, np.ndarray]


def read_vtu(path: str) -> Unstructured:
    """The pieces of a file follow one another, as they do in ParaView. Text is passed over."""
    file = _File(Path(path).read_bytes())
    pieces = [x for x in file.root.iter("Piece") if int(x.attrib["NumberOfPoints"])]
    if file.root.get("type") != "UnstructuredGrid" or not pieces:
        raise ValueError("it holds no points of an unstructured grid")
    points, corners, sizes, kinds = [], [], [], []
    first = 0
    for piece in pieces:
        (own,) = file.arrays(piece, "Points").values()
        points.append(own.reshape(int(piece.attrib["NumberOfPoints"]), -1))
        cells = file.arrays(piece, "Cells") if int(piece.attrib["NumberOfCells"]) else {}
        connectivity, ends, types = (
            np.ravel(cells[name] if cells else []).astype(np.int64)
            for name in ("connectivity", "offsets", "types")
        )
        corners.append(connectivity + first)
        sizes.append(np.diff(ends, prepend=0))
        kinds.append(types)
        first += len(points[-1])
    counts, cell_type = np.concatenate(sizes), np.concatenate(kinds).astype(np.int32)
    if _POLYHEDRON in cell_type:
        raise ValueError("it has polyhedral cells")
    cell_points = np.full((len(counts), counts.max(initial=0)), -1, np.int32)
    cell_points[np.arange(cell_points.shape[1]) < counts[:, None]] = np.concatenate(corners)
    return Unstructured(
        np.concatenate(points),
        cell_points,
        cell_type,
        file.joined(pieces, "PointData", first),
        file.joined(pieces, "CellData", len(cell_type)),
        file.arrays(file.root, "UnstructuredGrid/FieldData"),
    )


class _File:
    """The XML of a file, and the data that is appended to it, which need not be text."""

    def __init__(self, content: bytes) -> None:
        appended = memoryview(b"")
        if start := _APPENDED.search(content):
            end = content.rindex(_END)
            appended = memoryview(content)[start.end() : end]
            content = content[: start.end(1)] + content[end:]
        self.root = ElementTree.fromstring(content)
        self._is_raw = self.root.find("AppendedData[@encoding='raw']") is not None
        offsets = sorted({int(x.attrib["offset"]) for x in self.root.iterfind(".//*[@offset]")})
        spans = itertools.pairwise([*offsets, len(appended)])
        self._appended = {first: appended[first:last] for first, last in spans}

    def arrays(self, parent: ElementTree.Element, section: str) -> dict[str, np.ndarray]:
        listed = parent.iterfind(f"{section}/DataArray")
        return {x.get("Name", ""): self._values(x) for x in listed if x.get("type") != "String"}

    def joined(
        self, pieces: list[ElementTree.Element], section: str, count: int
    ) -> dict[str, np.ndarray]:
        """The arrays of all the pieces, which have a value for each of so many points or cells."""
        parts = [self.arrays(piece, section) for piece in pieces]
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for name, values in arrays.items():
            if len(values) != count:
                raise ValueError(f"{name!r} has {len(values)} values, and should have {count}")
        return arrays

    def _values(self, array: ElementTree.Element) -> np.ndarray:
        """Along ``(tuple, component)``."""
        dtype = self._dtype(array.attrib["type"])
        text = "".join([array.text or "", *(child.tail or "" for child in array)])
        form = array.get("format", "ascii")
        if form == "ascii":
            values = np.array(text.split(), dtype.newbyteorder("="))
        else:
            is_appended = form == "appended"
            data = self._appended[int(array.attrib["offset"])] if is_appended else text.encode()
            data = bytes(data) if is_appended and self._is_raw else _decoded(data)
            values = np.frombuffer(self._unpacked(data), dtype)
        return values.reshape(-1, int(array.get("NumberOfComponents") or 1))

    def _dtype(self, name: str) -> np.dtype:
        is_big = self.root.get("byte_order") == "BigEndian"
        return np.dtype(name.lower()).newbyteorder(">" if is_big else "<")

    def _unpacked(self, data: bytes) -> bytes:
        """The header counts the bytes or, if they are compressed, the blocks and then their bytes."""
        header = self._dtype(self.root.get("header_type", "UInt32"))
        count = int(np.frombuffer(data, header, 1)[0])
        compressor = self.root.get("compressor")
        if not compressor:
            return data[header.itemsize : header.itemsize + count]
        if compressor not in _DECOMPRESSORS:
            raise ValueError(f"it is compressed by {compressor}, and not by zlib or LZMA")
        sizes = np.frombuffer(data, header, 3 + count)[3:].tolist()
        edges = itertools.accumulate(sizes, initial=(3 + count) * header.itemsize)
        return b"".join(_DECOMPRESSORS[compressor](data[a:b]) for a, b in itertools.pairwise(edges))


def _decoded(text: bytes | memoryview) -> bytes:
    """A header may be encoded by itself, and then has padding of its own."""
    return b"".join(map(base64.b64decode, re.findall(rb"[^=]+=*", text)))
