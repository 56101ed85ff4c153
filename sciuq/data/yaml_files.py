"""Reads the YAML that users write, and says what is wrong with it."""

import difflib
import re
from collections.abc import Hashable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import pydantic
import yaml

from sciuq.limits import YAML_BYTES, YAML_DEPTH, YAML_VALUES

_QUOTED_LENGTH = 60
"""How many characters of a wrong value an error shows."""


def _split_at_commas(given: Any) -> Any:
    return re.split(r"\s*,\s*", given) if isinstance(given, str) else given


Names = Annotated[list[str], pydantic.BeforeValidator(_split_at_commas)]
"""A list of names, which may also be written as ``a, b``."""


class Section(pydantic.BaseModel):
    """A part of a YAML file, in which an unknown key is an error."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """A key with nothing after it counts as left out, unless null has a meaning there."""
        if isinstance(given, cls):
            return given
        if not isinstance(given, dict):
            raise ValueError(
                f"expected keys such as '{next(iter(cls.model_fields))}: ...', with a space after "
                f"the colon, and got {repr(given)[:_QUOTED_LENGTH]}"
            )
        fields = cls.model_fields
        faults = []
        for key in given:
            if key not in fields:
                (nearest,) = difflib.get_close_matches(str(key).lower(), fields, n=1, cutoff=0)
                faults.append(f"unknown key {key!r}; the nearest is {nearest!r}")
        if faults:
            raise ValueError(". Also ".join(faults))
        nullable = {key for key in fields if type(None) in get_args(fields[key].annotation)}
        return {key: value for key, value in given.items() if value is not None or key in nullable}


S = TypeVar("S", bound=Section)


class _Loader(yaml.SafeLoader):
    """Reads numbers as people mean them, keeps dates of any calendar, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
                seen.add(key.value)
                if key.tag.endswith(":bool"):  # A variable may be called "no".
                    key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)

    def whole_number(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 would read 010 as 8, and 6:00 as 360."""
        if re.fullmatch(r"[-+]?[\d_]+", node.value):
            return int(node.value.replace("_", ""))
        return str(node.value) if ":" in node.value else self.construct_yaml_int(node)


_TAG = "tag:yaml.org,2002:"
_NUMBER_STARTS = list("-+.0123456789")
_INTEGER = re.compile(r"[-+]?\d+$")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")  # YAML 1.1 takes 1e-3 for text.

_Loader.add_constructor(_TAG + "timestamp", lambda _, node: node.value)
_Loader.add_constructor(_TAG + "int", _Loader.whole_number)
_Loader.add_implicit_resolver(_TAG + "int", _INTEGER, _NUMBER_STARTS)
_Loader.add_implicit_resolver(_TAG + "float", _FLOAT, _NUMBER_STARTS)


def read_yaml(path: Path, schema: type[S]) -> S:
    return validated(read_values(path), schema, path)


def read_values(path: Path) -> Any:
    """A file's values, unchecked. Of a huge file it reads only enough to refuse it."""
    with path.open("rb") as file:
        return parsed(file.read(YAML_BYTES + 1), path)


def parsed(text: bytes | str, label: object) -> Any:
    """The values of one YAML document. ``label`` names it in errors."""
    try:
        excess = _excess(text)
        if excess:
            raise ValueError(
                f"{label} is past sciuq's limit of {excess}. Check that it is the right one."
            )
        documents = [values for values in yaml.load_all(text, _Loader) if values is not None]
    except yaml.reader.ReaderError as error:
        raise ValueError(
            f"{label} is not plain text in UTF-8 ({error.reason}). Save it as that."
        ) from None
    except yaml.YAMLError as error:
        raise ValueError(f"{label} is not valid YAML: {error}") from None
    if len(documents) > 1:
        raise ValueError(f"{label} holds several documents. Remove the '---' between them.")
    return documents[0] if documents else None


def validated(values: Any, schema: type[S], label: object) -> S:
    """The values as a schema's, or an error that lists each fault and its place."""
    if values is None:
        raise ValueError(f"{label} is empty. It takes the keys {', '.join(schema.model_fields)}.")
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        faults = []
        for fault in error.errors():
            place = ".".join(str(key) for key in fault["loc"] if str(key).strip())
            message = fault["msg"].removeprefix("Value error, ")
            faults.append(f"\n  {place or 'top level'}: {message}")
        raise ValueError(f"{label} needs mending:{''.join(faults)}") from None


@dataclass
class _OpenCollection:
    """A list or a mapping whose end the parser has not reached."""

    anchor: str | None
    count_before: int
    """How many values the document had when it began."""
    depth: int = 0
    """That of its deepest item so far."""


def _excess(text: bytes | str) -> str | None:
    """The limit that it passes, with its aliases written out. Nothing is built to find that."""
    if len(text) > YAML_BYTES:
        return f"{YAML_BYTES:,} bytes"
    count = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # each one's number of values, and its depth
    stack: list[_OpenCollection] = []
    for event in yaml.parse(text, _Loader):
        values = 1
        depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_OpenCollection(event.anchor, count))
            anchors[event.anchor] = YAML_VALUES, 0  # To name itself would have no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = stack.pop()
            values = 0
            depth = ended.depth + 1
            anchors[ended.anchor] = count - ended.count_before, depth
        elif isinstance(event, yaml.AliasEvent):
            values, depth = anchors.get(event.anchor, (1, 0))
        if stack:
            stack[-1].depth = max(stack[-1].depth, depth)
        if len(stack) + depth > YAML_DEPTH:
            return f"{YAML_DEPTH} levels of nesting"
        count += values
        if count > YAML_VALUES:
            return f"{YAML_VALUES:,} values"
    return None


def shipped(name: str) -> Path:
    """A file that a wheel holds inside the package, and a checkout beside it."""
    package = Path(str(resources.files("sciuq")))
    return package / name if (package / name).exists() else package.parent / name
