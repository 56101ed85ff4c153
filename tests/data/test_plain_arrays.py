"""NumPy's, MATLAB's, PyTorch's and plain HDF5 files of simulated values, and ``dims=``."""

import ast
import re

import h5py
import numpy as np
import pde_files as files
import pytest
import scipy.io
import torch
import xarray as xr
from toys import weather

import sciuq
from sciuq.exceptions import DataWarning
from sciuq.recipe.parts import opened
from sciuq.recipe.schema import Data

U = files.waves(3, 5, 6, 4)
ARRAYS = {
    "u": U,
    "a": U[:, 0],
    "t": np.arange(5, dtype="f4") * np.float32(0.01),
    "x": files.centres(6),
    "nu": np.array([1.0, 2, 3]),
    "beta": np.array(0.5),
}
DIMS = ("sample", "time", "x", "y")


def save(folder, kind, arrays=ARRAYS, name="a"):
    path = folder / f"{name}.{kind.removesuffix('73')}"
    if kind == "npz":
        np.savez_compressed(path, **arrays)
    elif kind == "mat":
        scipy.io.savemat(path, arrays)
    elif kind == "mat73":
        files.matlab_73(path, **arrays)
    elif kind == "pt":
        torch.save({key: torch.tensor(values) for key, values in arrays.items()}, path)
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file.create_group("fields").update(arrays)
    else:
        path.mkdir()
        for key, values in arrays.items():
            np.save(path / key, values)
    return path


KINDS = pytest.mark.parametrize("kind", ["npz", "mat", "mat73", "pt", "h5", "npy"])


@KINDS
def test_one_tuple_names_every_array(tmp_path, kind):
    expected = xr.Dataset(
        {
            "u": (DIMS, U),
            "a": (("sample", "x", "y"), U[:, 0]),
            "nu": ("sample", [1, 2, 3]),
            "beta": ("sample", [0.5] * 3),
        },
        {"sample": [0, 1, 2], "time": [0, 0.01, 0.02, 0.03, 0.04], "x": ARRAYS["x"]},
    )
    path = save(tmp_path, kind)
    xr.testing.assert_equal(sciuq.open_dataset(path, dims=DIMS), expected)
    chosen = sciuq.open_dataset(path, dims={"u": "batch, t, x, y"})
    xr.testing.assert_equal(chosen, expected[["u", "beta"]])


@KINDS
def test_the_request_for_dims_shows_the_shapes_and_an_example_that_works(tmp_path, kind):
    path = save(tmp_path, kind)
    with pytest.raises(ValueError, match=r"\n  u: \(3, 5, 6, 4\)\n  a: \(3, 6, 4\)\n") as caught:
        sciuq.open_dataset(path)
    example = ast.literal_eval(re.search(r"dims=(\(.*?\))", str(caught.value))[1])
    assert example[:3] == DIMS[:3]
    assert sciuq.open_dataset(path, dims=example).u.size == U.size


@KINDS
def test_a_file_that_is_cut_short_is_refused_by_name(tmp_path, kind):
    path = save(tmp_path, kind)
    path = path / "u.npy" if path.is_dir() else path
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"{path.name} .*cut short, download"):
        sciuq.open_dataset(path, dims=DIMS)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        (("sample", "x", "y"), r"gives 'u' the 3 axes .* it has 4"),
        ((*DIMS, "z"), r"gives 'u' the 5 axes"),
        ({"v": DIMS}, r"names \['v'\], which .* lacks"),
        ({"u": DIMS, "a": "sample, y, x"}, "'y' has 4 values in 'u' and 6 in 'a'"),
        ("sample, x, x, y", "names an axis twice"),
        ({"u": "sample, time, a, y", "a": "sample, a, y"}, "'a' is both an axis and an array"),
        ((0, 1, 2, 3), "no list of names"),
        ({}, "dims is empty"),
    ],
)
def test_dims_that_do_not_fit_are_refused(tmp_path, dims, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sciuq.open_dataset(save(tmp_path, "npz"), dims=dims)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((3, 7)), "in no way"),
        (np.ones((3, 4)), "in several ways"),
        (np.ones(3, complex), "it is complex"),
        (np.array([{}, 1], object), "loads no pickle"),
    ],
)
def test_no_array_is_left_out_without_a_word(tmp_path, values, message):
    path = save(tmp_path, "npz", {"u": U[:, :, :4], "odd": values})
    with pytest.warns(DataWarning, match=f"'odd' of .* is left out.*{message}"):
        assert list(sciuq.open_dataset(path, dims=DIMS)) == ["u"]


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, 1], object))
    with pytest.raises(ValueError, match="cannot be read as a NumPy array of numbers"):
        sciuq.open_dataset(tmp_path / "a.npy", dims="sample")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "a.pt")
    with pytest.raises(ValueError, match="loads no other objects"):
        sciuq.open_dataset(tmp_path / "a.pt")


@pytest.mark.parametrize("kind", ["mat", "mat73"])
def test_the_fourier_neural_operators_sets_need_no_dims(tmp_path, kind):
    arrays = {"a": U[:, 0], "u": np.moveaxis(U, 1, -1), "t": np.arange(1, 6, dtype="f4")}
    flow = sciuq.open_dataset(save(tmp_path, kind, arrays, "flow"))
    assert (flow.u.dims, flow.a.dims) == (DIMS, ("sample", "x", "y"))
    np.testing.assert_array_equal(flow.u.sel(time=2), U[:, 1])
    darcy = sciuq.open_dataset(save(tmp_path, kind, {"coeff": U[:, 0], "sol": U[:, 1]}, "darcy"))
    np.testing.assert_array_equal(darcy.sol.transpose("sample", "x", "y"), U[:, 1])
    arrays = {"a": U[:, 0, 0], "u": U[:, 1, 0]}
    assert sciuq.open_dataset(save(tmp_path, kind, arrays)).u.sizes == {"sample": 3, "x": 4}


def test_neuraloperators_sets_open_as_they_did_and_join(tmp_path):
    for name in "ab":
        path = save(tmp_path, "pt", {"x": U[:, 0] > 0, "y": U.astype(float)}, name)
    space = ("row", "column")
    expected = xr.Dataset(
        {"x": (("sample", *space), U[:, 0] > 0), "y": (("sample", "time", *space), U)},
        {"time": range(5)},
    )
    data = sciuq.open_dataset(path)
    xr.testing.assert_identical(data, expected)
    assert data.x.dtype == data.y.dtype == np.float32
    assert list(sciuq.open_dataset(tmp_path / "*.pt")["sample"].values[2:4]) == ["a/2", "b/0"]


def test_a_series_of_npy_files_is_samples(tmp_path):
    runs = {f"u_{number}": run for number, run in zip([1, 2, 10], U, strict=True)}
    data = sciuq.open_dataset(save(tmp_path, "npy", runs | {"t": ARRAYS["t"]}), dims=DIMS[1:])
    assert list(data["sample"].values) == ["1", "2", "10"]
    np.testing.assert_array_equal(data.u.sel(time=0.03), U[:, 3])


def test_clouds_of_points_are_padded(tmp_path):
    for count in (4, 6):
        arrays = {"x": np.arange(count) / 2, "y": np.ones(count), "u": U[0, 0, :count, :2]}
        save(tmp_path, "npz", arrays, f"cloud{count}")
    data = sciuq.open_dataset(tmp_path, dims=("point", "component"))
    assert data.point_count.values.tolist() == [4, 6]
    assert (data.coords["x"].dims, data.u.dims) == (
        ("sample", "point"),
        ("sample", "component", "point"),
    )


@pytest.mark.parametrize("times", [None, "t", "tspan", "t_eval"])
@pytest.mark.parametrize("falling", ["energy", "T"])
def test_a_quantity_that_falls_in_time_is_not_taken_for_the_time(tmp_path, times, falling):
    arrays = {falling: -np.arange(5.0), "u": U, "bed": ARRAYS["x"]}
    arrays |= {times: np.arange(5) / 2} if times else {}
    data = sciuq.open_dataset(save(tmp_path, "h5", arrays), dims=DIMS)
    np.testing.assert_array_equal(data.time, np.arange(5) / (2 if times else 1))
    for name in (falling, "u", "bed"):
        np.testing.assert_array_equal(data[name], arrays[name])


def test_netcdf_is_read_as_before_whatever_lies_beside_it(tmp_path):
    weather(3).to_netcdf(tmp_path / "era.nc")
    (tmp_path / "model").mkdir()
    for folder in (tmp_path, tmp_path / "model"):
        save(folder, "pt")
    xr.testing.assert_equal(sciuq.open_dataset(tmp_path), weather(3))
    xr.testing.assert_equal(sciuq.open_dataset(tmp_path / "[em]*"), weather(3))
    path = (tmp_path / "era.nc").rename(tmp_path / "era.h5")
    with h5py.File(path, "a") as file:  # Files of before 2016 lack this attribute.
        del file.attrs["_NCProperties"]
    xr.testing.assert_equal(sciuq.open_dataset(path), weather(3))
    with pytest.raises(ValueError, match="names its own axes"):
        sciuq.open_dataset(path, dims=DIMS)


def test_recipes_and_catalogs_take_dims(tmp_path):
    save(tmp_path, "npz")
    settings = Data(source="a.npz", dims="sample, time, x, y")
    assert opened(settings.source, settings, tmp_path).u.dims == DIMS
    catalog = tmp_path / "ours.yaml"
    catalog.write_text("datasets: {ours: {path: a.npz, dims: {a: [sample, x, y]}, rename: {a: b}}}")
    assert list(sciuq.open_dataset("ours", catalog=catalog)) == ["b", "beta"]
    assert "u" in sciuq.open_dataset("ours", catalog=catalog, dims=DIMS)
    catalog.write_text("datasets: {ours: {path: a.npz, dims: {a: 3}}}")
    with pytest.raises(ValueError, match=r"datasets\.ours\.dims\.a"):
        sciuq.open_dataset("ours", catalog=catalog)


def test_no_tensor_is_left_out_without_a_word(tmp_path):
    u = torch.as_tensor(U)
    torch.save({"train": {"u": u}, "test": {"u": -u}, "cases": [u]}, tmp_path / "a.pt")
    with pytest.warns(DataWarning, match=r"\['cases'\] .* lists of tensors"):
        data = sciuq.open_dataset(tmp_path / "a.pt", dims=DIMS)
    np.testing.assert_array_equal(data.train_u, U)
    np.testing.assert_array_equal(data.test_u, -U)
