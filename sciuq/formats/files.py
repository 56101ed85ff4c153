"""A calibration on disk: JSON and safetensors, never pickle."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from sciuq.adapters import adapter_from_json, matching_adapter
from sciuq.formats.migrations import from_records
from sciuq.formats.schema import FORMAT_VERSION, Calibration
from sciuq.formats.version4 import from_version_4
from sciuq.noise import SOURCES, Noise
from sciuq.stats import State
from sciuq.store import FOLDER_LOCK, Folder, exclusive, is_partial

_INDEX = "calibration.json"
_ARRAYS_NAME = re.compile(r"arrays-[0-9a-f]{16}\.safetensors")
_LEFT_BY_A_RELEASE = re.compile(rf"({_ARRAYS_NAME.pattern}|calibration\.json)\.partial")
_STUDENT = "student."  # begins the names of a distilled kernel's arrays
_CHANNELS_SETTINGS = (
    *("inputs", "outputs", "history", "step", "static", "forcing"),
    *("mean", "std", "units", "limits", "increments"),
)
"""Those that every release has saved."""
_digests = WeakKeyDictionary[Calibration, str]()


class Saved(NamedTuple):
    calibration: Calibration | None
    """``None`` only beside a student."""
    adapter: dict[str, Any] | None
    student: tuple[dict[str, Any], dict[str, np.ndarray]] | None = None
    """A distilled model's design and its weights."""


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


def save_calibration(path: str | os.PathLike[str], saved: Saved) -> None:
    """Saves to one path take turns. A user's other files in the folder stay."""
    folder = Path(path).expanduser()
    if not can_save_to(folder):
        raise FileExistsError(
            f"{folder} exists and is not a saved calibration. Choose another path."
        )
    design, weights = saved.student or (None, {})
    arrays = {_STUDENT + name: array for name, array in weights.items()}
    content = saved.calibration and _without_arrays(
        saved.calibration.state(), "calibration", arrays
    )
    data = safetensors.numpy.save(arrays)
    name = _arrays_name(data)
    index = {
        "format_version": FORMAT_VERSION,
        "arrays": name,
        "adapter": saved.adapter,
        "student": design,
        "calibration": content,
    }
    with exclusive(folder, folder / FOLDER_LOCK, wait=True):
        # The index changes in one step, and last, so an interrupted save leaves the old calibration.
        Folder.at(folder).write(name, data)
        Folder.at(folder).write(_INDEX, json.dumps(index, indent=1).encode())
        for old in folder.iterdir():
            if old.name != name and _is_disposable(old.name):
                old.unlink()


def load_calibration(path: str | os.PathLike[str], noise: Sequence[Noise]) -> Saved:
    """``noise`` supplies the sources that users wrote."""
    folder = Path(path).expanduser()
    index, arrays = _read_files(folder)
    with _naming_damage(folder):
        _check_adapter(index["adapter"])
    calibration = None
    if index["calibration"] is not None:
        with _naming_damage(folder):
            state = _present_state(index["format_version"], index["calibration"], arrays)
            has_users_noise = any("strength" in source for source in state["noise"])
        with _naming_damage(folder, may_ask=has_users_noise):
            calibration = Calibration.from_state(state, noise)
    design = index.get("student")
    if calibration is None and not design:
        raise _damaged(folder, f"{_INDEX} holds neither a calibration nor a student")
    weights = {k.removeprefix(_STUDENT): x for k, x in arrays.items() if k.startswith(_STUDENT)}
    return Saved(calibration, index["adapter"], design and (design, weights))


def _present_state(version: int, content: Any, arrays: Mapping[str, np.ndarray]) -> State:
    if version < 4:
        return from_version_4(from_records(content, arrays))
    state: State = _with_arrays(content, arrays)
    _check_noise(state["noise"])
    if version == 4:
        return from_version_4(state | {"former_digest": state["former_digest"] or _digest(state)})
    return state


@contextmanager
def _naming_damage(path: Path, may_ask: bool = False) -> Iterator[None]:
    """Around code that builds objects from a calibration's JSON: a fault in that names the file.

    Args:
        may_ask: A plain ``ValueError`` may ask for a user's noise source, and so passes.
    """
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise _damaged(path, f"{_INDEX} is wrong at {key!r} ({first['msg']})") from error
    except KeyError as error:
        how = f"{_INDEX} lacks {error}, or names that as a part which this sciuq does not know"
        raise _damaged(path, how) from error
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        if may_ask and isinstance(error, ValueError):
            raise
        raise _damaged(path, f"{_INDEX} has a wrong value ({error})") from error


def _check_adapter(saved: dict[str, Any] | None) -> None:
    """Raises if it cannot be built, or lacks a setting for which a default would stand in."""
    if saved is None:
        return
    if saved["kind"] == "Channels":
        _require(saved["settings"], _CHANNELS_SETTINGS)
    if not saved["callables"]:
        matching_adapter(saved, adapter_from_json(saved))


def _check_noise(sources: Sequence[dict[str, Any]]) -> None:
    """Raises if a built-in source lacks a setting, for which a default would stand in."""
    for source in sources:
        if "strength" not in source:
            names = [setting.name for setting in fields(SOURCES[source["tag"]])]
            _require(source["settings"], [name for name in names if name != "library"])


def _require(settings: Mapping[str, Any], names: Sequence[str]) -> None:
    for name in names:
        if name not in settings:
            raise KeyError(name)


def digest(calibration: Calibration) -> str:
    """Names a calibration. It is the same after it has been saved and loaded."""
    if calibration.former_digest:
        return calibration.former_digest
    if calibration not in _digests:
        _digests[calibration] = _digest(calibration.state())
    return _digests[calibration]


def _digest(state: State) -> str:
    arrays: dict[str, np.ndarray] = {}
    total = hashlib.sha256(json.dumps(_without_arrays(state, "", arrays)).encode())
    for array in arrays.values():
        total.update(array.reshape(-1).view(np.uint8).data)
    return total.hexdigest()[:32]


def _is_disposable(name: str) -> bool:
    """Whether a save wrote this file, and the next has no need of it."""
    is_arrays = _ARRAYS_NAME.fullmatch(name) or _LEFT_BY_A_RELEASE.fullmatch(name)
    return bool(is_arrays) or is_partial(name)


def _read_files(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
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
                raise _damaged(folder, f"{file.name}, which {_INDEX} names, is missing or changed")


def _parsed_index(folder: Path, text: bytes) -> dict[str, Any]:
    try:
        index = dict(json.loads(text))
        is_later = index["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, f"{_INDEX} cannot be read") from error
    if is_later:
        raise ValueError(
            f"{folder} has format version {index['format_version']}, and this sciuq reads up to "
            f"{FORMAT_VERSION}. Upgrade sciuq."
        )
    with _naming_damage(folder):
        _Index.model_validate(index)
    return index


def _damaged(folder: Path, how: str) -> ValueError:
    return ValueError(
        f"The calibration in {folder} is damaged: {how}. Restore it, or calibrate again."
    )


def _arrays_name(data: bytes) -> str:
    return f"arrays-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"


def _without_arrays(value: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    """A state as JSON. Each array moves to ``arrays``, and ``{"$array": key}`` takes its place."""
    if isinstance(value, np.ndarray):
        arrays[key] = np.ascontiguousarray(value)
        return {"$array": key}
    if isinstance(value, Mapping):
        return {name: _without_arrays(x, f"{key}.{name}", arrays) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return [_without_arrays(x, f"{key}.{index}", arrays) for index, x in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _with_arrays(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case {"$array": key}:
            return arrays[key]
        case dict():
            return {name: _with_arrays(item, arrays) for name, item in value.items()}
        case list():
            return [_with_arrays(item, arrays) for item in value]
    return value
