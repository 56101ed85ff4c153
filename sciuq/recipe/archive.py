"""The commands that have no model: they calibrate an archive, apply that, and score the result."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from sciuq.archive import Calibration, calibrate, opened_forecasts
from sciuq.recipe.factories import built
from sciuq.recipe.outputs import REPORT, check_free, check_replaceable, saved_report
from sciuq.recipe.parts import check_separate, cut, opened
from sciuq.recipe.schema import ArchiveRecipe, Factory, Part
from sciuq.store import (
    FOLDER_LOCK,
    LEAD,
    OtherJob,
    can_save_to,
    exclusive,
    forecast_variables,
    open_forecast,
    remove_checkpoint,
    write,
)
from sciuq.streaming import Cluster, messages, printable
from sciuq.verification import has_truth, mean_of, scores_as_text


def checkpoint_of(out: Path) -> Path:
    """It lies beside a calibration, for as long as the command that makes it is unfinished."""
    out = out.resolve()
    return out.with_name(f"{out.name}.checkpoint")


def calibrate_into(
    out: Path, forecasts: Any, truth: Any, overwrite: bool, **options: Any
) -> Calibration:
    """`calibrate` and `save`. The caller removes the checkpoint when all is done."""
    check_replaceable(out, can_save_to)
    checkpoint = checkpoint_of(out)
    if out.is_dir() and any(out.iterdir()) and not (overwrite or checkpoint.exists()):
        raise FileExistsError(
            f"{out} holds a calibration. Choose another --out, or pass --overwrite."
        )
    try:
        calibration = calibrate(forecasts, truth, checkpoint=checkpoint, **options)
    except OtherJob:
        if not overwrite:
            raise
        remove_checkpoint(checkpoint)
        calibration = calibrate(forecasts, truth, checkpoint=checkpoint, **options)
    calibration.save(out)
    return calibration


def run_archive(
    recipe: ArchiveRecipe, folder: Path, out: Path, overwrite: bool, cluster: Cluster
) -> None:
    """Leaves its results in ``out``. If it was interrupted there, it goes on from where it was."""
    check_free(out, overwrite)
    past, new, truth = _opened(recipe, folder)
    store, saved = out / "forecast.zarr", out / "calibration"
    with exclusive(out, out / FOLDER_LOCK), cluster.connected():
        options = recipe.calibrate.model_dump(exclude={"period"})
        calibration = calibrate_into(saved, past, truth, overwrite, **options)
        messages().print(repr(calibration))
        asked = recipe.forecast.model_dump(exclude={"period", "every"}, exclude_none=True)
        write(calibration.apply(new, **asked), store, overwrite=overwrite)
        is_scored = _report(recipe, open_forecast(store), truth, out)
        remove_checkpoint(checkpoint_of(saved))
    print(printable(f"Forecast: {store}"))
    print(
        printable(
            f"Report:   {out / REPORT if is_scored else 'none, until a start has all its truth'}"
        )
    )


def archive_cost(recipe: ArchiveRecipe, folder: Path) -> list[list[str]]:
    """Rows for ``--dry-run``."""
    past, new, truth = _opened(recipe, folder)
    rows = [
        [
            label,
            f"{data.sizes['time']} starts, {data.sizes[LEAD]} leads, {format_bytes(data.nbytes)}",
        ]
        for label, data in (("calibrate", past), ("forecast", new))
    ]
    return [*rows, ["truth", f"{truth.sizes.get('time', 0)} times, {format_bytes(truth.nbytes)}"]]


def _opened(recipe: ArchiveRecipe, folder: Path) -> tuple[xr.Dataset, xr.Dataset, xr.Dataset]:
    """The forecasts to calibrate on, those to calibrate, and the truth."""
    source = recipe.archive.source
    given = built(source, folder) if isinstance(source, Factory) else source
    archive = opened_forecasts(given, folder, recipe.archive.storage_options)
    archive = archive.rename(recipe.archive.rename)
    parts = {x: Part(period=getattr(recipe, x).period) for x in ("calibrate", "forecast")}
    data = {name: cut(name, part, archive) for name, part in parts.items()}
    check_separate(parts, data, source)
    new = data["forecast"].isel(time=slice(None, None, recipe.forecast.every))
    return data["calibrate"], new, opened(recipe.data.source, recipe.data, folder)


def _report(recipe: ArchiveRecipe, ens: xr.Dataset, truth: xr.Dataset, out: Path) -> bool:
    """Of the starts whose truth has all come, if there are any."""
    template = mean_of(ens, forecast_variables(ens)[0])
    is_solved = np.all(has_truth(template, truth, ens.indexes["time"]), axis=1)
    if is_solved.any():
        ens, asked = ens.isel(time=is_solved), recipe.report
        thresholds = (recipe.forecast.thresholds or {}) | asked.thresholds
        options = {"title": recipe.title, "thresholds": thresholds, "point": asked.point}
        print(scores_as_text(ens, saved_report(ens, truth, out, **options)), end="\n\n")
    return bool(is_solved.any())
