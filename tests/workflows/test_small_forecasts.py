"""Small forecasts in memory skip the scheduler, and are in all else those that it would give."""

import gc
import pickle
import warnings
import weakref
from contextlib import ExitStack, contextmanager
from unittest import mock

import cloudpickle
import dask
import numpy as np
import pytest
import torch
import xarray as xr
from dask.callbacks import Callback
from toys import Function, Mixer

import sciuq
from sciuq.noise import Initial

pytestmark = pytest.mark.filterwarnings("ignore:These members are raw")

SUMMARIES = {"coverage": 0.8, "quantiles": [0.2, 0.5], "thresholds": {"u": [0.0, 1.0]}}


def solved(count, seed=0):
    """Simulated, with a point that is always masked."""
    rng = np.random.default_rng(seed)
    k = rng.normal(size=(count, 3, 4))
    k[:, 0, 0] = np.nan
    dims = ("sample", "x", "y")
    fields = {"k": (dims, k, {"units": "m"}), "u": (dims, k + rng.normal(0, 0.3, k.shape))}
    return xr.Dataset(fields, {"x": [0.0, 0.5, 1.0], "y": [1, 2, 3, 4]})


def meshes(count, seed=0):
    rng = np.random.default_rng(seed)

    def mesh(points):
        k, x, y, error = rng.normal(size=(4, points))
        fields = {"k": ("point", k), "u": ("point", k + error)}
        return xr.Dataset(fields, {"x": ("point", x), "y": ("point", y)})

    return [mesh(5 + row % 3) for row in range(count)]


def steady(model):
    return sciuq.wrap(model, sciuq.Channels(["k"], ["u"]), noise=Initial(0.3))


def fitted(cases):
    model = Mixer(1, 1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Too few cases")
        return model, steady(model).calibrate(cases, members=4)


@pytest.fixture(scope="module")
def on_grid():
    return fitted(solved(30))


@contextmanager
def as_if_large():
    with ExitStack() as stack:
        stack.enter_context(mock.patch("sciuq.inference.graph._SMALL_BYTES", 0))
        stack.enter_context(mock.patch("sciuq.data.cases._LOADED_BYTES", 0))
        stack.enter_context(mock.patch("sciuq.data.Layout._conforms", return_value=False))
        yield


def outcome(make):
    """The values, the warnings of making and of computing, and how many tasks were scheduled."""
    tasks = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ens = make()
        early = len(caught)
        with Callback(pretask=lambda key, *_: tasks.append(key)):
            values = ens.compute()
    said = [(x.category, str(x.message)) for x in caught]
    return values, (set(said[:early]), set(said[early:])), len(tasks)


def assert_as_on_the_graph(make):
    """Gives the text of the warnings."""
    values, warned, tasks = outcome(make)
    with as_if_large():
        expected, expected_warnings, all_tasks = outcome(make)
    xr.testing.assert_identical(values, expected)
    for name, variable in values.variables.items():
        assert (variable.dtype, variable.encoding) == (
            expected[name].dtype,
            expected[name].encoding,
        )
    assert warned == expected_warnings
    assert tasks < all_tasks
    return " ".join(text for _, text in warned[0] | warned[1])


@pytest.mark.parametrize(
    "options",
    [{}, SUMMARIES, SUMMARIES | {"members": 0}, {"coverage": 0.8, "simultaneous": True}],
    ids=["members", "summaries", "single pass", "simultaneous"],
)
@pytest.mark.parametrize("count", [1, 7])
def test_predict_gives_what_the_graph_does(on_grid, count, options):
    cases = solved(count, seed=1).assign_coords(design=("sample", np.arange(count) / 2))
    assert_as_on_the_graph(lambda: on_grid[1].predict(cases, seed=3, **options))


EDITS = {
    "transposed": (lambda x: x.transpose("y", "sample", "x"), ""),
    "reversed": (lambda x: x.isel(x=slice(None, None, -1)), ""),
    "unlabelled": (lambda x: x.drop_vars(["x", "y"]), ""),
    "integers": (lambda x: x.fillna(0).astype(int), ""),
    "other units": (lambda x: x.assign(k=(100 * x.k).assign_attrs(units="cm")), ""),
    "fill values": (lambda x: x.fillna(9.969209968386869e36), ""),
    "another grid": (lambda x: x.assign_coords(x=x.x + 0.1), "not the calibration's"),
    "far": (lambda x: x.assign(k=x.k.copy(data=x.k + 1e4)), "lies far"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_inputs_are_read_as_on_the_graph(on_grid, edit):
    edited, warning = EDITS[edit]
    case = edited(solved(1, seed=1))
    assert warning in assert_as_on_the_graph(lambda: on_grid[1].predict(case, members=3))


def test_meshes_of_differing_size():
    _, uq = fitted(meshes(20))
    assert_as_on_the_graph(lambda: uq.predict(meshes(2, seed=1), members=3, **SUMMARIES))


def test_a_rollout_with_a_mask_and_a_late_lead(calibrated, data):
    masked = data.where(data.latitude < 50)
    options = {"steps": 4, "members": 3, "coverage": 0.8, "initial": True}
    assert "beyond" in assert_as_on_the_graph(lambda: calibrated.forecast(masked, **options))


def test_a_model_that_blows_up_warns():
    uq = steady(Function(lambda x: x / 0))
    assert "NaN or infinite" in assert_as_on_the_graph(lambda: uq.predict(solved(1), members=2))


def test_the_model_runs_when_read_and_once_for_all_variables(on_grid):
    model, uq = on_grid
    before, case = model.rows, solved(1, seed=1)
    ens, expected = uq.predict(case, coverage=0.8), uq.predict(case, coverage=0.8)
    case.k[:] = 0  # It has been copied.
    assert model.rows == before
    for array in ens.values():
        array.values[:] = 0  # So is each result.
    values = ens.compute()
    assert model.rows - before == 16 + 1
    xr.testing.assert_identical(values, expected.compute())


def test_a_model_that_changes_between_two_reads_is_refused():
    model = Mixer(1, 1)
    ens = steady(model).predict(solved(1))
    ens.u_mean.compute()
    with torch.no_grad():
        model.out.bias += 1
    with pytest.raises(ValueError, match="changed since this forecast was made"):
        ens.u_spread.compute()


def six_forecasts(model):
    return [steady(model).predict(solved(1), members=2, seed=seed) for seed in range(6)]


def test_more_forecasts_than_are_kept_run_once_when_computed_together():
    dask.compute(*six_forecasts(model := Mixer(1, 1)))
    assert model.rows == 6 * 2


def test_only_the_latest_forecasts_keep_their_states_and_none_outlives_its_own():
    forecasts = six_forecasts(model := Mixer(1, 1))
    # One by one, since `dask.compute` takes them in an order of its own.
    for read, runs in ((slice(None), 6), (slice(2, None), 6), (slice(2), 8)):
        for index in range(6)[read]:
            forecasts[index].compute()
        assert model.rows == runs * 2
    held = weakref.ref(model)
    del model, forecasts
    gc.collect()
    assert held() is None


def test_it_can_be_sent_written_resumed_and_scored(on_grid, tmp_path):
    (model, uq), cases = on_grid, solved(2, seed=1)
    ens = uq.predict(cases, members=4, coverage=0.8)
    values = ens.compute()
    xr.testing.assert_identical(
        ens.isel(sample=1, number=[2]).compute(), values.isel(sample=1, number=[2])
    )
    (optimised,) = dask.optimize(ens.u.data)
    for sent in (ens.u.data, optimised):
        np.testing.assert_array_equal(pickle.loads(cloudpickle.dumps(sent)), values.u)
    xr.testing.assert_allclose(sciuq.verify(ens, cases), sciuq.verify(values, cases))

    sciuq.write(ens, tmp_path / "store")
    before = model.rows
    sciuq.write(uq.predict(cases.copy(deep=True), members=4, coverage=0.8), tmp_path / "store")
    assert model.rows == before
    xr.testing.assert_equal(sciuq.open_forecast(tmp_path / "store").u, values.u)
    with pytest.raises(FileExistsError):
        sciuq.write(uq.predict(solved(2, seed=2), members=4, coverage=0.8), tmp_path / "store")
