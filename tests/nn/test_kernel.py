"""The CPU's fused kernel draws the keys that the plain PyTorch path does."""

import math
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import randn

from sciuq.inference.devices import torch_threads
from sciuq.nn import attention as attention_module
from sciuq.nn import kernel as kernel_module
from sciuq.nn import stochastic_attention

MASKS = {
    "none": lambda shape: None,
    "boolean": lambda shape: randn(*shape[-2:], seed=4) > 0,
    "padding": lambda shape: randn(shape[0], 1, 1, shape[-1], seed=4) > 0,
    "by query": lambda shape: randn(shape[-2], 1, seed=4) > 0,
    "bias": lambda shape: randn(*shape, seed=4),
    "windows": lambda shape: -100.0 * (randn(*shape[-2:], seed=4) > 0),
    "infinite": lambda shape: randn(*shape[-2:], seed=4).relu().log(),
    "least float": lambda shape: torch.finfo().min * (randn(*shape[-2:], seed=4) > -1),
}


def attended(tensors, fused, **options):
    with (
        mock.patch.object(attention_module, "_LEAST_FUSED", 0 if fused else math.inf),
        mock.patch.object(kernel_module, "fused", wraps=kernel_module.fused) as kernel,
    ):
        generator = torch.Generator().manual_seed(0)
        result = stochastic_attention(*tensors, generator=generator, **options)
    assert kernel.called == fused
    return result


def assert_exact(tensors, threads=1, **options):
    with torch_threads(threads), mock.patch.object(kernel_module, "_LEAST_SHARED", 0):
        fused = attended(tensors, True, **options)
    plain = attended(tensors, False, **options)
    torch.testing.assert_close(fused, plain, equal_nan=True)
    assert fused.stride() == plain.stride()


@pytest.mark.parametrize("mask", MASKS)
@given(
    sizes=st.tuples(st.integers(1, 2), st.integers(1, 70), st.integers(1, 140), st.integers(1, 20)),
    heads=st.sampled_from([(1, 1), (3, 3), (4, 2), (6, 1)]),
    nu=st.sampled_from([0.5, 1, 2.5, 4, 16, 40]),
    is_causal=st.booleans(),
    threads=st.integers(1, 3),
)
def test_it_is_exact(mask, sizes, heads, nu, is_causal, threads):
    rows, queries, keys, width = sizes
    q = randn(rows, queries, heads[0], width).transpose(1, 2)
    k, v = randn(rows, heads[1], keys, width, seed=1), randn(rows, heads[1], keys, 5, seed=2)
    options = {"attn_mask": MASKS[mask]((*q.shape[:3], keys)), "is_causal": is_causal}
    assert_exact((q, k, v), threads, nu=nu, enable_gqa=heads[0] != heads[1], **options)


@pytest.mark.parametrize("batch", [(), (3,), (2, 3, 2)])
def test_any_batch_axes_strides_and_scale(batch):
    q, k, v = randn(3, *batch, 8, 40).mT
    assert_exact((q, k, v), scale=1.0)
    assert_exact((q, k[(0,) * len(batch)], v[(0,) * len(batch)]), attn_mask=randn(40, 40).T)


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("tensor", range(4), ids=["query", "key", "value", "bias"])
def test_what_is_not_finite_spreads_alike(tensor, value):
    tensors = randn(4, 2, 2, 20, 20)
    tensors[tensor, 1, 0, 3, 2] = value
    assert_exact(tensors[:3], attn_mask=tensors[3], nu=16)


def test_it_is_the_default_and_callers_on_many_threads_do_not_meet():
    def run(seed):
        generator = torch.Generator().manual_seed(seed)
        with torch_threads(2):
            result = stochastic_attention(*randn(3, 1, 2, 200, 64), generator=generator)
            assert torch.get_num_threads() == 2
        return result

    with mock.patch.object(kernel_module, "fused", wraps=kernel_module.fused) as kernel:
        in_turn = [run(seed) for seed in range(12)]
    assert kernel.call_count == 12
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(run, range(12)), in_turn))


def test_gradients_still_reach_the_values():
    q, k, v = randn(3, 1, 2, 200, 64)
    stochastic_attention(q, k, v.requires_grad_()).sum().backward()
    assert v.grad.sum().item() == pytest.approx(v.numel())
