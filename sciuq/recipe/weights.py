"""Reads and writes a model's weights. Nothing in a file is ever run."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sciuq.adapters import is_a
from sciuq.store import Folder

_MARK = "sciuq_weights"  # in the metadata of the weights that a run trained
_DEEPEST = 2  # keys that may lead to a state dict in a checkpoint
_LOAD_ERRORS = (
    RuntimeError,
    KeyError,
    EOFError,
    pickle.UnpicklingError,
    safetensors.SafetensorError,
)


def save_weights(model: nn.Module, path: Path) -> None:
    """The tensors alone: neuraloperator's models keep their settings in the state dict too."""
    tensors = {
        name: value.clone(memory_format=torch.contiguous_format)
        for name, value in _tensors(model.state_dict()).items()
    }
    # Not `save_file`, whose file only its owner can read.
    Folder.at(path.parent).write(path.name, safetensors.torch.save(tensors, {_MARK: "1"}))


def is_from_sciuq(path: Path) -> bool:
    """Whether it holds weights that a run trained, or a checkpoint of distilling."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return any(key.startswith("sciuq_") for key in file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


def load_weights(model: nn.Module, path: Path, entry: str | None = None) -> None:
    """From a state dict, or from a training's checkpoint that holds one.

    Args:
        entry: Its key in the checkpoint, if several would fit.
    """
    try:
        if path.suffix == ".safetensors":
            state = _fitting(safetensors.torch.load_file(path), model, entry)
            model.load_state_dict(_with_ties(state, model))
        elif is_a(model, "Aurora") and path.suffix == ".ckpt":  # It renames its published weights.
            model.load_checkpoint_local(str(path))  # type: ignore[operator]
        else:
            model.load_state_dict(_fitting(_unpickled(path), model, entry))
    except _LOAD_ERRORS as error:
        # PyTorch's own message about pickles suggests running the file.
        cause = "" if isinstance(error, pickle.UnpicklingError) else f"\n{error}"
        raise ValueError(
            f"{path} does not load into the model. It must hold a plain state dict, for the same "
            f"factory and arguments, as from torch.save(model.state_dict(), ...).{cause}"
        ) from error


class _Inert:
    """Stands in for any class or function that a checkpoint names, such as its trainer's settings."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


def _unpickled(path: Path) -> Any:
    named = []
    if zipfile.is_zipfile(path):
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_Inert, name) for name in named]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _fitting(held: Any, model: nn.Module, entry: str | None) -> dict[str, Tensor]:
    """The one state dict in it that has the model's names. If none has, the nearest."""
    wanted = _tensors(model.state_dict()).keys()
    found = dict(_state_dicts(held, {*wanted}))
    if not found:
        raise RuntimeError("It holds none.")
    matches = {name: len(wanted & state.keys()) for name, state in found.items()}
    most = max(matches.values())
    fitting = [name for name, count in matches.items() if count == most]
    if entry is None and (len(fitting) == 1 or not most):
        return found[fitting[0]]
    if entry not in found:
        raise ValueError(f"The weights file holds {fitting}. Name one of them in model.entry.")
    return found[entry]


def _state_dicts(
    held: Any, wanted: set[str], path: str = ""
) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """By their keys, and by any prefix that a wrapper put on their names: ``module.``, ``net.``."""
    if not isinstance(held, Mapping):
        return
    tensors = _tensors(held)
    prefixes = _prefixes(tensors, wanted)
    for prefix in prefixes:
        state = {
            name.removeprefix(prefix): tensor
            for name, tensor in tensors.items()
            if name.startswith(prefix)
        }
        entry = path + prefix if len(prefixes) > 1 else path
        yield entry.rstrip("."), state
    if path.count(".") < _DEEPEST:
        for key, inner in held.items():
            yield from _state_dicts(inner, wanted, f"{path}{key}.")


def _prefixes(tensors: Mapping[str, Tensor], wanted: set[str]) -> list[str]:
    """What stands before the model's longest name, wherever that is found. Otherwise, nothing does."""
    if not tensors:
        return []
    longest = max(wanted, key=len, default="")
    names = [name for name in tensors if f".{name}".endswith(f".{longest}")]
    return [name.removesuffix(longest) for name in names] or [""]


def _tensors(state: Mapping[Any, Any]) -> dict[str, Tensor]:
    return {str(name): x for name, x in state.items() if isinstance(x, Tensor)}


def _with_ties(saved: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """safetensors' ``save_model`` keeps only one name of a tensor that has several."""
    addresses = {name: x.data_ptr() for name, x in _tensors(model.state_dict()).items()}
    by_address = {addresses[name]: value for name, value in saved.items() if name in addresses}
    tied = {
        name: by_address[address] for name, address in addresses.items() if address in by_address
    }
    return tied | saved
