"""Runs a recipe: open, load or train, calibrate, forecast, write, score and report."""

import glob
import itertools
import pickle
import pkgutil
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xarray as xr
from rich.console import Console
from torch import nn

from sciuq._recipe_schema import Factory, Period, Recipe
from sciuq.adapters._channels import Channels
from sciuq.calibration._conformal import check_coverage
from sciuq.calibration._trials import check_enough
from sciuq.data._cases import starts_in
from sciuq.data._catalog import read_catalog
from sciuq.data._conventions import standardize
from sciuq.data._layout import Layout
from sciuq.data._open import open_dataset
from sciuq.data._time import Timeline
from sciuq.examples._training import moments, train
from sciuq.forecaster import wrap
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
        self.recipe, self._folder = recipe, folder
        source = recipe.data.source
        if isinstance(source, Factory):
            self.data = standardize(_built(source)).rename(recipe.data.rename)
        else:
            self.data = open_dataset(located(source, folder), rename=recipe.data.rename)
        periods = {"calibrate": recipe.calibrate.period, "forecast": recipe.forecast.period}
        periods |= {"train": recipe.model.train.period} if recipe.model.train else {}
        self.parts = _separate_parts(self.data, periods)
        self.adapter = self._channels()
        needs = self.adapter.needs(None, self.data)
        layout = Layout.of(self.data, needs)
        self.cases = {
            part: starts_in(self.parts[part], layout, needs, recipe.forecast.steps)
            for part in ("calibrate", "forecast")
        }
        self.starts = self.cases["forecast"].index[:: recipe.forecast.every]
        calibrating = self.cases["calibrate"]
        check_enough(len(calibrating))
        if recipe.forecast.coverage:
            check_coverage(recipe.forecast.coverage, len(calibrating))

    def model(self) -> nn.Module:
        """The recipe's model, with its weights loaded or trained."""
        settings, training = self.recipe.model, self.recipe.model.train
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(training.seed if training else 0)
            model = _built(settings)
            if not isinstance(model, nn.Module):
                raise ValueError(
                    f"{settings.factory} made a {type(model).__name__}. "
                    "Name one that makes a torch.nn.Module."
                )
            if training:
                train(
                    model,
                    self.adapter,
                    self.parts["train"],
                    **training.model_dump(exclude={"period", "seed"}),
                )
            elif settings.weights:
                _load_weights(model, self._folder / Path(settings.weights).expanduser())
        return model.eval()

    def _channels(self) -> Channels:
        given = self.recipe.channels
        settings = given.model_dump()
        if "train" in self.parts and given.mean is None and given.std is None:
            names = [*given.inputs, *(given.outputs or ()), *given.static, *given.forcing]
            settings["mean"], settings["std"] = moments(
                self.parts["train"], names, given.units or {}
            )
        return Channels(**settings)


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
        safetensors.torch.save_model(model, str(out / "weights.safetensors"))

    uq = wrap(model, job.adapter).calibrate(
        job.parts["calibrate"], steps=asked.steps, members=recipe.calibrate.members
    )
    uq.save(out / "calibration")
    console.print(f"Forecasting {asked.members} members from {len(job.starts)} starts")
    options = asked.model_dump(exclude={"period", "every"})
    write(uq.forecast(job.data, times=job.starts, **options), store, overwrite=overwrite)

    ens = open_forecast(store)
    scores = verify(ens, job.data)
    scores.to_netcdf(out / "scores.nc")
    write_report(out / "report.html", recipe.title, ens, scores)
    console.print(scores_as_text(ens, scores), end="\n\n")
    console.print(f"Forecast: {store}\nReport:   {out / 'report.html'}")


def located(sources: list[str], folder: Path) -> list[str]:
    """Sources with relative paths started from ``folder``. URLs and catalog names stay."""
    names = read_catalog().datasets
    paths = {s: Path(glob.escape(str(folder))) / Path(s).expanduser() for s in sources}
    return [s if "://" in s or s in names else str(paths[s]) for s in sources]


def _separate_parts(data: xr.Dataset, periods: dict[str, Period]) -> dict[str, xr.Dataset]:
    timeline, parts = Timeline.of(data), {}
    for name, period in periods.items():
        try:
            parts[name] = data.sel(
                time=slice(*(map(float, period) if timeline.numeric else period))
            )
        except (TypeError, ValueError, KeyError):
            raise ValueError(
                f"The {name} period {list(period)} is not two times. Write them as in 2007-01-31."
            ) from None
        if not parts[name].sizes["time"]:
            raise ValueError(
                f"The {name} period {list(period)} holds no data, which runs from "
                f"{timeline.index[0]} to {timeline.index[-1]}. Correct the period."
            )
    for one, other in itertools.combinations(parts, 2):
        if len(parts[one].indexes["time"].intersection(parts[other].indexes["time"])):
            raise ValueError(
                f"The {one} and {other} periods overlap, so the scores would flatter the forecast. "
                "Give each its own times."
            )
    return parts


def _built(section: Factory) -> Any:
    try:
        factory = pkgutil.resolve_name(section.factory)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot import {section.factory!r}: {error}. Write it as package.module:name, and "
            "install its package or put its folder on PYTHONPATH."
        ) from error
    try:
        return factory(**section.arguments)
    except TypeError as error:
        raise ValueError(f"{section.factory} failed: {error}. Correct its arguments.") from error


def _load_weights(model: nn.Module, path: Path) -> None:
    if not path.is_file():
        raise FileNotFoundError(
            f"There are no weights at {path}. Paths start from the recipe's folder."
        )
    try:
        if path.suffix == ".safetensors":
            safetensors.torch.load_model(model, path)
        else:
            model.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except (
        RuntimeError,
        TypeError,
        EOFError,
        pickle.UnpicklingError,
        safetensors.SafetensorError,
    ) as error:
        raise ValueError(
            f"{path} does not load into the model. It must hold a plain state dict, for the same "
            f"factory and arguments.\n{error}"
        ) from error
