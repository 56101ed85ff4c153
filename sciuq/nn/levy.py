"""Lévy attention (Chatzis and Papadoulas, arXiv:2608.19171): in closed form, and drawn."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import wrap_torch_function

from sciuq.nn.field import Field, by_view
from sciuq.nn.poisson import MOST_RATE, log_doubt, log_phi
from sciuq.nn.tiles import as_bias, future

_HIDDEN = -1e4
"""A bias this low is a mask."""
_MOST_ATOMS = 256
"""With a bandwidth, one query places so many at most."""


class LevyOutput(NamedTuple):
    """All but the mean are ``(..., queries)``."""

    mean: Tensor
    evidence: Tensor
    """Λ, the number of atoms expected."""
    disagreement: Tensor
    """``E‖v‖² − ‖Ev‖²`` at one atom."""
    sigma: Tensor
    """The root mean square distance of a draw from the mean: ``sqrt(disagreement · φ(Λ))``."""

    @property
    def doubt(self) -> Tensor:
        """σ with an empty draw counted as one atom, and infinite where no key is seen.

        Rank by this where Λ can fall below about 3: there σ shrinks with the evidence.
        """
        factor = log_doubt(_log(self.evidence)).div(2).exp()
        return torch.where(self.evidence > 0, _root(self.disagreement) * factor, math.inf)


@wrap_torch_function(lambda query, *_, **__: (query,))
def levy_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    *,
    tau: float | Tensor = 1.0,
    positions: Tensor | None = None,
    channels: Tensor | None = None,
    bandwidth: float | Tensor = 0.0,
) -> LevyOutput:
    """Attention as the mean of a Poisson scatter of atoms, with that scatter's spread.

    Key j adds ``τ κ_j``, with ``κ_j = exp(√d · cos(q, k_j))``, to a query's intensity. A Gaussian
    mollifier spreads that about the key's position. An atom reads the values, interpolated linearly
    along the key's channel. A draw averages its atoms, and an empty draw gives the mean.

    Args:
        query: ``(..., queries, d)``. It, the keys, the values and both masks are as in
            ``scaled_dot_product_attention``. A query that sees no key gets zeros.
        tau: The rate of atoms for each unit of κ. It does not change the mean.
        positions: Each key's time, in any order: ``(keys,)``, ``(batch, keys)`` and so on.
        channels: Likewise, a whole number for the series that each key belongs to.
        bandwidth: The mollifier's deviation, in the units of ``positions``. At 0 the atoms lie on
            the keys.

    Returns:
        The named tuple ``(mean, evidence, disagreement, sigma)``, each with exact gradients. The mean
        is shaped like ordinary attention's result. The others are ``(..., queries)``: the number of
        atoms expected, the variance of the values at one atom, and a draw's root mean square distance
        from the mean. Its property ``doubt`` is that distance with an empty draw counted as one atom.
    """
    measure = Measure(query, key, value, attn_mask, is_causal, tau, positions, channels, bandwidth)
    return measure.moments()


def sample_levy_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    *,
    tau: float | Tensor = 1.0,
    positions: Tensor | None = None,
    channels: Tensor | None = None,
    bandwidth: float | Tensor = 0.0,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draws Lévy attention once for each query.

    The arguments are those of `levy_attention`, which gives this draw's mean and spread. With a
    bandwidth, a query that draws more than 256 atoms places 256, and their average is pulled towards
    the mean until it has the variance of all of them.

    Args:
        generator: The source of randomness; left out, PyTorch's global one.

    Returns:
        One draw, with the shape of ordinary attention's result.
    """
    measure = Measure(query, key, value, attn_mask, is_causal, tau, positions, channels, bandwidth)
    return measure.draw(generator)


class Measure:
    """Each query's intensity over the keys, and the values that its atoms read."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        is_causal: bool,
        tau: float | Tensor,
        positions: Tensor | None,
        channels: Tensor | None,
        bandwidth: float | Tensor,
    ) -> None:
        _check(query, key, value, tau, bandwidth)
        self._dtype = value.dtype
        self._bandwidth = bandwidth
        self._no_autocast = torch.autocast(query.device.type, enabled=False)
        q, k, v = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (query, key, value))

        bias = _score_bias(q, k, mask, is_causal)
        seen = ~(bias <= _HIDDEN)  # A NaN is seen, so that it shows in the result.
        self._live = seen.any(-1, keepdim=True)  # The queries that see a key.
        used = seen.any(-2)[..., None]  # The keys that a query sees. Padding may hold anything.
        k = torch.where(used, k, 0)
        v = torch.where(used, v, 0)
        # About their mean, so that the disagreement is not the difference of two large numbers.
        self._centre = v.detach().sum(-2, keepdim=True) / used.sum(-2, keepdim=True).clamp_min(1)
        self._values = v - self._centre

        self._field = None
        with self._no_autocast:
            log_kernel = F.normalize(q, dim=-1) * q.shape[-1] ** 0.5 @ F.normalize(k, dim=-1).mT
            masking = torch.where(seen, bias, -math.inf)
            scores = log_kernel + torch.where(self._live, masking, 0)
            self._softmax = scores.softmax(-1)
            log_kernel_sum = scores.logsumexp(-1)
            self._log_rate = log_kernel_sum + torch.as_tensor(tau).to(q.device, q.dtype).log()
            if bandwidth > 0:
                views = _distinct_views(seen)
                positions, channels = _key_coordinates(positions, channels, scores, views)
                self._field = Field(positions, channels, views, self._values)

    @property
    def weights(self) -> Tensor:
        """``(..., queries, keys)``: each key's share of the evidence."""
        return (self._softmax * self._live).to(self._dtype)

    def moments(self) -> LevyOutput:
        """A draw's mean and spread, in closed form."""
        mean, squares = self._centred_moments()
        live = self._live[..., 0]
        disagreement = (squares - mean.square().sum(-1)).clamp_min(0) * live
        sigma = _root(disagreement) * log_phi(self._log_rate).div(2).exp()
        evidence = (self._log_rate.exp() * live).expand_as(sigma)
        return LevyOutput(self._uncentred(mean), evidence, disagreement, sigma)

    def draw(self, generator: torch.Generator | None) -> Tensor:
        """The mean of the values at ``N ~ Poisson(Λ)`` atoms or, if N is 0, their expectation."""
        mean, _ = self._centred_moments()
        device = self._softmax.device if generator is None else generator.device
        shares = self._softmax.detach().expand(*mean.shape[:-1], -1)
        shares = shares.to(device, torch.float64).nan_to_num()
        rate = self._log_rate.detach().to(shares).exp().nan_to_num().clamp_max(MOST_RATE)
        counts = torch.poisson(rate[..., None] * shares, generator)
        total = counts.sum(-1, keepdim=True)

        if self._field is None:
            with self._no_autocast:
                drawn = (counts / total.clamp_min(1)).to(mean) @ self._values
            return self._uncentred(torch.where(total.to(mean.device) > 0, drawn, mean))

        placed = total.clamp_max(_MOST_ATOMS)
        keys, offsets, weights = _atoms(shares, placed, generator)
        with self._no_autocast:
            offsets = offsets.to(mean.device) * self._bandwidth
            drawn = self._field.sums(keys.to(mean.device), offsets, weights.to(mean))
        # The mean of n atoms, pulled in by √(n / N), has the variance of the mean of N.
        pull = (placed / total.clamp_min(1)).sqrt()
        return self._uncentred(mean.lerp(drawn, pull.to(mean)))

    def _centred_moments(self) -> tuple[Tensor, Tensor]:
        """The means of the value and of its squared norm, at one atom."""
        with self._no_autocast:
            if self._field is None:
                values = self._values[..., None, :, :]
                by_key = values, values.square().sum(-1, keepdim=True)
            else:
                by_key = self._field.moments(self._bandwidth)
            both = by_view(self._softmax, torch.cat(by_key, -1))
        return both[..., :-1], both[..., -1]

    def _uncentred(self, values: Tensor) -> Tensor:
        return ((values + self._centre) * self._live).to(self._dtype)


def _score_bias(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
    """Both masks, as one term to add to the scores."""
    bias = q.new_zeros(1, k.shape[-2])
    if mask is not None:
        bias = bias + as_bias(mask).to(q)
    if is_causal:
        bias = bias + future(q.new_empty(q.shape[-2], k.shape[-2]))
    return bias


def _distinct_views(seen: Tensor) -> Tensor:
    """Cut to length 1 on each axis along which the same keys are seen, to share one field."""
    for axis in reversed(range(seen.ndim - 1)):
        first = seen.narrow(axis, 0, 1)
        if (seen == first).all():
            seen = first
    return seen


def _atoms(
    shares: Tensor, counts: Tensor, generator: torch.Generator | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each atom's key, its standard normal offset and its weight, ``(..., query, atom)``.

    All queries have as many as the greatest count. Those past a query's own have no weight.
    """
    atoms = torch.arange(max(1, int(counts.max())), device=shares.device)
    shape = (*shares.shape[:-1], len(atoms))
    options: Any = {"generator": generator, "device": shares.device, "dtype": torch.float64}
    cumulative = shares.cumsum(-1)
    levels = (1 - torch.rand(shape, **options)) * cumulative[..., -1:]
    keys = torch.searchsorted(cumulative, levels)
    offsets = torch.randn(shape, **options)
    weights = (atoms < counts) / counts.clamp_min(1)
    return keys, offsets, weights


def _check(q: Tensor, k: Tensor, v: Tensor, tau: float | Tensor, bandwidth: float | Tensor) -> None:
    if k.shape[-1] != q.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"Keys of shape {tuple(k.shape)} need the width of the queries, {tuple(q.shape)}, and "
            f"the length of the values, {tuple(v.shape)}."
        )
    if not (torch.as_tensor(tau).double().log().isfinite()).all():
        raise ValueError(f"tau is a rate of atoms: it must be above 0 and finite, not {tau}.")
    if not 0 <= bandwidth < math.inf:
        raise ValueError(f"bandwidth must be finite and not negative, but is {bandwidth}.")


def _key_coordinates(
    positions: Tensor | None, channels: Tensor | None, scores: Tensor, seen: Tensor
) -> tuple[Tensor, Tensor]:
    """Positions and channels with the scores' batch axes.

    Their own are the first of those, as a batch's times are.
    """
    if positions is None:
        raise ValueError("A bandwidth spreads each key about its position. Pass positions too.")
    batch, keys = scores.shape[:-2], scores.shape[-1]

    def aligned(name: str, x: Tensor) -> Tensor:
        fits = all(own in (1, size) for own, size in zip(x.shape[:-1], batch, strict=False))
        if x.shape[-1:] != (keys,) or x.ndim > 1 + len(batch) or not fits:
            raise ValueError(
                f"{name} has shape {tuple(x.shape)}. Give one for each of the {keys} keys, after "
                f"none, some or all of the batch's axes, {tuple(batch)}."
            )
        missing_axes = (1,) * (1 + len(batch) - x.ndim)
        return x.reshape(*x.shape[:-1], *missing_axes, keys).to(scores.device)

    positions = aligned("positions", positions)
    if (seen & ~positions.isfinite()[..., None, :]).any():
        raise ValueError("Some keys have no finite position. Give them one, or mask them.")
    return positions, aligned("channels", torch.zeros(keys) if channels is None else channels)


def _root(x: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x).sqrt())


def _log(x: Tensor) -> Tensor:
    return x.clamp_min(torch.finfo(x.dtype).tiny).log()
