"""The running mean of a student's weights, which is what is checked and kept."""

import torch
from torch import Tensor, nn

_EARLY_MEMORY = 1 / 4
"""Early on the mean remembers this share of the updates so far, and so forgets the random start."""


def memory_at(update: int, longest: float) -> float:
    """The n of ``mean ← mean + (weights − mean) / n``: about how many updates are remembered."""
    return min(1 + _EARLY_MEMORY * update, max(1, longest))


def as_vector(weights: list[nn.Parameter]) -> Tensor:
    """A copy of all the weights, end to end."""
    return nn.utils.parameters_to_vector(weights).detach()


@torch.no_grad()
def assign(weights: list[nn.Parameter], vector: Tensor) -> None:
    """Undoes `as_vector`. PyTorch's ``vector_to_parameters`` would share the vector's memory."""
    parts = vector.split([weight.numel() for weight in weights])
    for weight, values in zip(weights, parts, strict=True):
        weight.copy_(values.view_as(weight))
