"""Noise reaches attention however it is written, and nothing that only looks like it."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import Function, Mixer, randn, raw, seeded

import sciuq
from sciuq.noise import Attention, Initial, Residual, Weights


def scores(x):
    return x @ x.mT / 2


SPELLINGS = {
    "operator": lambda x: scores(x).softmax(-1) @ x,
    "functional": lambda x: torch.matmul(F.softmax(scores(x), dim=3), x),
    "module": lambda x: nn.Dropout(0.5).eval()(nn.Softmax(-1)(scores(x))).matmul(x),
    "cast": lambda x: torch.softmax(scores(x), -1, torch.float64).type_as(x) @ x,
    "bmm": lambda x: torch.bmm(scores(x).softmax(-1).flatten(0, 1), x.flatten(0, 1)).view_as(x),
    "einsum": lambda x: torch.einsum("bhij,bhjd->bhid", scores(x).softmax(-1), x),
    "ellipsis": lambda x: torch.einsum("... j d, ... i j -> ... i d", [x, scores(x).softmax(-1)]),
    "heads last": lambda x: torch.einsum(
        "bijh,bhjd->bhid", scores(x).permute(0, 2, 3, 1).softmax(2), x
    ),
    "transposed": lambda x: (x.mT @ scores(x).softmax(-2)).mT,
    "keywords": lambda x: F.scaled_dot_product_attention(query=x, key=x, value=x),
}


@pytest.mark.parametrize("coherent", [True, False])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_members_of_fused_attention(spelling, coherent):
    x, noise = randn(3, 2, 6, 4), Attention(2.5, coherent)
    fused = Function(lambda x: F.scaled_dot_product_attention(x, x, x))
    expected = raw(sciuq.wrap(fused, noise=noise).sample, x, members=3)
    got = raw(sciuq.wrap(Function(SPELLINGS[spelling]), noise=noise).sample, x, members=3)
    assert expected.std(0).mean() > 0.05
    torch.testing.assert_close(got, expected)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("batch_first", [True, False])
def test_multihead_attention_is_sampled_without_bias(batch_first, need_weights):
    layer, x = seeded(nn.MultiheadAttention(8, 2, batch_first=batch_first)), randn(3, 5, 8)
    uq = sciuq.wrap(layer, noise=Attention(1))
    members, _ = raw(uq.sample, x, x, x, need_weights=need_weights, members=400)
    assert members.std(0).min() > 0
    assert ((members.mean(0) - layer(x, x, x)[0]).abs() < 5 * members.std(0) / 20).all()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_the_encoder_fast_path_does_not_hide_attention():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    uq = sciuq.wrap(seeded(nn.TransformerEncoder(layer, 2)), noise=Attention())
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    members = raw(uq.sample, randn(2, 5, 8), src_key_padding_mask=padding)
    assert members.isfinite().all()
    assert members.std(0).min() > 0
    assert "2 attention" in repr(uq)


@pytest.mark.filterwarnings("ignore:The model is in training mode")
def test_an_exported_model_is_reached():
    x = randn(1, 2, 3, 4)
    exported = torch.export.export(Mixer(2, 2), (x,)).module()
    members = raw(sciuq.wrap(exported, noise=Attention()).sample, x)
    assert members.std(0).min() > 0


def slices(x):
    weights = x.softmax(-1)
    return torch.einsum("bgc,bng->bnc", torch.einsum("bnc,bng->bgc", x, weights), weights)


@pytest.mark.parametrize("function", [lambda x: x.softmax(-1), slices], ids=["head", "slices"])
def test_a_softmax_that_averages_no_values_is_not_attention(function):
    with pytest.raises(ValueError, match=r"reaches no site.*Use noise\.Initial"):
        raw(sciuq.wrap(Function(function), noise=Attention()).sample, randn(2, 5, 3))


def test_a_module_called_twice_draws_twice():
    once = Function(SPELLINGS["operator"])
    twice = Function(lambda x: once(x) - once(x))
    twice.once = once
    assert raw(sciuq.wrap(twice).sample, randn(1, 1, 6, 4)).abs().mean() > 0.05


def test_heads_windows_and_cases_draw_independently():
    def windows(x):  # two equal windows of two equal heads, folded into the batch
        folded = x[:, None, None].expand(-1, 2, 2, -1, -1).flatten(0, 1)
        attended = F.scaled_dot_product_attention(0 * folded, folded, folded)
        return attended[..., 0, 0].reshape(len(x), 4)

    members = raw(sciuq.wrap(Function(windows)).sample, randn(9, 2).expand(2, 9, 2), members=1000)
    correlations = torch.corrcoef(members.flatten(1).T) - torch.eye(8)
    assert correlations.abs().max() < 4.5 / math.sqrt(1000)


def test_weight_noise_has_its_variance_and_is_drawn_for_each_case():
    layer, x = seeded(nn.Linear(5, 1)), randn(1, 5).expand(2, 5)
    members = raw(sciuq.wrap(layer, noise=Weights(0.2)).sample, x, members=1000)[..., 0]
    expected = 0.2 * (layer.weight * x[0]).norm().item()
    assert members.std(0).tolist() == pytest.approx([expected] * 2, rel=4 / math.sqrt(2000))
    assert torch.corrcoef(members.T)[0, 1].abs() < 4 / math.sqrt(1000)


def test_weight_noise_keeps_to_its_layers():
    both = Function(lambda x: torch.cat([both.one(x), both.one_more(x)], 1))
    both.one, both.one_more = seeded(nn.Linear(3, 1)), seeded(nn.Linear(3, 1))
    members = raw(sciuq.wrap(both, noise=Weights(layers="one")).sample, randn(1, 3))
    assert (members != members[0]).any(0).tolist() == [[True, False]]
    with pytest.raises(ValueError, match=r"no weight that matches.*one\.weight"):
        raw(sciuq.wrap(both, noise=Weights(layers=["two"])).sample, randn(1, 3))


def test_initial_noise_has_its_amplitude():
    members = raw(sciuq.wrap(Function(lambda x: x), noise=Initial(0.3)).sample, torch.ones(2, 500))
    assert (members - 1).std().item() == pytest.approx(0.3, rel=4 / math.sqrt(2 * members.numel()))


@pytest.mark.parametrize(
    "make",
    [
        lambda: seeded(nn.Conv1d(2, 2, 1)),
        lambda: Function(torch.sin),
    ],
    ids=["convolution", "no weights"],
)
def test_a_model_without_attention_gets_spread_by_default(make):
    assert raw(sciuq.wrap(make()).sample, randn(3, 2, 4)).std(0).min() > 0


@pytest.mark.parametrize("source", [Residual(), Initial(kind="field")])
def test_resampled_fields_need_a_calibration(source):
    with pytest.raises(ValueError, match="Call calibrate first"):
        raw(sciuq.wrap(Function(torch.sin), noise=source).sample, randn(2, 2))
