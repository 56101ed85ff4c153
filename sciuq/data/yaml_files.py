"""Reads the YAML that users write, and says what is wrong with it."""

import difflib
import re
from collections.abc import Hashable
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import pydantic
import yaml

from sciuq.limits import YAML_BYTES, YAML_DEPTH, YAML_VALUES

Names = Annotated[
    list[str],
    pydantic.BeforeValidator(lambda x: re.split(r"\s*,\s*", x) if isinstance(x, str) else x),
]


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
                f"the colon, and got {repr(given)[:60]}"
            )
        faults = [
            f"unknown key {key!r}; the nearest is {nearest!r}"
            for key in given
            if key not in cls.model_fields
            for nearest in difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, 0)
        ]
        if faults:
            raise ValueError(". Also ".join(faults))
        nullable = {k for k, x in cls.model_fields.items() if type(None) in get_args(x.annotation)}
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


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.whole_number)
for _kind, _form in (("int", r"[-+]?\d+$"), ("float", r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")):
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_kind}", re.compile(_form), [*"-+.0123456789"]
    )


def read_yaml(path: Path, schema: type[S]) -> S:
    return validated(read_values(path), schema, path)


def read_values(path: Path) -> Any:
    with path.open("rb") as file:
        return parsed(file.read(YAML_BYTES + 1), path)


def parsed(text: bytes | str, label: object) -> Any:
    try:
        if excess := _excess(text):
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
    if values is None:
        raise ValueError(f"{label} is empty. It takes the keys {', '.join(schema.model_fields)}.")
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        faults = (
            f"\n  {'.'.join(filter(str.strip, map(str, fault['loc']))) or 'top level'}: "
            + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        )
        raise ValueError(f"{label} needs mending:{''.join(faults)}") from None


def _excess(text: bytes | str) -> str | None:
    """The limit that it passes, with its aliases written out. Nothing is built to find that."""
    if len(text) > YAML_BYTES:
        return f"{YAML_BYTES:,} bytes"
    count, anchors = 0, dict[str | None, tuple[int, int]]()  # their values, and their depth
    opened: list[list[Any]] = []  # each one's anchor, the count before it, and its depth so far
    for event in yaml.parse(text, _Loader):
        values, depth = 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, count, 0])
            anchors[event.anchor] = YAML_VALUES, 0  # To name itself would have no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, within = opened.pop()
            anchors[anchor] = count - before, (depth := within + 1)
            values = 0
        elif isinstance(event, yaml.AliasEvent):
            values, depth = anchors.get(event.anchor, (1, 0))
        if opened:
            opened[-1][2] = max(opened[-1][2], depth)
        if len(opened) + depth > YAML_DEPTH:
            return f"{YAML_DEPTH} levels of nesting"
        if (count := count + values) > YAML_VALUES:
            return f"{YAML_VALUES:,} values"
    return None


def shipped(name: str) -> Path:
    """A file that a wheel holds inside the package, and a checkout beside it."""
    package = Path(str(resources.files("sciuq")))
    return package / name if (package / name).exists() else package.parent / name
