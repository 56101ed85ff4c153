"""DIRECTOR's networks (Dao et al., arXiv:2602.08920). Tokens are ``(row, token, width)``."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

RANK = 16
"""Of the noise that a row's tokens share, at each step."""
_PACE = 4.0  # Each step's own numbers are few, and must move faster than the shared weights.
_OWN_RANK = 4


@wrap_torch_function(lambda like, size: (like,))
def variates(like: Tensor, size: int) -> Tensor | None:
    """None, unless sciuq's noise is on. Then so many normal variates for each row."""
    return None


class Spread(nn.Module):
    """The scale head. A token has noise of its own in each channel, and along a few learnt directions.

    Along a few more, all of a row's tokens share their noise.
    """

    unit: Tensor

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.read = nn.Linear(width, 2 * RANK + _OWN_RANK)
        self.own = nn.Linear(RANK, width, bias=False)
        self.directions = nn.Parameter(torch.randn(RANK + _OWN_RANK, width) / RANK**0.5)
        self.log_scale = nn.Parameter(torch.zeros(steps, 2, width))
        self.register_buffer("unit", torch.ones(steps, width))

    def variance(self, features: Tensor, step: int) -> Tensor:
        own, loadings, directions = self._parts(features, step)
        return own.square() + loadings.square() @ directions.square()

    def widen(self, factor: float) -> None:
        self.log_scale.data += math.log(factor) / _PACE

    def forward(self, mean: Tensor, features: Tensor, step: int) -> Tensor:
        _, tokens, width = mean.shape
        if (drawn := variates(mean, RANK + tokens * (width + _OWN_RANK))) is None:
            return mean
        own, loadings, directions = self._parts(features, step)
        apart, along = drawn[:, RANK:].unflatten(1, (tokens, -1)).split([width, _OWN_RANK], -1)
        along = torch.cat([drawn[:, None, :RANK].expand(-1, tokens, -1), along], -1)
        return (mean + own * apart + (loadings * along) @ directions).to(mean.dtype)

    def _parts(self, features: Tensor, step: int) -> tuple[Tensor, Tensor, Tensor]:
        hidden, loadings = self.read(features).split([RANK, RANK + _OWN_RANK], -1)
        own, along = self.unit[step] * (_PACE * self.log_scale[step]).exp()
        return own * F.softplus(self.own(F.silu(hidden))), loadings, along * self.directions


class Kernel(nn.Module):
    """One DiT block for every step, with a mean head. Each step has its own adaLN modulation."""

    sizes: Tensor

    def __init__(self, width: int, steps: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Parameter(torch.zeros(steps, 9, width))
        nn.init.constant_(self.modulation[:, 6:8], 0.5 / _PACE)  # Shut gates would slow the start.
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.mean = nn.Linear(width, width)
        nn.init.zeros_(self.mean.weight)
        nn.init.zeros_(self.mean.bias)
        self.register_buffer("sizes", torch.ones(steps))  # of the teacher's moves

    def forward(self, x: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The transition's mean, and the features that its spread is read from."""
        *pairs, attended, mixed, kept = (_PACE * self.modulation[step]).split([2, 2, 2, 1, 1, 1])
        size = self.sizes[step]
        heads = self.qkv(_modulated(x, pairs[0])).unflatten(-1, (3, self.heads, -1))
        values = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
        h = torch.addcmul(
            x * (1 + kept), self.out(values.transpose(1, 2).flatten(2)), size * attended
        )
        h = torch.addcmul(h, self.mlp(_modulated(h, pairs[1])), size * mixed)
        features = _modulated(h, pairs[2])
        return torch.addcmul(h, self.mean(features), size), features


def _modulated(x: Tensor, pair: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], 1 + pair[0], pair[1])
