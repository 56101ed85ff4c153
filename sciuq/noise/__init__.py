"""Noise sources: what makes a frozen model's members differ."""

from sciuq.noise._attention import Attention
from sciuq.noise._fields import Initial, Residual
from sciuq.noise._weights import Weights

__all__ = ["Attention", "Initial", "Residual", "Weights"]
