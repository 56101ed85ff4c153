"""Attention whose scores a function changes, in calls with the signature of PyTorch's fused one."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

Attend: TypeAlias = Callable[..., Tensor]
"""Takes the arguments of ``scaled_dot_product_attention``."""
Modify: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Changes scores ``(batch, head, query, key)``, given the numbers of their queries and their keys."""

_CPU_TILE, _GPU_TILE = 2**20, 2**26
"""How many scores of one row are held at a time."""


def attend_scored(
    attend: Attend, q: Tensor, k: Tensor, v: Tensor, scale: float, modify: Modify, tiled: bool
) -> Tensor:
    """In float32 at least. ``attend`` gets the scores as a mask, with queries and keys of zeros.

    Args:
        tiled: Whether it may be given a few queries at a time.
    """
    precise = torch.promote_types(q.dtype, torch.float32)
    batch, heads, queries, _ = q.shape
    k, v = (x.to(precise).repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
    v, keys = v.expand(batch, -1, -1, -1), k.shape[2]
    size = (_CPU_TILE if q.is_cpu else _GPU_TILE) // max(1, heads * keys) if tiled else queries
    key_numbers, no_keys = torch.arange(keys, device=q.device), v.new_zeros(batch, heads, keys, 1)
    tiles = []
    with torch.autocast(q.device.type, enabled=False):
        for first in range(0, max(1, queries), size := max(1, size)):
            some = q[:, :, first : first + size].to(precise) * scale
            numbers = torch.arange(first, first + some.shape[2], device=q.device)
            scores = modify(some @ k.mT, numbers, key_numbers).to(precise)
            tiles.append(attend(torch.zeros_like(some[..., :1]), no_keys, v, scores))
    return torch.cat(tiles, 2)
