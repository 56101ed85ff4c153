"""DIRECTOR's networks (Dao et al., arXiv:2602.08920). Tokens are ``(row, token, width)``."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

RANK = 16
"""Of the noise that a row's tokens share, at each step."""
_PACE = 4.0  # Each step's own numbers are few, and must move faster than the shared weights.


@wrap_torch_function(lambda like, size: (like,))
def variates(like: Tensor, size: int) -> Tensor | None:
    """None, unless sciuq's noise is on. Then so many normal variates for each row."""
    return None


class Spread(nn.Module):
    """The scale head: noise of each token's own, and noise of low rank that all of a row's share."""

    unit: Tensor

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.read = nn.Linear(width, 2 * RANK)
        self.own = nn.Linear(RANK, width, bias=False)
        self.shared = nn.Parameter(torch.randn(RANK, width) / RANK**0.5)
        self.log_scale = nn.Parameter(torch.zeros(steps, 2, width))
        self.register_buffer("unit", torch.ones(steps, width))

    def variance(self, features: Tensor, step: int) -> Tensor:
        own, loadings, shared = self._parts(features, step)
        return own.square() + loadings.square() @ shared.square()

    def forward(self, mean: Tensor, features: Tensor, step: int) -> Tensor:
        if (drawn := variates(mean, RANK + mean[0].numel())) is None:
            return mean
        own, loadings, shared = self._parts(features, step)
        together, apart = drawn[:, None, :RANK], drawn[:, RANK:].view(mean.shape)
        return (mean + own * apart + (loadings * together) @ shared).to(mean.dtype)

    def _parts(self, features: Tensor, step: int) -> tuple[Tensor, Tensor, Tensor]:
        hidden, loadings = self.read(features).chunk(2, -1)
        own, shared = self.unit[step] * (_PACE * self.log_scale[step]).exp()
        return own * F.softplus(self.own(F.silu(hidden))), loadings, shared * self.shared


class Kernel(nn.Module):
    """One DiT block for every step, with a mean head. Each step has its own adaLN-Zero modulation."""

    sizes: Tensor

    def __init__(self, width: int, steps: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Parameter(torch.zeros(steps, 9, width))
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
