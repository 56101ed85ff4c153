"""Meshes with simulated fields, saved by VTK's own writers as ParaView saves them."""

import meshio
import numpy as np
import pytest
import torch

import sciuq
from sciuq.data import Grid

xml = pytest.importorskip("vtkmodules.vtkIOXML", reason="needs the vtk package")

from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy  # noqa: E402
from vtkmodules.vtkCommonCore import vtkStringArray  # noqa: E402
from vtkmodules.vtkCommonDataModel import vtkImageData  # noqa: E402
from vtkmodules.vtkFiltersCore import vtkAppendFilter  # noqa: E402
from vtkmodules.vtkFiltersGeneral import vtkDataSetTriangleFilter  # noqa: E402
from vtkmodules.vtkIOLegacy import vtkUnstructuredGridWriter  # noqa: E402

NAMES = ["a", "b", "c", "d", "e", "f", "von Mises"]


def add(arrays, name, values):
    array = numpy_to_vtk(np.asarray(values), deep=True)
    array.SetName(name)
    arrays.AddArray(array)


def block(cells=vtkAppendFilter):
    """Of voxels, or of tetrahedra."""
    image = vtkImageData()
    image.SetDimensions(2, 4, 4)
    converter = cells()
    converter.SetInputData(image)
    converter.Update()
    grid = converter.GetOutput()
    for place, name in enumerate(NAMES):
        add(grid.GetPointData(), name, np.arange(32, dtype="f") + 100 * place)
    add(grid.GetCellData(), "k", np.arange(3.0 * grid.GetNumberOfCells()).reshape(-1, 3))
    add(grid.GetFieldData(), "Re", [7.5])
    return grid


def saved(grid, writer, path, **settings):
    writer.SetInputData(grid)
    writer.SetFileName(str(path))
    for name, value in settings.items():
        getattr(writer, f"Set{name}")(value)
    assert writer.Write()
    return path


def assert_holds(data, grid):
    data = data.squeeze("sample")
    np.testing.assert_array_equal(data.z, vtk_to_numpy(grid.GetPoints().GetData())[:, 2])
    connectivity = vtk_to_numpy(grid.GetCells().GetConnectivityArray())
    np.testing.assert_array_equal(data.cell_points.values.ravel(), connectivity)
    assert set(data.cell_type.values) == {grid.GetCellType(0)}
    for name in NAMES:
        np.testing.assert_array_equal(data[name], vtk_to_numpy(grid.GetPointData().GetArray(name)))
    np.testing.assert_array_equal(data.k.T, vtk_to_numpy(grid.GetCellData().GetArray("k")))
    assert data.Re == 7.5


@pytest.mark.parametrize(
    "settings",
    [
        {"EncodeAppendedData": False, "CompressorType": 0},
        {"EncodeAppendedData": False, "HeaderType": 64, "BlockSize": 64},
        {"CompressorType": 0, "ByteOrder": 0},
        {"CompressorType": 3},
        {"DataMode": 1, "CompressorType": 0},
        {"DataMode": 1},
        {"DataMode": 0},
    ],
    ids=str,
)
def test_every_encoding_of_a_vtu_file(tmp_path, settings):
    grid = block()
    solver = vtkStringArray()
    solver.SetName("solver")
    solver.InsertNextValue("simulated")
    grid.GetFieldData().AddArray(solver)
    path = saved(grid, xml.vtkXMLUnstructuredGridWriter(), tmp_path / "a.vtu", **settings)
    assert_holds(sciuq.open_dataset(path), grid)


def test_raw_arrays_of_one_size_keep_their_names(tmp_path):
    """meshio 5.3.5 swaps d and e."""
    grid = block(vtkDataSetTriangleFilter)
    grid.GetFieldData().RemoveArray("Re")
    raw = {"EncodeAppendedData": False, "CompressorType": 0}
    path = saved(grid, xml.vtkXMLUnstructuredGridWriter(), tmp_path / "a.vtu", **raw)
    data = sciuq.open_dataset(path)
    assert [data[name].values[0, 0] for name in NAMES] == list(range(0, 700, 100))


def test_every_piece_keeps_its_cells(tmp_path):
    writer = xml.vtkXMLUnstructuredGridWriter()
    path = saved(block(), writer, tmp_path / "a.vtu", DataMode=0)
    text = path.read_text()
    piece = text[text.index("<Piece") : text.index("</UnstructuredGrid>")]
    path.write_text(text.replace(piece, 2 * piece))
    reader = xml.vtkXMLUnstructuredGridReader()
    reader.SetFileName(str(path))
    reader.Update()
    assert reader.GetOutput().GetNumberOfCells() == 18
    assert_holds(sciuq.open_dataset(path), reader.GetOutput())


@pytest.mark.parametrize("version", [42, 51])
@pytest.mark.parametrize("form", [1, 2], ids=["ascii", "binary"])
def test_a_legacy_file_keeps_its_field_data_and_names(tmp_path, version, form):
    for step in range(2):
        grid = block(vtkDataSetTriangleFilter)
        add(grid.GetFieldData(), "TIME", np.float32([step / 4]))
        path = tmp_path / f"a_{step}.vtk"
        saved(grid, vtkUnstructuredGridWriter(), path, FileVersion=version, FileType=form)
    assert_holds(sciuq.open_dataset(tmp_path).sel(time=0.25), grid)


def test_cells_that_meshio_skips_are_refused(tmp_path):
    path = saved(block(), vtkUnstructuredGridWriter(), tmp_path / "a.vtk")
    with pytest.raises(ValueError, match=r"only 0 of its 9 cells.*\.vtu"):
        sciuq.open_dataset(path)


def test_meshes_far_from_the_origin_keep_their_own_points(tmp_path):
    points = 5e6 + np.eye(3)
    for case in range(2):
        mesh = meshio.Mesh(points + case / 4, [("triangle", [[0, 1, 2]])], {"u": np.ones(3)})
        mesh.write(tmp_path / f"{case}.vtu")
    np.testing.assert_array_equal(sciuq.open_dataset(tmp_path).x[1], points[:, 0] + 0.25)
    one, other = (Grid.of(sciuq.open_dataset(tmp_path / f"{case}.vtu")) for case in range(2))
    assert one.holds(one)
    assert not one.holds(other)


def test_a_model_on_both_points_and_cells_is_told_the_cure(tmp_path):
    path = saved(block(), xml.vtkXMLUnstructuredGridWriter(), tmp_path / "a.vtu")
    model = torch.nn.Conv1d(4, 1, 1).eval()
    uq = sciuq.wrap(model, sciuq.Channels(["a", "k"], ["b"]), noise=sciuq.noise.Initial(0.1))
    with pytest.raises(ValueError, match="Cell Data to Point Data"):
        uq.calibrate(sciuq.open_dataset(path).isel(sample=[0] * 12).drop_vars("sample"))
