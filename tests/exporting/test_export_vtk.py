"""VTK's own readers, and meshio, find each value of an export at its place."""

import json
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
import xarray as xr
from exported import DAYS, LEAD, STARTS, arrays, drawn, plate, points, read, stations, weather

import sciuq

AXES = {"x": [0.0, 0.5, 1, 1.5], "y": [3.0, 2, 1], "z": [-1.0, 1]}


def listed(collection):
    entries = ElementTree.parse(collection).iter("DataSet")
    return [(float(x.get("timestep")), collection.parent / x.get("file")) for x in entries]


def at_points(array, grid, dims):
    """The array's values where VTK has the grid's points. ``dims`` gives the axis of each."""
    places = {dim: xr.Variable("p", points(grid)[:, axis]) for dim, axis in dims.items()}
    return array.sel({x: places[x] for x in places if x in array.dims}).transpose("p", ...).values


def cell_sizes(grid, measure):
    from vtkmodules.vtkFiltersVerdict import vtkCellSizeFilter

    sizes = vtkCellSizeFilter()
    sizes.SetInputData(grid)
    sizes.Update()
    return arrays(sizes.GetOutput().GetCellData())[measure]


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".vts", ".vtr", ".vti"])
@pytest.mark.parametrize(
    ("dims", "measure", "size"),
    [("x", "Length", 0.5), ("yx", "Area", 0.5), ("xz", "Area", 1), ("xzy", "Volume", 1)],
)
def test_a_grid_has_its_values_at_its_points_and_whole_cells(tmp_path, suffix, dims, measure, size):
    ens = drawn(sample=1, number=[0, 1], **{dim: AXES[dim] for dim in dims})
    ens = ens.where(ens.x > 0)
    (path,) = sciuq.export(ens, tmp_path / f"result{suffix}")
    grid = read(path)
    values = arrays(grid.GetPointData())
    axes = {dim: "xyz".index(dim) for dim in dims}
    assert set(values) == {"u_member0", "u_member1", "u_mean", "u_spread"}
    np.testing.assert_array_equal(values["u_member1"], at_points(ens.u[0, 1], grid, axes))
    assert grid.GetPointData().GetScalars().GetName() == "u_mean"
    assert grid.GetNumberOfCells() == np.prod([len(AXES[dim]) - 1 for dim in dims])
    np.testing.assert_allclose(cell_sizes(grid, measure), size)
    if suffix in (".vtu", ".vtk"):
        np.testing.assert_array_equal(meshio.read(path).point_data["u_spread"], values["u_spread"])


def test_an_array_of_several_compressed_blocks_is_read_whole(tmp_path):
    ens = drawn(number=[0, 1], x=512, y=1024)[["u_mean"]]
    (path,) = sciuq.export(ens, tmp_path / "a.vti")
    np.testing.assert_array_equal(
        arrays(read(path).GetPointData())["u_mean"], ens.u_mean.T.data.ravel()
    )


@pytest.mark.parametrize("suffix", [".vtu", ".vtk"])
def test_a_mesh_has_its_cells_and_real_vectors_and_tensors(tmp_path, suffix):
    ens = plate().isel(sample=0)
    (path,) = sciuq.export(ens, tmp_path / f"plate{suffix}")
    grid = read(path)
    assert [grid.GetCellType(cell) for cell in range(2)] == [9, 5]
    np.testing.assert_allclose(cell_sizes(grid, "Area"), [1, 0.5])
    assert grid.GetPointData().GetVectors().GetName() == "u_mean"
    assert grid.GetCellData().GetTensors().GetName() == "stress_mean"
    vectors = np.pad(ens.u[1].T, [(0, 0), (0, 1)])
    np.testing.assert_array_equal(arrays(grid.GetPointData())["u_member1"], vectors)
    tensors = np.pad(ens.stress_mean.transpose("cell", ...), [(0, 0), (0, 1), (0, 1)])
    np.testing.assert_array_equal(arrays(grid.GetCellData())["stress_mean"], tensors.reshape(2, 9))
    mesh = meshio.read(path)
    assert [block.type for block in mesh.cells] == ["quad", "triangle"]
    np.testing.assert_array_equal(mesh.point_data["u_member1"], vectors)


def test_components_go_by_their_labels_and_four_are_no_vector(tmp_path):
    ens = drawn(number=[0, 1], component=["z", "x"], x=3)
    ens = ens.merge(drawn("c", number=[0, 1], component_species=4, x=3))
    values = arrays(read(*sciuq.export(ens, tmp_path / "a.vtu")).GetPointData())
    np.testing.assert_array_equal(values["u_mean"].T, [ens.u_mean[1], np.zeros(3), ens.u_mean[0]])
    np.testing.assert_array_equal(values["c_mean_3"], ens.c_mean[3])


def test_meshes_that_differ_lose_their_padding(tmp_path):
    ens = plate(["large", "small"]).assign_coords(
        x=(("sample", "point"), [[0, 1, 1, 0, 2], [0, 2, 0, np.nan, np.nan]]),
        y=(("sample", "point"), [[0, 0, 1, 1, 0], [0, 0, 3, np.nan, np.nan]]),
        point_count=("sample", [5, 3]),
        cell_type=(("sample", "cell"), [[9, 5], [5, 0]]),
        cell_points=(
            ("sample", "cell", "vertex"),
            [[[0, 1, 2, 3], [1, 4, 2, -1]], [[0, 1, 2, -1], [-1] * 4]],
        ),
    )
    _, small = sciuq.export(ens, tmp_path / "{sample}.vtu")
    grid = read(small)
    assert small.name == "small.vtu"
    assert "sample=small" in arrays(grid.GetFieldData())
    np.testing.assert_allclose(cell_sizes(grid, "Area"), [3])
    np.testing.assert_array_equal(arrays(grid.GetPointData())["u_mean"][:, 0], ens.u_mean[1, 0, :3])
    assert len(arrays(grid.GetCellData())["stress_mean"]) == 1


def test_weather_has_its_levels_along_z_and_its_flags_and_times_as_field_data(tmp_path):
    ens = weather().isel(time=1)
    collection, *files = sciuq.export(ens, tmp_path / "forecast.vtr")
    assert listed(collection) == [(24, files[0]), (48, files[1])]
    grid, last = read(files[1]), ens.isel({LEAD: 1})
    values = arrays(grid.GetPointData())
    for name, array in {
        "t_member2": last.t[2],
        "t_quantile_0p9": last.t_quantile.sel(quantile=0.9),
        "tp_probability_minus0p5": last.tp_probability[0],
    }.items():
        axes = {"longitude": 0, "latitude": 1, "level": 2}
        np.testing.assert_array_equal(values[name], at_points(array, grid, axes))
    case = {name: list(x) for name, x in arrays(grid.GetFieldData()).items()}
    assert case["forecast_reference_time"] == [20010228000000]
    assert case["valid_time"] == [20010302000000]
    assert case["forecast_period"] == case["TimeValue"] == [48]
    assert case["novelty"] == [7]
    assert case["out_of_distribution"] == case["beyond_calibration"] == [1]


def test_a_region_across_the_meridian_is_in_one_piece(tmp_path):
    ens = drawn(number=[0, 1], latitude=[0.0, 1], longitude=[350.0, 0, 10])
    assert read(*sciuq.export(ens, tmp_path / "a.vti")).GetBounds()[:2] == (350, 370)


def test_a_curvilinear_grid_lies_at_its_positions(tmp_path):
    radius, angle = np.meshgrid([1.0, 2], np.linspace(0, 1, 5), indexing="ij")
    positions = {"x": radius * np.cos(angle), "y": radius * np.sin(angle)}
    ens = xr.Dataset(
        {"r": (("i", "j"), radius)}, {k: (("i", "j"), x) for k, x in positions.items()}
    )
    grid = read(*sciuq.export(ens, tmp_path / "a.vts"))
    np.testing.assert_allclose(
        np.linalg.norm(points(grid), axis=1), arrays(grid.GetPointData())["r"]
    )
    np.testing.assert_allclose(cell_sizes(grid, "Area"), 1.5 * np.sin(0.25))
    with pytest.raises(ValueError, match=r"holds a rectilinear grid.*End the path in \.vts"):
        sciuq.export(ens, tmp_path / "a.vtr")


def test_stations_and_one_place_are_vertices(tmp_path):
    ens = stations().isel({"time": 0, LEAD: 0})
    grid = read(*sciuq.export(ens, tmp_path / "all.vtu"))
    np.testing.assert_array_equal(points(grid).T, [ens.longitude, ens.latitude, np.zeros(3)])
    assert [grid.GetCellType(cell) for cell in range(3)] == [1, 1, 1]
    assert list(arrays(grid.GetPointData())["elevation"]) == [1529, 220, 9]
    place = read(*sciuq.export(ens.isel(station=1), tmp_path / "one.vtu"))
    assert points(place).tolist() == [[4.8, 47.3, 0]]
    assert arrays(place.GetPointData())["u_mean"] == ens.u_mean[1].item()


def test_many_cases_are_counted_and_one_case_has_its_own_times(tmp_path):
    ens = drawn(sample=[3, 8], time=[1.0], number=[0, 1], **{LEAD: [0.25, 0.5]}, x=3)
    collection, *files = sciuq.export(ens, tmp_path / "all.pvd")
    assert listed(collection) == [(n, tmp_path / f"all/all_{n}.vtu") for n in range(4)]
    assert arrays(read(files[2]).GetFieldData())["sample"] == 8
    np.testing.assert_array_equal(meshio.read(files[2]).point_data["u_mean"], ens.u_mean[1, 0, 0])
    sciuq.export(ens, tmp_path / "case{sample}.pvd")
    assert [time for time, _ in listed(tmp_path / "case8.pvd")] == [1.25, 1.5]


def test_legacy_files_are_listed_in_a_series(tmp_path):
    ens = drawn(time=STARTS[:1], number=[0, 1], **{LEAD: DAYS}, x=3)
    series, _, last = sciuq.export(ens, tmp_path / "a.vtk")
    assert series.name == "a.vtk.series"
    assert json.loads(series.read_text())["files"][1] == {"name": last.name, "time": 48}
    assert arrays(read(last).GetFieldData())["valid_time"] == 20010301000000


@pytest.mark.parametrize("suffix", [".vtu", ".vtk"])
def test_names_stay_text(tmp_path, suffix):
    name = "a <b> & \"c\" 'é' 5%"
    ens = xr.Dataset({name: ("x", [1.0, 2], {"units": "<m>&"})})
    (path,) = sciuq.export(ens, tmp_path / f"a{suffix}")
    assert list(arrays(read(path).GetPointData())[name]) == [1, 2]
    collection, file = sciuq.export(ens, tmp_path / "R&D <1>.pvd")
    assert listed(collection) == [(0, file)]


@pytest.mark.parametrize(
    ("ens", "message"),
    [
        (plate().isel(point=slice(3)), "cells name the point 4"),
        (plate().drop_dims("point"), "cells but not its points"),
        (xr.Dataset({"u": ("a", [1.0]), "v": ("b", [1.0])}), "holds one grid"),
        (drawn(number=2, a=1, b=1, c=1, d=1), "three dimensions of space"),
        (drawn(number=2, x=2).assign(u_member0=("x", [1.0, 2])), "two arrays called 'u_member0'"),
    ],
)
def test_what_vtk_cannot_hold_is_refused(tmp_path, ens, message):
    with pytest.raises(ValueError, match=message):
        sciuq.export(ens, tmp_path / "a.vtu")
    assert list(tmp_path.iterdir()) == []


def test_a_tensors_rows_are_its_first_component_axis_wherever_that_lies(tmp_path):
    values = np.arange(18.0).reshape(3, 3, 2)
    ens = xr.Dataset({"s": (("component", "component_2", "x"), values)})
    (path,) = sciuq.export(ens.transpose("component_2", ...), tmp_path / "a.vti")
    np.testing.assert_array_equal(arrays(read(path).GetPointData())["s"], values.reshape(9, 2).T)
