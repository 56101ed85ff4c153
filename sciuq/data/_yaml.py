"""Reads the YAML files that users write, and says what is wrong with them."""

import difflib
from collections.abc import Hashable
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml


class Section(pydantic.BaseModel):
    """A part of a YAML file, in which an unknown key is an error."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                (nearest,) = difflib.get_close_matches(str(key), cls.model_fields, 1, cutoff=0)
                raise ValueError(f"unknown key {key!r}; the nearest is {nearest!r}")
        return given


S = TypeVar("S", bound=Section)


class _Loader(yaml.SafeLoader):
    """Keeps dates as typed, since they may be of any calendar, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value!r} is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path, schema: type[S]) -> S:
    try:
        with path.open("rb") as file:
            return schema.model_validate(yaml.load(file, _Loader))
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    except pydantic.ValidationError as error:
        faults = (
            f"\n  {'.'.join(map(str, fault['loc'])) or 'top level'}: "
            + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        )
        raise ValueError(f"{path} needs mending:{''.join(faults)}") from None


def shipped(name: str) -> Path:
    """A file that a wheel holds inside the package, and a checkout beside it."""
    package = Path(str(resources.files("sciuq")))
    return package / name if (package / name).exists() else package.parent / name
