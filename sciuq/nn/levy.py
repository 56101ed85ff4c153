"""Lévy attention (Chatzis and Papadoulas, arXiv:2608.19171): in closed form, and drawn."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import wrap_torch_function

from sciuq.nn.field import Field, by_view
from sciuq.nn.poisson import log_doubt, log_phi
from sciuq.nn.tiles import as_bias, future

_HIDDEN = -1e4  # A bias this low is a mask.
_MOST_ATOMS = 256  # that one query places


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
        The named tuple ``(mean, evidence, disagreement, sigma)``, each with exact gradients.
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
    """One draw for each query, of which `levy_attention` gives the mean and the spread.

    With a bandwidth, a query that draws more than 256 atoms places 256, and their average is pulled
    towards the mean until it has the variance of all of them.

    Args:
        generator: The source of randomness; left out, PyTorch's global one.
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
        self._dtype, self._bandwidth = value.dtype, bandwidth
        self._precise = torch.autocast(query.device.type, enabled=False)
        q, k, v = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (query, key, value))
        bias = q.new_zeros(1, k.shape[-2])
        bias = bias if mask is None else bias + as_bias(mask).to(q)
        if is_causal:
            bias = bias + future(q.new_empty(q.shape[-2], k.shape[-2]))
        seen = ~(bias <= _HIDDEN)
        used, self._live = seen.any(-2)[..., None], seen.any(-1, keepdim=True)
        k, v = torch.where(used, k, 0), torch.where(used, v, 0)  # Padding may be anything.
        # About their mean, so that the disagreement is not the difference of two large numbers.
        self._centre = v.detach().sum(-2, keepdim=True) / used.sum(-2, keepdim=True).clamp_min(1)
        self._values, self._field = v - self._centre, None
        with self._precise:
            scores = F.normalize(q, dim=-1) * q.shape[-1] ** 0.5 @ F.normalize(k, dim=-1).mT
            scores = scores + torch.where(self._live, torch.where(seen, bias, -math.inf), 0)
            self._softmax = scores.softmax(-1)
            self._log_rate = scores.logsumexp(-1) + torch.as_tensor(tau).to(q.device, q.dtype).log()
            if bandwidth > 0:
                for axis in reversed(range(seen.ndim - 1)):  # What sees alike shares one field.
                    seen = first if (seen == (first := seen.narrow(axis, 0, 1))).all() else seen
                places = _places(positions, channels, scores, seen)
                self._field = Field(*places, seen, self._values)

    @property
    def weights(self) -> Tensor:
        """``(..., queries, keys)``: each key's share of the evidence."""
        return (self._softmax * self._live).to(self._dtype)

    def moments(self) -> LevyOutput:
        mean, squares = self._centred_moments()
        live = self._live[..., 0]
        disagreement = (squares - mean.square().sum(-1)).clamp_min(0) * live
        sigma = _root(disagreement) * log_phi(self._log_rate).div(2).exp()
        evidence = (self._log_rate.exp() * live).expand_as(sigma)
        return LevyOutput(self._uncentred(mean), evidence, disagreement, sigma)

    def draw(self, generator: torch.Generator | None) -> Tensor:
        mean, device = self._centred_moments()[0], self._softmax.device
        source = device if generator is None else generator.device
        p = (
            self._softmax.detach()
            .expand(*mean.shape[:-1], -1)
            .to(source, torch.float64)
            .nan_to_num()
        )
        rate = self._log_rate.detach().to(p).exp().nan_to_num().clamp_max(1e15)[..., None]
        counts = torch.poisson(rate * p, generator)
        total = counts.sum(-1, keepdim=True)
        with self._precise:
            if self._field is None:
                drawn = (counts / total.clamp_min(1)).to(mean) @ self._values
                return self._uncentred(torch.where(total.to(device) > 0, drawn, mean))
            placed = total.clamp_max(_MOST_ATOMS)
            atoms = torch.arange(max(1, int(placed.max())), device=source)
            shape = (*p.shape[:-1], len(atoms))
            like: Any = {"generator": generator, "device": source, "dtype": torch.float64}
            mass = p.cumsum(-1)
            keys = torch.searchsorted(mass, (1 - torch.rand(shape, **like)) * mass[..., -1:])
            offsets = torch.randn(shape, **like).to(device) * self._bandwidth
            weights = ((atoms < placed) / placed.clamp_min(1)).to(mean)
            drawn = self._field.sums(keys.to(device), offsets, weights)
        return self._uncentred(mean.lerp(drawn, (placed / total.clamp_min(1)).sqrt().to(mean)))

    def _centred_moments(self) -> tuple[Tensor, Tensor]:
        """The means of the value and of its squared norm, at one atom."""
        with self._precise:
            if self._field is None:
                values = self._values[..., None, :, :]
                by_key = values, values.square().sum(-1, keepdim=True)
            else:
                by_key = self._field.moments(self._bandwidth)
            both = by_view(self._softmax, torch.cat(by_key, -1))
        return both[..., :-1], both[..., -1]

    def _uncentred(self, values: Tensor) -> Tensor:
        return ((values + self._centre) * self._live).to(self._dtype)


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


def _places(
    positions: Tensor | None, channels: Tensor | None, scores: Tensor, seen: Tensor
) -> tuple[Tensor, Tensor]:
    """With the scores' batch axes. Their own are the first of those, as a batch's times are."""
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
        return x.reshape(*x.shape[:-1], *(1,) * (1 + len(batch) - x.ndim), keys).to(scores.device)

    positions = aligned("positions", positions)
    if (seen & ~positions.isfinite()[..., None, :]).any():
        raise ValueError("Some keys have no finite position. Give them one, or mask them.")
    return positions, aligned("channels", torch.zeros(keys) if channels is None else channels)


def _root(x: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x).sqrt())


def _log(x: Tensor) -> Tensor:
    return x.clamp_min(torch.finfo(x.dtype).tiny).log()
