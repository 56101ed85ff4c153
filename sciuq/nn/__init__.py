"""Attention operators, on plain tensors."""

from sciuq.nn._attention import stochastic_attention

__all__ = ["stochastic_attention"]
