"""PDEBench's and The Well's layouts, in files of simulated values."""

import pickle
import zipfile

import h5py
import numpy as np
import pde_files as files
import pytest
import xarray as xr

import sciuq
from sciuq.data import described, source_token
from sciuq.data.pde.runs import as_times
from sciuq.exceptions import DataWarning


def held(path, name):
    with h5py.File(path) as file:
        return file[name][()]


@pytest.mark.parametrize("parameters", [{"beta": 0.4}, {"Nu": 0.01}, {"Nu": 0.5, "rho": 2.0}])
def test_one_dimensional_files_lose_their_surplus_time(tmp_path, parameters):
    path = files.pdebench_1d(tmp_path / "a.hdf5", times=201, **parameters)
    data = sciuq.open_dataset(path)
    assert data.tensor.dims == ("sample", "time", "x")
    assert data.time.values.tolist() == [k / 100 for k in range(201)]
    np.testing.assert_array_equal(data.tensor, held(path, "tensor"))
    np.testing.assert_array_equal(data.x, files.centres(16))
    assert {name: data[name].values.tolist() for name in data if name != "tensor"} == {
        name: [value] * 12 for name, value in parameters.items()
    }


def test_times_are_moved_only_if_they_are_even():
    thirds = as_times(np.linspace(0, 1000, 3001, dtype="f4"))
    np.testing.assert_allclose(np.diff(thirds), 1 / 3, rtol=1e-9)
    assert thirds[-1] == 1000
    uneven = np.array([0, 0.1, 0.2001, 0.3])
    np.testing.assert_array_equal(as_times(uneven), uneven)
    assert as_times(np.arange(1, 4, dtype="f4") * np.float32(1e-9)).tolist() == [1e-9, 2e-9, 3e-9]


@pytest.mark.parametrize("space", [(6,), (6, 4), (6, 4, 3)])
def test_compressible_flow(tmp_path, space):
    path = files.pdebench_cfd(tmp_path / "a.hdf5", space)
    data = sciuq.open_dataset(path)
    last = f"V{'xyz'[len(space) - 1]}"
    assert data[last].dims == ("sample", "time", *"xyz"[: len(space)])
    np.testing.assert_array_equal(data[last], held(path, last))
    assert data.time.values.tolist() == [0, 0.05, 0.1, 0.15]
    assert (data.zeta == 0.1).all()
    assert ("M" in data) == (len(space) > 1)


def test_a_test_problem_is_one_run(tmp_path):
    path = files.pdebench_cfd(tmp_path / "Sod1.hdf5", (6,))
    with h5py.File(path, "a") as file:
        for name in ("density", "pressure", "Vx"):
            file[name] = file.pop(name)[0]
    data = sciuq.open_dataset(path)
    assert data.density.sizes == {"sample": 1, "time": 4, "x": 6}
    assert data.eta.dims == ("sample",)


def test_darcy_flow_has_no_time(tmp_path):
    path = files.pdebench_darcy(tmp_path / "a.hdf5", beta=10.0)
    data = sciuq.open_dataset(path)
    assert data.nu.dims == data.tensor.dims == ("sample", "x", "y")
    np.testing.assert_array_equal(data.tensor, held(path, "tensor")[:, 0])
    assert "time" not in data.coords
    assert (data.beta == 10).all()


@pytest.mark.parametrize(
    ("kind", "space", "name", "axes", "parameters"),
    [
        ("diff-sorp", (6,), "u", "x", {"D": 5e-4, "rho_s": 2880}),
        ("diff-react", (4, 4), "v", "yx", {"Dv": 5e-3, "k": 5e-3}),
        ("diff-react", (6, 4), "v", "yx", {"Du": 1e-3}),
        ("rdb", (6, 4), "h", "xy", {"dam_radius": 0.25 + 7 / 64, "gravity": 1}),
    ],
)
def test_a_group_for_each_run(tmp_path, kind, space, name, axes, parameters):
    path = files.pdebench_groups(tmp_path / "a.h5", kind, space)
    data = sciuq.open_dataset(path)
    assert data[name].dims == ("sample", "time", *axes)
    run = data.sel(sample=7)
    np.testing.assert_array_equal(run[name], held(path, "0007/data")[..., -1])
    assert {key: run[key].values.item() for key in parameters} == parameters
    assert data.time.values.tolist() == [0, 0.05, 0.1, 0.15]


def test_incompressible_flow_and_a_run_that_stopped(tmp_path):
    path = files.pdebench_incompressible(tmp_path / "a.h5")
    data = sciuq.open_dataset(path)
    assert data.velocity.dims == ("sample", "time", "component", "x", "y")
    assert data.particles.dims == ("sample", "time", "x", "y")
    np.testing.assert_array_equal(data.force.sel(component="y"), held(path, "force")[..., 1])
    assert data.time[3] == 0.015
    assert (data.NU == 0.01).all()
    with h5py.File(path, "a") as file:
        file["t"][:, 3:] = 0
    with pytest.warns(DataWarning, match="ended after 3 of its 5 times"):
        assert sciuq.open_dataset(path).sizes["time"] == 3


@pytest.mark.parametrize("space", [(6, 4), (4, 3, 2)])
def test_the_well(tmp_path, space):
    path = files.well(tmp_path / "a.hdf5", space)
    data, axes = sciuq.open_dataset(path), list("xyz"[: len(space)])
    assert data.stress.dims == ("sample", "time", "component", "component_2", *axes)
    assert data.density.dims == ("sample", *axes)
    assert list(data.component.values) == list(data.component_2.values) == axes
    stress = data.stress.sel(component="x", component_2="y")
    np.testing.assert_array_equal(stress, held(path, "t2_fields/stress")[..., 0, 1])
    velocity = data.velocity.sel(component="y")
    np.testing.assert_array_equal(velocity, held(path, "t1_fields/velocity")[..., 1])
    assert data.Reynolds.values.tolist() == [100] * 12
    assert data.boundary_conditions.startswith("periodic in x, periodic in y")


def test_the_wells_flags(tmp_path):
    path = files.well(tmp_path / "a.hdf5")
    whole = sciuq.open_dataset(path).compute()
    profile, both = np.arange(4.0), {"dim_varying": [True, True]}
    with h5py.File(path, "a") as file:
        for name, values in {"absent": profile, "single": profile[None]}.items():
            files.well_item(file, f"t0_fields/{name}", values, 0, 0, dim_varying=[False, True])
        files.well_item(file, "t0_fields/forcing", np.ones((5, 6, 4)), sample=False, **both)
        flat = file["t2_fields/stress"][()].reshape(12, 5, 6, 4, 4)
        files.well_item(file, "t2_fields/stress", flat, **both)
        files.well_item(file, "scalars/a", np.ones(1), False, False)
        files.well_item(file, "scalars/b", np.arange(12.0), time=False)
        files.well_item(file, "scalars/c", np.arange(5.0), sample=False)
        files.well_item(file, "scalars/pressure", np.ones((12, 5)))
        wall = file.create_group("boundary_conditions/xy_wall")
        wall.attrs.update(associated_dims=["x", "y"], bc_type="WALL")
        wall["mask"] = np.eye(6, 4, dtype=bool)
    data = sciuq.open_dataset(path)
    xr.testing.assert_equal(data[["stress", "pressure"]], whole[["stress", "pressure"]])
    assert {name: data[name].dims for name in data.keys() - whole.keys()} == {
        "absent": ("y",),
        "single": ("y",),
        "forcing": ("time", "x", "y"),
        "a": ("sample",),
        "b": ("sample",),
        "c": ("time",),
        "pressure_scalar": ("sample", "time"),
        "xy_wall_mask": ("x", "y"),
    }
    assert data.xy_wall_mask.sum() == 4


def test_runs_with_times_or_positions_of_their_own(tmp_path):
    path = files.well(tmp_path / "a.hdf5", samples=2)
    times = np.arange(5) * np.array([[0.1], [0.2]])
    with h5py.File(path, "a") as file:
        files.well_item(file, "dimensions/time", times)
        files.well_item(file, "dimensions/x", files.centres(6) * np.array([[1], [2]]))
        files.well_item(file, "dimensions/y", np.tile(files.centres(4), (2, 1)))
    with pytest.warns(DataWarning, match="'time' counts their steps"):
        data = sciuq.open_dataset(path)
    assert data.time.values.tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal(data.simulation_time, times)
    assert (data.x_position.dims, data.y.dims) == (("sample", "x"), ("y",))


def test_files_join_under_labels_that_do_not_depend_on_the_others(tmp_path):
    for seed, nu in enumerate([0.1, 0.002, 0.01]):
        files.pdebench_1d(tmp_path / f"Nu{nu}.hdf5", samples=2, seed=seed, Nu=nu)
    data = sciuq.open_dataset(tmp_path)
    assert data.Nu.values.tolist() == [0.002, 0.002, 0.01, 0.01, 0.1, 0.1]
    run = data.tensor.sel(sample="Nu0.1/1")
    np.testing.assert_array_equal(run, held(tmp_path / "Nu0.1.hdf5", "tensor")[1])
    xr.testing.assert_equal(sciuq.open_dataset(tmp_path / "*1.hdf5"), data.isel(sample=slice(2, 6)))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in tmp_path.glob("*.hdf5"):
            archive.write(path, f"burgers/{path.name}")
    xr.testing.assert_equal(sciuq.open_dataset(tmp_path / "all.zip"), data)


def test_the_wells_splits_have_files_of_one_name(tmp_path):
    for split, reynolds in {"train": 1.0, "valid": 2.0}.items():
        (tmp_path / split).mkdir()
        files.well(tmp_path / split / "flow.hdf5", samples=1, reynolds=reynolds)
    data = sciuq.open_dataset(tmp_path / "*")
    assert data.Reynolds.to_series().to_dict() == {"train/flow/0": 1, "valid/flow/0": 2}
    assert data.velocity.dims == ("sample", "time", "component", "x", "y")


def test_files_that_differ_are_joined_with_a_word_or_refused(tmp_path):
    first = files.pdebench_1d(tmp_path / "a.hdf5")

    def beside(**changes):
        return sciuq.open_dataset([first, files.pdebench_1d(tmp_path / "b.hdf5", **changes)])

    with pytest.warns(DataWarning, match=r"up to 9 times, but are all cut to the 6 of .*a\.hdf5"):
        assert beside(times=9).time[-1] == 0.05
    with pytest.warns(DataWarning, match="step=1"):
        assert beside(step=0.02).simulation_time[[0, -1], 1].values.tolist() == [0.01, 0.02]
    with pytest.raises(ValueError, match=r"b\.hdf5 is on the grid \(x: 8 "):
        beside(points=8)
    with pytest.raises(ValueError, match=r"\['Nu', 'beta'\] are in only one"):
        beside(beta=1.0)


@pytest.mark.parametrize("write", [files.pdebench_1d, files.pdebench_groups, files.well])
def test_values_stay_in_the_file_and_count_by_its_stamp(tmp_path, write):
    path = write(tmp_path / "a.h5")
    data = sciuq.open_dataset(path)
    token = source_token(data)
    assert source_token(sciuq.open_dataset(path)) == token
    travelled = pickle.loads(pickle.dumps(data))
    expected = sciuq.open_dataset(write(tmp_path / "b.h5", seed=20)).compute()
    write(path, seed=20)
    assert source_token(sciuq.open_dataset(path)) != token
    xr.testing.assert_equal(travelled, expected)
    some = {"sample": [7, 1, 1], "time": 2, "x": slice(None, None, -2)}
    xr.testing.assert_equal(travelled.isel(some), expected.isel(some))


def test_a_large_file_is_cut_into_whole_fields(tmp_path):
    path = files.pdebench_cfd(tmp_path / "a.hdf5", (512, 512), samples=1, times=1)
    with h5py.File(path, "a") as file:
        for name in ("density", "pressure", "Vx", "Vy", "t-coordinate"):
            del file[name]
        file.create_dataset("density", (1000, 21, 512, 512), "f4", chunks=(1, 1, 512, 512))
        file["t-coordinate"] = np.arange(22.0)
    density = sciuq.open_dataset(path).density
    assert density.data.chunksize == (1, 8, 512, 512)
    assert density[999, 20].sum() == 0


def test_damage_is_named(tmp_path):
    path = files.pdebench_groups(tmp_path / "a.h5")
    with h5py.File(path, "a") as file:
        file["0003/data"] = file.pop("0003/data")[:1]
    with pytest.raises(ValueError, match=r"a\.h5 cannot be read \(/0003/data is \(1, 6, 4, 1\)"):
        sciuq.open_dataset(path).compute()
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"a\.h5 cannot be read as HDF5.*truncated.*download"):
        sciuq.open_dataset(path)
    with h5py.File(files.pdebench_1d(path), "a") as file:
        file["t-coordinate"] = file.pop("t-coordinate")[:3]
    with pytest.raises(ValueError, match=r"3 times for 6 steps.*dims="):
        sciuq.open_dataset(path)
    assert sciuq.open_dataset(path, dims={"tensor": "sample, step, x"}).sizes["step"] == 6


def test_a_program_that_renames_phony_dimensions_keeps_working(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["u"] = np.ones((3, 4))
    data = sciuq.open_dataset(tmp_path / "a.h5", rename={"phony_dim_0": "sample"})
    assert data.u.dims == ("sample", "phony_dim_1")


def test_inspect_gives_the_layout_the_components_and_the_parameters(tmp_path):
    for reynolds in (10.0, 500.0):
        files.well(tmp_path / f"Re{reynolds:g}.hdf5", reynolds=reynolds)
    rows = dict(described(sciuq.open_dataset(tmp_path)))
    assert rows["layout"] == "The Well"
    assert rows["sample"] == "24, from Re10/0 to Re500/11"
    assert rows["time"] == "5, from 0.0 to 1.0, every 0.25"
    assert rows["component"] == "x, y"
    assert rows["Reynolds"].endswith("(sample); from 10 to 500")
