"""Runs a recipe: open, load or train, calibrate, forecast, write, score and report."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from rich.console import Console
from torch import nn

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
from sciuq.forecaster import Forecaster, wrap
from sciuq.store._zarr import check_writable, open_forecast, write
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
            if name != "train"
        }
        calibrating = len(np.unique(self.cases["calibrate"].runs))
        check_enough(calibrating)
        if recipe.forecast.coverage:
            check_coverage(recipe.forecast.coverage, calibrating)

    def model(self) -> nn.Module:
        """The recipe's model, with its weights loaded or trained."""
        settings, training = self.recipe.model, self.recipe.model.train
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(training.seed if training else 0)
            model = built(settings)
            if not isinstance(model, nn.Module):
                raise ValueError(
                    f"{settings.factory} made a {type(model).__name__}. "
                    "Name one that makes a torch.nn.Module."
                )
            if training:
                options = training.model_dump(exclude={*Part.model_fields, "seed"})
                train(model, self.adapter, self.parts["train"], **options)
            elif settings.weights:
                load_weights(model, self._folder / Path(settings.weights).expanduser())
        return model.eval()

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


def run(recipe: Recipe, folder: Path, out: Path, overwrite: bool) -> None:
    """Leaves ``forecast.zarr``, ``report.html``, ``scores.nc`` and ``calibration`` in ``out``."""
    console, asked = Console(markup=False, highlight=False, soft_wrap=True), recipe.forecast
    store = out / "forecast.zarr"
    results = [store, out / "report.html", out / "scores.nc"]
    results += [out / "weights.safetensors"] if recipe.model.train else []
    if not overwrite and (taken := next(filter(Path.exists, results), None)):
        raise FileExistsError(f"{taken} exists. Choose another --out, or pass --overwrite.")
    check_writable(store, overwrite)
    console.print("Preparing the data")
    job = Job(recipe, folder)
    out.mkdir(parents=True, exist_ok=True)
    console.print("Training the model" if recipe.model.train else "Loading the model")
    model = job.model()
    if recipe.model.train:
        save_weights(model, out / "weights.safetensors")

    uq = wrap(model, job.adapter).calibrate(
        job.parts["calibrate"], steps=asked.steps, members=recipe.calibrate.members
    )
    uq.save(out / "calibration")
    ens = job.ensemble(uq)
    console.print(f"Forecasting {asked.members} members in {ens.novelty.size} cases")
    write(ens, store, overwrite=overwrite)

    ens = open_forecast(store)
    scores = verify(ens, job.parts["forecast"])
    scores.to_netcdf(out / "scores.nc")
    write_report(out / "report.html", recipe.title, ens, scores)
    console.print(scores_as_text(ens, scores), end="\n\n")
    console.print(f"Forecast: {store}\nReport:   {out / 'report.html'}")
