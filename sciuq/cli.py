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
Workers = Annotated[
    int | None, typer.Option(min=1, help="Start so many worker processes. Left out: use threads.")
]
Scheduler = Annotated[str | None, typer.Option(help="The address of a running Dask scheduler.")]
Device = Annotated[
    str | None, typer.Option(help="Where the model runs. With cuda, each worker takes one GPU.")
]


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
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: Device = None,
) -> None:
    """Calibrate, forecast, score and report, as a recipe says. Run it again to resume."""
    from sciuq._recipe_schema import Recipe
    from sciuq.data._yaml import read_yaml
    from sciuq.streaming._connect import Cluster

    path, cluster = _find(recipe), Cluster(workers, scheduler)
    settings = read_yaml(path, Recipe)

    from sciuq.recipe import run

    run(settings, path.parent, out or Path("out", path.stem), overwrite, cluster, device)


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
