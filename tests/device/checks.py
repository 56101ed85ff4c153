"""What must hold on a device. test_on_a_device.py runs these."""

import pickle

import numpy as np
import pytest
import torch
from neuralop.models import FNO
from toys import (
    Function,
    Mixer,
    assert_same_members,
    globe,
    rain_by_a_desert,
    randn,
    raw,
    seeded,
    slow,
)

import sciuq
from sciuq.examples import GridTransformer
from sciuq.inference import Correction, State
from sciuq.nn import LevyAttention, stochastic_attention
from sciuq.noise import Attention, Draws, Initial, Levy, Quadrature, Residual, Weights

SCALED = {"mean": {"a": 0.1, "b": 0}, "std": {"a": 2, "b": 1}, "limits": {"a": (-9, 9)}}
ADAPTER = sciuq.Channels(["a", "b"], history=2, step="1D", increments=True, **SCALED)
INNER = [Attention(2), Attention(3, coherent=False), Attention(40), Levy(3), Weights(0.1)]
SOURCES = [(source, "philox") for source in (*INNER, Initial(0.2))]
SOURCES.append(([Levy(3), Weights(0.1), Initial(0.2)], "sfc64"))


def both(job, model, device, **options):
    return [job(sciuq.wrap(model, device=place, **options)) for place in ("cpu", device)]


@pytest.fixture
def moved(device):
    if device == "cuda":
        pytest.skip("only the stand-in counts transfers")
    import stand_in

    return stand_in.moved


def test_the_device_is_strict(device):
    there = torch.ones(2, device=device)
    with pytest.raises(RuntimeError):
        there + torch.ones(2)
    with pytest.raises(TypeError):
        there.numpy()


def test_draws_are_those_of_the_cpu(device):
    draws, rates = Draws(1, ["a", "b"], [0, 5]), torch.logspace(-1, 4, 202).view(2, -1)
    assert torch.equal(draws.uniform((2, 101), device).cpu(), draws.uniform((2, 101)))
    torch.testing.assert_close(draws.normal((2, 101), device).cpu(), draws.normal((2, 101)))
    assert torch.equal(draws.poisson(rates, device).cpu(), draws.poisson(rates))


@pytest.mark.parametrize(("noise", "generator"), SOURCES, ids=repr)
def test_each_source_gives_the_members_of_the_cpu(device, data, noise, generator):
    def job(uq):
        return raw(uq.forecast, data, steps=2, members=3)

    options = {"adapter": ADAPTER, "noise": noise, "generator": generator}
    assert_same_members(*both(job, Mixer(4, 2), device, **options))


@pytest.mark.parametrize("moved_by", ["sciuq", "the user"])
def test_an_operator_that_has_run_on_the_cpu(device, moved_by):
    torch.manual_seed(0)
    model, x = FNO((4, 4), 1, 1, 4, n_layers=1).eval(), randn(2, 1, 8, 8)
    on_cpu = raw(sciuq.wrap(model, noise=Quadrature(50)).sample, x, members=2)
    if moved_by == "sciuq":
        uq = sciuq.wrap(model, noise=Quadrature(50), device=device)
    else:
        uq, x = sciuq.wrap(model.to(device), noise=Quadrature(50)), x.to(device)
    torch.testing.assert_close(raw(uq.sample, x, members=2).cpu(), on_cpu, atol=1e-4, rtol=0)


def test_a_call_runs_on_the_device_with_one_copy_of_the_model(device):
    model, x = Mixer(2, 2), randn(3, 2, 5)
    uq = sciuq.wrap(model, device=device)
    assert uq(x).device.type == device
    torch.testing.assert_close(uq(x).cpu(), model(x))
    assert uq._wrapped.local_model() is uq._wrapped.local_model()
    with torch.no_grad():
        model.out.bias += 1
    torch.testing.assert_close(uq(x).cpu(), model(x))


def test_a_model_with_no_weights_runs_there_too(device, data):
    places = set()

    def halved(x):
        places.add(x.device.type)
        return x / 2

    uq = sciuq.wrap(Function(halved), sciuq.Channels(["a"], step="1D"), noise=[], device=device)
    ens = raw(uq.forecast, data, steps=1, members=1)
    assert places == {device}
    np.testing.assert_allclose(ens.a.squeeze(), data.a[-1] / 2)


@pytest.mark.parametrize(
    "kind",
    [
        "smooth",
        "in cells",
        *(slow(kind) for kind in ("masked", "bounded")),
    ],
)
def test_a_calibrated_forecast_is_that_of_the_cpu(device, data, kind, tmp_path, monkeypatch):
    model, adapter = Mixer(4, 2), ADAPTER
    if kind == "masked":
        data = data.where(data.latitude + data.longitude != 70)
    elif kind == "bounded":
        data, adapter = rain_by_a_desert(120), sciuq.Channels(["rain", "b"], history=2, step="1D")
    elif kind == "in cells":
        monkeypatch.setattr(
            "sciuq.inference.budget.BUDGET",
            type(sciuq.inference.BUDGET)(most_points=8, cell_counts=(4, 6)),
        )
    noise = [Attention(2), Initial(0.3, "field"), Residual(0.5)]
    uq = sciuq.wrap(model, adapter, noise=noise, device=device if kind == "in cells" else None)
    uq.calibrate(data, steps=2, times=data.time[1:41], members=2).save(tmp_path)
    corrected, correct = [], Correction.__call__
    monkeypatch.setattr(Correction, "__call__", lambda *x: corrected.append(1) or correct(*x))
    options = {"steps": 2, "times": data.time[70:72], "coverage": 0.8}
    for members in (0, 3, 8):
        loaded = (sciuq.load(tmp_path, model, device=place) for place in ("cpu", device))
        assert_same_members(*(raw(uq.forecast, data, members=members, **options) for uq in loaded))
        assert bool(corrected) == (members == 8 and kind == "in cells")


@pytest.mark.slow
def test_tensors_are_calibrated_and_sampled_there(device):
    model, x = Mixer(2, 2), randn(40, 2, 6)
    batches = [(x, model(x).detach() + 0.1 * randn(40, 2, 6, seed=1))]
    cpu, there = both(
        lambda uq: uq.calibrate(batches).sample(x[:2], members=4), model, device, noise=Attention(2)
    )
    assert there.device.type == device
    assert (there.cpu() - cpu).abs().max() < 0.01 * cpu.std(0).mean()


@pytest.mark.slow
def test_forcing_residuals_and_transforms(device, data, tmp_path):
    data = data.assign(a=np.exp(data.a))
    adapter = sciuq.Channels(
        ["a"], step="1D", transforms={"a": "log"}, forcing={"b": lambda time: data.b.sel(time=time)}
    )

    model, given = Mixer(2, 1), {"adapter": adapter, "pde_residual": lambda x, y: y.a - x.a}
    uq = sciuq.wrap(model, adapter, noise=Initial(0.2, "white"), device=device)
    uq = uq.calibrate(data, steps=2, times=data.time[:30], pde_residual=given["pde_residual"])
    uq.save(tmp_path)
    pair = sciuq.load(tmp_path, model, **given), uq
    assert_same_members(*(raw(x.forecast, data, steps=2, times=data.time[40]) for x in pair))


def test_a_distilled_kernel_is_trained_and_run_there(device, tmp_path):
    model = seeded(GridTransformer(1, 1, (9, 16), width=16, depth=2, heads=2))
    data, adapter = globe(30, ["a"]), sciuq.Channels(["a"], step="6h")
    uq = sciuq.distill(
        sciuq.wrap(model, adapter, device=device), data, steps=2, updates=2, batch_size=2
    )
    uq.save(tmp_path)
    on_cpu = sciuq.load(tmp_path, model)
    assert_same_members(*(raw(x.forecast, data, steps=2, members=3) for x in (on_cpu, uq)))


@torch.no_grad()
def test_the_operators_and_the_layer(device):
    q, k, v = randn(3, 2, 2, 5, 4).to(device)
    assert stochastic_attention(q, k, v, is_causal=True, nu=40).isfinite().all()
    layer, x = seeded(LevyAttention(4, 2)), randn(5, 2, 4)
    expected = layer(x, x, x)[0]
    torch.testing.assert_close(layer.to(device)(*[x.to(device)] * 3)[0].cpu(), expected)


def test_a_state_travels_by_the_host_and_returns_to_the_device(device):
    there = torch.ones(2, 3, device=device)
    state = pickle.loads(
        pickle.dumps(State(there, {0: {"own": there, "host": there.cpu()}}, there))
    )
    assert state.fields.is_cpu
    assert state.values.is_cpu
    back = state.on(there.device)
    assert back.fields.device == back.memories[0]["own"].device == there.device
    assert back.memories[0]["host"].is_cpu


@pytest.mark.parametrize("noise", [Attention(4), Levy(5), Weights(0.05, "blocks.0.qkv")], ids=repr)
def test_a_member_step_sends_about_one_state_at_most(device, moved, noise, tmp_path):
    """Anything drawn on the host would be several states."""
    data = globe(14, ["a", "b"], latitudes=24, longitudes=48)
    model = seeded(GridTransformer(2, 2, (24, 48), patch=3, width=64, depth=1, heads=4))
    uq = sciuq.wrap(model, sciuq.Channels(["a", "b"], step="6h"), noise=noise)
    uq.calibrate(data, members=2).save(tmp_path)
    ens = sciuq.load(tmp_path, model, device=device).forecast(data, steps=1, members=8)
    moved.clear()
    raw(lambda: ens)
    state = data.a[0].nbytes * 2
    assert 0 < moved["up"] / 8 < 1.5 * state
