"""Lévy attention as an operator and as a layer."""

import copy
import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import randn, seeded

from sciuq.nn import LevyAttention, levy_attention, sample_levy_attention
from sciuq.nn.poisson import log_phi

TIMES = torch.tensor([0.9, 0.0, 0.1, 2.0, 0.1, 1.3, 0.4], dtype=torch.float64)  # two are tied
CHANNELS = torch.tensor([0, 0, 0, 0, 0, 1, 1])
MOLLIFIED = {"positions": TIMES, "channels": CHANNELS, "bandwidth": 0.4}


def tensors(*batch):
    shapes = (3, 4), (7, 4), (7, 2)
    return [randn(*batch, *shape, seed=seed).double() for seed, shape in enumerate(shapes)]


def kappa(q, k):
    return torch.exp(2 * F.cosine_similarity(q[:, None], k, dim=-1))


def phi(rate):
    return log_phi(torch.tensor(rate, dtype=torch.float64).log()).exp().item()


@given(st.floats(-6, 3))
def test_phi_is_its_series(exponent):
    with localcontext(prec=40):
        rate = Decimal(10**exponent)
        chance, total = (-rate).exp(), 0
        for n in range(1, 40 + int(2 * rate)):
            chance *= rate / n
            total += chance / n
    assert phi(10**exponent) == pytest.approx(float(total), rel=1e-9, abs=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_phi_and_its_slope_are_stable_from_1e_6_to_1e12(dtype):
    log_rate = torch.linspace(math.log(1e-6), math.log(1e12), 500, dtype=dtype, requires_grad=True)
    values = log_phi(log_rate)
    (slopes,) = torch.autograd.grad(values.sum(), log_rate)
    np.testing.assert_allclose(values.exp().detach()[[0, -1]], [1e-6, 1e-12], rtol=1e-5)
    np.testing.assert_allclose(slopes[[0, -1]], [1, -1], rtol=1e-5)
    assert slopes.abs().max() < 1.25
    assert [phi(1), phi(10)] == pytest.approx([0.484829, 0.113016], abs=1e-6)


@pytest.mark.parametrize("bandwidth", [0, 1e-9])
def test_zero_bandwidth_is_the_discrete_case(bandwidth):
    q, k, v = tensors()
    out = levy_attention(q, k, v, tau=0.3, positions=torch.arange(7), bandwidth=bandwidth)
    p = kappa(q, k) / kappa(q, k).sum(-1, keepdim=True)
    evidence = 0.3 * kappa(q, k).sum(-1)
    disagreement = p @ v.square().sum(-1) - (p @ v).square().sum(-1)
    sigma = (disagreement * torch.tensor([*map(phi, evidence.tolist())])).sqrt()
    torch.testing.assert_close(tuple(out), (p @ v, evidence, disagreement, sigma))


def test_the_mollified_moments_are_those_of_the_interpolated_field():
    q, k, v = tensors()
    line, means, squares = np.linspace(-4, 6, 100_001), [], []
    for time, channel in zip(TIMES, CHANNELS, strict=True):
        times = TIMES[channel == CHANNELS].unique()
        knots = torch.stack([v[(channel == CHANNELS) & (t == TIMES)].mean(0) for t in times])
        field = np.stack([np.interp(line, times, column) for column in knots.T], -1)
        density = np.exp(-(((line - time.item()) / 0.4) ** 2) / 2)
        means.append(np.average(field, 0, density))
        squares.append(np.average((field**2).sum(-1), 0, density))
    p = F.normalize(kappa(q, k), p=1).numpy()
    out = levy_attention(q, k, v, **MOLLIFIED)
    np.testing.assert_allclose(out.mean, mean := p @ means, atol=1e-6)
    np.testing.assert_allclose(out.disagreement, p @ squares - (mean**2).sum(-1), atol=1e-6)


@pytest.mark.parametrize("is_causal", [False, True], ids=["all keys", "causal"])
@pytest.mark.parametrize("options", [{}, MOLLIFIED], ids=["discrete", "mollified"])
@pytest.mark.parametrize(("tau", "draws"), [(0.03, 20_000), (0.5, 10_000), (200, 1000)])
def test_the_sampler_has_the_closed_forms_mean_and_variance(tau, draws, options, is_causal):
    (q, k, v), options = tensors(), options | {"tau": tau, "is_causal": is_causal}
    out, generator = levy_attention(q, k, v, **options), torch.Generator().manual_seed(0)
    drawn = sample_levy_attention(q.expand(draws, 3, 4), k, v, generator=generator, **options)
    offsets = drawn - out.mean
    for values, expected in ((offsets, 0), (offsets.square().sum(-1), out.sigma**2)):
        assert ((values.mean(0) - expected).abs() <= 4 * values.std(0) / draws**0.5 + 1e-12).all()
    assert out.sigma[1:].min() > 0


def test_draws_are_empty_as_often_as_a_poisson_count_is_zero():
    q, k, v = tensors()
    out, generator = levy_attention(q, k, v, tau=0.1), torch.Generator().manual_seed(0)
    drawn = sample_levy_attention(q.expand(10_000, 3, 4), k, v, tau=0.1, generator=generator)
    empty = torch.isclose(drawn, out.mean).all(-1).double().mean(0)
    torch.testing.assert_close(empty, torch.exp(-out.evidence), rtol=0, atol=4 * 0.5 / 100)


@pytest.mark.parametrize("bandwidth", [0.0, 0.4])
@pytest.mark.parametrize("tau", [0.05, 40.0])
def test_gradcheck(tau, bandwidth):
    def attend(q, k, v, bias, tau, positions, *width):
        bias = bias.masked_fill(torch.eye(3, 7, dtype=bool), -math.inf)
        options = {"positions": positions, "channels": CHANNELS, "bandwidth": sum(width)}
        return tuple(levy_attention(q, k, v, bias, tau=tau, **options))

    others = [randn(3, 7), torch.tensor(tau), TIMES + 0.01 * torch.arange(7)]
    others += [torch.tensor(bandwidth)] if bandwidth else []
    assert torch.autograd.gradcheck(
        attend, [x.double().requires_grad_() for x in tensors() + others]
    )


@pytest.mark.parametrize("bandwidth", [0, 0.4])
@pytest.mark.parametrize("hide", [False, -math.inf, torch.finfo().min], ids=str)
def test_a_masked_key_is_as_if_it_were_not_there(hide, bandwidth):
    (q, k, v), seen = tensors(2), torch.tensor([1, 1, 0, 1, 1, 0, 1], dtype=bool)
    alone = levy_attention(q, k[:, seen], v[:, seen], positions=TIMES[seen], bandwidth=bandwidth)
    k[:, ~seen] = v[:, ~seen] = math.nan
    mask = seen if hide is False else torch.where(seen, 0.0, hide)
    options = {"positions": TIMES.where(seen, math.nan), "bandwidth": bandwidth}
    out = levy_attention(q, k, v.requires_grad_(), mask, **options)
    torch.testing.assert_close(out, alone)
    assert torch.autograd.grad(out.sigma.sum() + out.mean.sum(), v)[0].isfinite().all()


@pytest.mark.parametrize("options", [{}, MOLLIFIED], ids=["discrete", "mollified"])
def test_a_causal_query_knows_nothing_of_later_keys_and_a_blind_one_gives_zeros(options):
    q, k, v = tensors()
    out = levy_attention(q, k, v, is_causal=True, **options)
    first = {name: x if name == "bandwidth" else x[:2] for name, x in options.items()}
    torch.testing.assert_close(
        [x[1:2] for x in out], [*levy_attention(q[1:2], k[:2], v[:2], **first)]
    )

    mask = torch.tensor([[True], [False], [True]])
    blind = levy_attention(q.requires_grad_(), k, v, mask, **options)
    assert not any(x[1].any() for x in (*blind, sample_levy_attention(q, k, v, mask, **options)))
    assert blind.doubt[1] == math.inf
    assert torch.autograd.grad(sum(x.sum() for x in blind), q)[0].isfinite().all()


def test_less_evidence_never_lowers_the_doubt_though_it_lowers_sigma():
    outs = [levy_attention(*tensors(), tau=tau) for tau in np.geomspace(1e-7, 1e11, 60)]
    sigma, doubt = (torch.stack([getattr(out, x) for out in outs]) for x in ("sigma", "doubt"))
    assert (doubt.diff(dim=0) < 0).all()
    assert (sigma[0] < 0.01 * doubt[0]).all()
    torch.testing.assert_close(sigma[-20:], doubt[-20:])


def test_large_values_and_epoch_times_lose_nothing():
    q, k, v = (x.float() for x in tensors())
    plain = levy_attention(q, k, v, **MOLLIFIED)
    moved = levy_attention(q, k, v + 1000, **MOLLIFIED | {"positions": TIMES + 1.7e9})
    torch.testing.assert_close(moved.sigma, plain.sigma, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": 0}, "above 0"),
        ({"bandwidth": -1}, "not negative"),
        ({"bandwidth": 1}, "Pass positions"),
        ({"bandwidth": 1, "positions": TIMES[:3]}, "each of the 7 keys"),
        ({"bandwidth": 1, "positions": TIMES.log()}, "no finite position"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        levy_attention(*tensors(), **options)


@pytest.mark.parametrize("batch", [(), (2,)], ids=["unbatched", "batched"])
@pytest.mark.parametrize("sizes", [{}, {"kdim": 6, "vdim": 6}, {"batch_first": True}], ids=str)
def test_the_layer_takes_the_weights_and_the_call_of_multihead_attention(sizes, batch):
    """With no key weights all keys are alike, and the two kernels agree."""
    softmax, levy = seeded(nn.MultiheadAttention(8, 2, **sizes)), LevyAttention(8, 2, **sizes)
    with torch.no_grad():
        (softmax.k_proj_weight if "kdim" in sizes else softmax.in_proj_weight[8:16]).zero_()
    levy.load_state_dict(softmax.state_dict())
    x, memory = randn(*batch, 3, 8), randn(*batch, 5, softmax.kdim, seed=1)
    if batch and not softmax.batch_first:
        x, memory = x.transpose(0, 1), memory.transpose(0, 1)
    padding = torch.tensor([0, 0, 0, -math.inf, 0]).expand(*batch, 5)
    for mask in (randn(3, 5), randn(2 * math.prod(batch), 3, 5)):
        call = x, memory, memory, padding, True, mask, False
        torch.testing.assert_close(levy(*call), softmax(*call))
    out = levy.read(x, memory, memory)
    assert out.sigma.shape == (*batch, 2, 3)
    assert levy.sample(x, memory, memory).shape == out.mean.shape == x.shape


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_in_an_encoder_it_is_not_passed_over_by_the_fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    softmax = seeded(nn.TransformerEncoder(layer, 2))
    levy = copy.deepcopy(softmax)
    for layer in levy.layers:
        layer.self_attn = LevyAttention(8, 2, batch_first=True)
    levy.load_state_dict(softmax.state_dict())
    x, padding = randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    trained = levy.train()(x, src_key_padding_mask=padding)[~padding]
    with torch.no_grad():
        fast, other = (m.eval()(x, src_key_padding_mask=padding)[~padding] for m in (levy, softmax))
    torch.testing.assert_close(fast, trained)
    assert (other - trained).abs().max() > 0.01


def test_the_bandwidth_can_be_learnt():
    layer, x, times = seeded(LevyAttention(4, 1, bandwidth=0.5)), randn(7, 4), TIMES.float()
    target = layer(x, x, x, positions=times)[0].detach()
    layer.bandwidth = nn.Parameter(torch.tensor(0.2))
    optimizer = torch.optim.Rprop([layer.bandwidth], 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        F.mse_loss(layer(x, x, x, positions=times)[0], target).backward()
        optimizer.step()
    assert layer.bandwidth.item() == pytest.approx(0.5, abs=0.01)
