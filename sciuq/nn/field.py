"""The value field of Lévy attention: the values, joined by straight lines along each channel."""

import math

import torch
from torch import Tensor
from torch.special import ndtr


class Field:
    """Beyond a channel's ends it is level. Keys that share a position there give it their mean.

    Hidden keys play no part in it. Its tensors have an axis of views before the keys': one, or else
    one for each query, if the queries see different keys.

    Args:
        positions: ``(..., key)``, and so is ``channels``.
        seen: ``(..., view, key)``.
        values: ``(..., key, width)``.
    """

    def __init__(self, positions: Tensor, channels: Tensor, seen: Tensor, values: Tensor) -> None:
        self._seen, self._x = seen, torch.where(seen, positions.double()[..., None, :], 0)
        alike = (channels[..., None] == channels[..., None, :])[..., None, :, :]
        self._kin = alike & seen[..., None, :]
        self._apart = self._x[..., None, :] - self._x[..., None]
        tied = self._kin & (self._apart == 0)
        self._ties = tied.sum(-1).clamp_min(1)
        self._knots = (tied / self._ties[..., None]).to(values) @ values[..., None, :, :]
        gaps, following = torch.where(self._kin & (self._apart > 0), self._apart, math.inf).min(-1)
        self._first, self._last = ~(self._kin & (self._apart < 0)).any(-1), gaps.isinf()
        self._gaps = torch.where(self._last, 1, gaps)
        ahead = self._knots.gather(-2, following[..., None].expand_as(self._knots))
        self._rises = (ahead - self._knots) * ~self._last[..., None]

    def moments(self, bandwidth: float | Tensor) -> tuple[Tensor, Tensor]:
        """The means of the field and of its squared norm, under a Gaussian about each key."""
        start, length = self._apart / bandwidth, self._gaps[..., None, :] / bandwidth
        end, below = start + length, ndtr(start)
        inside, at_start, at_end = ndtr(end) - below, _density(start), _density(end)
        # Of how far along its segment an atom lands. In a tiny one, rounding is all that is left.
        once = (at_start - at_end - start * inside) / length
        twice = (inside - length * at_end - start * length * once) / length**2
        once = once.clamp(0 * inside, inside)
        twice = twice.clamp(0 * inside, once)
        mass = torch.where(self._last[..., None, :], 1 - below, inside)
        mass = mass + self._first[..., None, :] * below
        knots, rises, shares = (
            self._knots,
            self._rises,
            self._kin / self._ties[..., None, :].double(),
        )
        mass, once, twice = ((x * shares).to(knots) for x in (mass, once, twice))
        squares = mass @ _dot(knots, knots) + 2 * once @ _dot(knots, rises)
        return mass @ knots + once @ rises, squares + twice @ _dot(rises, rises)

    def sums(self, keys: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums of the field at atoms ``(..., query, atom)``, each offset from a key."""
        *batch, queries, _ = keys.shape
        views, count = self._seen.shape[-2:]

        def of(table: Tensor, index: Tensor) -> Tensor:
            return table.expand(*batch, views, count).gather(-1, index)

        # The channels are laid end to end, so that one search finds each atom's segment.
        x, keys = self._x.detach(), keys.reshape(*batch, views, -1)
        lanes = self._kin.byte().argmax(-1) * 4 * (x.abs().max() + 1e-30)
        line, order = torch.where(self._seen, lanes + x, math.inf).sort(-1)
        ends = (
            torch.where(self._kin, s * x[..., None, :], -math.inf).amax(-1) * s for s in (-1, 1)
        )
        at = (of(x, keys) + offsets.reshape(keys.shape)).clamp(*(of(end, keys) for end in ends))
        line = line.expand(*batch, views, count).contiguous()
        found = torch.searchsorted(line, of(lanes, keys) + at, right=True)
        segments = of(order, (found - 1).clamp_min(0))
        along = ((at - of(x, segments)) / of(self._gaps, segments)).nan_to_num().clamp(0, 1)
        segments, total = segments.view(weights.shape), weights.new_zeros(*batch, queries, count)
        on_rises = total.scatter_add(-1, segments, weights * along.view(weights.shape).to(weights))
        on_knots = total.scatter_add(-1, segments, weights)
        return by_view(on_knots, self._knots) + by_view(on_rises, self._rises)


def by_view(weights: Tensor, values: Tensor) -> Tensor:
    """The product of ``(..., query, key)`` with each query's own of ``(..., view, key, width)``."""
    if values.shape[-3] == 1:
        return weights @ values.squeeze(-3)
    return (weights.unsqueeze(-2) @ values).squeeze(-2)


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)


def _density(x: Tensor) -> Tensor:
    return torch.exp(-x.square() / 2) / math.sqrt(2 * math.pi)
