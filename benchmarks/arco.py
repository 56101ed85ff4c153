"""Time and memory from opening a store shaped like ARCO-ERA5 to the model's first step.

python benchmarks/arco.py
python benchmarks/arco.py week recipe

The store is simulated, and local. It has ARCO's axes, chunks and number of variables, but only a week
of chunks, of the variables that are read. Each row is a process of its own. Its memory is the peak
above what it held after its imports and one forecast from a few small fields, which loads the rest.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
import xarray as xr
import yaml
import zarr

import sciuq
import sciuq.recipe.running
from sciuq.cli import app

TIMES = pd.date_range("1900", "2050-12-31T23", freq="h")
WEEK = slice("2020-01-01", "2020-01-07")
STARTS = slice("2020-01-01T12", "2020-01-06T12", 6)
LEVELS = [1, 2, 3, 5, 7, 10, 20, 30, 50, 70, *range(100, 250, 25), *range(250, 750, 50)]
LEVELS += range(750, 1001, 25)
SURFACE = ["2m_temperature", "mean_sea_level_pressure", "total_precipitation"]
VARIABLES, WITH_LEVELS = 273, 11
NOISE = [sciuq.noise.Initial(0.1)]


def simulate(path):
    """Zarr format 2 with consolidated metadata, as ARCO's is. The chunks of a variable are one file."""
    coords = {
        "time": TIMES,
        "level": LEVELS,
        "latitude": np.linspace(90, -90, 721, dtype="f4"),
        "longitude": np.arange(1440, dtype="f4") / 4,
    }
    attrs = {"valid_time_start": "1940-01-01", "valid_time_stop": "2025-12-31"}
    encoding = {"time": {"units": "hours since 1900-01-01", "chunks": len(TIMES)}}
    xr.Dataset(coords=coords, attrs=attrs).to_zarr(path, zarr_format=2, encoding=encoding)
    group = zarr.open_group(path, use_consolidated=False)
    levelled = ["geopotential", *(f"aloft_{i}" for i in range(WITH_LEVELS - 1))]
    others = [f"surface_{i}" for i in range(VARIABLES - WITH_LEVELS - len(SURFACE))]
    first, stop = TIMES.slice_locs(WEEK.start, WEEK.stop)
    for name in (*SURFACE, *levelled, *others):
        dims = [dim for dim in coords if dim != "level" or name in levelled]
        shape = [len(coords[dim]) for dim in dims]
        array = group.create_array(
            name,
            shape=shape,
            chunks=(1, *shape[1:]),
            dtype="f4",
            fill_value=np.nan,
            attributes={"_ARRAY_DIMENSIONS": dims},
        )
        if name in (*SURFACE, "geopotential"):
            array[first] = np.random.default_rng(0).integers(0, 256, shape[1:]).astype("f4") / 64
            across = ".0" * (len(dims) - 1)
            for hour in range(first + 1, stop):
                os.link(path / name / f"{first}{across}", path / name / f"{hour}{across}")
    zarr.consolidate_metadata(path)


class Reached(BaseException):
    """Ends a run at its first step. Nothing catches it on the way."""


class Stopper(torch.nn.Module):
    """The identity, until it is given a field of the store. sciuq first examines it on others."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, x):
        row = 64 * x[0, 0, 0]
        if len(row) == 1440 and (row == row.round()).all() and row.std() > 64:
            raise Reached
        return self.scale * x


def forecast(data, names, times, out):
    uq = sciuq.wrap(Stopper().eval(), sciuq.Channels(names, step="6h"), noise=[])
    sciuq.write(uq.forecast(data, steps=4, times=times, members=1), out)


def week(store, out):
    """Select a week, forecast, write"""
    forecast(sciuq.open_dataset(store).sel(time=WEEK), SURFACE[:2], STARTS, out)


def times(store, out):
    """No selection, but `times=`"""
    forecast(sciuq.open_dataset(store), SURFACE[:2], STARTS, out)


def accumulate(store, out):
    """The same with `accumulate="6h"` and rain"""
    forecast(sciuq.open_dataset(store, accumulate="6h"), SURFACE, STARTS, out)


def calibrate(store, out):
    """`calibrate` with `times=`"""
    uq = sciuq.wrap(Stopper().eval(), sciuq.Channels(SURFACE[:2], step="6h"), noise=NOISE)
    uq.calibrate(sciuq.open_dataset(store), times=STARTS)


def recipe(store, out):
    """A recipe"""
    out.mkdir()
    torch.save(Stopper().state_dict(), out / "weights.pt")
    settings = {
        "data": {"source": str(store)},
        "model": {"factory": f"{__name__}:Stopper", "weights": "weights.pt"},
        "channels": {"inputs": SURFACE[:2], "step": "6h"},
        "calibrate": {"period": ["2020-01-01", "2020-01-04"]},
        "forecast": {"period": ["2020-01-05", "2020-01-07"], "steps": 1},
    }
    (out / "recipe.yaml").write_text(yaml.safe_dump(settings))
    app(["run", str(out / "recipe.yaml"), "--out", str(out / "run")])


def levels(store, out):
    """`times=`, with `z500` from chunks of 37 levels (154 MB)"""
    forecast(sciuq.open_dataset(store), ["z500"], STARTS, out)


def measured(job, store, out):
    warnings.simplefilter("ignore")
    small = xr.Dataset(
        {"a": (("time", "latitude", "longitude"), np.ones((1, 4, 4)))}, {"time": TIMES[:1]}
    )
    forecast(small, ["a"], None, out.with_suffix(".small"))
    Path("/proc/self/clear_refs").write_text("5")  # Linux starts the peak anew.
    before, began, began_cpu = psutil.Process().memory_info().rss, time.time(), time.process_time()
    try:
        job(store, out)
    except Reached:
        seconds = time.time() - began, time.process_time() - began_cpu
        peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        return *seconds, (1024 * int(peak) - before) / 1e6
    raise RuntimeError("The model was never given a field of the store.")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (week, times, accumulate, calibrate, recipe, levels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"among {', '.join(jobs)}")
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "arco.zarr")
        simulate(store)
        print("| Up to the first step | Time | CPU time | Memory |\n|---|---|---|---|")
        for name in parser.parse_args().jobs or jobs:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                wall, cpu, memory = pool.submit(
                    measured, jobs[name], store, Path(folder, name)
                ).result()
            print(
                f"| {jobs[name].__doc__} | {wall:.1f} s | {cpu:.1f} s | {memory:.0f} MB |",
                flush=True,
            )
