"""DIRECTOR on the ERA-Interim model: its student beside its teacher, and with parts left out.

    python benchmarks/distill.py student
    python benchmarks/distill.py teacher no-task loose no-kl separate

Students learn on the teacher's training years, and are kept in out/distill. All are calibrated on 2007
and 2008, and scored on 2009 and 2010.
"""

import argparse
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from reanalysis import SEEDS, Period, Table
from trained import trained

import sciuq
from sciuq.distillation import Settings
from sciuq.workflows import distilled

LOOSE = {"noiseless_weight": 0}
NO_KL = {"matching": 0, "noiseless": Settings.matching + Settings.noiseless, "kl_weight": 0}
VARIANTS = {
    "student": {},
    "loose": LOOSE,
    "no-kl": LOOSE | NO_KL,
    "no-task": {"matching": 1},
    "separate": LOOSE | {"shared": False},
}


def student(job, model, variant):
    if not (saved := Path("out/distill", variant)).exists():
        began, settings = time.perf_counter(), replace(Settings(), **VARIANTS[variant])
        own = distilled(sciuq.wrap(model, job.adapter)._wrapped, job.parts["train"], settings)
        print(f"{variant}: {own.student}; {time.perf_counter() - began:.0f} s", flush=True)
        sciuq.Forecaster(own).save(saved)
    return sciuq.load(saved, model)


def row(table, label, uq, members):
    test = table.test
    by_seed = [test.values(test.forecast(uq, members, seed=seed)) for seed in SEEDS]
    table.ensemble(label, by_seed)
    ours, teachers = (
        np.sqrt(test.mean((x - test.truth).astype(float) ** 2))
        for x in (np.mean(by_seed, (0, 1)), test.control)
    )
    print(
        f"RMSE of the mean over the teacher's, by lead, for {test.names}:",
        (ours / teachers).round(3).tolist(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=["teacher", *VARIANTS])
    parser.add_argument("--members", type=int, default=20, help="for each of two seeds")
    parser.add_argument("--train-only", action="store_true")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "These members are raw")
    job, model = trained("recipes/era_interim.yaml")
    teacher = sciuq.wrap(model, job.adapter, noise=sciuq.noise.Attention())
    models = {x: teacher if x == "teacher" else student(job, model, x) for x in arguments.rows}
    if arguments.train_only:
        return
    table = Table(Period(job, model, "calibrate"), test := Period(job, model, "forecast"))
    for label, uq in models.items():
        if label == "student":
            row(table, "student, before calibration", uq, arguments.members)
        uq = uq.calibrate(job.parts["calibrate"], steps=test.steps)
        row(table, f"{label}: {uq._wrapped.calibration.noise}", uq, arguments.members)


if __name__ == "__main__":
    main()
