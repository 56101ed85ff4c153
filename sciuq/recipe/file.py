"""Finds a recipe's file, and reads it with the values that the command line overrides."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sciuq.data import parsed, read_values, shipped, validated
from sciuq.recipe.schema import Recipe

_PATHS = ("source", "weights", "catalog")


def find_recipe(recipe: Path) -> Path:
    known = {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}
    if recipe.expanduser().is_file():
        return recipe.expanduser()
    if (name := recipe.as_posix().removeprefix("recipes/").removesuffix(".yaml")) in known:
        return known[name]
    raise FileNotFoundError(
        f"There is no recipe {recipe}. Give a YAML file, or one of: {', '.join(known)}."
    )


def read_recipe(path: Path, settings: Sequence[str] = ()) -> Recipe:
    """Each setting is like ``forecast.members=50``. Its paths start from the working folder."""
    values = read_values(path)
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (equals and all(keys := key.split("."))):
            raise ValueError(f"Write --set as in forecast.members=50, not as {setting!r}.")
        literal = keys == ["title"] or (keys[-1] in _PATHS and text and _is_here(text))
        value = text if literal else parsed(text, f"--set {key}")
        values = _with(values, keys, _from_here(value) if keys[-1] in _PATHS else value)
    return validated(values, Recipe, f"{path}, with its --set values," if settings else path)


def _with(values: Any, keys: Sequence[str], value: Any) -> Any:
    """A copy, since YAML's aliases may share a section."""
    if not keys:
        return value
    section = values if isinstance(values, dict) else {}
    return section | {keys[0]: _with(section.get(keys[0]), keys[1:], value)}


def _from_here(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_here(item) for item in value]
    return str(Path(value).absolute()) if isinstance(value, str) and _is_here(value) else value


def _is_here(path: str) -> bool:
    return bool(glob.glob(glob.escape(path)) or glob.glob(path, recursive=True))
