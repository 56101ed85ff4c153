"""Contract 5: saved state is JSON and safetensors, with a version and a fingerprint."""

import json

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn
from toys import Function, Mixer, randn, seeded

import sciuq
from sciuq.noise import Initial


@pytest.fixture
def saved(calibrated, tmp_path):
    calibrated.save(tmp_path / "saved")
    return tmp_path / "saved"


def assert_same_forecast(one, other, data):
    first, second = (uq.forecast(data, steps=1, coverage=0.9).compute() for uq in (one, other))
    xr.testing.assert_identical(first, second)


def test_a_loaded_calibration_forecasts_the_same(calibrated, saved, data):
    assert sorted(file.suffix for file in saved.iterdir()) == [".json", ".safetensors"]
    assert_same_forecast(calibrated, sciuq.load(saved, Mixer(4, 2)), data)


def test_labelled_statistics_levels_and_limits_survive(data, tmp_path):
    data = data.assign(a=data.a + xr.DataArray([0, 9], coords={"level": [850, 500]}))
    adapter = sciuq.Channels(
        ["a", "b"],
        step="36h",
        mean=data.mean("time"),
        std={"a": [1.0, 2.0], "b": np.float32(2)},
        limits={"b": (-1, None)},
    )
    data = data.assign_coords(time=data.time[0].values + np.arange(120) * np.timedelta64(36, "h"))
    uq = sciuq.wrap(Function(torch.tanh), adapter, noise=Initial(0.5)).calibrate(data)
    uq.save(tmp_path)
    assert_same_forecast(uq, sciuq.load(tmp_path, Function(torch.tanh)), data)


def test_a_calibration_on_tensors_survives(tmp_path):
    model, x = seeded(nn.Linear(3, 2)), randn(40, 3)
    uq = sciuq.wrap(model).calibrate([(x, randn(40, 2, seed=1))])
    uq.save(tmp_path)
    assert torch.equal(sciuq.load(tmp_path, model).sample(x), uq.sample(x))


def test_functions_are_named_and_must_be_supplied_again(data, tmp_path):
    def channels(**more):
        forcing = {"sun": lambda time: time.day / 30}
        return sciuq.Channels(["a"], step="1D", forcing=forcing, call=lambda m, x: m(x), **more)

    uq = sciuq.wrap(Mixer(2, 1), channels(), noise=Initial(1)).calibrate(data)
    uq.save(tmp_path)
    with pytest.raises(ValueError, match=r"forcing\['sun'\], call, which.*adapter="):
        sciuq.load(tmp_path, Mixer(2, 1))
    with pytest.raises(ValueError, match="differs from the saved one in increments"):
        sciuq.load(tmp_path, Mixer(2, 1), adapter=channels(increments=True))
    assert_same_forecast(uq, sciuq.load(tmp_path, Mixer(2, 1), adapter=channels()), data)


def test_another_model_is_refused(saved):
    with pytest.raises(ValueError, match=r"fingerprint.*calibrate again"):
        sciuq.load(saved, Mixer(4, 2, seed=1))


def test_a_later_format_is_refused(saved, model):
    index = saved / "calibration.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        sciuq.load(saved, model)


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_damage_is_reported_by_name(saved, model, pattern):
    (file,) = saved.glob(pattern)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"damaged: {file.name}"):
        sciuq.load(saved, model)


def test_saving_replaces_a_calibration_but_nothing_else(calibrated, saved, data):
    other = sciuq.wrap(Mixer(1, 1), sciuq.Channels(["a"], step="1D"), noise=Initial(1))
    other.calibrate(data).save(saved)
    assert len(list(saved.iterdir())) == 2
    assert "Initial(amplitude=1" in repr(sciuq.load(saved, Mixer(1, 1)))
    with pytest.raises(FileExistsError, match="not a saved calibration"):
        calibrated.save(saved.parent)
