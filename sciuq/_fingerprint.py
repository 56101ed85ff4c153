"""Tells one model from another."""

import hashlib
from types import FunctionType

import torch
from torch import Tensor, nn


def fingerprint(model: nn.Module) -> str:
    """A digest of the names, shapes and values of the weights. Saved calibrations hold it."""
    digest = hashlib.sha256()
    for name, value in sorted(model.state_dict().items()):
        if isinstance(value, Tensor):
            dense = value.detach().cpu().to_dense().resolve_conj().contiguous()
            digest.update(f"{name}{tuple(dense.shape)}".encode())
            digest.update(dense.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def structure(model: nn.Module) -> list[object]:
    """What else sets a model's results: its modules' classes, and their plain settings."""
    return [
        (type(module).__module__, type(module).__qualname__, module.extra_repr(), _settings(module))
        for module in model.modules()
    ]


def _settings(module: nn.Module) -> dict[str, object]:
    kinds = float | str | FunctionType
    return {name: value for name, value in vars(module).items() if isinstance(value, kinds)}
