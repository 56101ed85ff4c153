import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from toys import randn

from sciuq.nn import stochastic_attention
from sciuq.nn.draws import draw_weights

DRAWS = 6000
both_kinds = pytest.mark.parametrize("coherent", [True, False])


def many(q, k, v, **options):
    """Independent draws, as rows of one batch."""
    tensors = (x.expand(DRAWS, *x.shape) for x in (q, k, v))
    return stochastic_attention(*tensors, generator=torch.Generator().manual_seed(0), **options)


def assert_unbiased(draws, expected):
    assert ((draws.mean(0) - expected).abs() <= 5 * draws.std(0) / math.sqrt(DRAWS) + 1e-5).all()


@given(st.floats(0.01, 16))
def test_draw_weights_sum_to_one_and_their_squares_to_one_over_nu(nu):
    weights = draw_weights(nu, torch.device("cpu"))
    assert weights.sum().item() == pytest.approx(1, abs=1e-5)
    assert weights.square().sum().item() == pytest.approx(1 / nu, rel=1e-5)


@both_kinds
@pytest.mark.parametrize("nu", [0.4, 1, 2.5, 4, 100])
def test_mean_is_attention_and_variance_is_the_values_over_nu(nu, coherent):
    q, k, v = randn(3, 2, 5, 4)
    p = (q @ k.mT / 2).softmax(-1)
    draws = many(q, k, v, nu=nu, coherent=coherent)
    assert_unbiased(draws, p @ v)
    assert_unbiased((draws - p @ v) ** 2, (p @ v**2 - (p @ v) ** 2) / nu)


@both_kinds
def test_a_whole_nu_gives_whole_counts(coherent):
    q, k = randn(2, 6, 4)
    counts = 3 * many(q, k, torch.eye(6), nu=3, coherent=coherent)
    torch.testing.assert_close(counts, counts.round())
    torch.testing.assert_close(counts.sum(-1), torch.full((DRAWS, 6), 3.0))


def test_equal_queries_err_alike_only_when_coherent():
    q, (k, v) = randn(1, 4).expand(2, 4), randn(2, 9, 4, seed=1)
    together, apart = (many(q, k, v, nu=1, coherent=c)[..., 0] for c in (True, False))
    assert torch.equal(together[:, 0], together[:, 1])
    assert torch.corrcoef(apart.T)[0, 1].abs() < 4 / math.sqrt(DRAWS)


@both_kinds
@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True},
        {"scale": 1.0},
        {"attn_mask": randn(5, 5) > -0.5},
        {"attn_mask": randn(4, 5, 5)},
        {"attn_mask": torch.full((5, 5), torch.finfo(torch.float32).min)},
        {"enable_gqa": True},
    ],
    ids=["causal", "scale", "boolean", "bias", "least float", "grouped"],
)
def test_takes_the_arguments_of_fused_attention(options, coherent):
    q, k, v = randn(3, 4, 5, 4)
    k, v = (x[:2] if "enable_gqa" in options else x for x in (k, v))
    expected = F.scaled_dot_product_attention(q, k, v, **options)
    assert_unbiased(many(q, k, v, nu=2, coherent=coherent, **options), expected)


def test_dropout_adds_variance_but_no_bias():
    q, k, v = randn(3, 5, 4)
    dropped = many(q, k, v, dropout_p=0.5)
    assert_unbiased(dropped, F.scaled_dot_product_attention(q, k, v))
    assert dropped.var(0).mean() > 1.5 * many(q, k, v).var(0).mean()


@both_kinds
@pytest.mark.parametrize("nu", [2, 50])
def test_a_fully_masked_row_is_zero_and_a_nan_query_is_nan(nu, coherent):
    q, k, v = randn(3, 1, 1, 4, 4)
    mask = torch.tensor([[False], [True], [True], [True]])
    q[..., 1, 0] = math.nan
    result = stochastic_attention(q, k, v, mask, nu=nu, coherent=coherent)[0, 0]
    assert (result[0] == 0).all()
    assert result[1].isnan().all()
    assert result[2:].isfinite().all()


@given(st.permutations(range(3)), st.sampled_from([4, 6]), st.sampled_from([0, 1, 2]))
def test_result_is_laid_out_as_the_fused_one(order, width, missing_axes):
    shape = (2, 3, 5)
    stored = randn(*(shape[axis] for axis in order), 4)
    q = stored.permute(*(order.index(axis) for axis in range(3)), 3)[(0,) * missing_axes]
    v = randn(*q.shape[:-1], width)
    assert (
        stochastic_attention(q, q, v).stride() == F.scaled_dot_product_attention(q, q, v).stride()
    )


@both_kinds
def test_tiling_does_not_change_the_result(monkeypatch, coherent):
    def run():
        generator = torch.Generator().manual_seed(0)
        options = {"coherent": coherent, "generator": generator, "is_causal": True}
        return stochastic_attention(*randn(3, 3, 2, 11, 4), **options)

    whole = run()
    monkeypatch.setattr("sciuq.nn.tiles._CPU_TILE", 70)
    torch.testing.assert_close(run(), whole)


def test_draws_are_float32_whatever_the_input():
    tensors = randn(3, 2, 40, 8).bfloat16()
    low, high = (
        stochastic_attention(*x, generator=torch.Generator().manual_seed(0))
        for x in (tensors, tensors.float())
    )
    assert torch.equal(low, high.bfloat16())


@pytest.mark.parametrize("nu", [0, -1, math.nan, math.inf])
def test_bad_nu_is_refused(nu):
    with pytest.raises(ValueError, match="nu is the number of keys"):
        stochastic_attention(*randn(3, 2, 2), nu=nu)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_draws_the_same_keys():
    cpu, gpu = (
        stochastic_attention(*x, generator=torch.Generator().manual_seed(0))
        for x in (randn(3, 2, 2, 9, 8), randn(3, 2, 2, 9, 8).cuda())
    )
    torch.testing.assert_close(gpu.cpu(), cpu)
