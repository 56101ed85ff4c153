"""Sampled attention with the signature of PyTorch's fused attention."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sciuq.nn.draws import Counts, Plan, Uniform, check_nu, draw_variates
from sciuq.nn.tiles import as_bias, average, future, pick
from sciuq.stats import nonzero

_MOST_KEYS = 2**24
"""The CPU's kernel holds a key's number in a float32."""
_LEAST_FUSED = 2**16
"""The size of a row's attention, in multiplications, that is worth loading that kernel for."""
_GPU_WIDTH_MULTIPLE = 8
"""PyTorch's fused kernels for a GPU take widths that are multiples of this."""
_CPU_WIDTH_MULTIPLE = 4
"""Its kernel for a CPU takes any, but is faster at these."""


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
    rows give zeros. Draws are piecewise constant in the scores, so their gradient reaches the values
    alone. Past ν = 16 they are blended with the exact mean, whose gradient reaches the scores too.

    Args:
        query: ``(..., queries, d)``. It, the keys, the values and the other positional arguments are
            as in ``torch.nn.functional.scaled_dot_product_attention``.
        nu: How many keys are drawn: any positive number, and smaller is noisier. A whole ν up to 16
            gives exactly multinomial counts.
        coherent: Share the randomness among the queries of a head, so that queries which attend
            alike err alike. With ``False`` each query draws alone, as in the paper.
        generator: The source of randomness; left out, PyTorch's global one.

    Returns:
        One draw, with the shape of ordinary attention's result.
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
    nu: float | Counts,
    coherent: bool,
    uniform: Uniform,
) -> Tensor:
    """`stochastic_attention`, with its randomness taken from ``uniform``."""
    device = query.device.type
    precise = torch.float64 if query.dtype == torch.float64 else torch.float32
    cast = torch.is_autocast_enabled(device) and query.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device) if cast else query.dtype
    batch, q, k, v = _broadcast(query, key, value, enable_gqa, precise)
    scores_shape = (*q.shape[:-1], k.shape[-2])
    mask = attn_mask
    if mask is not None and mask.dtype != torch.bool:
        mask = mask.to(precise)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    plan = Plan.of(nu, scores_shape[:-2], q.device)
    weights = plan.weights
    variates = draw_variates(scores_shape, weights.shape[-1], coherent, uniform).to(q.device)
    by_score = None if mask is None else mask.detach().expand(scores_shape)

    if not dropout_p and _follows_query(query, key, value, enable_gqa):
        out = torch.empty_like(query, dtype=precise)
    else:
        out = q.new_empty(*q.shape[:-1], v.shape[-1])
    if coherent and not dropout_p and _suits_kernel(q, v):
        from sciuq.nn.kernel import fused

        fused(q, k, v, by_score, is_causal, scale, variates, weights, out)
    else:
        with torch.autocast(device, enabled=False):
            scaled = q.detach() * scale
            keys = _repeated(k.detach(), q)
            picks, live = pick(scaled, keys, by_score, is_causal, variates, coherent)
            shares = weights.to(q) * live
            if dropout_p:
                kept = uniform(shares.shape).to(q.device) >= dropout_p
                shares = torch.where(kept, shares / (1 - dropout_p), 0.0)
            out.copy_(average(_repeated(v, q), picks, shares))
    if plan.kept is not None:
        exact = partial(_exact, q, k, v, mask, is_causal, scale)
        out.copy_(plan.blended(out.clone() if out.requires_grad else out, exact))
    return _as(out if batch else out[0], dtype)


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
    identity = torch.eye(key.shape[-2], dtype=value.dtype, device=value.device)
    identity = identity.expand(*value.shape[:-1], -1)
    weights = F.scaled_dot_product_attention(query, key, identity, **options)
    values = _repeated(value, query) if enable_gqa else value
    layout = F.scaled_dot_product_attention(query, key, value, **options)
    return layout.copy_(redraw(weights) @ values)


def with_disagreement(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[Tensor, Tensor]:
    """Fused attention and each query's ``E‖v‖² − ‖Ev‖²``, from one call with one more column."""
    precise = torch.promote_types(value.dtype, torch.float32)
    width = value.shape[-1]
    centre = value.mean(-2, keepdim=True, dtype=precise)
    squares = _squares(value - centre)[..., None]
    unit = nonzero(squares.amax(-2, keepdim=True))  # Half precision could not hold the squares.
    wide = max(query.shape[-1], width + 1)  # The fused kernels take one width for all three.
    wide += -wide % (_CPU_WIDTH_MULTIPLE if query.is_cpu else _GPU_WIDTH_MULTIPLE)
    q, k, v = (_widened(x, wide) for x in (query, key, value))
    v[..., width : width + 1] = squares / unit
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    both = F.scaled_dot_product_attention(
        q, k, v, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    mean = both[..., :width]
    if enable_gqa:
        centre, unit = _repeated(centre, query), _repeated(unit, query)
    disagreement = both[..., width] * unit[..., 0] - _squares(mean - centre)
    like = query if _follows_query(query, key, value, enable_gqa) else mean.contiguous()
    return torch.empty_like(like, dtype=mean.dtype).copy_(mean), disagreement


def _squares(x: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(x, dim=-1)
    return lengths.square()


def _widened(x: Tensor, width: int) -> Tensor:
    """With columns of zeros. Unlike ``F.pad``, it writes each element once."""
    wide = x.new_empty(*x.shape[:-1], width)
    wide[..., : x.shape[-1]] = x
    wide[..., x.shape[-1] :] = 0
    return wide


def _follows_query(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> bool:
    """Whether the fused kernel's result has the query's layout. Callers use ``.view`` on it."""
    own = 1 if grouped else 2
    alike = key.shape == value.shape and key.shape[:own] == query.shape[:own]
    return query.ndim == key.ndim == 4 and query.stride(-1) == 1 and alike


def _broadcast(
    query: Tensor, key: Tensor, value: Tensor, grouped: bool, dtype: torch.dtype
) -> tuple[tuple[int, ...], Tensor, Tensor, Tensor]:
    """The batch's shape, and the three with at least one batch axis. Grouped heads stay few."""
    batch = query.shape[:-2]
    tensors = [_as(x, dtype) for x in (query, key, value)]
    if grouped and any(query.shape[-3] % x.shape[-3] for x in (key, value)):
        raise ValueError(
            f"The keys' {key.shape[-3]} heads and the values' {value.shape[-3]} must each divide the "
            f"queries' {query.shape[-3]}."
        )
    if key.shape[-1] != query.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(
            f"Keys of shape {tuple(key.shape)} need the width of the queries, {tuple(query.shape)}, "
            f"and the length of the values, {tuple(value.shape)}."
        )
    if not batch or not batch == key.shape[:-2] == value.shape[:-2]:
        own = 3 if grouped else 2
        shared = torch.broadcast_shapes(*(x.shape[:-own] for x in tensors))
        batch = shared + query.shape[-own:-2]
        tensors = [x.expand(*(shared if batch else (1,)), *x.shape[-own:]) for x in tensors]
    return (batch, *tensors)  # type: ignore[return-value]


def _as(x: Tensor, dtype: torch.dtype) -> Tensor:
    """``x.to(dtype)``, whose microseconds show beside a few hundred tokens."""
    return x if x.dtype == dtype else x.to(dtype)


def _suits_kernel(q: Tensor, v: Tensor) -> bool:
    plain = q.is_cpu and q.dtype == torch.float32 and type(q) is Tensor
    needs_gradient = v.requires_grad and torch.is_grad_enabled()
    keys = v.shape[-2]
    # Of one row, so that its batch has no say in its rounding.
    work = math.prod(q.shape[-3:]) * keys
    return plain and not needs_gradient and keys <= _MOST_KEYS and work >= _LEAST_FUSED


def _repeated(grouped: Tensor, q: Tensor) -> Tensor:
    """Keys or values with a head for each of the queries'."""
    times = q.shape[-3] // max(1, grouped.shape[-3])
    return grouped.repeat_interleave(times, -3) if times > 1 else grouped


def _exact(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    """Ordinary attention. Unlike PyTorch's, it takes a mask and ``is_causal`` together."""
    if mask is not None and is_causal:
        mask = as_bias(mask) + future(q.new_empty(q.shape[-2], k.shape[-2]))
        is_causal = False
    mask = None if mask is None else torch.atleast_2d(mask)
    with torch.autocast(q.device.type, enabled=False):
        return F.scaled_dot_product_attention(
            q, _repeated(k, q), _repeated(v, q), mask, is_causal=is_causal, scale=scale
        )
