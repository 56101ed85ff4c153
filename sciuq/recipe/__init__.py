"""`sciuq run`: reads a recipe, and carries it out. See docs/recipes.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sciuq.recipe.file import find_recipe, read_recipe
from sciuq.recipe.schema import Recipe

if TYPE_CHECKING:
    from sciuq.recipe.costs import cost
    from sciuq.recipe.job import Job
    from sciuq.recipe.outputs import check_free, saved_report
    from sciuq.recipe.running import run
    from sciuq.recipe.weights import load_weights, save_weights

__all__ = [
    "Job",
    "Recipe",
    "check_free",
    "cost",
    "find_recipe",
    "load_weights",
    "read_recipe",
    "run",
    "save_weights",
    "saved_report",
]

# These load on first use, so that a mistake in a recipe is reported before torch is imported.
_HOMES = {
    "Job": "job",
    "check_free": "outputs",
    "cost": "costs",
    "load_weights": "weights",
    "run": "running",
    "save_weights": "weights",
    "saved_report": "outputs",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
