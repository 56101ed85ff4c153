"""Lévy attention as a noise source, for a frozen model."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from scipy.optimize import brentq
from torch import Tensor

from sciuq.nn import MOST_RATE, PEAK, attend, log_phi, sample_weights
from sciuq.noise.source import Draws, Site, in_float64, rounded

_DEFAULT_RATE = 5.0
"""Until ``calibrate`` tunes it."""
_MOST_TUNED_RATE = 1e4
"""Tuning goes from `PEAK` up to this, where the strength falls steadily."""


@dataclass(frozen=True)
class Levy:
    """Each head averages the values of a Poisson number of keys, drawn from the model's softmax.

    A head that draws none gives the softmax's mean. Its queries share their draws, as in `Attention`.

    Args:
        rate: Λ, the number of keys expected. The noise is greatest at 1.5, and falls on either
            side. Left out it is 5, until ``calibrate`` tunes it.
    """

    frozen_tag: ClassVar[str] = "Levy"
    rate: float | None = None

    def __post_init__(self) -> None:
        if self.rate is not None and not 0 < self.rate <= MOST_RATE:
            raise ValueError(
                f"rate counts keys: it must be above 0 and at most 1e15, not {self.rate}."
            )

    @property
    def strength(self) -> float:
        return _strength(self.rate or _DEFAULT_RATE)

    @property
    def tunable(self) -> bool:
        return self.rate is None

    def with_amplitude(self, amplitude: float) -> Self:
        amplitude = min(max(amplitude, _strength(_MOST_TUNED_RATE)), _strength(PEAK))
        rate = brentq(lambda rate: _strength(rate) - amplitude, PEAK, _MOST_TUNED_RATE, rtol=1e-4)
        return replace(self, rate=rounded(rate, digits=2))

    def accepts(self, site: Site) -> bool:
        return site.kind == "attention"

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        uniform = partial(draws.uniform, device=value.device)
        return sample_weights(value, partial(self._counts, draws, value.device), True, uniform)

    def fused_attention(
        self, draws: Draws, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Stands in for a whole fused call, with the same draws but no matrix of weights."""
        counts = partial(self._counts, draws, query.device)
        uniform = partial(draws.uniform, device=query.device)
        sampled = partial(attend, nu=counts, coherent=True, uniform=uniform)
        return sampled(query, key, value, *args, **kwargs)

    def _counts(self, draws: Draws, device: torch.device, shape: tuple[int, ...]) -> Tensor:
        """How many keys each head draws."""
        precise = in_float64(device)
        expected = torch.full(
            shape, self.rate or _DEFAULT_RATE, dtype=torch.float64, device=precise
        )
        return draws.substream("counts").poisson(expected, precise).to(device)


def _strength(rate: float) -> float:
    """``√φ(Λ)``: the deviation of a draw, over that of a single key."""
    log_rate = torch.tensor(math.log(rate), dtype=torch.float64)
    return math.exp(log_phi(log_rate).item() / 2)
