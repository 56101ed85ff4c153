"""DIRECTOR's networks (Dao et al., arXiv:2602.08920). Tokens are ``(row, token, width)``."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

RANK = 16
"""Of the noise that a row's tokens share, at each step."""
OWN_RANK = 4
"""The learnt directions along which each token has noise of its own."""
_PACE = 4.0
"""A factor on each step's own parameters. They are few, and must move faster than the shared ones."""
_FIRST_GATE = 0.5
"""Where the gates of the attention and the MLP start. Shut gates would slow the training."""


@wrap_torch_function(lambda like, size: (like,))
def variates(like: Tensor, size: int) -> Tensor | None:
    """None, unless sciuq's noise is on. Then so many normal variates for each row."""
    return None


class Spread(nn.Module):
    """The scale head. Token t of a row gets the noise ``s_t ⊙ ε_t + Σ_r l_tr η_tr d_r``.

    The scales s and the loadings l are read from the token's features, and the directions d are
    learnt. ε and η are standard normal. The first `RANK` of η are shared by all of a row's tokens.
    """

    unit: Tensor
    """The deviation of the teacher's transitions, ``(step, width)``."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        # Saved students hold these names.
        self.read = nn.Linear(width, 2 * RANK + OWN_RANK)
        self.own = nn.Linear(RANK, width, bias=False)
        self.directions = nn.Parameter(torch.randn(RANK + OWN_RANK, width) / RANK**0.5)
        self.log_scale = nn.Parameter(torch.zeros(steps, 2, width))
        self.register_buffer("unit", torch.ones(steps, width))

    def variance(self, features: Tensor, step: int) -> Tensor:
        """Of each coordinate: ``s² + Σ_r l_r² d_r²``."""
        scales, loadings, directions = self._parts(features, step)
        return scales.square() + loadings.square() @ directions.square()

    def widen(self, factor: float) -> None:
        """Multiplies all of the noise."""
        self.log_scale.data += math.log(factor) / _PACE

    def forward(self, mean: Tensor, features: Tensor, step: int) -> Tensor:
        """A draw about the mean or, without sciuq's noise, the mean."""
        _, tokens, width = mean.shape
        drawn = variates(mean, RANK + tokens * (width + OWN_RANK))
        if drawn is None:
            return mean
        scales, loadings, directions = self._parts(features, step)
        shared = drawn[:, None, :RANK].expand(-1, tokens, -1)
        by_token = drawn[:, RANK:].unflatten(1, (tokens, -1))
        by_channel, own = by_token.split([width, OWN_RANK], -1)
        by_direction = torch.cat([shared, own], -1)
        noisy = mean + scales * by_channel + (loadings * by_direction) @ directions
        return noisy.to(mean.dtype)

    def _parts(self, features: Tensor, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """The scales s, the loadings l and the directions d."""
        hidden, loadings = self.read(features).split([RANK, RANK + OWN_RANK], -1)
        channel_unit, direction_unit = self.unit[step] * (_PACE * self.log_scale[step]).exp()
        scales = channel_unit * F.softplus(self.own(F.silu(hidden)))
        return scales, loadings, direction_unit * self.directions


class Kernel(nn.Module):
    """One DiT block for every step, with a mean head. Each step has its own adaLN modulation.

    With c the size of the teacher's move at that step, and each LN modulated::

        h = (1 + skip) x + c · gate₁ · attention(LN₁ x)
        h = h + c · gate₂ · MLP(LN₂ h)
        mean = h + c · linear(LN₃ h)
    """

    sizes: Tensor
    """The root mean square of the teacher's move, by step."""

    def __init__(self, width: int, steps: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        # Saved students hold these names. A step's nine vectors of modulation are a gain and a
        # shift for each of the three norms, the two gates, and the skip.
        self.modulation = nn.Parameter(torch.zeros(steps, 9, width))
        nn.init.constant_(self.modulation[:, 6:8], _FIRST_GATE / _PACE)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.mean = nn.Linear(width, width)
        nn.init.zeros_(self.mean.weight)
        nn.init.zeros_(self.mean.bias)
        self.register_buffer("sizes", torch.ones(steps))

    def forward(self, x: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The transition's mean, and the features that its spread is read from."""
        modulation = (_PACE * self.modulation[step]).split([2, 2, 2, 1, 1, 1])
        attention_norm, mlp_norm, head_norm, attention_gate, mlp_gate, skip = modulation
        size = self.sizes[step]

        projected = self.qkv(_modulated(x, attention_norm)).unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        by_head = F.scaled_dot_product_attention(query, key, value)
        skipped = x * (1 + skip)
        attended = self.out(by_head.transpose(1, 2).flatten(2))
        h = torch.addcmul(skipped, attended, size * attention_gate)

        h = torch.addcmul(h, self.mlp(_modulated(h, mlp_norm)), size * mlp_gate)
        features = _modulated(h, head_norm)
        return torch.addcmul(h, self.mean(features), size), features


def _modulated(x: Tensor, gain_and_shift: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], 1 + gain_and_shift[0], gain_and_shift[1])
