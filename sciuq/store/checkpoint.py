"""A folder in which a long job keeps its finished parts, so that it resumes after a kill."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from sciuq.stats import State, with_arrays, without_arrays
from sciuq.store.folder import Folder, is_partial
from sciuq.store.lock import FOLDER_LOCK, exclusive
from sciuq.streaming import Output, Results, Unit, edges_of, region_of, stream, units_of

_JOB = "sciuq_checkpoint"
"""The file that names the job."""
_SUFFIX = ".part.safetensors"


class OtherJob(FileExistsError):
    """The checkpoint is of another job."""


class Checkpoint:
    """Each part appears whole or not at all. With no folder it keeps nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def __bool__(self) -> bool:
        return self._folder is not None

    def read(self, part: str) -> State | None:
        """``None`` if it is not there, or is damaged: it is then made again."""
        data = Folder.at(self._folder).read(part + _SUFFIX) if self._folder else None
        if data is None:
            return None
        try:
            arrays = safetensors.numpy.load(data)
        except SafetensorError:
            return None
        return dict(with_arrays(json.loads(arrays.pop("json").tobytes()), arrays))

    def write(self, part: str, state: State) -> None:
        if self._folder:
            arrays: dict[str, np.ndarray] = {}
            text = json.dumps(without_arrays(state, "", arrays)).encode()
            data = safetensors.numpy.save(arrays | {"json": np.frombuffer(text, np.uint8)})
            Folder.at(self._folder).write(part + _SUFFIX, data)


@contextmanager
def checkpoint_at(path: str | os.PathLike[str] | None, token: str) -> Iterator[Checkpoint]:
    """Keeps other jobs out while it is in use. The token names the job, and all that it reads."""
    if path is None:
        yield Checkpoint()
        return
    folder = Path(path).expanduser()
    _check_ours(folder)
    with exclusive(folder, folder / FOLDER_LOCK):
        files = Folder.at(folder)
        if files.read(_JOB) not in (None, token.encode()):
            raise OtherJob(
                f"The checkpoint {folder} is of another job: its data, its arguments or sciuq's "
                "version differ. Delete it, or choose another path."
            )
        files.remove_partial_files(deep=False)
        files.write(_JOB, token.encode())
        yield Checkpoint(folder)


def gather(
    outputs: Sequence[Output], checkpoint: Checkpoint, label: str | None = None
) -> list[np.ndarray]:
    """The outputs' values. Each block of cases is a part of the checkpoint."""
    arrays = [np.empty(output.array.shape, output.array.dtype) for output in outputs]
    edges = [edges_of(output.array.chunks) for output in outputs]

    def keep(chunks: Iterable[Any]) -> None:
        for place, index, values in chunks:
            arrays[place][region_of(edges[place], index)] = values

    def finished(unit: Unit, results: Results) -> None:
        chunks = [(*key, values) for key, values in results.items()]
        checkpoint.write("_".join(map(str, unit)), {"chunks": chunks})
        keep(chunks)

    remaining = []
    for unit in units_of(outputs):
        if saved := checkpoint.read("_".join(map(str, unit))):
            keep(saved["chunks"])
        else:
            remaining.append(unit)
    stream(outputs, finished, label, remaining)
    return arrays


def remove_checkpoint(folder: Path) -> None:
    """Its own files alone."""
    if (folder / _JOB).exists():
        for file in [*folder.glob(f"*{_SUFFIX}"), folder / _JOB]:
            file.unlink()
        if not any(folder.iterdir()):
            folder.rmdir()


def _check_ours(folder: Path) -> None:
    names = {x.name for x in folder.iterdir()} if folder.is_dir() else set()
    is_empty = all(name == FOLDER_LOCK or is_partial(name) for name in names)
    if folder.is_file() or not (is_empty or _JOB in names):
        raise FileExistsError(f"{folder} exists, and is no checkpoint. Choose another path.")
