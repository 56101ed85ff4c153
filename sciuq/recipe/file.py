"""Finds a recipe's file, and reads it with the values that the command line overrides."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sciuq.data import parsed, read_values, shipped, validated
from sciuq.recipe.schema import ArchiveRecipe, Recipe

_PATHS = ("source", "weights", "catalog")  # the keys whose values may be paths


def find_recipe(recipe: Path) -> Path:
    """The file at this path, or else the shipped recipe of this name."""
    known = {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}
    if recipe.expanduser().is_file():
        return recipe.expanduser()
    name = recipe.as_posix().removeprefix("recipes/").removesuffix(".yaml")
    if name in known:
        return known[name]
    raise FileNotFoundError(
        f"There is no recipe {recipe}. Give a YAML file, or one of: {', '.join(known)}."
    )


def read_recipe(path: Path, settings: Sequence[str] = ()) -> Recipe | ArchiveRecipe:
    """Each setting is like ``forecast.members=50``. Its paths start from the working folder."""
    values = read_values(path)
    for setting in settings:
        keys, value = _parsed_setting(setting)
        values = _with(values, keys, value)
    origin = f"{path}, with its --set values," if settings else path
    if isinstance(values, dict) and "archive" in values:
        return validated(values, ArchiveRecipe, origin)
    return validated(values, Recipe, origin)


def _parsed_setting(setting: str) -> tuple[list[str], Any]:
    """The keys that lead to a value, and that value. A title, or a path that exists, is not YAML."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    keys = key.split(".")
    if not (equals and all(keys)):
        raise ValueError(f"Write --set as in forecast.members=50, not as {setting!r}.")
    takes_paths = keys[-1] in _PATHS
    literal = keys == ["title"] or (takes_paths and text and _is_here(text))
    value = text if literal else parsed(text, f"--set {key}")
    return keys, _from_here(value) if takes_paths else value


def _with(values: Any, keys: Sequence[str], value: Any) -> Any:
    """A copy, since YAML's aliases may share a section."""
    if not keys:
        return value
    section = values if isinstance(values, dict) else {}
    return section | {keys[0]: _with(section.get(keys[0]), keys[1:], value)}


def _from_here(value: Any) -> Any:
    """With the paths that are found from the working folder made absolute."""
    if isinstance(value, list):
        return [_from_here(item) for item in value]
    return str(Path(value).absolute()) if isinstance(value, str) and _is_here(value) else value


def _is_here(path: str) -> bool:
    """Whether it finds a file, as it stands or as a pattern."""
    return bool(glob.glob(glob.escape(path)) or glob.glob(path, recursive=True))
