"""A calibration on disk: JSON and safetensors, never pickle."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import safetensors.numpy

from sciuq.formats.migrations import from_records
from sciuq.formats.schema import FORMAT_VERSION, Calibration
from sciuq.noise import Noise

_INDEX = "calibration.json"
_STUDENT = "student."  # begins the names of a distilled kernel's arrays
_digests = WeakKeyDictionary[Calibration, str]()


class Saved(NamedTuple):
    calibration: Calibration | None
    """``None`` only beside a student."""
    adapter: dict[str, Any] | None
    student: tuple[dict[str, Any], dict[str, np.ndarray]] | None = None
    """A distilled model's design and its weights."""


def save_calibration(path: str | os.PathLike[str], saved: Saved) -> None:
    folder = Path(path).expanduser()
    is_occupied = folder.is_file() or (folder.is_dir() and any(folder.iterdir()))
    if is_occupied and not (folder / _INDEX).exists():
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
    folder.mkdir(parents=True, exist_ok=True)
    # The index changes in one step, and last, so an interrupted save leaves the old calibration.
    for file, written in ((name, data), (_INDEX, json.dumps(index, indent=1).encode())):
        (folder / f"{file}.partial").write_bytes(written)
        (folder / f"{file}.partial").replace(folder / file)
    for old in folder.glob("arrays-*.safetensors"):
        if old.name != name:
            old.unlink()


def load_calibration(path: str | os.PathLike[str], noise: Sequence[Noise]) -> Saved:
    """``noise`` supplies the sources that users wrote."""
    folder = Path(path).expanduser()
    index = _read_index(folder)
    file = folder / Path(index["arrays"]).name
    data = file.read_bytes() if file.is_file() else b""
    if _arrays_name(data) != file.name:
        raise _damaged(folder, f"{file.name} is missing or has changed")
    arrays = safetensors.numpy.load(data)

    calibration = None
    if index["calibration"] is not None:
        if index["format_version"] < FORMAT_VERSION:
            state = from_records(index["calibration"], arrays)
        else:
            state = _with_arrays(index["calibration"], arrays)
        calibration = Calibration.from_state(state, noise)
    design = index.get("student")
    weights = {k.removeprefix(_STUDENT): x for k, x in arrays.items() if k.startswith(_STUDENT)}
    return Saved(calibration, index["adapter"], design and (design, weights))


def digest(calibration: Calibration) -> str:
    """Names a calibration. It is the same after it has been saved and loaded."""
    if calibration.former_digest:
        return calibration.former_digest
    if calibration not in _digests:
        arrays: dict[str, np.ndarray] = {}
        total = hashlib.sha256(
            json.dumps(_without_arrays(calibration.state(), "", arrays)).encode()
        )
        for array in arrays.values():
            total.update(array.reshape(-1).view(np.uint8).data)
        _digests[calibration] = total.hexdigest()[:32]
    return _digests[calibration]


def _read_index(folder: Path) -> dict[str, Any]:
    if not (folder / _INDEX).is_file():
        raise FileNotFoundError(f"{folder} holds no {_INDEX}. Give the folder that save wrote.")
    try:
        index = dict(json.loads((folder / _INDEX).read_bytes()))
        version = index["format_version"]
    except (ValueError, KeyError) as error:
        raise _damaged(folder, f"{_INDEX} cannot be read") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format version {version}, and this sciuq reads up to {FORMAT_VERSION}. "
            "Upgrade sciuq."
        )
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
