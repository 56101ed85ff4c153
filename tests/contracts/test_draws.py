"""Contract 2: one case per call defines the result."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import xarray as xr
from toys import Function, Mixer, randn, raw

import sciuq
from sciuq.noise import Attention, Initial, Weights

SOURCES = [Attention(2.5), Attention(2, coherent=False), Weights(0.2), Initial(0.2)]


def assert_close(one, other):
    xr.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("source", SOURCES, ids=repr)
def test_batching_changes_no_forecast(model, adapter, data, source):
    one, seven, default = (
        raw(uq.forecast, data, steps=2, times=data.time[3:8], members=3)
        for uq in (sciuq.wrap(model, adapter, noise=source, batch_size=n) for n in (1, 7, None))
    )
    assert one.a_spread.min() > 0
    assert_close(one, seven)
    assert_close(one, default)


@pytest.mark.parametrize("source", SOURCES, ids=repr)
def test_a_sample_depends_on_neither_later_rows_nor_later_members(source):
    uq, x = sciuq.wrap(Mixer(2, 2), noise=source), randn(5, 2, 7)
    whole = raw(uq.sample, x, members=5)
    torch.testing.assert_close(raw(uq.sample, x[:3], members=2), whole[:2, :3])
    torch.testing.assert_close(raw(uq.sample, x[:1], members=2), whole[:2, :1])


def test_sample_takes_rows_apart_if_the_model_folds_them_last():
    def case_minor(x):
        folded = x.transpose(0, 1).flatten(0, 1)
        attended = F.scaled_dot_product_attention(folded, folded, folded)
        return attended.unflatten(0, (2, -1)).transpose(0, 1)

    uq, x = sciuq.wrap(Function(case_minor)), 0.5 * randn(3, 2, 7, 4)
    torch.testing.assert_close(raw(uq.sample, x[:1]), raw(uq.sample, x)[:, :1])


def test_a_calibrated_member_depends_only_on_its_own_labels(calibrated, data):
    options = {"seed": 3, "coverage": 0.9}
    whole = calibrated.forecast(data, steps=3, times=data.time[90:], members=9, **options).compute()
    elsewhere = data.isel(time=slice(95, 110)).chunk(time=3, latitude=2)
    part = calibrated.forecast(elsewhere, steps=2, times=data.time[[101, 97]], members=2, **options)
    part = part[["a", "b", "a_lower", "b_upper"]].compute(scheduler="synchronous")
    assert_close(part, whole[list(part)].sel(part.indexes))


def test_members_in_several_tasks_match_those_in_one(calibrated, data, monkeypatch):
    whole = calibrated.forecast(data, steps=2, members=7).compute()
    monkeypatch.setattr("sciuq.inference.graph._TASK_ROWS", 3)
    split = calibrated.forecast(data, steps=2, members=7)
    assert split.a.chunksizes["number"] == (3, 3, 1)
    assert_close(split.compute(), whole)


def test_seeds_cases_members_and_steps_all_draw_apart(data):
    noise_alone = Function(lambda x: F.scaled_dot_product_attention(0 * x, 0 * x, values + 0 * x))
    values = randn(3, 4)
    uq = sciuq.wrap(noise_alone, sciuq.Channels(["a"], step="1D"), noise=Attention(15.5))
    firsts = [
        raw(uq.forecast, data, steps=3, times=data.time[:2], members=3, seed=seed).a.values
        for seed in (0, 1, 2**32)
    ]
    draws = np.concatenate(firsts)[..., 0, 0].ravel()
    assert len(np.unique(draws)) > 0.6 * len(draws)  # some of the few hundred values recur
    assert not np.array_equal(firsts[0], firsts[2])
    assert not np.array_equal(firsts[0][:, :, 1:], firsts[1][:, :, :-1])


def test_forecasts_that_differ_share_no_task(model, adapter, data):
    others = [(model, Attention(1)), (model, Attention(2)), (Mixer(4, 2, seed=1), Attention(1))]
    others += [(Function(f), Initial(1)) for f in (lambda x: x[:, :2], lambda x: x[:, 2:])]
    with pytest.warns(UserWarning, match="raw"):
        lazy = [sciuq.wrap(m, adapter, noise=n).forecast(data, steps=1).a for m, n in others]
    assert len({array.data.name for array in lazy}) == 5
