"""``forecast(initial=True)``."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from toys import Function, Mixer, raw

import sciuq

LEAD = "prediction_timedelta"
ASKED = {"steps": 3, "coverage": 0.9, "quantiles": [0.1, 0.5], "thresholds": {"a": [-0.5, 0.5]}}


@pytest.mark.parametrize("members", [0, 4])
def test_lead_zero_is_the_initial_state_and_the_rest_is_unchanged(calibrated, data, members):
    options = ASKED | {"times": data.time[90:93], "members": members}
    ens = calibrated.forecast(data, initial=True, **options).compute()
    xr.testing.assert_equal(ens.isel({LEAD: slice(1, None)}), calibrated.forecast(data, **options))
    zero, state = ens.sel({LEAD: pd.Timedelta(0)}), data.a[90:93]
    for name in {"a", "a_mean", "a_lower", "a_upper", "a_quantile"} & set(ens):
        assert (zero[name] == state).all(), name
    assert (zero.a_spread == 0).all()
    assert (zero.a_probability == (state >= ens.a_threshold)).all()


def test_lead_zero_runs_no_model(calibrated, model, data):
    ens, before = calibrated.forecast(data, steps=2, initial=True), model.rows
    ens.a.isel({LEAD: 0}).compute()
    assert model.rows == before


def test_masked_points_and_outputs_that_are_not_read_are_nan(data):
    data = data.where(data.latitude < 50)
    uq = sciuq.wrap(Mixer(1, 2), sciuq.Channels(["a"], ["a", "b"], step="1D"))
    zero = raw(uq.forecast, data, steps=1, members=2, initial=True).isel({LEAD: 0, "time": 0})
    np.testing.assert_array_equal(zero.a[1], data.a[-1])
    np.testing.assert_array_equal(zero.a_spread, 0 * data.a[-1])
    assert zero.b.isnull().all()


def test_trajectories_in_plain_time():
    values = np.random.default_rng(0).normal(size=(2, 3, 5)).astype("f4")
    runs = xr.Dataset({"u": (("sample", "time", "x"), values)}, {"time": [0, 0.5, 1]})
    uq = sciuq.wrap(Function(lambda x: x / 2), sciuq.Channels(["u"], step=0.5), noise=[])
    ens = raw(uq.forecast, runs, steps=1, times=[0, 0.5], members=1, initial=True)
    assert ens[LEAD].values.tolist() == [0, 0.5]
    np.testing.assert_array_equal(ens.u_mean, np.stack([values[:, :2], values[:, :2] / 2], 2))


@pytest.mark.filterwarnings("ignore:Leads")
def test_it_is_written_scored_and_learnt_from(calibrated, data, tmp_path):
    options = ASKED | {"steps": 4, "times": data.time[90:96], "members": 3}
    without = calibrated.forecast(data, **options).compute()
    sciuq.write(calibrated.forecast(data, initial=True, **options), tmp_path / "store")
    stored = sciuq.open_forecast(tmp_path / "store")
    assert stored.beyond_calibration.values.tolist() == [False] * 4 + [True]
    scores = sciuq.verify(stored, data)
    xr.testing.assert_allclose(scores.isel({LEAD: slice(1, None)}), sciuq.verify(without, data))
    assert scores.a_crps[0] == scores.a_rmse[0] == 0
    first, second = (
        calibrated.update(data, issued=issued).forecast(data, initial=True, **options).compute()
        for issued in (stored, without)
    )
    xr.testing.assert_identical(first, second)
    assert (first.a_online_factor.isel({LEAD: 0}) == 1).all()
    assert (first.a_online_factor.isel({LEAD: 1}) != 1).all()
