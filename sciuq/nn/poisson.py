"""The Poisson distribution's quantiles, and φ(Λ) = E[1{N ≥ 1} / N] for N ~ Poisson(Λ).

φ is the share of a variance that is left in the mean of N draws.
"""

import math

import numpy as np
import torch
from torch import Tensor

PEAK = 1.5028610173
"""The Λ at which φ is greatest. Below it most draws are empty, and so equal to the mean."""

MOST_RATE = 1e15
"""The greatest Λ that is drawn from. Counts near it are still whole numbers in float64."""

_LARGE_RATE = 30.0
"""Above this Λ, φ is taken from its asymptotic series."""
_SERIES_TERMS = 20
"""Of that series."""
_LEAST_LOG_RATE = -60
"""Below this, the integrand is 1 to rounding, and its quotient would be of two underflows."""
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
"""The Gauss-Legendre rule on [−1, 1], for the integral."""
_SUMMED_RATE = 32.0
"""Up to this Λ a quantile is found by summing. Above it the expansion's bound on its error holds
for the 5.4 deviations that a float32 level can reach."""
_TERMS_BETWEEN_LOOKS = 4
"""To ask whether every sum has ended makes the host wait for a device."""


def log_phi(log_rate: Tensor) -> Tensor:
    """``log φ`` from ``log Λ``, with gradients, and to ten digits at any Λ.

    ``φ = e^−Λ (Ei(Λ) − ln Λ − γ)`` cancels for a small Λ and overflows for a large one. Up to 30 it
    is taken as ``e^−Λ ∫₀¹ (e^Λt − 1) / t dt``, and above that as ``Σ n! / Λ^(n+1)``.
    """
    x = log_rate.double()
    edge = math.log(_LARGE_RATE)
    small = _by_integral(x.clamp(max=edge))
    large = _by_series(x.clamp(min=edge))
    return torch.where(x > edge, large, small).to(log_rate.dtype)


def _by_integral(log_rate: Tensor) -> Tensor:
    """``log Λ − Λ + log ∫₀¹ (e^Λt − 1) / (Λt) dt``."""
    nodes = log_rate.new_tensor((_NODES + 1) / 2)
    weights = log_rate.new_tensor(_WEIGHTS / 2)
    exponents = log_rate.clamp(min=_LEAST_LOG_RATE).exp()[..., None] * nodes
    log_factor = log_rate - log_rate.exp()
    integral = (exponents.expm1() / exponents) @ weights
    return log_factor + integral.log()


def _by_series(log_rate: Tensor) -> Tensor:
    """``log Σ n! / Λ^(n+1)``."""
    n = torch.arange(_SERIES_TERMS).to(log_rate)
    log_terms = torch.lgamma(n + 1) - (n + 1) * log_rate[..., None]
    return torch.logsumexp(log_terms, -1)


def log_doubt(log_rate: Tensor) -> Tensor:
    """``log E[1 / max(N, 1)]``. Unlike φ, it never falls as the evidence does."""
    return torch.logaddexp(log_phi(log_rate), -log_rate.exp())


def poisson_quantile(rate: Tensor, level: Tensor) -> Tensor:
    """The least count whose chance of not being exceeded is at least ``level``. Both are float64.

    It draws a count from one uniform variate, so that a device needs no loop of rejections. The
    method is Giles's (2016, ACM Transactions on Mathematical Software 42, algorithm 955).
    """
    large = rate > _SUMMED_RATE
    if large.all():
        return _by_expansion(rate, level).long()
    counts = _by_summing(rate.clamp_max(_SUMMED_RATE), level)
    if large.any():
        counts[large] = _by_expansion(rate[large], level[large])
    return counts.long()


def _by_summing(rate: Tensor, level: Tensor) -> Tensor:
    term = rate.neg().exp()
    left, counts, count = level - term, torch.zeros_like(rate), 0
    while (left > 0).any():
        for _ in range(_TERMS_BETWEEN_LOOKS):
            counts += left > 0
            count += 1
            left -= term.mul_(rate).div_(count)
    return counts


def _by_expansion(rate: Tensor, level: Tensor) -> Tensor:
    """Cornish and Fisher's. Where its error leaves the count in doubt, the exact chance decides."""
    normal, root = torch.special.ndtri(level), rate.sqrt()
    square = normal.square()
    smooth = rate + root * normal + (1 / 3 + square / 6) - normal * (1 / 36 + square / 72) / root
    error = (1 / 40 + square / 80 + square.square() / 160) / rate
    counts = (smooth + error).floor_().clamp_min_(0)
    doubtful = (smooth - counts < error) & (counts > 0)
    if doubtful.any():
        one_fewer = torch.special.gammaincc(counts[doubtful], rate[doubtful])
        counts[doubtful] -= (one_fewer >= level[doubtful]).to(counts)
    return counts
