"""Attention operators and layers, on plain tensors."""

from sciuq.nn._attention import stochastic_attention
from sciuq.nn._levy import levy_attention, sample_levy_attention
from sciuq.nn._levy_layer import LevyAttention

__all__ = ["LevyAttention", "levy_attention", "sample_levy_attention", "stochastic_attention"]
