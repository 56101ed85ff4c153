"""The value field of Lévy attention: the values, joined by straight lines along each channel."""

import math

import torch
from torch import Tensor
from torch.special import ndtr

from sciuq.stats import nonzero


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
        self._seen = seen
        self._positions = torch.where(seen, positions.double()[..., None, :], 0)
        # Of each pair of keys (i, j): whether j is seen and on i's channel, and how far ahead it is.
        same_channel = (channels[..., None] == channels[..., None, :])[..., None, :, :]
        self._on_channel = same_channel & seen[..., None, :]
        self._ahead_by = self._positions[..., None, :] - self._positions[..., None]

        # A key's knot is the field's value at its position.
        tied = self._on_channel & (self._ahead_by == 0)
        self._ties = tied.sum(-1).clamp_min(1)
        self._knots = (tied / self._ties[..., None]).to(values) @ values[..., None, :, :]

        # A key's segment runs to the next knot of its channel.
        later = self._on_channel & (self._ahead_by > 0)
        earlier = self._on_channel & (self._ahead_by < 0)
        gaps, following = torch.where(later, self._ahead_by, math.inf).min(-1)
        self._is_first = ~earlier.any(-1)
        self._is_last = gaps.isinf()
        self._gaps = torch.where(self._is_last, 1, gaps)
        next_knots = self._knots.gather(-2, following[..., None].expand_as(self._knots))
        self._rises = (next_knots - self._knots) * ~self._is_last[..., None]

    def moments(self, bandwidth: float | Tensor) -> tuple[Tensor, Tensor]:
        """The means of the field and of its squared norm, under a Gaussian about each key.

        On a segment the field is ``knot + t · rise``, with t from 0 to 1. So with ``m_n`` the
        integral of ``tⁿ`` under the Gaussian there, they are sums over the segments of
        ``m₀ knot + m₁ rise`` and of ``m₀ ‖knot‖² + 2 m₁ knot·rise + m₂ ‖rise‖²``.
        """
        m0, m1, m2 = self._segment_moments(bandwidth)
        knots, rises = self._knots, self._rises
        # Keys at one position all hold the same segment, and must count it once.
        shares = self._on_channel / self._ties[..., None, :].double()
        m0, m1, m2 = ((moment * shares).to(knots) for moment in (m0, m1, m2))
        squares = m0 @ _dot(knots, knots) + 2 * m1 @ _dot(knots, rises)
        mean = m0 @ knots + m1 @ rises
        return mean, squares + m2 @ _dot(rises, rises)

    def _segment_moments(self, bandwidth: float | Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """``m₀``, ``m₁`` and ``m₂`` of each key's Gaussian on each segment, by parts.

        In units of the bandwidth, let a segment run from a to ``b = a + h``. With the normal
        density g and its integral G, ``m₀ = G(b) − G(a)``, ``m₁ = (g(a) − g(b) − a m₀) / h`` and
        ``m₂ = (m₀ − h g(b) − a h m₁) / h²``.
        """
        start = self._ahead_by / bandwidth
        length = self._gaps[..., None, :] / bandwidth
        end = start + length
        below = ndtr(start)
        inside = ndtr(end) - below
        at_start, at_end = _density(start), _density(end)
        m1 = (at_start - at_end - start * inside) / length
        m2 = (inside - length * at_end - start * length * m1) / length**2
        # In a tiny segment rounding is all that is left, so hold them to 0 ≤ m₂ ≤ m₁ ≤ m₀.
        zero = torch.zeros_like(inside)
        m1 = m1.clamp(zero, inside)
        m2 = m2.clamp(zero, m1)
        # The knots at a channel's ends also take the mass beyond them.
        m0 = torch.where(self._is_last[..., None, :], 1 - below, inside)
        m0 = m0 + self._is_first[..., None, :] * below
        return m0, m1, m2

    def sums(self, keys: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums of the field at atoms ``(..., query, atom)``, each offset from a key."""
        *batch, queries, _ = keys.shape
        views, key_count = self._seen.shape[-2:]
        keys = keys.reshape(*batch, views, -1)
        segments, fractions = self._located(keys, offsets.reshape(keys.shape))
        segments = segments.view(weights.shape)
        fractions = fractions.view(weights.shape).to(weights)

        zeros = weights.new_zeros(*batch, queries, key_count)
        on_rises = zeros.scatter_add(-1, segments, weights * fractions)
        on_knots = zeros.scatter_add(-1, segments, weights)
        return by_view(on_knots, self._knots) + by_view(on_rises, self._rises)

    def _located(self, keys: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """For atoms ``(..., view, atom)``: each one's segment, and how far along that it lies."""
        table_shape = (*keys.shape[:-1], self._seen.shape[-1])

        def of(table: Tensor, index: Tensor) -> Tensor:
            return table.expand(table_shape).gather(-1, index)

        positions = self._positions.detach()
        least = torch.where(self._on_channel, positions[..., None, :], math.inf).amin(-1)
        greatest = torch.where(self._on_channel, positions[..., None, :], -math.inf).amax(-1)
        at = (of(positions, keys) + offsets).clamp(of(least, keys), of(greatest, keys))

        # The channels are laid end to end on one line, so that one search finds each segment.
        channel_numbers = self._on_channel.byte().argmax(-1)
        origins = channel_numbers * 4 * nonzero(positions.abs().max())
        line, order = torch.where(self._seen, origins + positions, math.inf).sort(-1)
        line = line.expand(table_shape).contiguous()
        found = torch.searchsorted(line, of(origins, keys) + at, right=True)
        segments = of(order, (found - 1).clamp_min(0))
        fractions = (at - of(positions, segments)) / of(self._gaps, segments)
        return segments, fractions.nan_to_num().clamp(0, 1)


def by_view(weights: Tensor, values: Tensor) -> Tensor:
    """The product of ``(..., query, key)`` with each query's own of ``(..., view, key, width)``."""
    if values.shape[-3] == 1:
        return weights @ values.squeeze(-3)
    return (weights.unsqueeze(-2) @ values).squeeze(-2)


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)


def _density(x: Tensor) -> Tensor:
    return torch.exp(-x.square() / 2) / math.sqrt(2 * math.pi)
