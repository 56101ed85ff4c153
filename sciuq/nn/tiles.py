"""Sampled attention in plain PyTorch, a tile of scores at a time.

It serves any device, and defines what the CPU's kernel must give.
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from sciuq.nn.draws import pick_keys
from sciuq.stats import masked_like

_CPU_TILE = 2**19
"""How many scores are held at a time on a CPU."""
_GPU_TILE = 2**26
"""Likewise, on any other device."""


def pick(
    q: Tensor,
    k: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    variates: Tensor,
    coherent: bool,
) -> tuple[Tensor, Tensor]:
    """The keys drawn, and a factor a query: 1, or 0 if fully masked, or NaN if its scores are."""
    draws = variates.shape[-2 if coherent else -1]
    picks = torch.empty(*q.shape[:-1], draws, dtype=torch.long, device=q.device)
    live = masked_like(1, q.sum(-1, keepdim=True) + k.sum((-2, -1), keepdim=True))
    for rows, queries in _tiles(q, k.shape[-2]):
        tile = (rows, ..., queries, slice(None))
        scores = q[tile] @ k[rows].mT
        if mask is not None:
            scores += as_bias(mask[tile])
        if is_causal:
            scores += future(scores, queries.start)
        if mask is not None or is_causal:
            top = scores.amax(-1, keepdim=True)
            scores -= top  # Under a mask of -1e38 the variates would round away.
            live[tile] *= torch.where(top.isneginf(), 0.0, masked_like(1, top))
        picks[tile] = pick_keys(scores, variates[rows if coherent else tile], coherent)
    return picks, live


def average(v: Tensor, picks: Tensor, shares: Tensor) -> Tensor:
    """``Σ share · v[pick]`` over each query's draws."""
    *batch, keys, width = v.shape
    offsets = keys * torch.arange(math.prod(batch), device=v.device).view(*batch, 1, 1)
    sums = F.embedding_bag(
        (picks + offsets).flatten(0, -2),
        v.reshape(-1, width),
        per_sample_weights=shares.flatten(0, -2),
        mode="sum",
    )
    return sums.view(*picks.shape[:-1], width)


def as_bias(mask: Tensor) -> Tensor:
    """A mask as a term to add to the scores."""
    return torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask


def future(scores: Tensor, first: int = 0) -> Tensor:
    """The bias that hides later keys, for the queries from ``first`` on."""
    return scores.new_full(scores.shape[-2:], -math.inf).triu(1 + first)


def _tiles(q: Tensor, keys: int) -> Iterator[tuple[slice, slice]]:
    """Slices of the first and the query axis."""
    size = _CPU_TILE if q.is_cpu else _GPU_TILE
    queries = max(1, size // max(1, math.prod(q.shape[1:-2]) * keys))
    rows = max(1, queries // max(1, q.shape[-2]))
    for row in range(0, len(q), rows):
        for first in range(0, q.shape[-2], queries):
            yield slice(row, row + rows), slice(first, first + queries)
