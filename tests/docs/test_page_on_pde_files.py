"""The three programs that take a file of simulated values to a calibrated result for ParaView."""

from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
import pde_files as files
import pytest
import torch
import xarray as xr
from exporting.exported import arrays, points, read
from manual import blocks
from toys import Function

PDEBENCH, WELL, MESH, _ = blocks("docs/pde-files.md", "python")
MOST_LINES = 10
# The waves have noise of 0.02 at each time, so their own law errs by 0.027.
RIGHT_WIDTH = 2 * 1.645 * 0.027

pytestmark = pytest.mark.usefixtures("untuned")


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(program, model):
    assert len(program.splitlines()) <= MOST_LINES
    assert ";" not in program
    names = {"model": Function(model)}
    exec(program, names)
    return names


def first_of(collection, times):
    listed = ElementTree.parse(collection).findall(".//DataSet")
    assert [float(entry.get("timestep")) for entry in listed] == pytest.approx(times)
    return read(Path(listed[0].get("file")))


def at_points(field, grid):
    x, y, _ = points(grid).T
    places = {"x": xr.Variable("point", x), "y": xr.Variable("point", y)}
    return field.sel(places, method="nearest").transpose("point", ...)


def check_bounds(values, name, truth):
    lower, upper = (values[f"{name}_{side}"] for side in ("lower", "upper"))
    if truth.ndim == 2:
        assert values[f"{name}_mean"].shape == values[f"{name}_member7"].shape == (len(truth), 3)
        assert not values[f"{name}_mean"][:, 2].any()
        lower, upper = lower[:, :2], upper[:, :2]
    assert ((lower <= truth) & (truth <= upper)).mean() > 0.8
    assert 0.8 < (upper - lower).mean() / RIGHT_WIDTH < 1.6


def test_a_pdebench_file():
    files.pdebench_cfd("2D_CFD.hdf5", space=(8, 6), times=3)
    runs = run(PDEBENCH, lambda x: 0.9 * x)["runs"]
    grid = first_of("pdebench.pvd", [0.05, 0.1])
    assert grid.GetNumberOfCells() == 7 * 5
    truth = at_points(runs.isel(sample=0, time=1), grid)
    for name in ["density", "pressure", "Vx", "Vy"]:
        check_bounds(arrays(grid.GetPointData()), name, truth[name].values)


def test_a_file_of_the_well():
    files.well("shear_flow.hdf5", space=(8, 6), times=3)
    runs = run(WELL, lambda x: 0.9 * x[:, :3])["runs"]
    grid = first_of("well.pvd", [0.25, 0.5])
    assert grid.GetNumberOfCells() == 7 * 5
    truth = at_points(runs.isel(sample=0, time=1), grid)
    for name in ["pressure", "velocity"]:
        check_bounds(arrays(grid.GetPointData()), name, truth[name].values)


def test_a_vtu_mesh():
    Path("solved").mkdir()
    for seed in range(13):
        mesh = files.plate(8, 6, seed)
        f, u = mesh.point_data["f"], mesh.point_data["u"]
        mesh.point_data["velocity"] = velocity = np.stack([u, -u, 0 * u], 1)
        if seed < 12:
            mesh.write(f"solved/case{seed}.vtu")
    meshio.write_points_cells("new.vtu", mesh.points, mesh.cells, {"f": f})
    run(MESH, lambda x: x[:, :1] * torch.tensor([[0.9], [-0.9]]))

    given, result = read(Path("new.vtu")), read(Path("result.vtu"))
    np.testing.assert_allclose(points(result), points(given), atol=1e-6)
    assert cells(result) == cells(given)
    assert {kind for kind, _ in cells(result)} == {5, 9}  # triangles and quadrilaterals
    check_bounds(arrays(result.GetPointData()), "velocity", velocity[:, :2])


def cells(grid):
    each = map(grid.GetCell, range(grid.GetNumberOfCells()))
    return [(x.GetCellType(), list(map(x.GetPointId, range(x.GetNumberOfPoints())))) for x in each]
