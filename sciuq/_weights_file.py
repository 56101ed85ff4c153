"""Reads and writes a model's weights, never as pickled code."""

import pickle
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn


def save_weights(model: nn.Module, path: Path) -> None:
    """The tensors alone: neuraloperator's models keep their settings in the state dict too."""
    tensors = {
        name: value.clone(memory_format=torch.contiguous_format)
        for name, value in model.state_dict().items()
        if isinstance(value, Tensor)
    }
    safetensors.torch.save_file(tensors, path)


def load_weights(model: nn.Module, path: Path) -> None:
    if not path.is_file():
        raise FileNotFoundError(
            f"There are no weights at {path}. Paths start from the recipe's folder."
        )
    try:
        if path.suffix == ".safetensors":
            model.load_state_dict(_with_ties(safetensors.torch.load_file(path), model))
        else:
            model.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except (
        RuntimeError,
        TypeError,
        EOFError,
        pickle.UnpicklingError,
        safetensors.SafetensorError,
    ) as error:
        raise ValueError(
            f"{path} does not load into the model. It must hold a plain state dict, for the same "
            f"factory and arguments.\n{error}"
        ) from error


def _with_ties(saved: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """safetensors' ``save_model`` keeps only one name of a tensor that has several."""
    own = {n: x.data_ptr() for n, x in model.state_dict().items() if isinstance(x, Tensor)}
    by_place = {own[name]: value for name, value in saved.items() if name in own}
    return {name: by_place[place] for name, place in own.items() if place in by_place} | saved
