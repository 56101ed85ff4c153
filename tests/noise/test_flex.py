"""``flex_attention`` is sampled as the same attention is when it is written out."""

import math
import threading
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)
from toys import randn, seeded

import sciuq
from sciuq.noise import (
    EVERY_LAYER,
    Attention,
    AttentionRecorder,
    Draws,
    Interceptor,
    LayerRecorder,
    Levy,
    Weights,
)

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")

TOKENS = 12
Q, K, V = (randn(2, TOKENS, 4, 8, seed=seed).transpose(1, 2) for seed in range(3))
AHEAD = torch.arange(TOKENS) - torch.arange(TOKENS)[:, None]
SLOPES = torch.tensor([0.1, 0.2, 0.3, 0.4])


def written_out(q, k, v, change=lambda scores: scores, scale=8**-0.5):
    k, v = (x.repeat_interleave(4 // x.shape[1], 1) for x in (k, v))
    return change(q @ k.mT * scale).softmax(-1) @ v


def only(kept):
    return lambda scores: scores.masked_fill(~kept, -math.inf)


def capped(score, *_):
    return 2 * torch.tanh(score / 2)


def banded(q, k, v):
    """Like many models, it makes its mask as it runs."""
    near = lambda b, h, i, j: (i - j).float().abs() < 6  # noqa: E731
    mask = create_block_mask(near, None, None, TOKENS, TOKENS, "cpu", BLOCK_SIZE=2)
    return flex_attention(q, k, v, block_mask=mask)


DIAGONAL = BlockMask.from_kv_blocks(
    torch.ones(1, 1, 3, dtype=torch.int32),
    torch.tensor([[[[0, 1, 2], [1, 0, 2], [2, 0, 1]]]], dtype=torch.int32),
    BLOCK_SIZE=4,
)
PAIRS = {
    "plain": (flex_attention, written_out),
    "compiled": (torch.compile(flex_attention, fullgraph=True, backend="eager"), written_out),
    "scale": (partial(flex_attention, scale=0.9), partial(written_out, scale=0.9)),
    "soft cap": (partial(flex_attention, score_mod=capped), partial(written_out, change=capped)),
    "slopes": (
        partial(flex_attention, score_mod=lambda s, b, h, i, j: s + SLOPES[h] * (j - i)),
        partial(written_out, change=lambda s: s + SLOPES[:, None, None] * AHEAD),
    ),
    "band": (banded, partial(written_out, change=only(AHEAD.abs() < 6))),
    "blocks alone": (
        partial(flex_attention, block_mask=DIAGONAL),
        partial(written_out, change=only(torch.block_diag(*torch.ones(3, 4, 4)).bool())),
    ),
    "grouped": (
        lambda q, k, v: flex_attention(q, k[:, :2], v[:, :2], enable_gqa=True),
        lambda q, k, v: written_out(q, k[:, :2], v[:, :2]),
    ),
}


def under(source, function):
    with torch.no_grad(), Interceptor([source], Draws(0, ["a", "b"], [0, 0]), {}, {}):
        return function(Q, K, V)


@pytest.fixture(autouse=True)
def _three_tiles(monkeypatch):
    monkeypatch.setattr("sciuq.nn.scored._CPU_TILE", 5 * 4 * TOKENS)


@pytest.mark.parametrize(
    "source", [Attention(2.5), Attention(2, False), Levy(), Weights()], ids=repr
)
@pytest.mark.parametrize("kind", PAIRS)
def test_it_gives_the_members_of_attention_written_out(kind, source):
    got, expected = (under(source, function) for function in PAIRS[kind])
    torch.testing.assert_close(got, expected)
    assert got.stride() == Q.stride()
    is_exact = torch.allclose(got, PAIRS[kind][1](Q, K, V), atol=1e-5)
    assert is_exact == isinstance(source, Weights)


@pytest.mark.filterwarnings("ignore:return_lse is deprecated")
def test_its_log_sum_exp_stays_exact():
    attend = partial(flex_attention, score_mod=capped)
    _, aux = under(Attention(), partial(attend, return_aux=AuxRequest(lse=True)))
    _, sums = under(Attention(), partial(attend, return_lse=True))
    torch.testing.assert_close([aux.lse, sums], [capped(Q @ K.mT / 8**0.5).logsumexp(-1)] * 2)


def test_a_query_that_sees_no_key_gives_zeros():
    mask = create_block_mask(lambda b, h, i, j: j < i, None, None, TOKENS, TOKENS, "cpu")
    for source in (Attention(), Levy(), Weights()):
        out = under(source, partial(flex_attention, block_mask=mask))
        assert not out[:, :, 0].any()
        assert out.isfinite().all()


class Biased(nn.Module):
    """Attention over 12 points, with a learned bias for each distance."""

    def __init__(self, attend=None):
        super().__init__()
        self.qkv, self.out, self.attend = nn.Linear(1, 96), nn.Linear(32, 1), attend
        self.table = nn.Parameter(torch.empty(4, 2 * TOKENS))
        seeded(self)

    def forward(self, x):
        q, k, v = self.qkv(x.flatten(2).mT).unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        if self.attend:
            mixed = self.attend(q, k, v, lambda s, b, h, i, j: s + self.table[h, TOKENS + j - i])
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, self.table[:, TOKENS + AHEAD])
        return self.out(mixed.transpose(1, 2).flatten(2)).mT.reshape(x.shape)


@torch.no_grad()
def test_weight_noise_reaches_a_table_that_the_scores_read():
    x, results = randn(1, 1, TOKENS), []
    for model in (Biased(flex_attention), Biased()):
        with Interceptor([Weights(0.5)], Draws(0, ["a"], [0]), {}, {id(model.table): "table"}):
            results.append(model(x))
    torch.testing.assert_close(*results)
    assert not torch.allclose(results[0], model(x))


@torch.no_grad()
def test_the_recorders_read_what_they_do_of_fused_attention():
    readings = []
    for model in (Biased(PAIRS["compiled"][0]), Biased()):
        layers, sites = LayerRecorder(2, EVERY_LAYER), AttentionRecorder(2, EVERY_LAYER)
        result = sites.recording(layers.recording(lambda own: own(randn(2, 1, TOKENS))))(model)
        readings.append([result, layers.hidden, sites.statistics])
    torch.testing.assert_close(*readings, atol=1e-4, rtol=1e-4)
    assert list(readings[0][2]) == [":0"]


def test_other_threads_still_compile():
    graphs = []
    compiled = torch.compile(torch.sin, backend=lambda graph, _: graphs.append(graph) or graph)
    with Interceptor([], Draws(0, [], []), {}, {}):
        compiled(Q)
        assert not graphs
        thread = threading.Thread(target=compiled, args=(Q,))
        thread.start()
        thread.join()
    assert graphs


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [False, True])
def test_it_is_calibrated_as_fused_attention_is(compiled, data):
    attend = torch.compile(flex_attention, backend="aot_eager") if compiled else flex_attention
    ensembles = []
    for model in (Biased(attend), Biased()):
        uq = sciuq.wrap(model, sciuq.Channels(["a"], step="1D"), noise=Attention(2))
        uq = uq.calibrate(data.isel(time=slice(40)), members=2)
        assert "1 attention" in repr(uq)
        ensembles += [uq.forecast(data, steps=1, members=n).a_spread.values for n in (3, 0)]
    np.testing.assert_allclose(ensembles[:2], ensembles[2:], rtol=1e-2)
