"""Trajectories, and meshes of differing size, from the data to the store and the scores."""

import numpy as np
import pytest
import xarray as xr
from forms import CHANNELS, clean
from pdes import NOISE, STEADY, Doubler, lines, meshes, runs
from toys import Function, raw

import sciuq
from sciuq.data import Layout, solved_cases
from sciuq.exceptions import DataWarning

DECAY = Function(lambda x: x[:, :1] * x[:, 1:])
STEPPED = sciuq.Channels(["u"], static=["rate"], step=0.1)


@pytest.fixture(scope="module")
def on_runs():
    return sciuq.wrap(DECAY, STEPPED, noise=NOISE).calibrate(runs(100), steps=2, members=4)


@pytest.fixture(scope="module")
def on_meshes():
    return sciuq.wrap(Doubler(), STEADY).calibrate(meshes(70), members=2)


@pytest.mark.parametrize("rows", [1, 3, 4, 256])
def test_each_sample_is_rolled_out_from_each_start_with_its_own_parameter(rows, monkeypatch):
    monkeypatch.setattr("sciuq.inference.graph._TASK_ROWS", rows)
    data, bare = runs(5), sciuq.wrap(DECAY, STEPPED, noise=[])
    turned = data.transpose("x", "time", "sample")
    ens = raw(bare.forecast, turned, times=[0, 0.3], steps=2, members=1)
    assert ens.u.dims == ("sample", "time", "number", "prediction_timedelta", "x")
    np.testing.assert_allclose(ens.prediction_timedelta, [0.1, 0.2])
    for lead in (1, 2):
        expected = data.u.isel(time=[0, 3]) * data.rate**lead
        np.testing.assert_allclose(ens.u[:, :, 0, lead - 1], expected, rtol=1e-5)


def test_runs_are_covered_stored_and_scored(on_runs, tmp_path):
    test = runs(200, seed=1)
    sciuq.write(on_runs.forecast(test, times=[0.0, 0.1], steps=2, coverage=0.9), tmp_path / "z")
    ens = sciuq.open_forecast(tmp_path / "z")
    assert ens.novelty.dims == ("sample", "time")
    assert ens.sample.values.tolist() == test.sample.values.tolist()
    assert ens.out_of_distribution.mean("sample").max() < 0.08
    scores = sciuq.verify(ens, test.isel(sample=slice(None, None, -1)))
    # 2,400 errors for each lead here, and 1,200 in the calibration: a standard error of 0.011.
    np.testing.assert_allclose(scores.u_coverage, 0.91, atol=0.033)
    np.testing.assert_allclose(scores.u_spread_skill, 1, atol=0.12)


def test_a_new_parameter_is_flagged(on_runs):
    ens = on_runs.forecast(runs(20, rate=(1.5, 2)), times=[0.0], steps=1)
    assert ens.out_of_distribution.all()


def test_a_run_gets_the_same_members_alone_and_others_do_not(on_runs):
    data = runs(4, seed=1)
    whole = on_runs.forecast(data, times=[0.0, 0.1], steps=2, members=3).compute()
    alone = on_runs.forecast(data.isel(sample=[2]), times=[0.1], steps=2, members=3).compute()
    xr.testing.assert_allclose(whole.isel(sample=[2], time=[1]), alone, atol=1e-5)
    twins = data.isel(sample=[0, 0]).assign_coords(sample=["one", "other"])
    one, other = on_runs.forecast(twins, times=[0.0], steps=1).u.values
    assert not np.allclose(one, other)


def test_the_starts_of_a_run_count_as_one_case_unless_runs_are_few():
    uq = sciuq.wrap(DECAY, STEPPED, noise=NOISE)
    assert "on 12 cases" in repr(uq.calibrate(runs(12), members=2))
    assert "on 38 cases" in repr(uq.calibrate(runs(2, times=20), members=2))


def test_meshes_go_out_padded_with_their_own_coordinates(on_meshes, tmp_path):
    test = meshes(60, seed=1, points=(50, 80))
    sciuq.write(on_meshes.predict(test, members=8, coverage=0.9), tmp_path / "z")
    ens = sciuq.open_forecast(tmp_path / "z").compute()
    assert ens.u.dims == ("sample", "number", "point")
    for mesh in test:
        case, count = ens.sel(sample=mesh.sample), mesh.sizes["point"]
        assert case.point_count == count
        np.testing.assert_array_equal(case.x[:count], mesh.x)
        for array in (case.u, case.u_spread, case.u_lower, case.y):
            assert array[..., :count].notnull().all()
            assert array[..., count:].isnull().all()
    meanings = np.array(ens.out_of_distribution_reason.flag_meanings.split())
    assert np.mean(["mesh" in x for x in meanings[ens.out_of_distribution_reason]]) > 0.8
    scores = sciuq.verify(ens, test[::-1])
    assert scores.u_coverage == pytest.approx(0.91, abs=0.04)
    assert scores.u_spread_skill == pytest.approx(1, abs=0.2)


def test_a_mesh_gets_the_same_alone_and_as_padded_by_the_user(on_meshes):
    test = meshes(4, seed=2)
    whole, count = on_meshes.predict(test, coverage=0.9).compute(), test[1].sizes["point"]
    alone = on_meshes.predict(test[1:2], coverage=0.9).compute()
    padded = xr.concat(
        [m.pad(point=(0, 50 - m.sizes["point"])) for m in test], "sample", coords="all"
    )
    for ens in (whole, on_meshes.predict(padded, coverage=0.9).compute()):
        for name in ("u", "u_upper"):
            np.testing.assert_allclose(ens[name][1, ..., :count], alone[name][0], atol=1e-5)
        assert ens.novelty[1] == pytest.approx(alone.novelty.item(), rel=1e-4)


def test_a_refit_on_meshes_widens_them(on_meshes):
    def worse(cases):
        return [mesh.assign(u=2 * mesh.a + 5 * (mesh.u - 2 * mesh.a)) for mesh in cases]

    ens = on_meshes.update(worse(meshes(20, 3))).predict(test := worse(meshes(30, 4)), coverage=0.9)
    assert sciuq.verify(ens, test).u_coverage == pytest.approx(0.945, abs=0.04)


def test_meshes_after_a_calibration_on_one_mesh_warn():
    def as_points(data):
        return data.rename_dims(x="point").drop_indexes("x").drop_vars("x")

    uq = sciuq.wrap(Doubler(), STEADY, noise=NOISE).calibrate(as_points(lines(12)), members=2)
    test = [as_points(lines(1, size=size)).drop_vars("sample") for size in (32, 20)]
    with pytest.warns(UserWarning, match="pooled over all points"):
        assert uq.predict(test).u_mean.count("point").values.tolist() == [32, 20]


def test_mistakes_with_meshes_are_explained(on_meshes):
    first, second = meshes(2)
    ens = on_meshes.predict([first, second], members=2)
    for message, attempt in {
        r"Only one of the Datasets 0 and 1 has \['a'\]": lambda: on_meshes.predict(
            [first, second.drop_vars("a")]
        ),
        "comes twice": lambda: on_meshes.predict([first, first]),
        "is empty": lambda: on_meshes.predict([]),
        "Give truth on the same meshes": lambda: sciuq.verify(ens, meshes(2, seed=5)),
    }.items():
        with pytest.raises(ValueError, match=message):
            attempt()


def test_starts_that_a_gap_touches_are_left_out_with_a_data_warning():
    data = clean().drop_isel(time=10)
    needs = CHANNELS().needs(None, data)
    with pytest.warns(DataWarning, match="2 of 21 starts are left out"):
        cases = solved_cases(data, Layout.of(data, needs), needs, steps=1, times=slice(None))
    assert len(cases) == 19


def test_another_grid_than_the_adapters_gives_a_data_warning():
    data = clean()
    needs = CHANNELS(grid=data).needs(None, data)
    with pytest.warns(DataWarning, match="is not the adapter's"):
        Layout.of(data.isel(longitude=[0, 2]), needs)
