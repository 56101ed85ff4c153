"""A calibration on disk: JSON and safetensors, never pickle. See docs/formats.md."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import safetensors.numpy

from sciuq.calibration._calibration import Calibration
from sciuq.calibration._cells import Cells
from sciuq.calibration._correction import Anchor, Bounds, Correction, Members, Shift
from sciuq.calibration._distance import Distance
from sciuq.calibration._law import Law
from sciuq.calibration._level import Level
from sciuq.calibration._network import Networks
from sciuq.calibration._novelty import Novelty
from sciuq.calibration._predictors import Predictors
from sciuq.calibration._readout import Readout
from sciuq.calibration._rescale import Online, Refit
from sciuq.calibration._shape import Shape
from sciuq.calibration._widening import Widening
from sciuq.data import Layout
from sciuq.noise import (
    Attention,
    Diffusion,
    Initial,
    Levy,
    Noise,
    PerturbationLibrary,
    Quadrature,
    Residual,
    Weights,
    tag_of,
)

FORMAT_VERSION = 3
_INDEX, _STUDENT = "calibration.json", "student."
_digests = WeakKeyDictionary[Calibration, str]()

# The format names these, so their fields may gain defaults but never be renamed.
_RECORDS: dict[str, Any] = {
    "Calibration": Calibration,
    "Correction": Correction,
    "Predictors": Predictors,
    "Members": Members,
    "Bounds": Bounds,
    "Shift": Shift,
    "Anchor": Anchor,
    "Readout": Readout,
    "Novelty": Novelty,
    "Distance": Distance,
    "Widening": Widening,
    "Level": Level,
    "Shape": Shape,
    "Law": Law,
    "Networks": Networks,
    "Refit": Refit,
    "Online": Online,
    "Cells": Cells,
    "Bank": PerturbationLibrary,
    "Attention": Attention,
    "Diffusion": Diffusion,
    "Initial": Initial,
    "Levy": Levy,
    "Quadrature": Quadrature,
    "Residual": Residual,
    "Weights": Weights,
}
_TAGS = {record: tag for tag, record in _RECORDS.items()}


class Saved(NamedTuple):
    calibration: Calibration | None
    """``None`` only beside a student."""
    adapter: dict[str, Any] | None
    student: tuple[dict[str, Any], dict[str, np.ndarray]] | None = None
    """A distilled model's design and its weights."""


def save(path: str | os.PathLike[str], saved: Saved) -> None:
    folder = Path(path).expanduser()
    if (
        folder.exists()
        and not (folder / _INDEX).exists()
        and (folder.is_file() or any(folder.iterdir()))
    ):
        raise FileExistsError(
            f"{folder} exists and is not a saved calibration. Choose another path."
        )
    design, weights = saved.student or (None, {})
    arrays = {_STUDENT + name: array for name, array in weights.items()}
    content = _encode(saved.calibration, "calibration", arrays)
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


def load(path: str | os.PathLike[str], noise: Sequence[Noise]) -> Saved:
    """``noise`` supplies the sources that users wrote."""
    folder = Path(path).expanduser()
    if not (folder / _INDEX).is_file():
        raise FileNotFoundError(f"{folder} holds no {_INDEX}. Give the folder that save wrote.")
    damaged = f"The calibration in {folder} is damaged: %s. Restore it, or calibrate again."
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        version = index["format_version"]
    except (ValueError, KeyError) as error:
        raise ValueError(damaged % f"{_INDEX} cannot be read") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format version {version}, and this sciuq reads up to {FORMAT_VERSION}. "
            "Upgrade sciuq."
        )
    file = folder / Path(index["arrays"]).name
    if not file.is_file() or _arrays_name(data := file.read_bytes()) != file.name:
        raise ValueError(damaged % f"{file.name} is missing or has changed")
    arrays, design = safetensors.numpy.load(data), index.get("student")
    weights = {k.removeprefix(_STUDENT): x for k, x in arrays.items() if k.startswith(_STUDENT)}
    calibration = _decode(index["calibration"], arrays, list(noise))
    return Saved(calibration, index["adapter"], design and (design, weights))


def digest(calibration: Calibration) -> str:
    """Names a calibration. It is the same after it has been saved and loaded."""
    if calibration not in _digests:
        arrays: dict[str, np.ndarray] = {}
        total = hashlib.sha256(json.dumps(_encode(calibration, "", arrays)).encode())
        for array in arrays.values():
            total.update(array.reshape(-1).view(np.uint8).data)
        _digests[calibration] = total.hexdigest()[:32]
    return _digests[calibration]


def _arrays_name(data: bytes) -> str:
    return f"arrays-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"


def _encode(value: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key] = np.ascontiguousarray(value)
        return {"array": key}
    if isinstance(value, Layout):
        return {"layout": value.to_json()}
    if type(value) in _TAGS:
        names = value._fields if isinstance(value, tuple) else [f.name for f in fields(value)]  # type: ignore[attr-defined]
        saved = {"_bank" if name == "library" else name: getattr(value, name) for name in names}
        content = {name: _encode(item, f"{key}.{name}", arrays) for name, item in saved.items()}
        return {"record": _TAGS[type(value)], "fields": content}
    if isinstance(value, Noise):
        return {"foreign": tag_of(value), "strength": float(value.strength)}
    if isinstance(value, list | tuple):
        return [_encode(item, f"{key}.{i}", arrays) for i, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: Mapping[str, np.ndarray], supplied: list[Noise]) -> Any:
    match value:
        case {"foreign": name, "strength": strength}:
            for index, source in enumerate(supplied):
                if tag_of(source) == name:
                    return supplied.pop(index).with_amplitude(strength)
            raise ValueError(
                f"The calibration used the noise source {name}, whose code cannot be saved. Supply "
                f"it again, in load(..., noise={name}())."
            )
        case {"array": key}:
            return arrays[key]
        case {"layout": saved}:
            return Layout.from_json(saved)
        case {"record": name, "fields": content}:
            content = {"library" if key == "_bank" else key: x for key, x in content.items()}
            return _RECORDS[name](
                **{key: _decode(item, arrays, supplied) for key, item in content.items()}
            )
        case list():
            return tuple(_decode(item, arrays, supplied) for item in value)
    return value
