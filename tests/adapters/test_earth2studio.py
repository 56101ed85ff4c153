"""earth2studio both ways, with the real package and random weights."""

import inspect
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import xarray as xr
from toys import Mixer, check_family, from_greenwich, globe, raw

import sciuq
from sciuq.noise import Attention, Initial

pytest.importorskip("earth2studio", reason="needs the earth2studio extra")


def two_frames():
    return [inspect.getframeinfo(frame, 0) for frame in (sys._getframe(1), sys._getframe(2))]


# For each extra that it lacks, it reads the whole stack to find its caller. Here that takes minutes.
with mock.patch("inspect.stack", two_frames):
    from earth2studio import run
    from earth2studio.io import XarrayBackend
    from earth2studio.models.px import FCN, Persistence
    from earth2studio.perturbation import Zero
    from earth2studio.utils.coords import coord_array

DATA = from_greenwich(globe(16, ["t2m"], ["u"]), north_first=True).assign_coords(level=[100, 500])
SPACE = {"lat": DATA.latitude.values, "lon": DATA.longitude.values}
NAMES = ["t2m", "u100", "u500"]


class SmallFCN(FCN):
    """earth2studio's FourCastNet wrapper, around a small network on a small grid."""

    def __init__(self):
        super().__init__(Mixer(3, 3), torch.ones(3, 1, 1), torch.full((3, 1, 1), 2.0))

    def input_coords(self):
        coords = {"lead_time": np.array([0], "m8[h]"), "variable": np.array(NAMES)} | SPACE
        return coord_array(("batch", *coords), coords, dynamic=("batch",))


class Counting(Persistence):
    """Adds a count that only its state holds, and the hour."""

    def initialize(self, x):
        return super().initialize(x)[0] + x.time.dt.hour.item(), 1

    def step(self, y, state):
        return super().step(y, None)[0] + state, state + 1


def source(time, variable):
    fields = [DATA.t2m, DATA.u.sel(level=100, drop=True), DATA.u.sel(level=500, drop=True)]
    stacked = xr.concat(fields, xr.DataArray(NAMES, dims="variable")).rename(
        latitude="lat", longitude="lon"
    )
    return stacked.sel(time=time, variable=variable).transpose("time", "variable", "lat", "lon")


def stored(io, name):
    return np.asarray(io.root[name])


def test_its_models_need_no_adapter_and_match_its_own_workflow(tmp_path):
    model = SmallFCN().eval()
    data = DATA.assign(u100=DATA.t2m + 50)  # ERA5's wind at 100 m, which is not the model's u100
    bare = check_family(model, None, data, tmp_path, steps=2, noise=Attention())
    io = run.deterministic(DATA.time.values[[-3]], 2, model, source, XarrayBackend(), verbose=False)
    for ours, theirs in zip(["t2m", "u_100", "u500"], NAMES, strict=True):
        np.testing.assert_allclose(bare[ours], stored(io, theirs)[0, 1:], atol=1e-5)


def test_history_time_and_hidden_state_are_carried():
    uq = sciuq.wrap(Counting("t2m", SPACE, history=2).eval(), noise=Initial(1e-3))
    ens = raw(uq.forecast, DATA, steps=3, members=2, times=DATA.time[[1, 2]])
    added = (ens.t2m - DATA.t2m).mean(["number", "latitude", "longitude"])
    np.testing.assert_allclose(added, [[6, 7, 9], [12, 13, 15]], atol=1e-2)


@pytest.fixture(scope="module")
def calibrated():
    adapter = sciuq.Channels(
        ["t2m", "u"], history=2, step="6h", static=["latitude"], std={"latitude": 90}
    )
    return sciuq.wrap(Mixer(7, 3), adapter, noise=[Attention(), Initial(0.1)]).calibrate(
        DATA, steps=2
    )


def test_its_ensemble_workflow_gives_the_members_of_forecast(calibrated):
    from earth2studio.models.px import PrognosticModel

    prognostic, times = calibrated.to_earth2studio(static=DATA), DATA.time.values[[3, 6]]
    assert isinstance(prognostic, PrognosticModel)
    assert prognostic.stochastic
    prognostic.set_rng(5)
    io = run.ensemble(
        times, 2, 3, prognostic, source, XarrayBackend(), Zero(), batch_size=2, verbose=False
    )
    expected = calibrated.forecast(DATA, steps=2, times=times, members=3, seed=5).transpose(
        "number", ...
    )
    np.testing.assert_allclose(stored(io, "t2m")[:, :, 1:], expected.t2m, atol=1e-4)
    np.testing.assert_allclose(stored(io, "u500")[:, :, 1:], expected.u.sel(level=500), atol=1e-4)


def test_a_step_can_be_repeated_and_follows_an_edited_output(calibrated):
    prognostic, times = calibrated.to_earth2studio(static=DATA), DATA.time.values
    x = (
        source(times[:2], NAMES)
        .rename(time="lead_time")
        .assign_coords(lead_time=times[:2] - times[1])
    )
    y, state = prognostic.initialize(x.expand_dims(time=times[[1]]))
    once, again, edited = (prognostic.step(start, state)[0] for start in (y, y, y + 1))
    xr.testing.assert_equal(once, again)
    assert abs(edited - once).mean() > 0.01


def test_what_cannot_be_exported_is_explained(calibrated):
    with pytest.raises(ValueError, match=r"static=data"):
        calibrated.to_earth2studio()
    with pytest.raises(ValueError, match="needs a calibration"):
        sciuq.wrap(SmallFCN().eval()).to_earth2studio()
