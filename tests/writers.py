"""Writers in processes of their own, and ways to compare what they leave."""

import functools
import itertools
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from toys import Mixer, weather

import sciuq


def forecast(uq, seed=0):
    data = weather(120)
    return uq.forecast(data, steps=3, times=data.time[90:102], members=4, seed=seed, coverage=0.9)


def saved_forecast(folder):
    return forecast(sciuq.load(folder, Mixer(4, 2)))


def small(value, starts=(0, 1)):
    """A forecast with no model behind it."""
    times = pd.date_range("2001", periods=5)[list(starts)]
    values = value + np.add.outer(starts, np.arange(3.0))
    return xr.Dataset({"a": (("time", "x"), values)}, {"time": times}).chunk(time=1)


def files(store):
    found = {path.relative_to(store).as_posix(): path for path in Path(store).rglob("*")}
    return {k: v.read_bytes() for k, v in found.items() if v.is_file() and k != "_sciuq/lock"}


def stamps(store):
    return {key: (store / key).stat().st_mtime_ns for key in files(store)}


@functools.cache
def _processes():
    context = multiprocessing.get_context("forkserver")  # It imports torch once, for all of them.
    context.set_forkserver_preload(["pytest", "sciuq.forecaster", "sciuq.store.writing"])
    return context


def writer(make, store, changes, stop=signal.SIGKILL, **options):
    """A process that writes ``make()``, and signals itself before its n-th change to a file."""
    process = _processes().Process(target=_write, args=(make, store, changes, stop, options))
    process.start()
    return process


def killed(*args, **options):
    """Runs a `writer`, and tells whether it was killed before it could finish."""
    process = writer(*args, **options)
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def _write(make, store, changes, stop, options):
    ens = make()
    signal_before_change(changes, stop)
    sciuq.write(ens, store, **options)


def signal_before_change(changes, stop=signal.SIGKILL):
    changes_left = itertools.count(changes, -1)

    def watch(event, args):
        is_change = event in ("os.rename", "os.remove") and "__pycache__" not in str(args)
        if is_change and next(changes_left) == 0:
            os.kill(os.getpid(), stop)

    sys.addaudithook(watch)


def killed_in(changes, function, *args):
    """Calls it in a process that dies before its n-th change to a file. Tells whether it did."""
    process = _processes().Process(target=_call, args=(changes, function, args))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def _call(changes, function, args):
    signal_before_change(changes)
    function(*args)
