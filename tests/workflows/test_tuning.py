import numpy as np
import pytest
import torch
from torch import nn
from toys import Function, Mixer, randn, seeded, weather

import sciuq
from sciuq.noise import Attention, Initial, Weights

DAILY = sciuq.Channels(["a"], step="1D")


def chosen(uq):
    return uq._wrapped.calibration.noise


def test_given_amplitudes_are_kept_and_the_others_tuned(data, capsys):
    before = sciuq.wrap(Mixer(1, 1), DAILY, noise=[Attention(), Initial(0.123)])
    attention, initial = chosen(before.calibrate(data))
    assert attention.nu is not None
    assert initial == Initial(0.123)
    assert "not calibrated" in repr(before)
    assert "Choosing the noise" in capsys.readouterr().err


@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_the_amplitude_finds_the_size_of_the_error(size):
    uq = sciuq.wrap(Function(lambda x: 0.8 * x), DAILY, noise=Initial(kind="white"))
    (initial,) = chosen(uq.calibrate(weather(120, noise=size)))
    assert 0.5 < 0.8 * initial.amplitude / size < 1.5


@pytest.mark.slow
def test_weight_noise_keeps_to_the_layers_that_help():
    def forward(x):  # Noise in the first two layers is a rare, wild error.
        return model.last(1 + 0 * x) + model.first(x**7) - model.second(x**7)

    model = Function(forward)
    model.first, model.second = (seeded(nn.Linear(1, 1)) for _ in range(2))
    model.last = seeded(nn.Linear(1, 1))
    uq = sciuq.wrap(model, noise=Weights()).calibrate([(randn(200, 1), randn(200, 1, seed=1))])
    assert chosen(uq)[0].layers == ("last",)


def test_calibration_is_repeatable(data):
    one, other = (
        sciuq.wrap(Mixer(1, 1), DAILY).calibrate(data[["a"]].isel(time=slice(30))) for _ in range(2)
    )
    np.testing.assert_array_equal(one.forecast(data, steps=1).a, other.forecast(data, steps=1).a)


def test_the_width_follows_the_forecast_where_the_error_does():
    def cases(seed):
        data = weather(600, seed, memory=0).rename(time="sample").drop_vars("sample")
        return data.assign(b=data.a + data.b * np.exp(0.4 * data.a))

    uq = sciuq.wrap(Function(torch.clone), sciuq.Channels(["a"], ["b"]), noise=Initial(1))
    new = cases(2)
    ens = uq.calibrate(cases(1)).predict(new, coverage=0.9).compute()
    inside = (ens.b_lower <= new.b) & (new.b <= ens.b_upper)
    for half in (new.a < 0, new.a > 0):  # A fixed width would cover 98% and 82%.
        assert inside.where(half).mean() == pytest.approx(0.9, abs=4 * 0.3 * np.sqrt(2 / 3600))


def test_a_models_own_spread_scales_the_members_and_the_bounds(tmp_path):
    class Knowing:
        def needs(self, model, data):
            return sciuq.adapters.Needs(["size"], ["a"])

        def predict(self, model, inputs):
            size = inputs.fields["size"][:, 0]
            return {"a": 0 * size, "a_spread": 7 * size}

    def cases(seed, size):
        data = weather(600, seed, memory=0).rename(time="sample").drop_vars("sample")
        return data.assign(size=size * np.exp(0.3 * data.b)).assign(a=lambda d: d.a * d["size"])

    model = Function(torch.clone)
    sciuq.wrap(model, Knowing(), noise=sciuq.noise.Residual(1)).calibrate(cases(1, 1)).save(
        tmp_path
    )
    calm = cases(2, 0.3)
    scores = sciuq.verify(
        sciuq.load(tmp_path, model, adapter=Knowing()).predict(calm, coverage=0.9), calm
    )
    assert scores.a_spread_skill == pytest.approx(1, abs=4 / np.sqrt(7200))
    assert scores.a_coverage == pytest.approx(0.9, abs=4 * 0.3 * np.sqrt(2 / 7200))
