"""`sciuq.calibrate` on a simulated global archive at 0.25°: its memory, its time, and kills.

    python benchmarks/archive_scale.py growth
    python benchmarks/archive_scale.py kills

The fields are made as they are read, one chunk for each start and lead. Each point has its own bias.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

import sciuq

LEADS = 3
KILLS = 4


def noise(shape, *seed):
    """Uniform, with a variance of 1, which is the quickest to make."""
    return (np.random.default_rng(seed).random(shape, np.float32) - 0.5) * 12**0.5


def truth_field(block, block_id=None):
    return 280 + 5 * noise(block.shape, 0, block_id[0])


def forecast_field(block, log, block_id=None):
    start, lead = block_id[:2]
    if log:
        with Path(log).open("a") as file:
            file.write(".")
    truth = 280 + 5 * noise(block.shape, 0, start + lead + 1)
    return truth + 2 * noise(block.shape, 1) + (1 + lead) * noise(block.shape, 2, start, lead)


def archive(starts, shape, log=None):
    grid = {
        "latitude": np.linspace(90, -90, shape[0]),
        "longitude": np.linspace(0, 360, shape[1], endpoint=False),
    }
    times = pd.date_range("2021", periods=starts + LEADS)
    axes = {"time": times[:starts], "prediction_timedelta": times[1 : 1 + LEADS] - times[0]} | grid
    meta = np.empty((0, 0, 0, 0), np.float32)
    blank = da.empty((starts, LEADS, *shape), chunks=(1, 1, *shape), dtype="f4", name="blank")
    forecasts = blank.map_blocks(forecast_field, log, meta=meta, name="forecast")
    blank = da.empty((len(times), *shape), chunks=(1, *shape), dtype="f4", name="blanks")
    truth = blank.map_blocks(truth_field, meta=meta.reshape(0, 0, 0), name="truth")
    return (
        xr.Dataset({"t2m": (tuple(axes), forecasts)}, axes),
        xr.Dataset({"t2m": (("time", *grid), truth)}, {"time": times} | grid),
    )


def job(starts, shape, checkpoint=None, log=None):
    """Runs in a process of its own, and prints what it measured."""
    forecasts, truth = archive(starts + 1, shape, log)
    began = time.perf_counter()
    calibration = sciuq.calibrate(forecasts.isel(time=slice(starts)), truth, checkpoint=checkpoint)
    seconds = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        calibration.save(folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    forecasts, truth = archive(starts + 1, shape)
    ens = calibration.apply(forecasts.isel(time=[-1]), members=0, coverage=0.9)
    scores = sciuq.verify(ens, truth)
    figures = [scores.t2m_rmse[0].item(), scores.t2m_coverage.mean().item()]
    print(json.dumps([seconds, peak, *figures, ens.calibration_fingerprint]))


def started(*arguments):
    command = [sys.executable, __file__, "job", json.dumps(arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def finished(*arguments):
    return json.loads(started(*arguments).communicate()[0])


def growth():
    print("| Starts | Read | Peak memory | Time | Day 1 RMSE (raw 2.24, ideal 1) | Coverage |")
    print("|---|---|---|---|---|---|")
    for starts in (90, 365, 730):
        seconds, peak, error, coverage, _ = finished(starts, (721, 1440))
        size = 2 * starts * LEADS * 721 * 1440 * 4 / 2**30
        print(
            f"| {starts} | {size:.1f} GiB | {peak:.2f} GiB | {seconds:.0f} s | {error:.3f} | "
            f"{coverage:.1%} |",
            flush=True,
        )


def kills():
    """On a 1° grid, by SIGKILL at random moments."""
    with tempfile.TemporaryDirectory() as folder:
        whole, parts = Path(folder, "whole"), Path(folder, "parts")
        seconds, *_, expected = finished(730, (181, 360), None, str(whole))
        arguments = 730, (181, 360), f"{folder}/checkpoint", str(parts)
        for moment in np.random.default_rng(0).uniform(0.2, 0.5, KILLS):
            process = started(*arguments)
            time.sleep(moment * seconds)
            process.kill()
            process.wait()
        is_same = finished(*arguments)[-1] == expected
        reads = whole.stat().st_size
        print(f"After {KILLS} kills the calibration is {'the same' if is_same else 'ANOTHER'}.")
        print(f"{parts.stat().st_size - reads} fields were read again, of {reads}. A block has 45.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["growth", "kills", "job"])
    parser.add_argument("arguments", nargs="?", type=json.loads, default=[], help="of a job")
    asked = parser.parse_args()
    globals()[asked.what](*asked.arguments)
