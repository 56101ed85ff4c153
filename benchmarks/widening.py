"""Fits the constants in ``sciuq/shift/widening.py`` on the suite: on all its equations, and without each.

    python benchmarks/widening.py

It is a quantile regression of the factor that would give each shifted case its 90% coverage. Its cases
are not those that ``shift.py`` scores.
"""

import argparse
import json
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from shift_suite import FITTED_CONSTANTS, SHIFTS, Problem, with_constants

from sciuq.postprocess import Pipeline
from sciuq.shift import Widening
from sciuq.shift.widening import CONSTANTS
from sciuq.stats import known_mean
from sciuq.workflows.solved import solved_dataset

LEVEL = 0.8
"""The share of cases that the widening is to be enough for. Too little costs more than too much."""
FITTED = ("power", "margin")
CASES, SEED = 60, 0


def shifts_of(problem):
    """For each: the excursions and the log factors needed, by call; and the error's share in area means."""
    own = with_constants(problem.calibrated(), power=0, margin=0)._wrapped
    pipeline = own.calibration.pipeline
    widening = pipeline.find(Widening)
    before = Pipeline(pipeline.steps[: pipeline.steps.index(widening)])
    for shift in SHIFTS[problem.name]:
        solved, _ = solved_dataset(own, own.calibration, problem.cases(shift, CASES, SEED))
        calls = [data.without_fixed_points() for data in solved.calls]
        inputs = [data.inputs for data in calls]
        by_call, shares = [], []
        for data, early, late in zip(
            calls, before.along(inputs), pipeline.along(inputs), strict=True
        ):
            excursion = widening.excursion(early, data.inputs)
            extremity = late.distribution.extremity(*late.distribution.scores(data.truth))
            needed = np.log(np.nanquantile(extremity, 0.9, axis=-1))
            by_call.append((excursion, needed + excursion.log_factor(widening.constants)))
            errors = data.truth - late.distribution.location
            shares.append(np.mean(known_mean(errors) ** 2 / known_mean(errors**2)))
        yield by_call, np.mean(shares)


def fit(shifts):
    def pinball(values):
        constants = replace(CONSTANTS, **dict(zip(FITTED, values, strict=True)))
        losses = []
        for by_call, _ in shifts:
            short = np.array([needed - x.log_factor(constants) for x, needed in by_call])
            losses.append(np.mean(np.maximum(LEVEL * short, (LEVEL - 1) * short)))
        return np.mean(losses)

    best = minimize(pinball, [0.5, 0.5], method="Nelder-Mead", bounds=[(0, 3)] * 2).x
    constants = dict(zip(FITTED, best, strict=True))
    constants["area_share"] = np.mean([share for _, share in shifts])
    return {name: round(float(value), 2) for name, value in constants.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("equations", nargs="*", default=list(SHIFTS), help="left out: all")
    names = parser.parse_args().equations
    shifts = {name: list(shifts_of(Problem(name))) for name in names}
    without = {
        left_out: fit([shift for name in names if name != left_out for shift in shifts[name]])
        for left_out in [*names, "none"]
    }
    FITTED_CONSTANTS.write_text(json.dumps(without))
    print(f"| Left out | {' | '.join(without['none'])} |\n{'|---' * 4}|")
    for name, constants in without.items():
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in constants.values())} |")


if __name__ == "__main__":
    main()
