"""Appends under SIGKILL, their cost as a store grows, and the files that shards save. All simulated.

python benchmarks/appends.py kills
python benchmarks/appends.py daily
python benchmarks/appends.py files
"""

import argparse
import json
import multiprocessing
import shutil
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter
from pathlib import Path

import dask
import numpy as np
import torch
import xarray as xr
from simulated import atmosphere, calibrated, fields, transformer

import sciuq
from sciuq.store.content import Content

warnings.filterwarnings("ignore", "Too few cases to fit the widening|The grid|.*raw")
FORK = multiprocessing.get_context("fork")  # A writer then spends no time on imports.


def small_forecasts(times):
    """Gives the forecast of some starts, by an untrained transformer on a grid of 8 × 16."""
    torch.set_num_threads(1)
    data = fields(times, (8, 16), 1).compute()
    uq = calibrated(transformer((8, 16), 1, width=8, depth=1, heads=1), data, steps=2)
    return lambda starts, members: uq.forecast(
        data, times=data.time[starts], steps=2, members=members, coverage=0.8
    )


def append(ens, store, began):
    """In the writer's process. ``began`` is set at its first change to a file."""
    sys.addaudithook(lambda event, _: began.set() if event == "os.rename" else None)
    with dask.config.set(scheduler="threads"):
        sciuq.write(ens, store, append=True)


def run_writer(ens, store, kill_after, read):
    """Calls ``read`` all the while. Gives the seconds from its first change, and whether it was killed."""
    began, seconds = FORK.Event(), []
    writer = FORK.Process(target=append, args=(ens, store, began))
    writer.start()

    def watch():
        began.wait()
        start = time.monotonic()
        writer.join(kill_after)
        writer.kill()
        writer.join()
        seconds.append(time.monotonic() - start)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    while watcher.is_alive() and (began.is_set() or writer.is_alive()):
        read()
        watcher.join(0.1)
    if writer.exitcode not in (0, -signal.SIGKILL):
        sys.exit("The writer failed.")
    return seconds[0], bool(writer.exitcode)


def trial(original, ens, states, kill_after, counts):
    """Kills one append to a copy of a store, and counts what readers and the same call then find."""
    before, after = states
    store = original.with_name("trial")
    shutil.rmtree(store, ignore_errors=True)
    shutil.copytree(original, store)
    opened_before = sciuq.open_forecast(store)

    def read():
        found = sciuq.open_forecast(store).compute()
        counts["reads"] += 1
        counts["whole reads"] += found.identical(before) or found.identical(after)
        if "sciuq_planned" not in (plain := xr.open_zarr(store)).attrs:
            plain = plain.sortby("time").compute()
            counts["plain reads"] += 1
            counts["whole plain reads"] += plain.equals(before) or plain.equals(after)
        return found

    seconds, was_killed = run_writer(ens, store, kill_after, read)
    found = read()
    is_unsettled = (store / "_sciuq/appends/intent").exists()
    counts["killed"] += was_killed
    counts["mid-append"] += is_unsettled
    counts["committed"] += is_unsettled and found.identical(after)
    issued = found.sel(time=before.time, number=before.number)
    counts["kept"] += issued.a.equals(before.a) and opened_before.compute().identical(before)
    sciuq.write(ens, store, append=True)
    counts["resumed"] += sciuq.open_forecast(store).compute().identical(after)
    return seconds, was_killed


def kills(folder, count):
    forecast, rng, total = small_forecasts(24), np.random.default_rng(0), Counter()
    old, plan = forecast(slice(14, 19), 3), forecast(slice(14, 21), 3).time
    appends = {
        "starts": (forecast(slice(17, 23), 3), None),
        "members": (forecast(slice(14, 19), 8), None),
        "both": (forecast(slice(12, 21), 6), None),
        "both, planned": (forecast(slice(14, 23), 6), plan),
    }
    for place, (name, (ens, planned)) in enumerate(appends.items()):
        original, whole = folder / f"before {place}", folder / f"after {place}"
        sciuq.write(old, original, planned=planned)
        sciuq.write(ens, shutil.copytree(original, whole), append=True)
        states = [sciuq.open_forecast(store).compute() for store in (original, whole)]
        seconds, _ = trial(original, ens, states, None, Counter())
        counts = Counter()
        while counts["killed"] < len(range(place, count, len(appends))):
            own = Counter()
            took, was_killed = trial(original, ens, states, rng.uniform(0, seconds), own)
            if was_killed:
                counts += own
            else:  # It had ended, which is no kill.
                seconds = took
        print(f"{name}: {counts['killed']} kills, {counts['mid-append']} mid-append", flush=True)
        total += counts
    print(
        f"{total['killed']} kills, of which {total['mid-append']} fell mid-append, and "
        f"{total['committed']} of those after the commit\n"
        f"open_forecast gave a whole state in {total['whole reads']} of {total['reads']} reads, and "
        f"xarray.open_zarr in {total['whole plain reads']} of {total['plain reads']}\n"
        f"Nothing issued was lost in {total['kept']}, and {total['resumed']} resumed to the same values"
    )


def daily(folder, _):
    forecast, store, days = small_forecasts(1040), folder / "daily.zarr", 0
    for size in (10, 100, 1000):
        sciuq.write(forecast(slice(days, size), 3), store, append=True)
        seconds = []
        for days in range(size + 1, size + 10):
            ens, start = forecast([days - 1], 3), time.process_time()
            sciuq.write(ens, store, append=True)
            seconds.append(time.process_time() - start)
        print(f"One more start after {size}: {np.median(seconds):.2f} s of CPU time")


def file_counts(ens):
    """Of the variables' files, from the layout: in shards, and with a file for each chunk."""
    content, counts = Content.of(ens), np.zeros(2, int)
    layout = content.layout()
    for name in content.lazy:
        node = json.loads(layout[f"{name}/zarr.json"])
        for place, grid in enumerate((node["chunk_grid"], node["codecs"][0])):
            files = np.ceil(np.divide(node["shape"], grid["configuration"]["chunk_shape"]))
            counts[place] += files.prod()
    return counts.tolist()


def files(folder, _):
    def forecast(data, **options):
        adapter = sciuq.Channels(list(data), step="6h")
        uq = sciuq.wrap(torch.nn.Identity().eval(), adapter, noise=sciuq.noise.Initial(0.1))
        return uq.forecast(data, **options)

    data = atmosphere(1, (721, 1440))
    shards, chunks = file_counts(forecast(data, steps=40, members=50))
    print(f"0.25°, 70 fields, 50 members, 40 leads: {shards:,} shards, of {chunks:,} chunks")
    sciuq.write(ens := forecast(data[["a", "f"]], steps=1, members=4), folder / "small.zarr")
    written = sum(path.is_file() for path in folder.glob("small.zarr/[af]*/c/**/*"))
    shards, chunks = file_counts(ens)
    print(f"14 fields, 4 members, one lead: {shards} shards, of {chunks} chunks; {written} on disk")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = {"kills": kills, "daily": daily, "files": files}
    parser.add_argument("job", nargs="?", choices=jobs, help="left out, all three")
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    dask.config.set(scheduler="synchronous")  # Dask's threads would not survive a fork.
    for job in [arguments.job] if arguments.job else jobs:
        with tempfile.TemporaryDirectory() as scratch:
            jobs[job](Path(scratch), arguments.kills)
