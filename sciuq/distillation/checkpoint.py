"""The state of a training, in one safetensors file that changes all at once."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from sciuq.store import Folder

_KEY = "sciuq_distillation"


class Checkpoint:
    """With no path it keeps nothing.

    Args:
        token: Stands for the model, the data and the settings.
    """

    def __init__(self, path: str | os.PathLike[str] | None, token: str) -> None:
        self._path = None if path is None else Path(path).expanduser()
        self._token = token

    def read(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        """The notes and the tensors that were last written, if any were."""
        if self._path is None or not self._path.exists():
            return None
        try:
            with safetensors.safe_open(self._path, "pt") as file:
                notes = json.loads((file.metadata() or {})[_KEY])
        except (OSError, KeyError, safetensors.SafetensorError):
            raise FileExistsError(
                f"{self._path} exists and is not a checkpoint of distill. Name another file."
            ) from None
        if notes.pop("token") != self._token:
            raise FileExistsError(
                f"{self._path} is the checkpoint of another distillation: the model, the data or the "
                "settings differ. Use the same to resume it, or name another file."
            )
        return notes, safetensors.torch.load_file(self._path)

    def write(self, notes: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        if self._path is None:
            return
        metadata = {_KEY: json.dumps(notes | {"token": self._token})}
        on_cpu = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
        data = safetensors.torch.save(on_cpu, metadata)
        Folder.at(self._path.parent).write(self._path.name, data)
