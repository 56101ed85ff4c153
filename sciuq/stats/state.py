"""The state of a fitted object: plain values and arrays, from which it can be made again."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from typing import Any, Self, TypeAlias

import numpy as np
from pydantic import ConfigDict, TypeAdapter

State: TypeAlias = dict[str, Any]
"""Nested dicts and tuples of numbers, text, ``None`` and arrays. It holds no class's name."""


class Stateful:
    """A dataclass whose fields are its state.

    Saved calibrations hold the names of those fields. To rename one, write a migration.
    """

    __pydantic_config__ = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    def state(self) -> State:
        kind: type = type(self)
        return dict(_adapter(kind).dump_python(self, warnings=False))

    @classmethod
    def from_state(cls, state: State) -> Self:
        kind: type = cls
        restored: Self = _adapter(kind).validate_python(state)
        return restored


def without_arrays(value: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    """A state as JSON. Each array moves to ``arrays``, and ``{"$array": key}`` takes its place."""
    if isinstance(value, np.ndarray):
        arrays[key] = np.ascontiguousarray(value)
        return {"$array": key}
    if isinstance(value, Mapping):
        return {name: without_arrays(x, f"{key}.{name}", arrays) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return [without_arrays(x, f"{key}.{index}", arrays) for index, x in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def with_arrays(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case {"$array": key}:
            return arrays[key]
        case dict():
            return {name: with_arrays(item, arrays) for name, item in value.items()}
        case list():
            return [with_arrays(item, arrays) for item in value]
    return value


def state_digest(state: State) -> str:
    arrays: dict[str, np.ndarray] = {}
    total = hashlib.sha256(json.dumps(without_arrays(state, "", arrays)).encode())
    for array in arrays.values():
        total.update(array.reshape(-1).view(np.uint8).data)
    return total.hexdigest()[:32]


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
