"""What one member costs from forecast to store, and what a second worker adds.

python benchmarks/member_step.py bare
python benchmarks/member_step.py single
python benchmarks/member_step.py workers

The calibrations are kept in out/member_step.
"""

import argparse
import tempfile
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from distributed import Client
from simulated import calibrated, fields, transformer
from timing import medians

import sciuq

GRID, CHANNELS, MEMBERS, STEPS = (64, 128), 8, 50, 2
BATCH = 5
MODELS = {
    "2,048 tokens, width 256, 6 blocks": {"patch": 2, "width": 256, "depth": 6, "heads": 4},
    "512 tokens, width 512, 12 blocks": {"patch": 4, "width": 512, "depth": 12, "heads": 8},
}

# PyPI's torchvision does not import beside a CPU build of torch. earth2studio never calls these.
for name in ("nms", "qnms") if torch.__version__.endswith("+cpu") else ():
    torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


def prepared(sizes):
    """Storms drift through the noise, so that the calibration has an error's shape to learn."""
    model, data = transformer(GRID, CHANNELS, **sizes), fields(66, GRID, CHANNELS).compute()
    phase = np.deg2rad(2 * data.longitude) + data.time.copy(data=0.3 * np.arange(66))
    data = data * np.exp(0.7 * np.sin(phase)).astype("f4")
    if not (saved := Path("out/member_step", str(sizes["patch"]))).exists():
        calibrated(model, data, 1, cases=64).save(saved)
    return data, model, sciuq.load(saved, model, batch_size=BATCH)


def to_store(uq, data, starts=1, members=MEMBERS):
    ens = uq.forecast(data, steps=STEPS, times=data.time[:starts], members=members, coverage=0.9)
    with tempfile.TemporaryDirectory() as folder:
        sciuq.write(ens, folder)


def screened(uq, data, members=MEMBERS):
    """A single pass from as many starts as the other jobs have members."""
    to_store(uq, data, starts=members, members=0)


@torch.no_grad()
def bare(model, data, batch, members=MEMBERS):
    start = torch.tensor(data.isel(time=0).to_dataarray().values).repeat(batch, 1, 1, 1)
    for _ in range(members // batch):
        x = start
        for _ in range(STEPS):
            x = model(x)


def earth2studio(model, data, batch, members=MEMBERS):
    """Its ensemble workflow: Gaussian initial noise, no calibration, and a Zarr store."""
    from earth2studio import run
    from earth2studio.io import ZarrBackend
    from earth2studio.models.px import FCN
    from earth2studio.perturbation import Gaussian
    from earth2studio.utils.coords import coord_array
    from loguru import logger

    stacked = data.to_dataarray().rename(latitude="lat", longitude="lon").transpose("time", ...)

    class Prognostic(FCN):
        def input_coords(self):
            coords = {"lead_time": np.array([0], "m8[h]")}
            coords |= {dim: np.array(stacked[dim].values.tolist()) for dim in stacked.dims[1:]}
            return coord_array(("batch", *coords), coords, dynamic=("batch",))

    logger.remove()
    with tempfile.TemporaryDirectory() as folder:
        run.ensemble(
            data.time.values[:1],
            STEPS,
            members,
            Prognostic(model, torch.zeros(CHANNELS, 1, 1), torch.ones(CHANNELS, 1, 1)),
            lambda time, variable: stacked.sel(time=time, variable=variable),
            ZarrBackend(f"{folder}/store"),
            Gaussian(),
            batch_size=batch,
            verbose=False,
        )


def over_bare(rounds):
    print(f"| Model | Bare step | sciuq | earth2studio |\n{'|---' * 4}|")
    for label, sizes in MODELS.items():
        data, model, uq = prepared(sizes)
        jobs = [partial(job, model, data, BATCH) for job in (bare, earth2studio)]
        jobs.append(partial(to_store, uq, data))
        alone, theirs, ours = medians(jobs, 0, rounds, warm_up={"members": BATCH})
        step = f"{alone / MEMBERS / STEPS:.2f} s"
        print(f"| {label} | {step} | {ours / alone:.2f} | {theirs / alone:.2f} |", flush=True)


def single_pass(rounds):
    print(f"| Model | Bare step | Single pass |\n{'|---' * 3}|")
    for label, sizes in MODELS.items():
        data, model, uq = prepared(sizes)
        steps = {step.tag for step in uq._wrapped.calibration.pipeline.steps}
        assert {"variance_head", "error_pattern"} <= steps, "the costliest steps must be in use"
        jobs = [partial(bare, model, data, BATCH), partial(screened, uq, data)]
        alone, ours = medians(jobs, 0, rounds, warm_up={"members": BATCH})
        print(f"| {label} | {alone / MEMBERS / STEPS:.2f} s | {ours / alone:.2f} |", flush=True)


def over_one_worker(rounds):
    data, _, uq = prepared(next(iter(MODELS.values())))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}

    def on(client, members=10):
        with client.as_current():
            to_store(uq, data, 4, members)

    with ExitStack() as stack:
        clients = [stack.enter_context(Client(n_workers=n, **options)) for n in (1, 2)]
        one, two = medians([partial(on, c) for c in clients], 0, rounds, warm_up={"members": 1})
    print(f"One worker {one:.1f} s, two {two:.1f} s: {one / two:.2f} times the throughput")


if __name__ == "__main__":
    jobs = {"bare": over_bare, "single": single_pass, "workers": over_one_worker}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("over", choices=jobs)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Leads|Port 8787")
    jobs[arguments.over](arguments.rounds)
