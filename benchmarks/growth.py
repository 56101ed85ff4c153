"""How memory and time grow with the size of a run. Each row is a process of its own.

python benchmarks/growth.py tenfold
python benchmarks/growth.py members
python benchmarks/growth.py foundation
python benchmarks/growth.py large --cap 3
python benchmarks/growth.py planning
"""

import argparse
import math
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import dask
import psutil
from simulated import NOISE, atmosphere, calibrated, fields, transformer

import sciuq
from sciuq.streaming import Cluster

GIB, QUARTER_DEGREE = 2**30, (721, 1440)
warnings.filterwarnings("ignore", "Too few cases to fit the widening|The grid|Leads")


def apart(job, *args, cap=math.inf):
    """The job's result, and the peak memory of all its processes. Past the cap they are killed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future, peak = pool.submit(_with_peak, job, *args), 0
        while not future.done():
            with suppress(psutil.NoSuchProcess):
                own = [
                    p
                    for p in psutil.Process().children(True)
                    if "resource_tracker" not in str(p.cmdline())
                ]
                peak = max(peak, sum(process.memory_info().rss for process in own))
            if peak > cap:
                for process in own:
                    process.kill()
                sys.exit(f"Killed at {peak / GIB:.2f} GiB")
            time.sleep(0.1)
    result, own_peak = future.result()
    return result, max(peak, own_peak) / GIB


def _with_peak(job, *args):
    return job(*args), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def one_degree():
    return transformer((181, 360), 2, patch=10, width=32, depth=1, heads=1)


def prepare(folder):
    fields(80, (181, 360), 2).to_zarr(folder / "in.zarr", consolidated=False)
    calibrated(one_degree(), sciuq.open_dataset(folder / "in.zarr"), 1).save(folder / "saved")


def written(folder, starts, steps):
    data, uq = sciuq.open_dataset(folder / "in.zarr"), sciuq.load(folder / "saved", one_degree())
    for count, leads in ((1, 1), (starts, steps)):  # The first loads the kernel.
        began = time.perf_counter()
        ens = uq.forecast(data, steps=leads, times=data.time[:count], members=10, coverage=0.9)
        with tempfile.TemporaryDirectory() as store:
            sciuq.write(ens, store)
            seconds = time.perf_counter() - began
    return seconds, ens.nbytes / GIB


def tenfold(folder, _):
    apart(prepare, folder)
    print(f"| Starts | Leads | Output | Peak memory | Ratio | Time | Ratio |\n{'|---' * 7}|")
    first = None
    for starts, steps in ((8, 4), (80, 4), (8, 40)):
        (seconds, size), peak = apart(written, folder, starts, steps)
        first = first or (peak, seconds)
        memory = f"{size:.2f} GiB | {peak:.2f} GiB | {peak / first[0]:.2f}"
        print(f"| {starts} | {steps} | {memory} | {seconds:.1f} s | {seconds / first[1]:.1f} |")


def of_size(shape):
    """Seventy fields: five variables on 13 levels, and five at the surface."""
    return atmosphere(13, shape), transformer(shape, 70, patch=shape[1] // 60, width=64, depth=1)


def saved(shape, noise):
    """Its calibration, which is kept in out/growth."""
    folder = Path("out/growth", f"{shape[0]}x{shape[1]}")
    if not folder.exists():
        data, model = of_size(shape)
        calibrated(model, data, 2, cases=10, noise=noise).save(folder)
    return folder


def two_leads(calibration, shape, count):
    data, model = of_size(shape)
    uq, began = sciuq.load(calibration, model), time.perf_counter()
    ens = uq.forecast(data, steps=2, members=count, coverage=0.9)
    with tempfile.TemporaryDirectory() as store:
        sciuq.write(ens, store)
        return time.perf_counter() - began, ens.nbytes / GIB


def by_members(shape, noise, counts):
    calibration, _ = apart(saved, shape, noise)
    print(f"| Grid | Members | Output | Peak memory | Ratio | Time |\n{'|---' * 6}|")
    first = None
    for count in counts:
        (seconds, size), peak = apart(two_leads, calibration, shape, count)
        first = first or peak
        memory = f"{size:.2f} GiB | {peak:.2f} GiB | {peak / first:.2f}"
        print(f"| {shape[0]} × {shape[1]} | {count} | {memory} | {seconds:.0f} s |", flush=True)


def members(*_):
    for shape in ((61, 120), (181, 360)):
        by_members(shape, NOISE, (5, 50))


def foundation(*_):
    """With attention noise alone: a library of ten past fields would be 2.7 GiB by itself."""
    by_members(QUARTER_DEGREE, NOISE[:1], (20,))


def whole_run(folder, cap, workers):
    data, size, steps = fields(60, QUARTER_DEGREE, 2), 20, 8
    starts = math.ceil(3 * cap / (data.isel(time=0).nbytes * size * steps))
    model = transformer(QUARTER_DEGREE, 2, patch=24, width=64, depth=1, heads=1)
    with Cluster(workers).connected():
        clock, uq = [time.perf_counter()], calibrated(model, data, steps)
        clock.append(time.perf_counter())
        ens = uq.forecast(
            data, steps=steps, times=data.time[20:][:starts], members=size, coverage=0.9
        )
        sciuq.write(ens, folder)
        clock.append(time.perf_counter())
        coverage = sciuq.verify(folder, data).a_coverage.mean().item()
        clock.append(time.perf_counter())
    stages = zip(("calibrate", "write", "verify"), clock, clock[1:], strict=False)
    times = ", ".join(f"{name} {end - start:.0f} s" for name, start, end in stages)
    stored = sum(file.stat().st_size for file in folder.rglob("*")) / GIB
    return f"{ens.nbytes / GIB:.1f} GiB ({stored:.1f} on disk); {times}; coverage {coverage:.1%}"


def large(folder, arguments):
    cap = arguments.cap * GIB
    summary, peak = apart(whole_run, folder, cap, arguments.workers, cap=cap)
    print(f"{summary}; peak memory {peak:.2f} GiB of {arguments.cap}")


class Begun(Exception):
    """Ends a write at its first task."""


def planned(starts, whole):
    """A `write` up to its first task or, if ``whole``, all of it but the running of the tasks."""
    model = transformer((8, 8), 1, patch=4, width=8, depth=1, heads=1)
    uq, moments, tasks = calibrated(model, fields(14, (8, 8), 1), 1), [], []

    def count(graph, keys, **_):
        moments.append(time.perf_counter())
        tasks.append(len(graph))
        if not whole:
            raise Begun
        return [[None] * len(graph[key].dependencies) for key in keys]

    data, began = fields(starts, QUARTER_DEGREE, 1), time.perf_counter()
    ens = uq.forecast(data, steps=40, times=data.time, members=50, coverage=0.9)
    built = time.perf_counter()
    with tempfile.TemporaryDirectory() as store, dask.config.set(scheduler=count):
        with suppress(Begun):
            sciuq.write(ens, store)
        return built - began, moments[0] - began, time.perf_counter() - began, sum(tasks)


def planning(*_):
    print(f"| Starts | `forecast` returns | First task | Peak memory |\n{'|---' * 4}|")
    for starts in (100, 1000, 10000):
        (built, first, _, _), peak = apart(planned, starts, False)
        print(f"| {starts:,} | {built:.1f} s | {first:.1f} s | {peak:.2f} GiB |", flush=True)
    for starts in (10, 100):
        (_, _, whole, tasks), _ = apart(planned, starts, True)
        each = f"{1e6 * whole / (starts * 50 * 40):.0f} µs a member-step"
        print(f"All {tasks:,} tasks of {starts} starts are made in {whole:.0f} s: {each}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (tenfold, members, foundation, large, planning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--cap", type=float, default=3, help="GiB, for all the processes together")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs[arguments.job](Path(folder), arguments)
