"""The problems of the shift benchmarks: eight simulated equations, each with a model and five shifts."""

import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import dask
import numpy as np
import torch
from trained import trained

import sciuq
from sciuq import examples
from sciuq.adapters import Stepper, model_input
from sciuq.data import Layout, as_dataset, solved_cases
from sciuq.shift import Widening

HERE = Path(__file__).parent
sys.path.append(str(HERE / "suite"))

import equations  # noqa: E402

SHIFTS = {
    "darcy": {
        "Contrast × 1.7": {"contrast": 1.02},
        "Rougher rock": {"length": 0.1},
        "Three holes": {"holes": 3},
        "No hole": {"holes": 0},
        "A hole anywhere": {"margin": 0.05},
    },
    "burgers": {
        "Viscosity ÷ 3": {"viscosity": (0.004, 0.008)},
        "Viscosity × 3": {"viscosity": (0.04, 0.08)},
        "Amplitude × 2": {"amplitude": 1.0},
        "Rougher start": {"decay": 1.0},
        "A mean flow": {"drift": 0.3},
    },
    "plates": {
        "Five to seven lobes": {"lobes": (5, 7)},
        "Lobes twice as deep": {"depth": 0.3},
        "Squeezed to half": {"aspect": 2.0},
        "Round": {"depth": 0.0},
        "A finer mesh": {"spacing": 0.035},
    },
    "reaction": {
        "Diffusivity ÷ 3": {"diffusivity": (3.3e-4, 6.7e-4)},
        "Diffusivity × 3": {"diffusivity": (3e-3, 6e-3)},
        "Rougher start": {"length": 0.06},
        "Amplitude × 2.5": {"amplitude": 1.0},
        "One phase favoured": {"offset": 0.4},
    },
    "waves": {
        "Contrast × 2": {"contrast": 0.4},
        "Rougher medium": {"medium": 0.04},
        "Speed × 1.5": {"speed": 1.5},
        "Shorter waves": {"length": 0.03},
        "Amplitude ÷ 4": {"amplitude": 0.25},
    },
    "chaos": {
        "A longer domain": {"domain": (42, 48)},
        "A shorter domain": {"domain": (22, 26)},
        "A mean flow": {"drift": 0.5},
        "Amplitude × 1.7": {"amplitude": 1.7},
        "A noisy start": {"noise": 0.5},
    },
    "transport": {
        "A mean flow": {"drift": 1.5},
        "Speed × 2": {"speed": 2.0},
        "Smaller eddies": {"eddies": 0.1},
        "A finer tracer": {"length": 0.06},
        "A background level": {"offset": 2.0},
    },
    "helmholtz": {
        "Wavenumber × 1.3": {"wavenumber": 9.1},
        "Contrast × 2.5": {"contrast": 0.25},
        "Three sources": {"sources": 3},
        "A narrower source": {"width": 0.04},
        "A source anywhere": {"margin": 0.05},
    },
}
NO_SHIFT = "No shift"
FITTED_CONSTANTS = Path("out", "widening.json")
"""By equation, the constants that were fitted on all the others."""


def with_constants(uq, **constants):
    """Those of the widening. Nothing else in a calibration depends on them."""
    fitted = uq._wrapped.calibration
    steps = [
        replace(step, constants=replace(step.constants, **constants))
        if isinstance(step, Widening)
        else step
        for step in fitted.pipeline.steps
    ]
    fitted = fitted.with_pipeline(replace(fitted.pipeline, steps=tuple(steps)))
    return sciuq.Forecaster(replace(uq._wrapped, calibration=fitted))


class Problem:
    """Fields are ``(case, lead, channel, point)``, and NaN where the problem fixes the truth."""

    def __init__(self, name, out=Path("out")):
        is_own = hasattr(equations, name)
        recipe = (HERE / "suite" if is_own else HERE.parent / "recipes") / f"{name}.yaml"
        self.name, self.folder = name, out / name
        self.job, self.model = trained(recipe, self.folder)
        self.steps = self.job.recipe.forecast.steps
        self.shifts = {NO_SHIFT: {}} | SHIFTS[name]
        self._simulate = getattr(*((equations, name) if is_own else (examples, f"simulate_{name}")))

    def cases(self, shift, count, seed):
        """Each shift and seed has cases of its own, and none is the recipe's."""
        seed = 1000 * (1 + seed) + list(self.shifts).index(shift)
        return as_dataset(self._simulate(count, seed=seed, **self.shifts[shift]))

    def calibrated(self):
        """At sciuq's defaults, but that the GINO's noise is given, to save time. It is kept on disk."""
        saved = self.folder / "suite_calibration"
        if not saved.exists():
            noise = sciuq.noise.Initial(0.3, "white") if self.name == "plates" else None
            uq = sciuq.wrap(self.model, self.job.adapter, noise=noise)
            members = self.job.recipe.calibrate.members
            uq.calibrate(self.job.parts["calibrate"], steps=self.steps, members=members).save(saved)
        return sciuq.load(saved, self.model, adapter=self.job.adapter)

    def forecast(self, uq, data, **options):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "These members are raw|.*out of distribution")
            if self.steps is None:
                return uq.predict(data, **options).compute()
            return uq.forecast(data, times=[0.0], steps=self.steps, **options).compute()

    def fields(self, ens, suffix=""):
        """Members have their axis after the cases'."""
        parts = []
        for name in self.job.needs.outputs:
            values = ens[name + suffix]
            members = (values.sizes["number"],) if "number" in values.dims else ()
            parts.append(values.values.reshape(len(values), *members, self.steps or 1, -1))
        return np.stack(parts, -2)

    def truth(self, data):
        if self.steps:
            return self.fields(data.isel(time=slice(1, None)))
        return self.fields(data.where(data.u != 0))

    def errors(self, data):
        """The bare model's."""
        bare = self.forecast(sciuq.wrap(self.model, self.job.adapter, noise=[]), data, members=1)
        return self.truth(data) - self.fields(bare)[:, 0]

    def inputs(self, data):
        """The tensor that a steady model on a grid reads."""
        adapter, needs = self.job.adapter, self.job.needs
        cases = solved_cases(data, Layout.of(data, needs), needs, 1)
        given = cases.initial(1024), cases.static(1024), cases.forcing(1, 1024)
        tensors = (torch.tensor(array.compute()) for array in given)
        return model_input(
            adapter, Stepper(adapter, needs, cases.layout, 1).inputs(*tensors, None, 0, {})
        )

    def unsolved(self, data):
        return data.isel(time=[0]) if self.steps else data.drop_vars("u")

    def bare_seconds(self, data):
        """That the model itself takes to run these cases to the last lead, one at a time."""
        stamps = []
        hooks = (
            self.model.register_forward_pre_hook(lambda *_: stamps.append(-time.perf_counter())),
            self.model.register_forward_hook(lambda *_: stamps.append(time.perf_counter())),
        )
        bare = sciuq.wrap(self.model, self.job.adapter, noise=[], batch_size=1)
        with dask.config.set(scheduler="synchronous"):
            self.forecast(bare, data, members=1)
        for hook in hooks:
            hook.remove()
        calls = data.sizes["sample"] * (self.steps or 1)
        return calls * np.median(np.reshape(stamps, (-1, 2)).sum(1)[-calls:])
