"""The state of a fitted object: plain values and arrays, from which it can be made again."""

from functools import cache
from typing import Any, Self, TypeAlias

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


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
