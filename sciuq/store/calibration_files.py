"""A calibration on disk: JSON and safetensors, never pickle. See docs/formats.md."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from sciuq.store.folder import Folder, is_partial
from sciuq.store.lock import FOLDER_LOCK, exclusive

CALIBRATION_VERSION = 8
_INDEX = "calibration.json"
_ARRAYS_NAME = re.compile(r"arrays-[0-9a-f]{16}\.safetensors")
_LEFT_BY_A_RELEASE = re.compile(rf"({_ARRAYS_NAME.pattern}|calibration\.json)\.partial")


class _Adapter(BaseModel, strict=True):
    kind: str
    settings: dict[str, Any]
    callables: list[str]


class _Student(BaseModel, strict=True):
    teacher: str
    teacher_weights: int
    paths: list[str]
    forms: list[list[int]]
    heads: int
    hidden: int


class _Index(BaseModel, strict=True):
    """What the JSON holds, in every version."""

    format_version: int
    arrays: str
    adapter: _Adapter | None
    calibration: dict[str, Any] | None
    student: _Student | None = None
    archive: dict[str, Any] | None = None


def can_save_to(folder: Path) -> bool:
    """Whether there is nothing there, or a calibration, or what a killed save has left of one."""
    if not folder.is_dir():
        return not folder.exists()
    names = {path.name for path in folder.iterdir()} - {FOLDER_LOCK}
    if _INDEX not in names:
        return all(_is_disposable(name) for name in names)
    if any(_ARRAYS_NAME.fullmatch(name) for name in names):
        return True
    try:
        _Index.model_validate_json((folder / _INDEX).read_bytes())
    except ValidationError:
        return False
    return True


def write_calibration_files(
    folder: Path, index: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    """Saves to one path take turns. A user's other files in the folder stay."""
    if not can_save_to(folder):
        raise FileExistsError(
            f"{folder} exists and is not a saved calibration. Choose another path."
        )
    data = safetensors.numpy.save(arrays)
    name = _arrays_name(data)
    index = {"format_version": CALIBRATION_VERSION, "arrays": name, **index}
    with exclusive(folder, folder / FOLDER_LOCK, wait=True):
        # The index changes in one step, and last, so an interrupted save leaves the old calibration.
        Folder.at(folder).write(name, data)
        Folder.at(folder).write(_INDEX, json.dumps(index, indent=1).encode())
        for old in folder.iterdir():
            if old.name != name and _is_disposable(old.name):
                old.unlink()


def read_calibration_files(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The index and its arrays. If a save replaces them meanwhile, it reads the new ones."""
    if not (folder / _INDEX).is_file():
        raise FileNotFoundError(f"{folder} holds no {_INDEX}. Give the folder that save wrote.")
    while True:
        with (folder / _INDEX).open("rb") as opened:
            index = _parsed_index(folder, opened.read())
            file = folder / Path(index["arrays"]).name
            try:
                data = file.read_bytes()
            except (FileNotFoundError, IsADirectoryError):
                data = b""
            if _arrays_name(data) == file.name:
                return index, safetensors.numpy.load(data)
            if os.path.samestat(os.fstat(opened.fileno()), (folder / _INDEX).stat()):
                raise damaged_calibration(
                    folder, f"{file.name}, which {_INDEX} names, is missing or changed"
                )


@contextmanager
def naming_damage(path: Path, may_ask: bool = False) -> Iterator[None]:
    """Around code that builds objects from a calibration's JSON: a fault in that names the file.

    Args:
        may_ask: A plain ``ValueError`` may ask for a user's noise source, and so passes.
    """
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise damaged_calibration(path, f"{_INDEX} is wrong at {key!r} ({first['msg']})") from error
    except KeyError as error:
        how = f"{_INDEX} lacks {error}, or names that as a part which this sciuq does not know"
        raise damaged_calibration(path, how) from error
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        if may_ask and isinstance(error, ValueError):
            raise
        raise damaged_calibration(path, f"{_INDEX} has a wrong value ({error})") from error


def damaged_calibration(folder: Path, how: str) -> ValueError:
    return ValueError(
        f"The calibration in {folder} is damaged: {how}. Restore it, or calibrate again."
    )


def _parsed_index(folder: Path, text: bytes) -> dict[str, Any]:
    try:
        index = dict(json.loads(text))
        is_later = index["format_version"] > CALIBRATION_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise damaged_calibration(folder, f"{_INDEX} cannot be read") from error
    if is_later:
        raise ValueError(
            f"{folder} has format version {index['format_version']}, and this sciuq reads up to "
            f"{CALIBRATION_VERSION}. Upgrade sciuq."
        )
    with naming_damage(folder):
        _Index.model_validate(index)
    return index


def _is_disposable(name: str) -> bool:
    """Whether a save wrote this file, and the next has no need of it."""
    is_arrays = _ARRAYS_NAME.fullmatch(name) or _LEFT_BY_A_RELEASE.fullmatch(name)
    return bool(is_arrays) or is_partial(name)


def _arrays_name(data: bytes) -> str:
    return f"arrays-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"
