"""How long `sciuq.report` takes for a stored forecast of ten leads.

    python benchmarks/report.py              # all the cases
    python benchmarks/report.py regional --out out/report

The weather is simulated: each point follows a first-order autoregression with smooth noise, about a
seasonal cycle. The model is that autoregression's own mean, so nothing is trained, and the store is
what `calibrate`, `forecast` and `write` make of it. The report has persistence and a climatology for
its baselines. With ``--out`` the store and the page are kept, and a store that is there is used again.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter

import sciuq

LEADS = 10
MEMBERS = 20
MEMORY = 0.7  # the share of an anomaly that is left after a day
PAST_DAYS = 730
# Each variable's mean, its standard deviation, and its units.
VARIABLES = {"z": (54000, 900, "m2 s-2"), "t": (278, 4, "K"), "msl": (101300, 900, "Pa")}


class Case(NamedTuple):
    latitude: np.ndarray
    longitude: np.ndarray
    starts: int
    every: int
    calibrated_leads: int = LEADS
    """To fit all the leads of a large grid would take far longer than its report."""


CASES = {
    "demo": Case(np.linspace(-84.375, 84.375, 16), np.arange(32) * 11.25, 60, 2),
    "regional": Case(np.linspace(60, 35, 11), np.linspace(-15, 15, 13), 720, 1),
    "global": Case(np.linspace(90, -90, 73), np.arange(144) * 2.5, 26, 14, 1),
}


class Decay(torch.nn.Module):
    def forward(self, x):
        return MEMORY * x


def weather(case):
    times = pd.date_range("2007", periods=PAST_DAYS + case.starts * case.every + LEADS)
    shape = len(times), len(case.latitude), len(case.longitude)
    random = np.random.default_rng(0)
    season = 0.5 * np.cos(2 * np.pi * times.day_of_year.values / 365.25)[:, None, None]
    fields = {}
    for name, (mean, deviation, units) in VARIABLES.items():
        values = gaussian_filter(random.standard_normal(shape, np.float32), (0, 2, 2), mode="wrap")
        values *= (1 - MEMORY**2) ** 0.5 / values.std()
        for day in range(1, len(times)):
            values[day] += MEMORY * values[day - 1]
        values = (mean + deviation * (values - season)).astype(np.float32)
        fields[name] = ("time", "latitude", "longitude"), values, {"units": units}
    coords = {"time": times, "latitude": case.latitude, "longitude": case.longitude}
    return xr.Dataset(fields, coords)


def write_forecast(case, data, store):
    mean, std = ({name: x[column] for name, x in VARIABLES.items()} for column in (0, 1))
    adapter = sciuq.Channels(list(VARIABLES), step="24h", mean=mean, std=std)
    uq = sciuq.wrap(Decay().eval(), adapter, noise=sciuq.noise.Initial(0.5))
    past = data.time[: PAST_DAYS - LEADS : 10]
    uq = uq.calibrate(data, times=past, steps=case.calibrated_leads, members=4)
    starts = data.time[PAST_DAYS : -LEADS : case.every]
    sciuq.write(uq.forecast(data, times=starts, steps=LEADS, members=MEMBERS, coverage=0.9), store)


def measure(name, folder):
    case = CASES[name]
    data = weather(case)
    store = folder / f"{name}.zarr"
    if not store.exists():
        write_forecast(case, data, store)
    report = sciuq.report  # The first use imports matplotlib, which is not timed.
    wall, cpu = time.perf_counter(), time.process_time()
    report(store, data, folder / f"{name}.html", thresholds={"t": 273.15})
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    grid = f"{len(case.latitude)} × {len(case.longitude)}"
    print(f"{name}: {grid} points, {case.starts} starts: {wall:.1f} s, {cpu:.1f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"among {list(CASES)}")
    parser.add_argument("--out", type=Path, help="a folder that keeps the stores and the pages")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.cases or CASES:
            measure(name, arguments.out or Path(scratch))
