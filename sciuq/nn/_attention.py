"""Sampled attention with the signature of PyTorch's fused attention."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sciuq.nn._draws import (
    MOST_DRAWS,
    Uniform,
    blend,
    check_nu,
    draw_variates,
    draw_weights,
    pick_keys,
)

_TILE = 2**19  # scores held at a time


def stochastic_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    nu: float = 4.0,
    coherent: bool = True,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Attention that averages the values of ν keys drawn from each query's softmax.

    The result is unbiased for ``scaled_dot_product_attention``, whose arguments it takes, and its
    covariance is that of the values under the softmax, over ν (arXiv:2604.19530). Fully masked
    rows give zeros. Gradients reach the values alone.

    Args:
        nu: Any positive number. A whole ν up to 16 gives exactly multinomial counts.
        coherent: Share the randomness among the queries of a head, so that queries which attend
            alike err alike. With ``False`` each query draws alone, as in the paper.
        generator: The source of randomness; left out, PyTorch's global one.
    """
    check_nu(nu)
    device = query.device if generator is None else generator.device

    def uniform(shape: tuple[int, ...]) -> Tensor:
        return torch.rand(shape, generator=generator, device=device, dtype=torch.float32)

    return attend(
        query,
        key,
        value,
        attn_mask,
        dropout_p,
        is_causal,
        scale,
        enable_gqa,
        nu=nu,
        coherent=coherent,
        uniform=uniform,
    )


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    nu: float,
    coherent: bool,
    uniform: Uniform,
) -> Tensor:
    """`stochastic_attention`, with its randomness taken from ``uniform``."""
    device = query.device.type
    cast = torch.is_autocast_enabled(device) and query.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device) if cast else query.dtype
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    batch = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    precise = torch.promote_types(query.dtype, torch.float32)
    q, k, v = (x.to(precise).expand(*batch or (1,), *x.shape[-2:]) for x in (query, key, value))
    q, k = q.detach() * (q.shape[-1] ** -0.5 if scale is None else scale), k.detach()
    bias = _bias(attn_mask, is_causal, q, k)

    with torch.autocast(device, enabled=False):
        weights = draw_weights(min(nu, MOST_DRAWS)).to(q)
        shape = (*q.shape[:-1], k.shape[-2])
        variates = draw_variates(shape, len(weights), coherent, uniform).to(q.device)
        picks, live = _pick(q, k, bias, variates, coherent, len(weights))
        shares = weights * live
        if dropout_p:
            kept = uniform(shares.shape).to(q.device) >= dropout_p
            shares = torch.where(kept, shares / (1 - dropout_p), 0.0)
        drawn = _average(v, picks, shares)
        drawn = blend(drawn, lambda: F.scaled_dot_product_attention(q, k, v, bias, scale=1.0), nu)

    drawn = drawn.reshape(*batch, *drawn.shape[-2:]).to(dtype)
    # Callers use .view on the result, so it needs the fused kernel's layout: the query's.
    fused = query.ndim == 4 and query.shape == drawn.shape and key.shape == value.shape
    fused = fused and key.shape[:2] == batch and query.stride(-1) == 1 and not dropout_p
    return torch.empty_like(query, dtype=dtype).copy_(drawn) if fused else drawn


def attend_through(
    redraw: Callable[[Tensor], Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Fused attention written out, so that ``redraw`` can replace its matrix of weights."""
    options: dict[str, Any] = {
        "attn_mask": attn_mask,
        "is_causal": is_causal,
        "scale": scale,
        "enable_gqa": enable_gqa,
    }
    identity = torch.eye(key.shape[-2]).to(value).expand(*value.shape[:-1], -1)
    weights = F.scaled_dot_product_attention(query, key, identity, **options)
    values = (
        value.repeat_interleave(query.shape[-3] // value.shape[-3], -3) if enable_gqa else value
    )
    layout = F.scaled_dot_product_attention(query, key, value, **options)
    return layout.copy_(redraw(weights) @ values)


def _bias(mask: Tensor | None, is_causal: bool, q: Tensor, k: Tensor) -> Tensor | None:
    """The mask and causality as one term to add to the scores."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -math.inf)
    if is_causal:
        future = q.new_full((q.shape[-2], k.shape[-2]), -math.inf).triu(1)
        mask = future if mask is None else mask + future
    return None if mask is None else mask.detach().to(q).expand(*q.shape[:-1], k.shape[-2])


def _pick(
    q: Tensor, k: Tensor, bias: Tensor | None, variates: Tensor, coherent: bool, draws: int
) -> tuple[Tensor, Tensor]:
    """The keys drawn, and a factor a query: 1, or 0 if fully masked, or NaN if its scores are."""
    picks = torch.empty(*q.shape[:-1], draws, dtype=torch.long, device=q.device)
    live = 1 + 0 * (q.sum(-1, keepdim=True) + k.sum((-2, -1), keepdim=True))
    for rows, queries in _tiles(q, k.shape[-2]):
        tile = (rows, ..., queries, slice(None))
        scores = q[tile] @ k[rows].mT
        if bias is not None:
            scores += bias[tile]
            top = scores.amax(-1, keepdim=True)
            scores -= top  # Under a mask of -1e38 the variates would round away.
            live[tile] *= ~top.isneginf()
        picks[tile] = pick_keys(scores, variates[rows if coherent else tile], coherent)
    return picks, live


def _tiles(q: Tensor, keys: int) -> Iterator[tuple[slice, slice]]:
    """Slices of the first and the query axis whose scores fit in cache."""
    queries = max(1, _TILE // max(1, math.prod(q.shape[1:-2]) * keys))
    rows = max(1, queries // max(1, q.shape[-2]))
    for row in range(0, len(q), rows):
        for first in range(0, q.shape[-2], queries):
            yield slice(row, row + rows), slice(first, first + queries)


def _average(v: Tensor, picks: Tensor, shares: Tensor) -> Tensor:
    *batch, keys, width = v.shape
    offsets = keys * torch.arange(math.prod(batch), device=v.device).view(*batch, 1, 1)
    sums = F.embedding_bag(
        (picks + offsets).flatten(0, -2),
        v.reshape(-1, width),
        per_sample_weights=shares.flatten(0, -2),
        mode="sum",
    )
    return sums.view(*picks.shape[:-1], width)
