"""From the field's files, with simulated values, to a calibrated result that VTK reads."""

import numpy as np
import pde_files as files
import pytest
from exported import arrays, cdo, points, read
from toys import Function, slow

import sciuq

pytestmark = pytest.mark.usefixtures("untuned")
FADING = Function(lambda x: 0.9 * x)


@pytest.mark.parametrize("differing", [False, slow(True)])
@pytest.mark.parametrize("field", ["velocity", "stress"])
def test_a_result_lies_on_the_mesh_of_its_case(tmp_path, field, differing):
    data = sciuq.open_dataset(files.vtu_cases(tmp_path / "cases", differing=differing))
    data["load"] = data[field] / 0.9 + 0.02 * np.sin(50 * data[field])
    uq = sciuq.wrap(FADING, sciuq.Channels(["load"], [field])).calibrate(data)
    ens = uq.predict(data.isel(sample=[0, 1]), members=2)
    for result in sciuq.export(ens, tmp_path / "{sample}.vtu"):
        ours, case = read(result), read(tmp_path / "cases" / result.name)
        np.testing.assert_allclose(points(ours), points(case), atol=1e-6)
        assert ours.GetNumberOfCells() == case.GetNumberOfCells()
        given, made = (arrays(x.GetPointData()) | arrays(x.GetCellData()) for x in (case, ours))
        np.testing.assert_allclose(made[f"{field}_mean"], given[field], atol=0.05)


def test_a_forecast_of_the_wells_vectors_and_tensors_is_a_time_series(tmp_path):
    data = sciuq.open_dataset(files.well(tmp_path / "well.hdf5"))
    uq = sciuq.wrap(FADING, sciuq.Channels(["velocity", "stress"], step=0.25))
    uq = uq.calibrate(data, steps=2)
    ens = uq.forecast(
        data.isel(sample=[0]), times=data.time.values[0], steps=2, members=2
    ).compute()
    _, _, last = sciuq.export(ens, tmp_path / "result.vti")
    grid = read(last)
    values = arrays(grid.GetPointData())
    assert values["stress_spread"].shape == (grid.GetNumberOfPoints(), 9)
    expected = ens.velocity_mean.squeeze()[-1].transpose("y", "x", "component")
    np.testing.assert_array_equal(values["velocity_mean"][:, :2], expected.values.reshape(-1, 2))
    assert arrays(grid.GetFieldData())["TimeValue"] == ens.valid_time.values.max()
    assert "stress_mean_x_y" in cdo("-s", "showname", *sciuq.export(ens, tmp_path / "result.nc"))
