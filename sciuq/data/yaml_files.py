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

from sciuq.limits import FAULTS_SHOWN, YAML_BYTES, YAML_DEPTH, YAML_VALUES

_QUOTED_LENGTH = 60
"""How many characters of a wrong value an error shows."""
_FAULT_LENGTH = 1000
"""How many characters of the message for one fault it shows."""
_LONG_TEXT = 2**14
"""More bytes than a person writes by hand."""


def shortened(text: object, length: int = _QUOTED_LENGTH) -> str:
    """Text for a message, without its middle if it is longer than this."""
    text = str(text)
    return text if len(text) <= length else f"{text[: length // 2]}...{text[-length // 2 :]}"


def _split_at_commas(given: Any) -> Any:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


Names = Annotated[list[str], pydantic.BeforeValidator(_split_at_commas)]
"""A list of names, which may also be written as ``a, b``."""
NamedAxes = Annotated[
    Annotated[Names, pydantic.Tag(" ")] | Annotated[dict[str, Names], pydantic.Tag("")],
    pydantic.Discriminator(lambda given: "" if isinstance(given, dict) else " "),
]
"""The ``dims`` of `open_dataset`: one list, or one for each array. Blank tags stay out of messages."""


class _UnknownKeys(ValueError):
    """The search for the nearest keys waits for `explained`, since few faults are shown."""

    def __init__(self, unknown: list[Any], known: list[str]) -> None:
        super().__init__("unknown keys")
        self._unknown = unknown
        self._known = known

    def explained(self) -> str:
        faults = []
        for key in self._unknown[:FAULTS_SHOWN]:
            text = shortened(key).lower()
            (nearest,) = difflib.get_close_matches(text, self._known, n=1, cutoff=0)
            faults.append(f"unknown key {shortened(repr(key))}; the nearest is {nearest!r}")
        if len(self._unknown) > FAULTS_SHOWN:
            faults.append(f"{len(self._unknown) - FAULTS_SHOWN:,} more unknown keys")
        return ". Also ".join(faults)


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
        unknown = [key for key in given if key not in fields]
        if unknown:
            raise _UnknownKeys(unknown, list(fields))
        nullable = {key for key in fields if type(None) in get_args(fields[key].annotation)}
        return {key: value for key, value in given.items() if value is not None or key in nullable}


S = TypeVar("S", bound=Section)


class _Rules(yaml.constructor.SafeConstructor, yaml.resolver.Resolver):
    """Reads numbers as people mean them, keeps dates of any calendar, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{shortened(repr(key.value))} is given twice"
                    raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
                seen.add(key.value)
                if key.tag.endswith(":bool"):  # A variable may be called "no".
                    key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)

    def whole_number(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 would read 010 as 8, and 6:00 as 360."""
        if len(node.value) > _FAULT_LENGTH:
            problem = f"a number has {len(node.value):,} digits"
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark)
        if re.fullmatch(r"[-+]?[\d_]+", node.value):
            return int(node.value.replace("_", ""))
        return str(node.value) if ":" in node.value else self.construct_yaml_int(node)


_TAG = "tag:yaml.org,2002:"
_NUMBER_STARTS = list("-+.0123456789")
_INTEGER = re.compile(r"[-+]?\d+$")
_FLOAT = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?$")  # YAML 1.1 takes 1e-3 for text.

_Rules.add_constructor(_TAG + "timestamp", lambda _, node: node.value)
_Rules.add_constructor(_TAG + "int", _Rules.whole_number)  # type: ignore[type-var]
_Rules.add_implicit_resolver(_TAG + "int", _INTEGER, _NUMBER_STARTS)
_Rules.add_implicit_resolver(_TAG + "float", _FLOAT, _NUMBER_STARTS)


def _loader_for(text: bytes | str) -> Any:
    """PyYAML's own parser quotes the line at fault. libyaml's is ten times as fast."""
    is_long = len(text) > _LONG_TEXT and yaml.__with_libyaml__
    return type("Loader", (_Rules, yaml.CSafeLoader if is_long else yaml.SafeLoader), {})


def read_yaml(path: Path, schema: type[S]) -> S:
    return validated(read_values(path), schema, path)


def read_values(path: Path) -> Any:
    """A file's values, unchecked. Of a huge file it reads only enough to refuse it."""
    with path.open("rb") as file:
        return parsed(file.read(YAML_BYTES + 1), path)


def parsed(text: bytes | str, label: object) -> Any:
    """The values of one YAML document. ``label`` names it in errors."""
    try:
        loader = _loader_for(text)
        excess = _excess(text, loader)
        if excess:
            raise _past_limit(label, excess)
        documents = [values for values in yaml.load_all(text, loader) if values is not None]
    except yaml.reader.ReaderError as error:
        raise ValueError(
            f"{label} is not plain text in UTF-8 ({error.reason}). Save it as that."
        ) from None
    except yaml.YAMLError as error:
        if "maximum nesting depth" in str(error):  # libyaml looks ahead, and meets its own limit.
            raise _past_limit(label, f"{YAML_DEPTH} levels of nesting") from None
        problem = shortened(error, _FAULT_LENGTH)
        raise ValueError(f"{label} is not valid YAML: {problem}") from None
    if len(documents) > 1:
        raise ValueError(f"{label} holds several documents. Remove the '---' between them.")
    return documents[0] if documents else None


def _past_limit(label: object, limit: str) -> ValueError:
    return ValueError(f"{label} is past sciuq's limit of {limit}. Check that it is the right one.")


def validated(values: Any, schema: type[S], label: object) -> S:
    """The values as a schema's, or an error that lists each fault and its place."""
    if values is None:
        raise ValueError(f"{label} is empty. It takes the keys {', '.join(schema.model_fields)}.")
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        faults = []
        for fault in error.errors(include_url=False)[:FAULTS_SHOWN]:
            place = ".".join(shortened(key) for key in fault["loc"] if str(key).strip())
            cause = fault.get("ctx", {}).get("error")
            message = cause.explained() if isinstance(cause, _UnknownKeys) else fault["msg"]
            message = shortened(message.removeprefix("Value error, "), _FAULT_LENGTH)
            faults.append(f"\n  {place or 'top level'}: {message}")
        if error.error_count() > FAULTS_SHOWN:
            faults.append(f"\n  and {error.error_count() - FAULTS_SHOWN:,} more faults")
        raise ValueError(f"{label} needs mending:{''.join(faults)}") from None


@dataclass
class _OpenCollection:
    """A list or a mapping whose end the parser has not reached."""

    anchor: str | None
    count_before: int
    """How many values the document had when it began."""
    depth: int = 0
    """That of its deepest item so far."""


def _excess(text: bytes | str, loader: Any) -> str | None:
    """The limit that it passes, with its aliases written out. Nothing is built to find that."""
    if len(text) > YAML_BYTES:
        return f"{YAML_BYTES:,} bytes"
    count = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # each one's number of values, and its depth
    stack: list[_OpenCollection] = []
    for event in yaml.parse(text, loader):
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
