"""φ(Λ) = E[1{N ≥ 1} / N] for N ~ Poisson(Λ): the share of a variance left in the mean of N draws."""

import math

import numpy as np
import torch
from torch import Tensor

PEAK = 1.5028610173
"""The Λ at which φ is greatest. Below it most draws are empty, and so equal to the mean."""

_LARGE, _TERMS = 30.0, 20
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def log_phi(log_rate: Tensor) -> Tensor:
    """``log φ`` from ``log Λ``, with gradients, and to ten digits at any Λ.

    ``φ = e^−Λ (Ei(Λ) − ln Λ − γ)`` cancels for a small Λ and overflows for a large one. Up to 30 it
    is taken as ``e^−Λ ∫₀¹ (e^Λt − 1) / t dt``, and above that as ``Σ n! / Λ^(n+1)``.
    """
    x, edge = log_rate.double(), math.log(_LARGE)
    low, high = x.clamp(max=edge), x.clamp(min=edge)
    nodes, weights = x.new_tensor((_NODES + 1) / 2), x.new_tensor(_WEIGHTS / 2)
    along = low.clamp(min=-60).exp()[..., None] * nodes
    small = low - low.exp() + torch.log(along.expm1() / along @ weights)
    n = torch.arange(_TERMS).to(x)
    large = torch.logsumexp(torch.lgamma(n + 1) - (n + 1) * high[..., None], -1)
    return torch.where(x > edge, large, small).to(log_rate.dtype)


def log_doubt(log_rate: Tensor) -> Tensor:
    """``log E[1 / max(N, 1)]``. Unlike φ, it never falls as the evidence does."""
    return torch.logaddexp(log_phi(log_rate), -log_rate.exp())
