"""Noise sources: what makes a frozen model's members differ."""

from sciuq.noise._attention import Attention
from sciuq.noise._fields import Initial, Residual
from sciuq.noise._levy import Levy
from sciuq.noise._quadrature import Quadrature
from sciuq.noise._source import Draws, Noise, Site
from sciuq.noise._weights import Weights

__all__ = [
    "Attention",
    "Draws",
    "Initial",
    "Levy",
    "Noise",
    "Quadrature",
    "Residual",
    "Site",
    "Weights",
]
