"""Kernel integrals estimated from random points."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sciuq.noise.source import Draws, Site

_DEFAULT_RATE = 1e4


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
        return float((self.rate or _DEFAULT_RATE) ** -0.5)

    @property
    def tunable(self) -> bool:
        return self.rate is None

    def with_amplitude(self, amplitude: float) -> Self:
        return replace(self, rate=float(f"{min(max(amplitude, 1e-6), 1.0) ** -2:.3g}"))

    def accepts(self, site: Site) -> bool:
        return site.kind == "integral"

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        draws._check_rows(value.shape)
        rate = self.rate or _DEFAULT_RATE
        expected = rate * value.cpu().double().numpy().reshape(len(draws), -1)
        counts = [g.poisson(row) for g, row in zip(draws.generators(), expected, strict=True)]
        return torch.from_numpy(np.stack(counts) / rate).to(value).view(value.shape)
