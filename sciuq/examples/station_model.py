"""A small model with Lévy attention, for reports at irregular times."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sciuq.nn import LevyAttention

_DEGREES = 2.0  # a usual departure from a station's mean
_HOURS = 3.0  # a usual distance from a case's middle
_TAU = 300.0  # It leaves the mean as it is, and keeps the evidence where σ falls as that rises.


class StationModel(nn.Module):
    """Predicts the temperature at any station and time, from whichever reports are given.

    It maps ``(batch, 4, report)`` to ``(batch, 1, report)``. The channels are `station_cases`'
    ``reported``, ``given``, ``hour`` and ``station``, unscaled. Every report is a query, and only
    the given ones are keys.

    Args:
        stations: How many stations there are.
        width: The length of each token.
        depth: The number of blocks, each with one `nn.LevyAttention`.
        heads: The attention heads of each block.
        bandwidth: The mollifier's, in hours.
    """

    def __init__(
        self,
        stations: int,
        width: int = 48,
        depth: int = 2,
        heads: int = 4,
        bandwidth: float = 0.1,
    ) -> None:
        super().__init__()
        self.stations = stations
        # A query has its station, one-hot, and four more features. A key has its value too.
        self.query = nn.Linear(stations + 4, width)
        self.key = nn.Sequential(nn.Linear(stations + 5, width), nn.GELU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(_Block(width, heads, bandwidth) for _ in range(depth))
        self.head = nn.Linear(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        reported, given, hour, station = x.unbind(1)
        own = F.one_hot(station.long(), self.stations).to(x)
        same = own @ own.mT
        known = given / given.sum(-1, keepdim=True)
        # Each station's mean or, if none of its reports is given, that of all.
        weights = (same + 1e-4) * given[:, None]
        level = (weights @ (reported * given)[..., None])[..., 0] / weights.sum(-1)
        alone = (same * given[:, None]).sum(-1) == 0
        # The time of day as an angle, and the mean hour of the given reports.
        angle, middle = hour * 2 * math.pi / 24, (hour * known).sum(-1, keepdim=True)
        when = [angle.sin(), angle.cos(), (hour - middle) / _HOURS, alone.to(x)]
        features = torch.cat([own, torch.stack(when, -1)], -1)
        departures = ((reported - level) * given / _DEGREES)[..., None]
        tokens, keys = self.query(features), self.key(torch.cat([features, departures], -1))
        for block in self.blocks:
            tokens = block(tokens, keys, given, hour, station)
        return (level + _DEGREES * self.head(tokens)[..., 0])[:, None]


class _Block(nn.Module):
    """Each head learns how fast a report fades with time, and how little another station's counts."""

    def __init__(self, width: int, heads: int, bandwidth: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = LevyAttention(
            width, heads, batch_first=True, tau=_TAU, bandwidth=bandwidth
        )
        self.log_fading = nn.Parameter(torch.linspace(-1, 1.5, heads)[:, None, None])
        self.log_distance = nn.Parameter(torch.linspace(0, 2.5, heads)[:, None, None])
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(
        self, x: Tensor, keys: Tensor, given: Tensor, hour: Tensor, station: Tensor
    ) -> Tensor:
        apart = (hour[:, None, :, None] - hour[:, None, None, :]).abs()
        foreign = station[:, None, :, None] != station[:, None, None, :]
        bias = -(self.log_fading.exp() * apart).clamp_max(30) - self.log_distance.exp() * foreign
        # The logarithm is 0 for a report that is given, and −∞ for any other.
        masks = {"key_padding_mask": given.log(), "attn_mask": bias.flatten(0, 1)}
        places = {"positions": hour, "channels": station}
        x = x + self.attention(self.norm(x), keys, keys, need_weights=False, **masks, **places)[0]
        return x + self.mlp(x)
