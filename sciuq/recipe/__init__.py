"""`sciuq run`: reads a recipe, and carries it out. See docs/recipes.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sciuq.recipe.file import find_recipe, read_recipe
from sciuq.recipe.schema import ArchiveRecipe, Recipe

if TYPE_CHECKING:
    from sciuq.recipe.archive import archive_cost, calibrate_into, checkpoint_of, run_archive
    from sciuq.recipe.costs import cost
    from sciuq.recipe.job import Job
    from sciuq.recipe.outputs import check_free, saved_report
    from sciuq.recipe.running import run
    from sciuq.recipe.weights import load_weights, save_weights

__all__ = [
    "ArchiveRecipe",
    "Job",
    "Recipe",
    "archive_cost",
    "calibrate_into",
    "check_free",
    "checkpoint_of",
    "cost",
    "find_recipe",
    "load_weights",
    "read_recipe",
    "run",
    "run_archive",
    "save_weights",
    "saved_report",
]

# These load on first use, so that a mistake in a recipe is reported before torch is imported.
_HOMES = {
    "Job": "job",
    "archive_cost": "archive",
    "calibrate_into": "archive",
    "checkpoint_of": "archive",
    "run_archive": "archive",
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
