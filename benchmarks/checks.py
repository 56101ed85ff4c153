"""The share of a member-step that goes to the checks against silent wrong results.

    python benchmarks/checks.py

It times the checks within the run of `member_step.py`, from a Zarr input, on one of Dask's threads.
"""

import argparse
import pkgutil
import tempfile
import time
import warnings
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import dask
from member_step import MEMBERS, MODELS, STEPS, prepared, screened, to_store

import sciuq

CHECKS = {
    "Probe": ["sciuq.workflows.wrapped._examined"],
    "Guard": [
        "sciuq.inference.guard.ModelGuard.__init__",
        "sciuq.inference.guard.ModelGuard.check",
    ],
    "Inputs": [
        "sciuq.data.lazy._source",
        "sciuq.data.lazy._as_floats",
        "sciuq.data.reads._read",  # with the reading itself
        "sciuq.adapters.stepper.Stepper.misscaled",
        "sciuq.workflows.postprocessing.warn_of_far_inputs",
    ],
    "Summaries": ["sciuq.store.writing.with_true_summaries"],
}


def timed(function, spent, kind):
    def call(*args, **kwargs):
        began = time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            spent[kind] += time.perf_counter() - began

    return call


def shares(job):
    """Each kind of check's time over that of the rest of the job."""
    spent = Counter()
    with ExitStack() as stack:
        for kind, names in CHECKS.items():
            for name in names:
                stack.enter_context(
                    mock.patch(name, timed(pkgutil.resolve_name(name), spent, kind))
                )
        began = time.perf_counter()
        job()
        rest = time.perf_counter() - began - spent.total()
    assert spent.keys() == CHECKS.keys(), "each kind of check must have run"
    return [spent[kind] / rest for kind in CHECKS]


def main(members):
    print(f"{members * STEPS} member-steps")
    print(f"| Model | Forecast | {' | '.join(CHECKS)} | All |\n{'|---' * (3 + len(CHECKS))}|")
    for label, sizes in MODELS.items():
        data, _, uq = prepared(sizes)
        with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="synchronous"):
            data.chunk(time=1).to_zarr(f"{folder}/input.zarr", consolidated=False)
            data = sciuq.open_dataset(f"{folder}/input.zarr")
            for name, job in {"Members": to_store, "Single pass": screened}.items():
                job(uq, data, members=2)
                row = shares(lambda: job(uq, data, members=members))  # noqa: B023
                cells = " | ".join(f"{share:.2%}" for share in (*row, sum(row)))
                print(f"| {label} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=MEMBERS)
    warnings.filterwarnings("ignore", "Leads")
    main(parser.parse_args().members)
