"""Runs a recipe: open, load or train, calibrate, forecast, write, score and report."""

from pathlib import Path

import dask
import xarray as xr
from torch import nn

from sciuq.forecaster import Forecaster, load, wrap
from sciuq.plot import report
from sciuq.recipe.baselines import baselines
from sciuq.recipe.cycle import cycled
from sciuq.recipe.folder import Results
from sciuq.recipe.job import Job
from sciuq.recipe.schema import Recipe
from sciuq.recipe.weights import save_weights
from sciuq.store import open_forecast, write
from sciuq.streaming import Cluster, messages
from sciuq.verification import scores_as_text
from sciuq.workflows import checked_device


def run(
    recipe: Recipe, folder: Path, out: Path, overwrite: bool, cluster: Cluster, device: str | None
) -> None:
    """Leaves its results in ``out``. If it was interrupted there, it goes on from where it was."""
    results = Results(out, recipe, overwrite)
    messages().print("Preparing the data")
    job = Job(recipe, folder)
    with cluster.connected():
        device = str(checked_device(device)) if device else None
        model = _model(job, results)
        uq = _calibrated(job, results, model, device)
        solved = cycled(job, results, uq) if recipe.forecast.cycle else _written(job, results, uq)
        results.note("store")
        if solved is not None:
            control = wrap(model, job.adapter, noise=[], device=device)
            _report(job, results, solved, control)
        results.note("report")
    print(f"Forecast: {results.store}")
    if solved is None:
        print("Report:   none, until a start has all its truth")
    else:
        print(f"Report:   {results.report}")


def _model(job: Job, results: Results) -> nn.Module:
    trained = results.weights if results.has("weights") else None
    training = job.recipe.model.train and not trained
    messages().print("Training the model" if training else "Loading the model")
    with dask.config.set(scheduler="threads"):
        model = job.model(trained)
    results.note()
    if training:
        save_weights(model, results.weights)
        results.note("weights")
    return model


def _calibrated(job: Job, results: Results, model: nn.Module, device: str | None) -> Forecaster:
    if results.has("calibration"):
        return load(results.calibration, model, adapter=job.adapter, device=device)
    uq = wrap(model, job.adapter, device=device)
    if job.recipe.distill:
        if not results.has("distilling"):  # One that is there is an earlier run's.
            results.checkpoint.unlink(missing_ok=True)
            results.note("distilling")
        with dask.config.set(scheduler="threads"):
            uq = job.distilled(uq, results.checkpoint)
    uq = uq.calibrate(
        job.parts["calibrate"],
        steps=job.calibrated_steps,
        times=None if job.needs.step is None else slice(None),
        members=job.recipe.calibrate.members,
    )
    uq.save(results.calibration)
    results.note("calibration")
    return uq


def _written(job: Job, results: Results, uq: Forecaster) -> xr.Dataset:
    asked = job.recipe.forecast
    ens = job.ensemble(uq, job.parts["forecast"], job.starts("forecast", asked.every))
    what = f"{asked.members} members" if asked.members else "with a single pass"
    messages().print(f"Forecasting {what} in {ens.novelty.size} cases")
    write(ens, results.store, overwrite=results.replacing)
    return open_forecast(results.store)


def _report(job: Job, results: Results, ens: xr.Dataset, control: Forecaster) -> None:
    messages().print("Scoring it, beside the baselines")
    asked = job.recipe.report
    scores = report(
        ens,
        job.parts["forecast"],
        results.report,
        title=job.recipe.title,
        baselines=baselines(job, control, ens),
        thresholds=asked.thresholds,
        point=asked.point,
    )
    scores.to_netcdf(results.scores)
    print(scores_as_text(ens, scores), end="\n\n")
