"""sciuq beside split conformal and UQNO, when a simulated PDE's geometry or parameters shift.

    python benchmarks/shift.py darcy
    python benchmarks/shift.py burgers
    python benchmarks/shift.py plates --cases 100 --alone --initial 0.3

Each uses its recipe's model and calibration cases. No method sees a shifted case's truth, except
sciuq in the column for ``update``.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import yardsticks
from darcy import conformal, uqno_width
from trained import trained

import sciuq
from sciuq import examples
from sciuq.adapters import Stepper, model_input
from sciuq.data import Layout, as_dataset, solved_cases

MEMBERS, SOLVED, DRAWS = 8, 20, 5
SHIFTS = {
    "darcy": {
        "No shift": {},
        # The method was developed on these thirteen.
        "Contrast × 1.7": {"contrast": 1.02},
        "Contrast × 2.4": {"contrast": 1.44},
        "Rougher: length ÷ 2": {"length": 0.1},
        "A larger hole": {"radius": (0.18, 0.25)},
        "Three holes": {"holes": 3},
        "Contrast × 0.2": {"contrast": 0.12},
        "Smoother: length × 3": {"length": 0.6},
        "Contrast × 4": {"contrast": 2.4},
        "Very rough: length ÷ 8": {"length": 0.025},
        "No hole": {"holes": 0},
        "Six small holes": {"holes": 6, "radius": (0.04, 0.07), "margin": 0.12},
        "A hole anywhere": {"margin": 0.05},
        "Contrast × 1.7, rougher, two holes": {"contrast": 1.02, "length": 0.1, "holes": 2},
        "Twice the resolution": {"size": 48},
        # These eight played no part in it.
        "Contrast × 0.5": {"contrast": 0.3},
        "Uniform rock": {"contrast": 0.0},
        "Nearly level: length × 8": {"length": 1.6},
        "Rougher: length ÷ 4": {"length": 0.05},
        "A tiny hole": {"radius": (0.03, 0.05)},
        "A huge hole": {"radius": (0.28, 0.35)},
        "Ten holes anywhere": {"holes": 10, "margin": 0.1},
        "Contrast × 3, three holes": {"contrast": 1.8, "holes": 3},
    },
    "burgers": {
        "No shift": {},
        # One constant was set with these six in view.
        "Viscosity ÷ 3": {"viscosity": (0.004, 0.008)},
        "Viscosity × 3": {"viscosity": (0.04, 0.08)},
        "Amplitude × 2": {"amplitude": 1.0},
        "Amplitude ÷ 3": {"amplitude": 0.17},
        "Rougher: spectrum k⁻¹": {"decay": 1.0},
        "A mean flow of 0.3": {"drift": 0.3},
        "Twice the resolution": {"size": 128},
        # These six played no part.
        "Viscosity ÷ 6": {"viscosity": (0.002, 0.004)},
        "Viscosity × 6": {"viscosity": (0.08, 0.16)},
        "Amplitude × 3": {"amplitude": 1.5},
        "Amplitude ÷ 5": {"amplitude": 0.1},
        "Very rough: spectrum k⁻⁰·⁵": {"decay": 0.5},
        "Smoother: spectrum k⁻⁴": {"decay": 4.0},
    },
    "plates": {
        "No shift": {},
        # The features of a mesh, and one constant, were set with these three in view.
        "Five to seven lobes": {"lobes": (5, 7)},
        "Lobes twice as deep": {"depth": 0.3},
        "Squeezed to half": {"aspect": 2.0},
        "Twice the resolution": {"spacing": 0.0275},
        # These three played no part.
        "Eight to ten lobes": {"lobes": (8, 10)},
        "Round": {"depth": 0.0},
        "Four to six deeper lobes, squeezed": {"lobes": (4, 6), "depth": 0.2, "aspect": 1.3},
    },
}


class Problem:
    def __init__(self, name, out):
        self.job, self.model = trained(Path("recipes", f"{name}.yaml"), out)
        self.simulate, self.steps = (
            getattr(examples, f"simulate_{name}"),
            self.job.recipe.forecast.steps,
        )

    def forecast(self, uq, data, **options):
        """As one Dataset in memory."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "These members are raw|The grid")
            if self.steps is None:
                return uq.predict(data, **options).compute()
            return uq.forecast(data, times=[0.0], steps=self.steps, **options).compute()

    def truth(self, data):
        """``(case, lead, *space)``. It is NaN where the problem fixes it, which is always at 0."""
        u = as_dataset(data).u.where(lambda u: u != 0).values
        return u[:, None] if self.steps is None else u[:, 1:]

    def errors(self, data):
        bare = self.forecast(sciuq.wrap(self.model, self.job.adapter, noise=[]), data, members=1)
        truth = self.truth(data)
        return truth - bare.u.values.reshape(truth.shape)

    def inputs(self, data):
        """The tensor that the model reads at the start."""
        needs = self.job.adapter.needs(self.model, data)
        cases = solved_cases(data, Layout.of(data, needs), needs, self.steps or 1)
        given = cases.initial(1024), cases.static(1024), cases.forcing(1, 1024)
        tensors = (torch.tensor(array.compute()) for array in given)
        inputs = Stepper(self.job.adapter, needs, cases.layout, 1).inputs(*tensors, None, 0, {})
        return model_input(self.job.adapter, inputs)


class Peers:
    """Half-widths about the bare forecast, fitted for each lead to the calibration cases."""

    def __init__(self, problem, with_uqno):
        self.problem, data = problem, problem.job.parts["calibrate"]
        errors = problem.errors(data)
        self.constant = [
            conformal(abs(lead[np.isfinite(lead)]), len(lead)) for lead in errors.swapaxes(0, 1)
        ]
        x = problem.inputs(data) if with_uqno else None
        self.uqno = with_uqno and [
            uqno_width(problem.model, x, lead) for lead in torch.tensor(errors).split(1, dim=1)
        ]

    def __call__(self, data, errors):
        widths = [np.reshape(self.constant, (-1, *(1,) * (errors.ndim - 2)))]
        if self.uqno:
            x = self.problem.inputs(data)
            widths.append(np.concatenate([width(x) for width in self.uqno], axis=1))
        return [judged(-width, width, errors, errors) for width in widths]


def judged(lower, upper, truth, errors):
    """The coverage, and the interval score over that of the best constant width, lead by lead."""
    known, scores = np.isfinite(truth), yardsticks.interval_score(lower, upper, truth)
    ratios = []
    for lead in range(truth.shape[1]):
        of_lead = errors[:, lead][known[:, lead]]
        width = np.quantile(abs(of_lead), 0.9)
        best = yardsticks.interval_score(-width, width, of_lead).mean()
        ratios.append(scores[:, lead][known[:, lead]].mean() / best)
    return ((lower <= truth) & (truth <= upper))[known].mean(), np.mean(ratios)


def bounds(problem, ens, data, errors):
    truth = problem.truth(data)
    lower, upper = (ens[f"u_{side}"].values.reshape(truth.shape) for side in ("lower", "upper"))
    return judged(lower, upper, truth, errors)


def updated(problem, uq, settings, data, errors, seed):
    """The mean result over draws of solved cases, none of which is scored."""
    results = []
    for draw in range(DRAWS):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The grid")
            again = uq.update(problem.simulate(SOLVED, seed=seed + 100 * (1 + draw), **settings))
        ens = problem.forecast(again, data, members=1, coverage=0.9)
        results.append(bounds(problem, ens, data, errors))
    return np.mean(results, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=SHIFTS)
    parser.add_argument("--cases", type=int, default=200, help="for each shift")
    parser.add_argument("--out", type=Path, help="the weights' folder; left out: out/NAME")
    parser.add_argument("--alone", action="store_true", help="skip UQNO and update")
    parser.add_argument("--initial", type=float, help="white initial noise, in place of tuning")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    problem, began = Problem(arguments.problem, arguments.out), time.perf_counter()
    noise = arguments.initial and sciuq.noise.Initial(arguments.initial, "white")
    uq = sciuq.wrap(problem.model, problem.job.adapter, noise=noise).calibrate(
        problem.job.parts["calibrate"],
        steps=problem.steps,
        members=problem.job.recipe.calibrate.members,
    )
    print(f"{uq}\ncalibrate took {time.perf_counter() - began:.0f} s\n")
    peers = Peers(problem, with_uqno=arguments.problem != "plates" and not arguments.alone)

    methods = ["Split conformal", *["UQNO"] * bool(peers.uqno), "sciuq"]
    methods += [] if arguments.alone else ["After `update`"]
    header = ["Shift", "Error ×", *methods, "Spread/skill", "Flagged", "AUROC"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for seed, (label, settings) in enumerate(SHIFTS[arguments.problem].items(), 1000):
        data = problem.simulate(arguments.cases, seed=seed, **settings)
        ens, errors = (
            problem.forecast(uq, data, members=MEMBERS, coverage=0.9),
            problem.errors(data),
        )
        novelty, size = ens.novelty.values.ravel(), np.sqrt(np.nanmean(errors**2))
        if not settings:
            usual, usual_size = novelty, size
        results = [*peers(data, errors), bounds(problem, ens, data, errors)]
        results += [] if arguments.alone else [updated(problem, uq, settings, data, errors, seed)]
        cells = [
            label,
            f"{size / usual_size:.1f}",
            *(f"{100 * coverage:.0f}, {ratio:.2f}" for coverage, ratio in results),
            f"{sciuq.verify(ens, data).u_spread_skill.mean():.2f}",
            f"{ens.out_of_distribution.mean():.1%}",
            f"{np.mean(novelty[:, None] > usual):.3f}" if settings else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
