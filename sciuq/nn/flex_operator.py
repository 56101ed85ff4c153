"""The operator within ``flex_attention``, written out so that its attention can be replaced."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from sciuq.nn.scored import Attend, attend_scored
from sciuq.nn.upstream import FlexMask, flex_mask, indexing_under_vmap


def flex(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Stands in for that operator. Uncompiled, PyTorch's own would hold every score at once."""
    if has_torch_function(args[:3]):
        result: tuple[Tensor, Tensor, Tensor] = handle_torch_function(flex, args[:3], *args)
        return result
    return flex_through(F.scaled_dot_product_attention, True, *args)


def flex_through(
    attend: Attend,
    tiled: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: dict[str, Any],
    score_buffers: tuple[Any, ...] = (),
    mask_buffers: tuple[Any, ...] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The result of ``attend``, and each query's log-sum-exp and greatest score, which are exact."""
    mask, device = flex_mask(block_mask), query.device
    rows, heads = (torch.arange(size, device=device) for size in query.shape[:2])
    sums, tops = [], []

    def modify(scores: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
        places = rows, heads, queries, keys
        with indexing_under_vmap():
            scores = _mapped(lambda *x: score_mod(*x, *score_buffers), scored=True)(scores, *places)
            kept = _mapped(lambda *x: mask.mask_mod(*x, *mask_buffers), scored=False)(*places)
        kept = kept & _in_blocks(mask, mask.partial, queries, keys)
        if mask.full is not None:
            kept = kept | _in_blocks(mask, mask.full, queries, keys)
        scores = torch.where(kept, scores, -math.inf)
        sums.append(scores.logsumexp(-1))
        tops.append(scores.amax(-1))
        return scores

    out = attend_scored(attend, query, key, value, scale, modify, tiled)
    cast = torch.is_autocast_enabled(device.type) and query.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device.type) if cast else query.dtype
    # Its axes lie in memory in the order of the query's. Callers use ``.view`` on it.
    order = sorted(range(3), key=query.stride, reverse=True)
    result = torch.empty_permuted(out.shape, [*order, 3], dtype=dtype, device=device).copy_(out)
    unit = 1 if kernel_options.get("BACKEND") == "FLASH" else math.log(2)
    return result, torch.cat(sums, 2) / unit, torch.cat(tops, 2) / unit


def _mapped(function: Callable[..., Tensor], scored: bool) -> Callable[..., Tensor]:
    """A function of one row, head, query and key, and perhaps of their score, over all of them."""
    for axis in reversed(range(4)):
        places = [0 if other == axis else None for other in range(4)]
        function = torch.vmap(function, (0, *places) if scored else tuple(places))
    return function


def _in_blocks(
    mask: FlexMask, blocks: tuple[Tensor, Tensor], queries: Tensor, keys: Tensor
) -> Tensor:
    """Whether each query and key lie in one of the blocks, which are listed for each row of blocks."""
    counts, columns = blocks
    width = max(columns.shape[-1], math.ceil(len(keys) / mask.key_block))
    is_listed = torch.arange(columns.shape[-1], device=columns.device) < counts[..., None]
    dense = counts.new_zeros(*counts.shape, width + 1, dtype=torch.bool)
    dense.scatter_(-1, torch.where(is_listed, columns, width).long(), True)
    return dense[..., queries // mask.query_block, :][..., keys // mask.key_block]
