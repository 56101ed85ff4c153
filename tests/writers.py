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
from scipy.stats import norm
from toys import Mixer, weather

import sciuq
from sciuq.store import with_provenance

_LATE_IMPORTS = ("distributed", "pint", "sympy")  # Each writer would spend a second on these.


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


@functools.cache
def rain(quantiles=(0.1, 0.5, 0.9), thresholds=(0.1, 10.0)):
    """A forecast with no model behind it, of ``max(0, z)²`` for a Gaussian ``z``. Point 0 is fixed."""
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2001", periods=2),
        "prediction_timedelta": pd.to_timedelta([1, 2], "D"),
        "x": np.arange(8.0),
    }
    centre = xr.DataArray(rng.normal(-1, 2, (2, 2, 8)), coords).where(coords["x"] > 0, 1.5)
    scale = 2 * (centre.x > 0)

    def amount(deviations):
        return ((centre + scale * deviations).clip(min=0) ** 2).assign_attrs(units="mm")

    noise = xr.DataArray(rng.normal(size=(6, 2, 2, 8)), {"number": np.arange(6)} | coords)
    members = amount(noise).astype(np.float32)
    level = xr.DataArray(list(quantiles), {"quantile": list(quantiles)})
    threshold = xr.DataArray(list(thresholds), {"r_threshold": list(thresholds)})
    threshold.r_threshold.attrs["units"] = "mm"
    distance = (np.sqrt(threshold) - centre) / scale
    variables = {
        "r": members,
        "r_mean": members.mean("number", keep_attrs=True),
        "r_spread": members.std("number", ddof=1, keep_attrs=True),
        "r_lower": amount(norm.ppf(0.05)).assign_attrs(coverage=0.9),
        "r_upper": amount(norm.ppf(0.95)).assign_attrs(coverage=0.9),
        "r_quantile": amount(level.copy(data=norm.ppf(level))),
        "r_probability": distance.copy(data=norm.sf(distance)).assign_attrs(units="1"),
    }
    ens = xr.Dataset(variables).transpose("time", ..., "prediction_timedelta", "x")
    return with_provenance(ens.astype(np.float32).chunk(), ["r"]).compute(scheduler="synchronous")


def files(store):
    found = {path.relative_to(store).as_posix(): path for path in Path(store).rglob("*")}
    return {k: v.read_bytes() for k, v in found.items() if v.is_file() and k != "_sciuq/lock"}


def stamps(store):
    return {key: (store / key).stat().st_mtime_ns for key in files(store)}


@functools.cache
def _processes():
    context = multiprocessing.get_context("forkserver")  # It imports torch once, for all of them.
    context.set_forkserver_preload(
        ["pytest", "sciuq.forecaster", "sciuq.store.writing", *_LATE_IMPORTS]
    )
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


def ensemble(starts=range(2), members=range(3), value=0.0):
    """A lazy forecast with no model behind it. A member at a start is the same in every such one."""
    coords = {
        "time": pd.date_range("2001", periods=20)[list(starts)],
        "number": list(members),
        "x": [10.0, 20.0, 30.0],
    }
    values = value + np.random.default_rng(0).normal(size=(20, 20, 3)).astype(np.float32)
    a = xr.DataArray(values[np.ix_(starts, members)], coords, attrs={"units": "K"})
    return sciuq.summarize(a.rename("a")).assign_attrs(seed=0).chunk(time=2, number=2)


def assert_holds(store, ens, atol=1e-7, **options):
    """That a store is as one write of the forecast would have left it."""
    stored = sciuq.open_forecast(store, **options).compute()
    expected = ens.assign_attrs(sciuq_format_version=3).compute()
    xr.testing.assert_allclose(stored, expected, rtol=1e-6, atol=atol)
    xr.testing.assert_identical(stored, expected.copy(data=stored.data_vars))
