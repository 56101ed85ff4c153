"""Contract 1: the user's model and inputs are unchanged, and nothing is patched."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import xarray as xr
from torch import nn
from toys import Function, Mixer, randn, raw, seeded

import sciuq
from sciuq.noise import Attention, Initial, Weights

ALL = [Attention(), Weights(0.3), Initial()]


def modes():
    return torch._C._len_torch_function_stack()


def assert_same_state(model, before):
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    for module, old in zip(model.modules(), before.modules(), strict=True):
        assert vars(module).keys() == vars(old).keys()
        assert module.training == old.training
        assert not module._forward_hooks
        assert not module._forward_pre_hooks


def test_calling_is_the_bare_model_and_enters_no_mode():
    seen = []
    model = Function(lambda x: seen.append(modes()) or x.exp())
    x = randn(2, 3)
    assert torch.equal(sciuq.wrap(model)(x), x.exp())
    assert torch.equal(raw(sciuq.wrap(model, noise=[]).sample, x, members=2)[1], x.exp())
    assert set(seen) == {0}


def test_a_forecast_without_noise_is_the_bare_rollout_bit_for_bit(model, adapter, data):
    x = torch.from_numpy(data.to_dataarray().values[:, -2:]).transpose(0, 1)
    ens = raw(sciuq.wrap(model, adapter, noise=[]).forecast, data, steps=3, members=1)
    for lead in range(3):
        with torch.no_grad():
            x = torch.stack([x[1], x[1] + model(x.flatten(0, 1)[None])[0]])
        assert (ens.a.values[0, 0, lead] == x[1, 0].numpy()).all()


def test_threads_change_neither_the_model_nor_each_other():
    model, x = Mixer(2, 2), randn(2, 2, 3, 4)
    before, bare, uq = copy.deepcopy(model), model(x), sciuq.wrap(model, noise=ALL)

    def job(seed):
        return uq.sample(x, seed=seed, members=8), model(x)

    def on(workers):
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(job, range(8)))

    for (alone, _), (crowded, plain) in zip(raw(on, 1), raw(on, 4), strict=True):
        assert torch.equal(alone, crowded)
        assert torch.equal(plain, bare)
    assert_same_state(model, before)


def test_an_exception_leaves_nothing_behind():
    def failing(x):
        if modes():
            raise KeyError(model.inner(x).sum())
        return model.inner(x)

    model = Function(failing)
    model.inner = Mixer(2, 2)
    before = copy.deepcopy(model)
    with pytest.raises(KeyError):
        raw(sciuq.wrap(model, noise=ALL).sample, randn(2, 2, 3))
    assert modes() == 0
    assert torch.is_grad_enabled()
    assert_same_state(model, before)


def test_a_model_that_edits_its_input_edits_a_copy(data):
    model, x, before = Function(lambda x: x.mul_(2)), torch.ones(2, 3), data.copy(deep=True)
    raw(sciuq.wrap(model).sample, x)
    raw(sciuq.wrap(model, sciuq.Channels(["a"], step="1D")).forecast, data, steps=2)
    assert (x == 1).all()
    xr.testing.assert_identical(data, before)


def test_training_mode_warns_and_leaves_the_statistics_alone():
    model = seeded(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())).train()
    before = copy.deepcopy(model)
    with pytest.warns(UserWarning, match=r"training mode.*model\.eval\(\)"):
        raw(sciuq.wrap(model).sample, randn(4, 3))
    assert_same_state(model, before)


def test_global_seeds_and_thread_counts_are_left_alone(calibrated, data, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    for scheduler in ("threads", "synchronous"):
        calibrated.forecast(data, steps=2, times=data.time[1:]).compute(scheduler=scheduler)
    assert torch.equal(torch.get_rng_state(), state)
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == threads
