"""A function of arrays in the calls and recipes that were written for tensors."""

import numpy as np
import pytest
import xarray as xr
from toys import command, raw

import sciuq
from sciuq.noise import Initial


def damped(x):
    return 0.8 * x


def factory():
    return damped


def test_arrays_stand_for_tensors():
    x, error = np.random.default_rng(0).normal(size=(2, 60, 1, 8))
    uq = sciuq.wrap(damped, noise=Initial(0.1)).calibrate([(x, damped(x) + error)], members=2)
    members = uq.sample(x[:20], members=8)
    assert (type(members), members.shape) == (np.ndarray, (8, 20, 1, 8))
    assert 0.7 < members.std(0, ddof=1).mean() < 1.3
    assert uq.suggest(np.concatenate([x[:5], 9 * x[5:6]]), 1).tolist() == [5]
    assert "damped" in repr(uq)


class InNumpy:
    def needs(self, model, data):
        return sciuq.adapters.Needs(["a"], ["a"], step="1D")

    def predict(self, model, inputs):
        return {"a": model(inputs.fields["a"][:, -1].numpy())}


def test_an_adapter_may_give_arrays(data):
    call = sciuq.Channels(["a"], step="1D", call=lambda model, x: model(x.numpy()))
    plain, *others = (
        raw(sciuq.wrap(damped, adapter).forecast, data, steps=2, members=2)
        for adapter in (sciuq.Channels(["a"], step="1D"), call, InNumpy())
    )
    for other in others:
        xr.testing.assert_allclose(other, plain)


def test_distilling_is_refused(data, adapter):
    with pytest.raises(ValueError, match=r"distill trains through.*damped is no torch"):
        sciuq.distill(sciuq.wrap(damped, adapter), data)


RECIPE = f"""
data: {{source: {{factory: "toys:weather", arguments: {{days: 70}}}}}}
model: {{factory: "{__name__}:factory"}}
channels: {{inputs: [a, b], step: 24h}}
calibrate: {{period: [2001-01-01, 2001-02-20], members: 2}}
forecast: {{period: [2001-02-21, 2001-03-10], steps: 1, members: 3}}
"""


@pytest.mark.slow
def test_a_recipes_factory_may_make_one(tmp_path):
    recipe, out = tmp_path / "recipe.yaml", tmp_path / "out"
    recipe.write_text(RECIPE)
    assert not command("run", recipe, "--out", out)
    assert sciuq.open_forecast(out / "forecast.zarr").a_spread.min() > 0
    recipe.write_text(RECIPE.replace(':factory"', ':factory", train: {period: 2001-03-11}'))
    assert "neither load its weights nor train" in command(
        "run", recipe, "--out", tmp_path / "other"
    )
