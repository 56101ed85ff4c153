"""Meshes with simulated fields, as meshio and VTK write them."""

import meshio
import numpy as np
import pde_files as files
import pytest
import xarray as xr

import sciuq
from sciuq.data import as_dataset, described, on_meshes_of


@pytest.mark.parametrize("suffix", ["vtu", "vtk", "xdmf"])
def test_a_flat_mesh_of_mixed_cells(tmp_path, suffix):
    mesh = files.plate()
    data = sciuq.open_dataset(files.vtu(tmp_path / f"plate.{suffix}")).sel(sample="plate")
    assert "z" not in data.coords
    np.testing.assert_array_equal(data.y, mesh.points[:, 1])
    assert data.velocity.sizes == {"component": 2, "point": 12}
    np.testing.assert_array_equal(data.velocity.sel(component="y"), -mesh.point_data["f"])
    assert data.cell_type.values.tolist() == [9] * 2 + [5] * 8
    assert data.cell_points.values[[0, 2]].tolist() == [[0, 3, 4, 1], [3, 6, 7, -1]]
    np.testing.assert_array_equal(data.stress, np.concatenate(mesh.cell_data["stress"]))
    np.testing.assert_allclose(data.cell_x[[0, 2]], [1 / 3, 10 / 9])
    assert data.u.dtype.isnative


def test_gmsh(tmp_path):
    mesh = files.plate()
    alone = meshio.Mesh(mesh.points, mesh.cells[1:], {"u": mesh.point_data["u"].astype(float)})
    alone.write(tmp_path / "a.msh", "gmsh")
    data = sciuq.open_dataset(tmp_path)
    np.testing.assert_array_equal(data.u[0], mesh.point_data["u"])
    np.testing.assert_array_equal(data.cell_points, mesh.cells[1].data)


def test_arrays_of_different_widths_and_of_one_name(tmp_path):
    mesh, wide = files.plate(), np.arange(12.0 * 9).reshape(12, 9)
    mesh.point_data |= {
        "strain": wide,
        "voigt": wide[:, :6],
        "swirl": wide[:, :3],
        "x": wide[:, :1],
    }
    mesh.cell_data["u"] = mesh.cell_data["stress"]
    mesh.write(tmp_path / "a.vtu")
    data = sciuq.open_dataset(tmp_path).isel(sample=0)
    assert {name: data[name].dims for name in data.keys() - {"f", "stress"}} == {
        "u": ("point",),
        "u_cell": ("cell",),
        "x_point": ("point",),
        "velocity": ("component", "point"),
        "swirl": ("component_of_3", "point"),
        "voigt": ("component_of_6", "point"),
        "strain": ("component_of_3", "component_2_of_3", "point"),
    }
    np.testing.assert_array_equal(data.strain[0, 1], wide[:, 1])
    mesh.points[0, 2] = 1
    mesh.write(tmp_path / "a.vtu")
    solid = sciuq.open_dataset(tmp_path)
    assert solid.strain.dims == ("sample", "component", "component_2", "point")
    assert (solid.z[0], solid.velocity.shape) == (1, (1, 3, 12))


def test_cases_come_in_natural_order_and_share_an_equal_mesh(tmp_path):
    data = sciuq.open_dataset(files.vtu_cases(tmp_path))
    assert list(data["sample"].values) == [f"case{number}" for number in range(12)]
    assert (data.x.dims, data.cell_points.dims) == (("point",), ("cell", "vertex"))
    np.testing.assert_array_equal(data.u[10], files.plate(seed=10).point_data["u"])
    rows = dict(described(data))
    assert rows["cell_type"] == "along cell: 8 triangle, 2 quad"


def test_meshes_that_differ_are_padded_and_their_cells_stay_integers(tmp_path):
    files.vtu_cases(tmp_path, 2, differing=True)
    mesh = files.plate()
    mesh.cells, mesh.cell_data = mesh.cells[1:], {"stress": mesh.cell_data["stress"][1:]}
    mesh.write(tmp_path / "case2.vtu")
    data = sciuq.open_dataset(tmp_path)
    assert data.point_count.values.tolist() == [12, 15, 12]
    assert data.cell_count.values.tolist() == [10, 14, 8]
    assert data.cell_points.dims == ("sample", "cell", "vertex")
    assert data.cell_points.dtype.kind == data.cell_type.dtype.kind == "i"
    assert (data.cell_points[0, 10:] == -1).all()
    assert (data.cell_points[2, :, 3] == -1).all()
    assert (data.cell_type[0, 10:] == 0).all()
    assert data.x[0, 12:].isnull().all()
    assert data.stress[0, 10:].isnull().all()
    parts = [sciuq.open_dataset(tmp_path / name) for name in ("case[01].vtu", "case2.vtu")]
    xr.testing.assert_equal(as_dataset(parts), data)
    first = data.isel(sample=[0])
    truth = on_meshes_of(sciuq.open_dataset(tmp_path / "case0.vtu"), first.stress)
    assert truth.cell_type.dtype.kind == "i"


def test_numbered_files_are_times_if_dims_or_a_collection_says_so(tmp_path):
    for run in "ab":
        for step in (0, 5, 10):
            files.vtu(tmp_path / f"{run}_{step}.vtu", seed=step)
    assert sciuq.open_dataset(tmp_path).u.sizes == {"sample": 6, "point": 12}
    data = sciuq.open_dataset(tmp_path, dims="time")
    assert data.velocity.dims == ("sample", "time", "component", "point")
    assert (list(data["sample"].values), list(data.time.values)) == (["a", "b"], [0, 5, 10])
    listed = "".join(f'<DataSet timestep="{n / 10}" file="a_{n}.vtu"/>' for n in (10, 0, 5))
    (tmp_path / "a.pvd").write_text(f"<VTKFile><Collection>{listed}</Collection></VTKFile>")
    for source in (tmp_path, tmp_path / "a*"):
        expected = data.sel(sample=["a"]).assign_coords(time=[0, 0.5, 1])
        xr.testing.assert_equal(sciuq.open_dataset(source), expected)
    files.vtu(tmp_path / "a_5.vtu", columns=5)
    with pytest.raises(ValueError, match=r"a_5\.vtu is on another mesh"):
        sciuq.open_dataset(tmp_path)
    (tmp_path / "a_5.vtu").unlink()
    with pytest.raises(FileNotFoundError, match=r"lists .*a_5\.vtu, which is missing"):
        sciuq.open_dataset(tmp_path)
    with pytest.raises(ValueError, match="For meshes, dims is 'time' or 'sample'"):
        sciuq.open_dataset(tmp_path / "b_0.vtu", dims=("x", "y"))


def test_files_that_state_rising_times_are_one_run_even_if_the_points_move(tmp_path):
    for step in range(3):
        mesh = files.plate(seed=step)
        mesh.points[:, 0] += step
        path = tmp_path / f"flow{step}.vtu"
        mesh.write(path)
        stated = "".join(
            f'<DataArray type="Float64" Name="{name}" format="ascii">{value}</DataArray>'
            for name, value in {"TimeValue": step / 4, "Re": 50}.items()
        )
        path.write_text(
            path.read_text().replace("<Piece", f"<FieldData>{stated}</FieldData><Piece")
        )
    data = sciuq.open_dataset(tmp_path)
    assert data.time.values.tolist() == [0, 0.25, 0.5]
    assert data.position.sel(component="x")[0, :, 0].values.tolist() == [0, 1, 2]
    assert data.Re.to_series().to_dict() == {"flow": 50}
    assert sciuq.open_dataset(tmp_path, dims="sample").u.sizes == {"sample": 3, "point": 12}


def test_an_xdmf_time_series(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # meshio writes the values into the working folder.
    meshes = [files.plate(seed=step) for step in range(3)]
    with meshio.xdmf.TimeSeriesWriter("run.xdmf") as writer:
        writer.write_points_cells(meshes[0].points, meshes[0].cells)
        for step, mesh in enumerate(meshes):
            writer.write_data(0.1 * step, mesh.point_data, mesh.cell_data)
    data = sciuq.open_dataset("run.*")
    assert data.stress.sizes == {"sample": 1, "time": 3, "cell": 10}
    np.testing.assert_array_equal(data.u.sel(time=0.2)[0], meshes[2].point_data["u"])


def test_cells_are_numbered_and_ordered_as_in_the_file(tmp_path):
    arrays = {
        "connectivity": "0 1 2 3 4 5 0 1 2 3 0 1 4 3 2",
        "offsets": "6 10 15",
        "types": "13 10 14",
    }
    cells = "".join(f'<DataArray type="Int32" Name="{x}">{arrays[x]}</DataArray>' for x in arrays)
    (tmp_path / "a.vtu").write_text(
        '<VTKFile type="UnstructuredGrid" version="0.1"><UnstructuredGrid>'
        '<Piece NumberOfPoints="6" NumberOfCells="3"><Points>'
        '<DataArray type="Float32" Name="Points" NumberOfComponents="3">'
        "0 0 0 0 1 0 1 0 0 0 0 1 0 1 1 1 0 1</DataArray></Points>"
        f"<Cells>{cells}</Cells></Piece></UnstructuredGrid></VTKFile>"
    )
    data = sciuq.open_dataset(tmp_path)
    assert data.cell_type.values.tolist() == [13, 10, 14]
    points = data.cell_points.values
    assert " ".join(map(str, points[points >= 0])) == arrays["connectivity"]


@pytest.mark.parametrize("suffix", ["vtu", "vtk", "xdmf"])
def test_a_mesh_that_is_cut_short_is_refused(tmp_path, suffix):
    path = files.vtu(tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(ValueError, match=f"a.{suffix} cannot be read as .*cut short"):
        sciuq.open_dataset(path)


def test_other_fields_and_other_formats_are_refused(tmp_path):
    mesh = files.plate()
    del mesh.point_data["f"]
    mesh.write(files.vtu_cases(tmp_path, 1) / "case1.vtu")
    with pytest.raises(ValueError, match=r"case1\.vtu differ in the fields \['f'\]"):
        sciuq.open_dataset(tmp_path)
    (tmp_path / "a.vti").write_text("<VTKFile/>")
    with pytest.raises(ValueError, match=r"Save it as \.vtu"):
        sciuq.open_dataset(tmp_path / "a.vti")
