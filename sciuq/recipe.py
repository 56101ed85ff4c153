"""Runs a recipe: open, load or train, calibrate, forecast, write, score and report."""

from pathlib import Path
from typing import Any

import dask
import numpy as np
import torch
import xarray as xr
from rich.console import Console
from torch import nn

from sciuq._arguments import checked_device
from sciuq._recipe_folder import Results
from sciuq._recipe_parts import built, check_separate, cut, opened
from sciuq._recipe_schema import Part, Recipe
from sciuq._weights_file import load_weights, save_weights
from sciuq.adapters._channels import Channels
from sciuq.adapters._neuralop import NeuralOperator
from sciuq.calibration._conformal import check_coverage
from sciuq.calibration._trials import check_enough
from sciuq.data._cases import solved_cases
from sciuq.data._layout import Layout
from sciuq.examples._training import moments, train
from sciuq.forecaster import Forecaster, distill, load, wrap
from sciuq.store._read import open_forecast
from sciuq.store._write import write
from sciuq.streaming._connect import Cluster
from sciuq.verification._report import scores_as_text, write_report
from sciuq.verification._scores import verify

__all__: list[str] = []


class Job:
    """A recipe with its data open and checked, so that a mistake shows before any long work.

    Args:
        folder: Where the recipe's relative paths start.
    """

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.recipe, self._folder, rename = recipe, folder, recipe.data.rename
        self.data = opened(recipe.data.source, folder, rename)
        wanted: dict[str, Part] = {"calibrate": recipe.calibrate, "forecast": recipe.forecast}
        wanted |= {"train": recipe.model.train} if recipe.model.train else {}
        wanted |= {"distill": recipe.distill} if recipe.distill else {}
        self.parts = {
            name: cut(name, part, opened(part.source, folder, rename) if part.source else self.data)
            for name, part in wanted.items()
        }
        check_separate(wanted, self.parts, recipe.data.source)
        self.adapter = self._channels()
        needs = self.adapter._needs
        layout = Layout.of(self.parts["calibrate"], needs)
        self.cases = {
            name: solved_cases(data, layout.on(data, needs), needs, recipe.forecast.steps or 1)
            for name, data in self.parts.items()
            if name in ("calibrate", "forecast")
        }
        calibrating = len(np.unique(self.cases["calibrate"].runs))
        check_enough(calibrating)
        if recipe.forecast.coverage:
            check_coverage(recipe.forecast.coverage, calibrating)

    def model(self, trained: Path | None = None) -> nn.Module:
        """The recipe's model, with its weights loaded or trained, unless it has been already."""
        settings, training = self.recipe.model, self.recipe.model.train
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(training.seed if training else 0)
            model = built(settings)
            if not isinstance(model, nn.Module):
                raise ValueError(
                    f"{settings.factory} made a {type(model).__name__}. "
                    "Name one that makes a torch.nn.Module."
                )
            if trained:
                load_weights(model, trained)
            elif training:
                options = training.model_dump(exclude={*Part.model_fields, "seed"})
                train(model, self.adapter, self.parts["train"], **options)
            elif settings.weights:
                load_weights(model, self._folder / Path(settings.weights).expanduser())
        return model.eval()

    def distilled(self, uq: Forecaster, checkpoint: Path | None = None) -> Forecaster:
        assert self.recipe.distill is not None
        options = self.recipe.distill.model_dump(exclude={*Part.model_fields}, exclude_none=True)
        return distill(uq, self.parts["distill"], checkpoint=checkpoint, **options)

    def ensemble(self, uq: Forecaster) -> xr.Dataset:
        asked, data = self.recipe.forecast, self.parts["forecast"]
        options = asked.model_dump(include={"members", "seed", "coverage"})
        every = slice(None, None, asked.every)
        if asked.steps is None:
            samples = self.cases["forecast"].index
            return uq.predict(data.assign_coords(sample=samples).isel(sample=every), **options)
        starts = self.cases["forecast"].index.get_level_values(-1).unique()
        return uq.forecast(data, steps=asked.steps, times=starts[every], **options)

    def _channels(self) -> Channels:
        given = self.recipe.channels
        settings: dict[str, Any] = given.model_dump(exclude={"coords", "latent"})
        if "train" in self.parts and given.mean is None and given.std is None:
            names = [*given.inputs, *(given.outputs or ()), *given.static, *given.forcing]
            settings["mean"], settings["std"] = moments(
                self.parts["train"], names, given.units or {}
            )
        if given.latent is None:
            return Channels(**settings)
        axes = np.meshgrid(*(np.linspace(*axis) for axis in given.latent), indexing="ij")
        return NeuralOperator(**settings, coords=given.coords, latent=np.stack(axes, -1))


def run(
    recipe: Recipe, folder: Path, out: Path, overwrite: bool, cluster: Cluster, device: str | None
) -> None:
    """Leaves its results in ``out``. If it was interrupted there, it goes on from where it was."""
    console, asked = Console(markup=False, highlight=False, soft_wrap=True), recipe.forecast
    results = Results(out, recipe, overwrite)
    console.print("Preparing the data")
    job = Job(recipe, folder)
    with cluster.connected():
        device = str(checked_device(device)) if device else None
        trained = results.weights if results.has("weights") else None
        training = recipe.model.train and not trained
        console.print("Training the model" if training else "Loading the model")
        with dask.config.set(scheduler="threads"):
            model = job.model(trained)
        results.note()
        if training:
            save_weights(model, results.weights)
            results.note("weights")
        if results.has("calibration"):
            uq = load(results.calibration, model, adapter=job.adapter, device=device)
        else:
            uq = wrap(model, job.adapter, device=device)
            if recipe.distill:
                if not results.has("distilling"):  # One that is there is an earlier run's.
                    results.checkpoint.unlink(missing_ok=True)
                    results.note("distilling")
                with dask.config.set(scheduler="threads"):
                    uq = job.distilled(uq, results.checkpoint)
            uq = uq.calibrate(
                job.parts["calibrate"], steps=asked.steps, members=recipe.calibrate.members
            )
            uq.save(results.calibration)
            results.note("calibration")
        ens = job.ensemble(uq)
        what = f"{asked.members} members" if asked.members else "with a single pass"
        console.print(f"Forecasting {what} in {ens.novelty.size} cases")
        write(ens, results.store, overwrite=results.replacing)
        results.note("store")

        ens = open_forecast(results.store)
        scores = verify(ens, job.parts["forecast"])
        scores.to_netcdf(results.scores)
        write_report(results.report, recipe.title, ens, job.parts["forecast"], scores)
        results.note("report")
        console.print(scores_as_text(ens, scores), end="\n\n")
    console.print(f"Forecast: {results.store}\nReport:   {results.report}")
