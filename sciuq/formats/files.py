"""Saves and loads the calibration of a model, in any released format."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sciuq.adapters import adapter_from_json, matching_adapter
from sciuq.formats.migrations import from_records
from sciuq.formats.schema import Calibration
from sciuq.formats.version4 import from_version_4
from sciuq.noise import PHILOX, SFC64, SOURCES, Noise
from sciuq.stats import State, state_digest, with_arrays, without_arrays
from sciuq.store import (
    damaged_calibration,
    naming_damage,
    read_calibration_files,
    write_calibration_files,
)

_STUDENT = "student."  # begins the names of a distilled kernel's arrays
_CHANNELS_SETTINGS = (
    *("inputs", "outputs", "history", "step", "static", "forcing"),
    *("mean", "std", "units", "limits", "increments"),
)
"""Those that every release has saved."""
_GENERATORS = {name: name for name in (PHILOX, SFC64)}
_digests = WeakKeyDictionary[Calibration, str]()


class Saved(NamedTuple):
    calibration: Calibration | None
    """``None`` only beside a student."""
    adapter: dict[str, Any] | None
    student: tuple[dict[str, Any], dict[str, np.ndarray]] | None
    """A distilled model's design and its weights."""
    generator: str


def save_calibration(path: str | os.PathLike[str], saved: Saved) -> None:
    design, weights = saved.student or (None, {})
    arrays = {_STUDENT + name: array for name, array in weights.items()}
    content = saved.calibration and without_arrays(saved.calibration.state(), "calibration", arrays)
    index = {
        "adapter": saved.adapter,
        "student": design,
        "calibration": content,
        "generator": saved.generator,
    }
    write_calibration_files(Path(path).expanduser(), index, arrays)


def load_calibration(path: str | os.PathLike[str], noise: Sequence[Noise]) -> Saved:
    """``noise`` supplies the sources that users wrote."""
    folder = Path(path).expanduser()
    index, arrays = read_calibration_files(folder)
    if index.get("archive"):
        raise ValueError(
            f"{folder} holds the calibration of an archive, which has no model. Use load(path) alone."
        )
    with naming_damage(folder):
        _check_adapter(index["adapter"])
        generator = SFC64 if index["format_version"] < 6 else _GENERATORS[index["generator"]]
    calibration = None
    if index["calibration"] is not None:
        with naming_damage(folder):
            state = _present_state(index["format_version"], index["calibration"], arrays)
            has_users_noise = any("strength" in source for source in state["noise"])
        with naming_damage(folder, may_ask=has_users_noise):
            calibration = Calibration.from_state(state, noise)
    design = index.get("student")
    if calibration is None and not design:
        raise damaged_calibration(
            folder, "calibration.json holds neither a calibration nor a student"
        )
    weights = {k.removeprefix(_STUDENT): x for k, x in arrays.items() if k.startswith(_STUDENT)}
    return Saved(calibration, index["adapter"], design and (design, weights), generator)


def _present_state(version: int, content: Any, arrays: Mapping[str, np.ndarray]) -> State:
    if version < 4:
        return from_version_4(from_records(content, arrays))
    state: State = with_arrays(content, arrays)
    _check_noise(state["noise"])
    if version == 4:
        return from_version_4(
            state | {"former_digest": state["former_digest"] or state_digest(state)}
        )
    return state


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
        _digests[calibration] = state_digest(calibration.state())
    return _digests[calibration]
