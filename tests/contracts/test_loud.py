"""Contract 6: nothing is silently deterministic, uncalibrated or misaligned."""

import re
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from toys import Function, Mixer, randn, raw, seeded

import sciuq
from sciuq.exceptions import DataWarning, ExtrapolationWarning, ModelWarning, UncalibratedWarning
from sciuq.noise import Attention, Initial


def test_raw_members_warn_and_have_no_bounds(model, adapter, data):
    uq = sciuq.wrap(model, adapter)
    with pytest.warns(UncalibratedWarning, match="raw.*Call calibrate"):
        assert uq.forecast(data, steps=1).attrs["calibrated"] == 0
    with pytest.warns(UncalibratedWarning, match="raw.*Call calibrate"):
        uq.sample(randn(1, 4, 3))
    with pytest.raises(ValueError, match="coverage needs a calibration"):
        uq.forecast(data, steps=1, coverage=0.9)
    assert "not calibrated" in repr(uq)


def test_a_calibration_on_a_dataset_does_not_pass_for_one_on_tensors(calibrated):
    with pytest.warns(UncalibratedWarning, match="not calibrated on batches"):
        assert calibrated.sample(randn(1, 4, 3)).std(0).min() > 0


def test_noise_that_reaches_nothing_raises(data):
    uq = sciuq.wrap(Function(torch.sin), sciuq.Channels(["a"], step="1D"), noise=Attention())
    with pytest.raises(ValueError, match="reaches no site"):
        raw(uq.forecast, data, steps=1)
    with pytest.raises(ValueError, match="reaches no site"):
        uq.calibrate(data)


@pytest.mark.filterwarnings("ignore:These members are raw")
def test_an_output_with_no_spread_is_named(data):
    model = Function(lambda x: torch.cat([model.mixer(x), x[:, 1:]], 1))
    model.mixer = Mixer(2, 1)
    uq = sciuq.wrap(model, sciuq.Channels(["a", "b"], step="1D"), noise=Attention(1))
    with pytest.warns(ModelWarning, match=r"\['b'\] have zero spread"):
        uq.forecast(data, steps=1).compute()
    with pytest.warns(ModelWarning, match=r"\['b'\] have zero spread"):
        uq.calibrate(data)
    with pytest.warns(ModelWarning, match=r"\['channel 1'\] have zero spread"):
        uq.sample(randn(2, 2, 5))


@pytest.mark.filterwarnings("ignore:These members are raw")
def test_a_model_that_blows_up_is_reported(data):
    uq = sciuq.wrap(Function(lambda x: x.abs() / 0), sciuq.Channels(["a"], step="1D"))
    with pytest.warns(ModelWarning, match="NaN or infinite"):
        uq.forecast(data, steps=1).a.compute()
    with pytest.raises(ValueError, match="a became NaN or infinite at step 1"):
        uq.calibrate(data)


def test_a_lead_beyond_the_calibration_warns(calibrated, data):
    with pytest.warns(ExtrapolationWarning, match="Leads 4 to 5 are beyond.*steps=5"):
        assert calibrated.forecast(data, steps=5).a.notnull().all()


def test_changed_weights_warn(adapter, data):
    model = Mixer(4, 2)
    uq = sciuq.wrap(model, adapter, noise=Attention(1)).calibrate(data)
    seeded(model, 1)
    with pytest.warns(UncalibratedWarning, match="weights have changed"):
        uq.forecast(data, steps=1)


def test_a_missing_variable_is_named(calibrated, data):
    with pytest.raises(ValueError, match=r"'b' is missing.*rename=\{'bb': 'b'\}"):
        calibrated.forecast(data.rename(b="bb"), steps=1)


def test_a_gap_in_time_is_not_a_step(calibrated, data):
    gappy = data.drop_isel(time=40)
    with pytest.raises(ValueError, match=r"2001-02-10.*gap in time.*whole history"):
        calibrated.forecast(gappy, steps=1, times=["2001-02-11"])
    with pytest.raises(ValueError, match=r"2001-02-10.*gap in time.*times=slice\(None\)"):
        calibrated.calibrate(gappy, steps=2)
    with pytest.warns(DataWarning, match="3 of 116 starts are left out"):
        assert "113 cases" in repr(calibrated.calibrate(gappy, steps=2, times=slice(None)))


def test_a_time_of_nan_is_missing_data(calibrated, data):
    holed = data.assign(b=data.b.where(data.time != data.time[-2]))
    with pytest.raises(ValueError, match=r"b is all NaN.*2001-04-30"):
        calibrated.forecast(holed, steps=1).compute()
    with pytest.raises(ValueError, match="all NaN"):
        calibrated.calibrate(holed, steps=2)


def test_a_wrong_channel_count_says_what_was_built(model, data):
    with pytest.raises(ValueError, match=r"with 2 channels: history=1 times \['a', 'b'\].*correct"):
        raw(sciuq.wrap(model, sciuq.Channels(["a", "b"], step="1D")).forecast, data, steps=1)
    with pytest.raises(ValueError, match=r"returned shape \(\d+, 2, 3, 4\).*1 channels.*outputs"):
        sciuq.wrap(model, sciuq.Channels(["a"], history=4, step="1D")).calibrate(data)


def test_too_few_cases_are_refused(calibrated, data):
    with pytest.raises(ValueError, match=r"Too few cases to calibrate: there are 6.*more data"):
        calibrated.calibrate(data.isel(time=slice(8)))
    with pytest.raises(ValueError, match=r"Too few times for even one case"):
        calibrated.calibrate(data.isel(time=slice(3)), steps=4)
    with pytest.raises(ValueError, match=r"it takes 99, and the calibration had 76.*at most 0.987"):
        calibrated.forecast(data, steps=1, coverage=0.99)


@pytest.mark.parametrize(
    "longitude", [np.arange(-20.0, 11, 5), [0.0, 10, 20, 30]], ids=["finer", "moved"]
)
def test_a_new_grid_falls_back_to_pooled_statistics(calibrated, data, longitude):
    other = data.interp(longitude=np.linspace(-20, 10, len(longitude))).assign_coords(
        longitude=longitude
    )
    with pytest.warns(ExtrapolationWarning, match="not the calibration's.*pooled"):
        ens = calibrated.forecast(other, steps=1, coverage=0.9).compute()
    width = (ens.a_upper - ens.a_lower).values
    assert ens.longitude.values.tolist() == list(longitude)
    assert ens.a_spread.min() > 0
    np.testing.assert_allclose(width, width.mean(), rtol=1e-4)


def test_tensors_of_a_new_shape_fall_back_too():
    uq = sciuq.wrap(seeded(nn.Conv1d(2, 2, 1))).calibrate(
        [(randn(30, 2, 5), randn(30, 2, 5, seed=1))]
    )
    with pytest.warns(ExtrapolationWarning, match="differs in shape.*pooled"):
        assert uq.sample(randn(3, 2, 9)).std(0).min() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"members": 2.5}, "members must be"),
        ({"seed": None}, "seed must be"),
        ({"coverage": 90}, "between 0 and 1"),
        ({"times": []}, "times is empty"),
        ({"times": ["1999-01-01"]}, "missing from the data"),
        ({"times": ["2001-02-01"] * 2}, "twice"),
        ({"times": ["2001-01-01"]}, "2000-12-31.*is missing"),
        ({"variables": ["c"]}, "Choose among the outputs"),
    ],
)
def test_bad_arguments_are_explained(calibrated, data, options, message):
    with pytest.raises(ValueError, match=message):
        calibrated.forecast(data, **{"steps": 1} | options)


def test_wrong_kinds_of_argument_are_explained(model, data):
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        sciuq.wrap(torch.sin)
    with pytest.raises(TypeError, match="Pass noise as noise="):
        sciuq.wrap(model, Initial())
    with pytest.raises(TypeError, match=r"Attention\(\)"):
        sciuq.wrap(model, noise=Attention)
    with pytest.raises(ValueError, match="needs an adapter"):
        sciuq.wrap(model).calibrate(data)
    with pytest.raises(TypeError, match=r"pass \[\(x, y\)\]"):
        sciuq.wrap(model).calibrate((randn(20, 4, 3), randn(20, 2, 3)))


def test_a_warning_can_be_filtered_by_its_class_and_points_at_the_users_line(model, adapter, data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sciuq.wrap(model, adapter).forecast(data, steps=1)
        warnings.simplefilter("ignore", sciuq.exceptions.SciuqWarning)
        sciuq.wrap(model, adapter).forecast(data, steps=1)
    assert [(x.category, x.filename) for x in caught] == [(UncalibratedWarning, __file__)]


def test_printing_names_each_step_and_why_any_was_left_out(calibrated, data):
    in_use, left_out = repr(calibrated).split("left out:")
    for step in ("novelty", "error_amplitude", "predictors", "regression", "conformal"):
        assert re.search(rf" {step} +\w", in_use)
    assert re.search("learned_stencil +the calibration has more than one model call", left_out)
    assert "with no harmonics" in in_use

    model = Function(lambda x: 0.8 * x)
    chosen = sciuq.wrap(model, sciuq.Channels(["a"], step="1D")).calibrate(
        data.isel(time=slice(20))
    )
    assert re.search("Attention +it reaches no site", repr(chosen))
    assert re.search("error_amplitude +too few cases to widen: 19", repr(chosen))


def test_leads_past_the_calibration_are_marked_in_the_dataset(calibrated, data):
    assert "beyond_calibration" not in calibrated.forecast(data, steps=3).coords
    with pytest.warns(ExtrapolationWarning):
        ens = calibrated.forecast(data, steps=5)
    assert ens.beyond_calibration.values.tolist() == [False, False, False, True, True]


@pytest.mark.parametrize(("scheduler", "file"), [("sync", __file__), ("threads", "sciuq")])
def test_a_warning_from_a_task_points_at_the_users_line_or_else_at_sciuq(
    calibrated, data, scheduler, file
):
    ens = calibrated.forecast((data + 40).chunk(), steps=1, members=2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        ens.compute(scheduler=scheduler)
    assert caught
    assert all(file in warning.filename and "dask" not in warning.filename for warning in caught)
