"""Eight simulated equations under five shifts each: with no truth, and after five solved cases.

    python benchmarks/widening.py
    python benchmarks/shift.py

Each equation is widened with the constants that the first command fitted on the others.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yardsticks
from darcy import uqno_width
from shift_suite import FITTED_CONSTANTS, NO_SHIFT, SHIFTS, Problem, with_constants

MEMBERS, SOLVED, POOL = 8, 5, 50


def interval_ratio(lower, upper, truth, errors):
    """Over the interval score of the best constant width for these errors, by lead and channel."""
    scores = np.nanmean(yardsticks.interval_score(lower, upper, truth), axis=(0, 3))
    widths = np.nanquantile(abs(errors), 0.9, axis=(0, 3), keepdims=True)
    return np.mean(scores / np.nanmean(yardsticks.interval_score(-widths, widths, errors), (0, 3)))


def spread_skill(members, truth):
    """Of ``(case, member, lead, channel, point)``, as a mean over leads and channels."""
    variance = (1 + 1 / members.shape[1]) * members.var(1, ddof=1) + 0 * truth
    squares = (members.mean(1) - truth) ** 2
    return np.mean(np.sqrt(np.nanmean(variance, (0, 3)) / np.nanmean(squares, (0, 3))))


class Scored:
    """One shift's test cases."""

    def __init__(self, problem, shift, cases, seed):
        self.problem, self.data = problem, problem.cases(shift, cases, seed)
        self.truth, self.errors = problem.truth(self.data), problem.errors(self.data)

    def __call__(self, uq, members=MEMBERS):
        problem, truth, known = self.problem, self.truth, np.isfinite(self.truth)
        ens = problem.forecast(uq, self.data, members=members, coverage=0.9)
        lower, upper = problem.fields(ens, "_lower"), problem.fields(ens, "_upper")
        missed, flagged = (truth < lower) | (truth > upper), ens.out_of_distribution.values.ravel()
        scores = {
            "coverage": 1 - missed.sum() / known.sum(),
            "ratio": interval_ratio(lower, upper, truth, self.errors),
            "flagged": flagged.mean(),
            "unflagged misses": missed[~flagged].sum() / known.sum(),
        }
        if members:
            drawn = problem.fields(ens) + 0 * truth[:, None]
            scores["points"] = spread_skill(drawn, truth)
            for label, summary in (("area means", np.nanmean), ("maxima", np.nanmax)):
                scores[label] = spread_skill(
                    *(summary(x, -1, keepdims=True) for x in (drawn, truth))
                )
        return scores


def seconds(job):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return np.median(times)


def uqno_of(problem):
    """The peer of ``darcy.py``, fitted on the same calibration cases."""
    torch.manual_seed(0)
    data = problem.job.parts["calibrate"]
    x = problem.inputs(data)
    return uqno_width(problem.model, x, torch.tensor(problem.errors(data)).reshape_as(x[:, :1]))


def measured(name, cases, seed):
    problem = Problem(name)
    constants = json.loads(FITTED_CONSTANTS.read_text())[name]
    uq = in_turn = with_constants(problem.calibrated(), **constants)
    calibration_errors = abs(problem.errors(problem.job.parts["calibrate"]))
    conformal = np.nanquantile(calibration_errors, 0.9, axis=(0, 3), keepdims=True)
    uqno = uqno_of(problem) if name == "darcy" else None
    rows, tests = {}, {shift: Scored(problem, shift, cases, seed) for shift in problem.shifts}
    for shift, test in tests.items():
        row = rows[shift] = {
            ("bare", "error"): np.sqrt(
                np.nanmean(test.errors**2) / np.nanmean(calibration_errors**2)
            ),
            ("conformal", "coverage"): 1
            - (abs(test.errors) > conformal).sum() / np.isfinite(test.errors).sum(),
        }
        row |= {("no truth", key): value for key, value in test(uq).items()}
        if uqno:
            width = uqno(problem.inputs(test.data)).reshape(test.errors.shape)
            row["UQNO", "coverage"] = np.mean((abs(test.errors) <= width)[np.isfinite(test.errors)])
            row["UQNO", "ratio"] = interval_ratio(-width, width, test.errors, test.errors)
        if shift == NO_SHIFT:
            continue
        pool = problem.cases(shift, POOL, seed + 1)
        solved = pool.sel(sample=uq.suggest(problem.unsolved(pool), SOLVED))
        row |= {("adapted", key): value for key, value in test(uq.adapt(solved)).items()}
        alone = uq.adapt(solved.isel(sample=[SOLVED // 2]))
        row |= {("one case", key): value for key, value in test(alone, members=0).items()}
        in_turn = in_turn.adapt(solved)
    for shift, test in tests.items():
        rows[shift] |= {("in turn", key): value for key, value in test(in_turn, members=0).items()}
    rows[NO_SHIFT]["adapted", "passes"] = passes(problem, uq, solved)
    return pd.concat({name: pd.DataFrame.from_dict(rows, "index")})


def passes(problem, uq, solved):
    """The time of ``adapt``, in the bare model's runs of each case to the last lead, one case a call."""
    return seconds(lambda: uq.adapt(solved)) / problem.bare_seconds(solved)


def print_tables(table):
    shifted, usual = table.drop(NO_SHIFT, level=1), table.xs(NO_SHIFT, level=1)

    def cell(row, stage):
        scores = row[stage]
        return (
            "" if np.isnan(scores.coverage) else f"{100 * scores.coverage:.0f}, {scores.ratio:.2f}"
        )

    header = ["Equation", "Shift", "Error ×", "Split conformal", "No truth", "Flagged"]
    header += ["Five cases", "Spread/skill", "In turn"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for (name, shift), row in table.iterrows():
        spread = row["no truth" if shift == NO_SHIFT else "adapted", "points"]
        print(
            f"| {name if shift == NO_SHIFT else ''} | {shift} | {row['bare', 'error']:.1f} | "
            f"{100 * row['conformal', 'coverage']:.0f} | {cell(row, 'no truth')} | "
            f"{row['no truth', 'flagged']:.0%} | {cell(row, 'adapted')} | {spread:.2f} | "
            f"{cell(row, 'in turn')} |"
        )

    def summed_up(values, form=".2f"):
        return f"{values.median():{form}} ({values.min():{form}} to {values.max():{form}})"

    stages = {
        "No truth": "no truth",
        "One case": "one case",
        "Five cases": "adapted",
        "In turn": "in turn",
    }
    measures = {
        "Shifts covered at 80% or more": lambda x: f"{(x.coverage >= 0.8).sum()} of {len(x)}",
        "At 85% or more": lambda x: f"{(x.coverage >= 0.85).sum()} of {len(x)}",
        "Coverage": lambda x: summed_up(x.coverage, ".0%"),
        "Interval ratio": lambda x: summed_up(x.ratio),
        "Cases flagged": lambda x: summed_up(x.flagged, ".0%"),
        "Points missed in unflagged cases": lambda x: summed_up(x["unflagged misses"], ".0%"),
    } | {
        f"Spread/skill: {key}": lambda x, key=key: summed_up(x[key]) if key in x else ""
        for key in ("points", "area means", "maxima")
    }
    print(f"\n| | No shift | {' | '.join(stages)} |\n{'|---' * 6}|")
    for label, measure in measures.items():
        cells = [
            measure(usual["no truth"]),
            *(measure(shifted[stage]) for stage in stages.values()),
        ]
        print(f"| {label} | {' | '.join(cells)} |")
    if "UQNO" in table:
        print(
            "\nUQNO on Darcy flow:",
            "; ".join(cell(x, "UQNO") for _, x in table.loc["darcy"].iterrows()),
        )
    within = shifted["adapted", "points"].between(0.85, 1.2)
    print(f"\nSpread/skill from 0.85 to 1.2 after five cases: {within.sum()} of {len(within)}")
    print(f"Unshifted cases flagged: {usual['no truth', 'flagged'].mean():.1%}")
    change = usual["in turn", "ratio"] / usual["no truth", "ratio"]
    print(
        f"Their interval score after all five regimes, over that before: {summed_up(change, '.3f')}"
    )
    print(f"Time of adapt, in runs of each case: {usual['adapted', 'passes'].round().to_dict()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("equations", nargs="*", default=list(SHIFTS), help="left out: all")
    parser.add_argument("--cases", type=int, default=100, help="for each shift")
    parser.add_argument("--seed", type=int, default=10, help="the method was developed at 0 to 2")
    parser.add_argument("--resume", action="store_true", help="keep the equations that are done")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Mean of empty slice")
    tables = []
    for name in arguments.equations:
        saved = Path("out", name, f"shift-{arguments.seed}-{arguments.cases}.csv")
        if not (arguments.resume and saved.exists()):
            measured(name, arguments.cases, arguments.seed).to_csv(saved)
        tables.append(pd.read_csv(saved, header=[0, 1], index_col=[0, 1]))
    print_tables(pd.concat(tables))


if __name__ == "__main__":
    main()
