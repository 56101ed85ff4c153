"""The command line. Imports wait inside the commands, so that ``--help`` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

__all__: list[str] = []

app = typer.Typer(
    help="Calibrated ensembles from frozen PyTorch models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Out = Annotated[Path | None, typer.Option(help="The folder for the results. Left out: out/NAME.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run's results.")]


@app.command()
def demo(out: Out = None, overwrite: Overwrite = False) -> None:
    """Simulate a flow on the sphere, train a small transformer, and give it an ensemble."""
    from sciuq.data._yaml import shipped

    run(shipped("recipes") / "demo.yaml", out, overwrite)


@app.command()
def run(
    recipe: Annotated[Path, typer.Argument(help="A YAML file, or the name of a shipped recipe.")],
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Calibrate, forecast, score and report, as a recipe says."""
    from sciuq._recipe_schema import Recipe
    from sciuq.data._yaml import read_yaml

    path = _find(recipe)
    settings = read_yaml(path, Recipe)

    from sciuq.recipe import run

    run(settings, path.parent, out or Path("out", path.stem), overwrite)


def _find(recipe: Path) -> Path:
    from sciuq.data._yaml import shipped

    known = {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}
    if recipe.is_file():
        return recipe
    if str(recipe) in known:
        return known[str(recipe)]
    raise FileNotFoundError(
        f"There is no recipe {recipe}. Give a YAML file, or one of: {', '.join(known)}."
    )


def main() -> None:
    try:
        app()
    except (ValueError, TypeError, OSError, ImportError) as error:
        sys.exit(f"Error: {error}")
