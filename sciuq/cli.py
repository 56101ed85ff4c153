"""The command line. Imports wait inside the commands, so that ``--help`` is quick."""

import io
import sys
import traceback
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

__all__: list[str] = []

app = typer.Typer(
    help="Calibrated ensembles from frozen PyTorch models, and from archives of forecasts.",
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
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a value, as in forecast.members=50."),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check it, print the model calls and the size, and stop.")
]
Sources = Annotated[list[str], typer.Argument(help="Files, folders, globs, URLs or catalog names.")]
Forecasts = Annotated[
    str, typer.Argument(help="A file, a store, a folder, a quoted glob, a URL or a catalog name.")
]
Dims = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[ARRAY=]AXES",
        help="The axes of files that do not name them, as in sample,time,x or u=sample,x,y.",
    ),
]
Thresholds = Annotated[
    list[str] | None,
    typer.Option("--threshold", metavar="NAME=VALUE", help="Score the chance of reaching it."),
]


@app.command()
def demo(out: Out = None, overwrite: Overwrite = False) -> None:
    """Simulate a flow on the sphere, train a small transformer, and give it an ensemble."""
    from sciuq.data import shipped

    run(shipped("recipes") / "demo.yaml", out, overwrite)


@app.command()
def run(
    recipe: Annotated[Path, typer.Argument(help="A YAML file, or the name of a shipped recipe.")],
    out: Out = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: Device = None,
    settings: Settings = None,
    dry_run: DryRun = False,
) -> None:
    """Calibrate, forecast, score and report, as a recipe says. Run it again to resume."""
    from sciuq.recipe import ArchiveRecipe, find_recipe, read_recipe
    from sciuq.streaming import Cluster

    path = find_recipe(recipe)
    cluster = Cluster(workers, scheduler)
    asked = read_recipe(path, settings or ())
    out = (out or Path("out", path.stem)).expanduser()
    if isinstance(asked, ArchiveRecipe):
        from sciuq.recipe import archive_cost, run_archive

        if dry_run:
            _show(archive_cost(asked, path.parent))
        else:
            run_archive(asked, path.parent, out, overwrite, cluster)
        return

    # These import torch, so they wait until the recipe has been checked.
    from sciuq.recipe import Job, cost, run

    if dry_run:
        _show(cost(Job(asked, path.parent)))
    else:
        run(asked, path.parent, out, overwrite, cluster, device)


@app.command()
def calibrate(
    forecasts: Forecasts,
    truth: Annotated[str, typer.Argument(help="The observations: files, or a table of stations.")],
    out: Annotated[Path, typer.Option(help="The folder for the calibration.")],
    method: Annotated[str | None, typer.Option(help="default, emos or idr.")] = None,
    predictor: Annotated[
        list[str] | None, typer.Option(help="Another variable of the forecasts to regress on.")
    ] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Learn the errors of past forecasts, with no model. Run it again to resume."""
    from sciuq.recipe import calibrate_into, checkpoint_of
    from sciuq.store import remove_checkpoint
    from sciuq.streaming import Cluster

    out = out.expanduser()
    with Cluster(workers, scheduler).connected():
        options = {"method": method, "predictors": predictor or None}
        calibration = calibrate_into(out, forecasts, truth, overwrite, **options)
    remove_checkpoint(checkpoint_of(out))
    print(_as_text(f"{calibration}\nWrote {out}"))


@app.command()
def apply(
    calibration: Annotated[Path, typer.Argument(help="The folder that sciuq calibrate wrote.")],
    forecasts: Forecasts,
    out: Annotated[str, typer.Option(help="The forecast store, or a netCDF file.")],
    members: Annotated[
        int | None, typer.Option(help="Left out: the forecasts' own, or 16.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Another seed draws other members.")] = 0,
    coverage: Annotated[float, typer.Option(help="Of the bounds; 0 for none.")] = 0.9,
    quantile: Annotated[list[float] | None, typer.Option(help="A level, such as 0.9.")] = None,
    threshold: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Give the chance of reaching it.")
    ] = None,
    simultaneous: Annotated[bool, typer.Option(help="Bounds for whole fields.")] = False,
    stations: Annotated[str | None, typer.Option(help="A table of others to forecast at.")] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Turn new forecasts into a calibrated ensemble. Run it again to resume."""
    import sciuq
    from sciuq.streaming import Cluster

    ens = sciuq.load(calibration).apply(
        forecasts,
        members=members,
        seed=seed,
        coverage=coverage or None,
        quantiles=quantile or None,
        thresholds=_thresholds(threshold or []),
        simultaneous=simultaneous,
        stations=stations,
    )
    with Cluster(workers, scheduler).connected():
        sciuq.write(ens, out, overwrite=overwrite)
    print(_as_text(f"Wrote {out}"))


@app.command()
def verify(
    store: Annotated[str, typer.Argument(help="A forecast store or netCDF file.")],
    truth: Sources,
    out: Annotated[
        Path | None, typer.Option(help="A folder for scores.nc and report.html.")
    ] = None,
    threshold: Thresholds = None,
    accumulate: Annotated[str | None, typer.Option(help="Sum hourly totals, as over 6h.")] = None,
    overwrite: Overwrite = False,
    climatology: Annotated[
        list[str] | None,
        typer.Option(help="Observations of other times. Left out: any truth before the starts."),
    ] = None,
    dims: Dims = None,
    region: Annotated[
        list[str] | None,
        typer.Option(help="Also print the scores of a region, such as europe or tropics."),
    ] = None,
) -> None:
    """Score a forecast against the truth, and say whether it is calibrated."""
    import sciuq
    from sciuq.recipe import check_free, saved_report
    from sciuq.verification import (
        assessed,
        at_truths_stations,
        regional_scores,
        scorable,
        scores_as_text,
    )

    thresholds = _thresholds(threshold or [])
    reading: dict[str, Any] = {"accumulate": accumulate, "dims": _dims(dims or [])}
    files = check_free(out.expanduser(), overwrite) if out else []
    ens = sciuq.open_forecast(store)
    data = sciuq.open_dataset(truth, **reading)
    past = sciuq.open_dataset(climatology, **reading) if climatology else None
    ens = at_truths_stations(scorable(ens), data)
    if region:  # These come first, so that an unknown name stops it early and the verdict is last.
        regional = regional_scores(ens, data, region, thresholds, past)
        for name in dict.fromkeys(region):
            print(_as_text(f"Region: {name}"))
            print(scores_as_text(ens, regional.sel(region=name, drop=True)), end="\n\n")
        print("The whole domain")
    if out:
        options = {"title": store, "thresholds": thresholds, "climatology": past}
        scores = saved_report(ens, data, out.expanduser(), **options)
    else:
        scores = assessed(ens, data, thresholds, None, past, persistence=False).scores
    print(scores_as_text(ens, scores))
    for file in files:
        print(_as_text(f"Wrote {file}"))


@app.command()
def export(
    store: Annotated[str, typer.Argument(help="A forecast store or netCDF file.")],
    out: Annotated[
        str,
        typer.Argument(
            help="It ends in .nc, .vtu, .vti, .vtr, .vts, .vtk or .pvd. With {number} or {time} in "
            "it, each member or start has a file."
        ),
    ],
    variable: Annotated[
        list[str] | None, typer.Option(help="Export only this, as in t_mean. Repeat it for more.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files of the same names.")
    ] = False,
) -> None:
    """Write a forecast as CF netCDF for CDO and ncview, or as VTK for ParaView."""
    import sciuq

    files = sciuq.export(store, out, variables=variable or None, overwrite=overwrite)
    others = f", and {len(files) - 1} more up to {files[-1]}" if len(files) > 1 else ""
    print(_as_text(f"Wrote {files[0]}{others}"))


@app.command()
def inspect(data: Sources, dims: Dims = None) -> None:
    """Show what sciuq understands of some data: its axes, variables and units."""
    from sciuq.data import described, open_dataset

    _show(described(open_dataset(data, dims=_dims(dims or []))))


def _dims(given: list[str]) -> str | dict[str, str] | None:
    by_array = dict(text.rpartition("=")[::2] for text in given)
    if "" in by_array and len(given) > 1:
        raise ValueError(
            "Give --dims once, as in sample,time,x, or once for each array, as in u=sample,time,x."
        )
    return by_array.get("", by_array or None)


def _thresholds(given: list[str]) -> dict[str, list[float]]:
    thresholds: dict[str, list[float]] = {}
    for text in given:
        name, _, value = text.rpartition("=")
        try:
            thresholds.setdefault(name.strip(), []).append(float(value))
        except ValueError:
            raise ValueError(f"Write --threshold as in t=273.15, not as {text!r}.") from None
    return thresholds


def _show(rows: list[list[str]]) -> None:
    from sciuq.verification import aligned

    print(*aligned(rows, str.ljust), sep="\n")


def _as_text(message: str) -> str:
    """No name in it can steer the terminal."""
    from sciuq.streaming import printable

    return printable(message)


def _show_warning(message: Warning | str, *_: object) -> None:
    print(_as_text(f"Warning: {message}"), file=sys.stderr)


def _show_crash(_: object, error: BaseException, __: object) -> None:
    print(_as_text("".join(traceback.format_exception(error))), end="", file=sys.stderr)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that it cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            app()
    except (ValueError, TypeError, OSError, ImportError) as error:
        sys.exit(_as_text(f"Error: {error}"))
    except Exception:
        sys.excepthook = _show_crash
        raise
