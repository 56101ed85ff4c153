"""From files of simulated values to calibrated forecasts, and the code on the page about them."""

import h5py
import numpy as np
import pde_files as files
import pytest
import xarray as xr
import yaml
from distributed import Client
from manual import blocks
from toys import Function, Mixer, raw

import sciuq
from sciuq.data.pde.on_disk import InHdf5
from sciuq.exceptions import DataWarning
from sciuq.recipe.schema import Data

PAGE = "docs/pde-files.md"


def runs_npz(path):
    u = files.waves(12, 5, 6, 4)
    np.savez(path, u=u, a=u[:, 0], nu=np.arange(12.0), t=np.arange(5, dtype="f4") / 100)
    return path


def fno_mat(path):
    u = files.waves(12, 5, 6, 4)
    return files.matlab_73(path, a=u[:, 0], u=np.moveaxis(u, 1, -1), t=np.arange(1.0, 6))


def fading(channels):
    """The waves' own law, for the first channels."""
    return Function(lambda x: 0.9 * x[:, :channels])


def test_the_pages_section_on_naming_the_axes_holds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs_npz("runs.npz")
    names = {"sciuq": sciuq}
    exec(blocks(PAGE, "python")[-1], names)
    assert names["runs"].u.dims == ("sample", "time", "x", "y")
    assert list(names["some"]) == ["a", "nu"]
    with pytest.raises(ValueError, match="does not name the axes") as caught:
        sciuq.open_dataset("runs.npz")
    assert blocks(PAGE, "text")[0].removesuffix("...\n") in str(caught.value)
    assert Data(**yaml.safe_load(blocks(PAGE, "yaml")[0])["data"]).dims[-1] == "y"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "name", "dims", "fields", "static", "step"),
    [
        (files.pdebench_cfd, "a.hdf5", None, ["density", "Vx"], ["eta"], 0.05),
        (files.pdebench_groups, "a.h5", None, ["h"], ["dam_radius"], 0.05),
        (files.well, "a.hdf5", None, ["pressure"], ["Reynolds", "density"], 0.25),
        (files.well, "a.hdf5", None, ["velocity", "stress"], ["Reynolds"], 0.25),
        (files.pdebench_incompressible, "a.h5", None, ["velocity"], ["force", "NU"], 0.005),
        (runs_npz, "a.npz", "sample, time, x, y", ["u"], ["nu"], 0.01),
        (fno_mat, "a.mat", None, ["u"], [], 1),
    ],
)
def test_a_forecast_follows_the_files_runs(tmp_path, write, name, dims, fields, static, step):
    data = sciuq.open_dataset(write(tmp_path / name), dims=dims)
    adapter = sciuq.Channels(fields, static=static, step=step)
    channels = sum(data[field].isel(sample=0, time=0, x=0, y=0).size for field in fields)
    uq = sciuq.wrap(fading(channels), adapter).calibrate(data, steps=1)
    ens = uq.forecast(data, times=data.time.values[1], steps=1, members=2, coverage=0.9).compute()
    last, truth = fields[-1], data[fields[-1]].isel(time=2).values
    error = ens[f"{last}_mean"].squeeze().values - truth
    # The noise of two times gives 0.027. Another time, sample or order of axes gives 0.06 or more.
    assert error.std() < 0.04
    assert (ens[f"{last}_upper"].squeeze().values > truth).mean() > 0.85


@pytest.mark.parametrize(("field", "axis"), [("velocity", "point"), ("stress", "cell")])
def test_meshes_of_differing_size_are_calibrated_on(tmp_path, field, axis):
    data = sciuq.open_dataset(files.vtu_cases(tmp_path, differing=True))
    data["load"] = data[field] / 0.9 + 0.02 * np.sin(50 * data[field])
    uq = sciuq.wrap(fading(2), sciuq.Channels(["load"], [field])).calibrate(data)
    ens = uq.predict(data, members=2).compute()
    mean = ens[f"{field}_mean"]
    assert (mean.count(axis) == data[f"{axis}_count"]).all()
    np.testing.assert_array_equal(ens.cell_points, data.cell_points)
    assert abs(mean - data[field]).max() < 0.05


def test_an_array_in_a_file_takes_any_index_that_dask_passes_on(tmp_path):
    with h5py.File(files.pdebench_1d(tmp_path / "a.hdf5")) as file:
        array, values = InHdf5.of(file["tensor"]), file["tensor"][()]
    index = [7, 1, 1], 2, slice(1, 9, 3)
    np.testing.assert_array_equal(array[index], values[index])


def test_a_forecast_counts_by_its_hdf5_file(tmp_path):
    path = files.pdebench_1d(tmp_path / "a.hdf5")
    uq = sciuq.wrap(fading(1), sciuq.Channels(["tensor"], step=0.01), noise=[])

    def forecast():
        with pytest.warns(UserWarning, match="raw|zero spread"):
            return uq.forecast(sciuq.open_dataset(path), steps=1, members=1).tensor

    before, again = forecast(), forecast()
    files.pdebench_1d(path, seed=1)
    after = forecast()
    assert before.data.name == again.data.name != after.data.name
    with pytest.warns(DataWarning, match="was written to after this lazy result was made"):
        before.compute()


@pytest.mark.slow
def test_workers_in_other_processes_read_the_files(tmp_path):
    for seed in range(2):
        files.pdebench_groups(tmp_path / f"{seed}.h5", seed=seed)
    data = sciuq.open_dataset(tmp_path)
    uq = sciuq.wrap(Mixer(2, 1), sciuq.Channels(["h"], static=["dam_radius"], step=0.05))
    expected = raw(uq.forecast, data, steps=1, members=2)
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        xr.testing.assert_allclose(raw(uq.forecast, data, steps=1, members=2), expected)
