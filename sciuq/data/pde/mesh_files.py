"""Reads the files of meshes, all but ``.vtu`` through meshio."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from sciuq.data.pde.arrays import reading
from sciuq.data.pde.legacy_vtk import read_legacy
from sciuq.data.pde.runs import is_real, numbers_among
from sciuq.data.pde.vtu import Unstructured, read_vtu
from sciuq.data.topology import CELL, POINT

FORMATS = {
    ".vtu": "vtu",
    ".vtk": "vtk",
    ".xdmf": "xdmf",
    ".xmf": "xdmf",
    ".msh": "gmsh",
    ".e": "exodus",
    ".exo": "exodus",
    ".ex2": "exodus",
    ".med": "med",
    ".cgns": "cgns",
    ".h5m": "h5m",
    ".tec": "tecplot",
    ".avs": "avsucd",
    ".mdpa": "mdpa",
    ".mesh": "medit",
    ".meshb": "medit",
    ".inp": "abaqus",
    ".bdf": "nastran",
    ".nas": "nastran",
    ".su2": "su2",
    ".ply": "ply",
    ".stl": "stl",
    ".obj": "obj",
    ".off": "off",
}
"""meshio's module for each suffix. Its own ``read`` ends the process if a file is damaged."""
COLLECTION = ".pvd"
UNREAD = (".vti", ".vtr", ".vts", ".vtp", ".vtm", ".pvtu")
"""VTK's formats that meshio lacks."""

VTK_TYPES = {
    "vertex": 1,
    "line": 3,
    "triangle": 5,
    "polygon": 7,
    "pixel": 8,
    "quad": 9,
    "tetra": 10,
    "voxel": 11,
    "hexahedron": 12,
    "wedge": 13,
    "pyramid": 14,
    "line3": 21,
    "triangle6": 22,
    "quad8": 23,
    "tetra10": 24,
    "hexahedron20": 25,
    "wedge15": 26,
    "pyramid13": 27,
    "quad9": 28,
    "hexahedron27": 29,
    "wedge18": 32,
    "triangle7": 34,
    "line4": 35,
    "VTK_LAGRANGE_CURVE": 68,
    "VTK_LAGRANGE_TRIANGLE": 69,
    "VTK_LAGRANGE_QUADRILATERAL": 70,
    "VTK_LAGRANGE_TETRAHEDRON": 71,
    "VTK_LAGRANGE_HEXAHEDRON": 72,
    "VTK_LAGRANGE_WEDGE": 73,
}
"""VTK's number for each kind of cell, by meshio's name."""
_WEDGE = [0, 2, 1, 3, 5, 4]
"""meshio turns a linear wedge's triangles the other way round from VTK's files."""
_TIME_NAMES = ("TimeValue", "TIME")
"""The field data in which ParaView and VisIt look for a file's time."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A mesh and its fields at one time."""

    path: str
    points: np.ndarray
    cell_points: np.ndarray
    cell_type: np.ndarray
    fields: dict[tuple[str, str], np.ndarray]
    """By where each lies, and its name. Its first axis runs along the points or the cells."""
    parameters: dict[str, Any]
    time: float | None


def snapshots_in(path: str) -> tuple[list[Snapshot], bool]:
    """Those of a file, and whether it is a series in time."""
    suffix = Path(path).suffix.lower()
    if suffix == COLLECTION:
        return [_read(file, time) for time, file in collected(path)], True
    if FORMATS.get(suffix) == "xdmf":
        with reading(path, "XDMF"):
            steps = list(_xdmf_steps(path))
        if steps:
            return [_snapshot(path, _from_meshio(mesh, path), time) for time, mesh in steps], True
    return [_read(path)], False


def collected(path: str) -> list[tuple[float, str]]:
    """The times and the files that a ParaView collection lists."""
    with reading(path, "a ParaView collection"):
        listed = [
            (float(item.get("timestep", place)), str(Path(path).parent / item.attrib["file"]))
            for place, item in enumerate(ElementTree.parse(path).iter("DataSet"))
        ]
    if not listed or len(dict(listed)) < len(listed):
        raise ValueError(
            f"{path} lists {len(listed)} files for {len(dict(listed))} times. Give a collection "
            "with one for each time: ParaView's Merge Blocks filter joins the parts of a mesh."
        )
    if lost := [file for _, file in listed if not Path(file).is_file()]:
        raise FileNotFoundError(f"{path} lists {lost[0]}, which is missing. Copy it there too.")
    return sorted(listed)


def _read(path: str, time: float | None = None) -> Snapshot:
    import meshio

    kind = FORMATS.get(Path(path).suffix.lower())
    if kind is None:
        raise ValueError(
            f"{path} is in a format that sciuq does not read. Save it as .vtu, as with "
            "pyvista.read(path).cast_to_unstructured_grid().save('mesh.vtu')."
        )
    cure = "write it again; or else save it as an unstructured .vtu, with no polyhedral cells"
    with reading(path, f"a mesh in the format {kind}", cure):
        if kind == "gmsh":  # Fluent's files have the same suffix.
            with Path(path).open("rb") as file:
                kind = "ansys" if file.read(1) == b"(" else kind
        mesh = {"vtu": read_vtu, "vtk": read_legacy}.get(kind, getattr(meshio, kind).read)(path)
    return _snapshot(path, mesh if kind == "vtu" else _from_meshio(mesh, path), time)


def _xdmf_steps(path: str) -> Iterator[tuple[float, Any]]:
    """None if it is no time series. FEniCS writes a series for each function."""
    import meshio

    grids = ElementTree.parse(path).iter("Grid")
    series = [list(grid) for grid in grids if grid.get("CollectionType") == "Temporal"]
    if not series:
        return
    on_points: dict[float, dict[str, Any]] = defaultdict(dict)
    on_cells: dict[float, dict[str, Any]] = defaultdict(dict)
    with meshio.xdmf.TimeSeriesReader(path) as reader:
        points, cells = reader.read_points_cells()
        for reader.collection in series:
            for step in range(len(reader.collection)):
                time, point_data, cell_data = reader.read_data(step)
                on_points[time] |= point_data
                on_cells[time] |= cell_data
    for time in sorted(on_points):
        yield time, meshio.Mesh(points, cells, on_points[time], on_cells[time])


def _from_meshio(mesh: Any, path: str) -> Unstructured:
    on_points = {name: np.asarray(values) for name, values in mesh.point_data.items()}
    on_points.pop("gmsh:dim_tags", None)  # It is meshio's own note, for writing.
    with reading(path, "a mesh"):
        on_cells = {name: np.concatenate(parts) for name, parts in mesh.cell_data.items()}
    cells = _cells(mesh.cells, path)
    return Unstructured(np.asarray(mesh.points), *cells, on_points, on_cells, mesh.field_data)


def _snapshot(path: str, mesh: Unstructured, time: float | None) -> Snapshot:
    if not len(mesh.points):
        raise ValueError(f"{path} holds no points. If it is cut short, write it again.")
    fields = {(POINT, name): values for name, values in mesh.point_data.items()}
    fields |= {(CELL, name): values for name, values in mesh.cell_data.items()}
    fields = {key: _native(values) for key, values in fields.items() if is_real(values)}
    parameters = {name: _native(value) for name, value in numbers_among(mesh.field_data).items()}
    times = [float(parameters.pop(name)) for name in _TIME_NAMES if name in parameters]
    time = times[0] if time is None and times else time
    points = _native(mesh.points)
    points = points if points.dtype.kind == "f" else points.astype(float)
    return Snapshot(path, points, mesh.cell_points, mesh.cell_type, fields, parameters, time)


def _cells(blocks: Sequence[Any], path: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's points, and its kind."""
    if unknown := sorted({block.type for block in blocks} - VTK_TYPES.keys()):
        raise ValueError(
            f"{path} has cells of the kinds {unknown}, which sciuq cannot hold. Divide them into "
            "simple cells, as ParaView's Tetrahedralize filter does."
        )
    counts = [len(block.data) for block in blocks]
    width = max((block.data.shape[1] for block in blocks), default=0)
    cell_points = np.full((sum(counts), width), -1, np.int32)
    for block, end in zip(blocks, np.cumsum(counts), strict=True):
        vertices = block.data[:, _WEDGE] if block.type == "wedge" else block.data
        cell_points[end - len(vertices) : end, : vertices.shape[1]] = vertices
    kinds = np.array([VTK_TYPES[block.type] for block in blocks], np.int32)
    return cell_points, np.repeat(kinds, counts)


def _native(values: np.ndarray) -> np.ndarray:
    """Legacy VTK files have their bytes in the other order, which PyTorch does not take."""
    return values.astype(values.dtype.newbyteorder("="), copy=False)
