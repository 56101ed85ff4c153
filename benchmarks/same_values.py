"""Whether a change has moved any result: fixed seeds and simulated data, in two checkouts.

    PYTHONPATH=OLD_CHECKOUT python benchmarks/same_values.py record out/before
    python benchmarks/same_values.py compare out/before

``record`` keeps each case's calibrations and values. ``compare`` prints the largest difference from
those values, over their own size: for a new fit, and for the recorded calibration, loaded.
"""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import nn

import sciuq
from sciuq.examples import GridTransformer
from sciuq.noise import Initial, Levy, Residual, Weights

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import pdes
import toys


def both(method, data, **options):
    """With members, and in a single pass."""
    return [method(data, members=n, seed=3, coverage=0.8, **options).compute() for n in (3, 0)]


def rollout(fit):
    model, data = toys.Mixer(4, 2), toys.weather(420)
    adapter = sciuq.Channels(["a", "b"], history=2, step="24h", limits={"b": (-3, None)})
    past, wild = data.isel(time=slice(380)), 3 * data.isel(time=slice(380, None))
    uq = fit(model, lambda: sciuq.wrap(model, adapter).calibrate(past, steps=2, members=3))
    forecast = partial(both, steps=3, times=data.time[390:400])
    recalibrated = fit(model, lambda: uq.update(wild))
    issued = forecast(recalibrated.forecast, wild)
    online = fit(model, lambda: recalibrated.update(2 * wild, issued=issued[0]))
    other_grid = data.isel(longitude=[0, 1, 2])
    results = [x for given in (data, 9 * data, other_grid) for x in forecast(uq.forecast, given)]
    return results + issued + forecast(online.forecast, wild)


def masked(fit):
    model, data = toys.Mixer(2, 2), toys.weather(100)
    data = data.where((data.latitude < 60) | (data.longitude > -10))
    noise = [Levy(3), Residual(0.5), Weights(0.05)]
    bare = sciuq.wrap(model, sciuq.Channels(["a", "b"], step="24h"), noise=noise)
    uq = fit(model, lambda: bare.calibrate(data, steps=2, members=2))
    return both(uq.forecast, data, steps=2, times=data.time[:4])


def steady(fit):
    model = pdes.Blind().eval()
    bare = sciuq.wrap(model, pdes.STEADY, noise=pdes.NOISE)
    uq = fit(model, lambda: bare.calibrate(pdes.poisson(1000, 0), members=2))
    return both(uq.predict, pdes.poisson(6, 1)) + both(uq.predict, pdes.poisson(6, 1, 1.01))


def meshes(fit):
    model = pdes.Doubler()
    bare = sciuq.wrap(model, pdes.STEADY, noise=pdes.NOISE)
    uq = fit(model, lambda: bare.calibrate(pdes.meshes(66), members=2))
    updated = fit(model, lambda: uq.update(pdes.meshes(12, 2, amplitude=3)))
    return both(uq.predict, pdes.meshes(3, 1)) + both(updated.predict, pdes.meshes(3, 1))


def variance_head(fit):
    model, new = toys.Function(toys.neighbours), toys.disagreeing(5, 1)
    bare = sciuq.wrap(model, sciuq.Channels(["x"], ["y"]), noise=Initial(0.3))
    uq = fit(model, lambda: bare.calibrate(toys.disagreeing(60, 0), members=2))
    updated = fit(model, lambda: uq.update(toys.disagreeing(30, 2, scale=3)))
    return both(uq.predict, new) + both(updated.predict, new)


def tensors(fit):
    model = toys.seeded(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    x, y = toys.randn(2, 80, 5, 8)
    uq = fit(model, lambda: sciuq.wrap(model).calibrate([(x, y)], members=2))
    updated = fit(model, lambda: uq.update([(x[:20], 3 * y[:20])]))
    return [one.sample(size * x[:4], members=3) for one in (uq, updated) for size in (1, 9)]


def distilled(fit):
    model = toys.seeded(GridTransformer(1, 1, (3, 4), width=16, depth=2, heads=2))
    bare, data = sciuq.wrap(model, sciuq.Channels(["a"], step="1D")), toys.weather(60)
    student = fit(model, lambda: sciuq.distill(bare, data, steps=2, updates=30))
    uq = fit(model, lambda: student.calibrate(data, steps=2, members=2))
    return both(uq.forecast, data, steps=2, times=data.time[:3])


def values_of(case, folder, action):
    """``action`` is what becomes of each calibration: "save", "load" or "fit"."""
    paths = (folder / f"{case.__name__}-{number}" for number in range(100))

    def fit(model, make):
        if action == "load":
            return sciuq.load(next(paths), model)
        uq = make()
        if action == "save":
            uq.save(next(paths))
        return uq

    values = {}
    for number, result in enumerate(case(fit)):
        if torch.is_tensor(result):
            result = xr.Dataset({"members": ("value", result.ravel().numpy())})
        values |= {f"{number}.{name}": array.values for name, array in result.items()}
    return values


def largest_difference(recorded, values):
    """Infinite if the two are missing in different places."""
    differences = []
    for name in recorded:
        before, now = recorded[name].astype(float), values[name].astype(float)
        if not np.array_equal(np.isnan(before), np.isnan(now)):
            return np.inf
        differences.append(np.nanmax(np.abs(now - before)) / (np.nanmax(np.abs(before)) or 1))
    return max(differences)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for case in (rollout, masked, steady, meshes, variance_head, tensors, distilled):
        file = arguments.folder / f"{case.__name__}.npz"
        if arguments.action == "record":
            np.savez(file, **values_of(case, arguments.folder, "save"))
            continue
        fitted, loaded = (
            largest_difference(np.load(file), values_of(case, arguments.folder, action))
            for action in ("fit", "load")
        )
        print(f"{case.__name__}: {fitted:.1e} fitted anew, {loaded:.1e} loaded", flush=True)


if __name__ == "__main__":
    main()
