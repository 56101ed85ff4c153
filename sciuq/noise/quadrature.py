"""Kernel integrals estimated from random points."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Tensor

from sciuq.noise.source import Draws, Site, in_float64, rounded

_DEFAULT_RATE = 1e4
"""Until ``calibrate`` tunes it."""
_LEAST_STRENGTH = 1e-6
"""Tuning goes up to 10¹² points."""
_MOST_STRENGTH = 1.0
"""Tuning goes down to one point."""


@dataclass(frozen=True)
class Quadrature:
    """Estimates each kernel integral of a neural operator from a Poisson scatter of points.

    The integrand is multiplied by each point's count over its expectation. That is unbiased in each
    layer, and gives the same spread at any resolution. It reaches Fourier and spherical
    convolutions, and the neighbour sums of graph operators such as GINO.

    Args:
        rate: The number of points expected in the whole domain; fewer is noisier. Left out it is
            10,000, until ``calibrate`` tunes it.
    """

    frozen_tag: ClassVar[str] = "Quadrature"
    rate: float | None = None

    def __post_init__(self) -> None:
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise ValueError(f"rate counts points: it must be above 0 and finite, not {self.rate}.")

    @property
    def strength(self) -> float:
        """``1 / √rate``, to which an estimate's deviation is proportional."""
        return float((self.rate or _DEFAULT_RATE) ** -0.5)

    @property
    def tunable(self) -> bool:
        return self.rate is None

    def with_amplitude(self, amplitude: float) -> Self:
        strength = min(max(amplitude, _LEAST_STRENGTH), _MOST_STRENGTH)
        return replace(self, rate=rounded(strength**-2, digits=3))

    def accepts(self, site: Site) -> bool:
        return site.kind == "integral"

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        rate = self.rate or _DEFAULT_RATE
        device = in_float64(value.device)
        counts = draws.poisson(rate * value.to(device).double(), device)
        return (counts.double() / rate).to(value)
