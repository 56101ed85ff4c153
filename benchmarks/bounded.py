"""Simulated variables with bounds, and fields with fixed points. sciuq is given no hint of either.

    python benchmarks/bounded.py rain cloud holes

``rain`` and ``holes`` use the models of ``recipes/rain.yaml`` and ``recipes/darcy.yaml``.
"""

import argparse

import numpy as np
import torch
import xarray as xr
import yardsticks
from torch import nn
from trained import trained

import sciuq
from sciuq.examples import simulate_darcy, simulate_rain

MEMBERS, STARTS = 12, 730


class Scored:
    """A forecast from every day of new weather. Fields are ``(start, lead, place)``."""

    def __init__(self, uq, future, steps, thresholds):
        options = {"quantiles": yardsticks.QUANTILE_LEVELS, "thresholds": thresholds}
        ens = uq.forecast(
            future, times=future.time[:STARTS], steps=steps, members=MEMBERS, **options
        )
        truth = future.sel(time=ens.time + ens.prediction_timedelta)
        self.ens, self.truth = (
            x.compute()
            .stack(place=["latitude", "longitude"])
            .transpose(..., "time", "prediction_timedelta", "place")
            for x in (ens, truth)
        )
        weights = np.cos(np.radians(self.ens.latitude.values))
        self.area = weights / weights.sum()

    def print_marginal(self, name, masses=()):
        truth, members = self.truth[name].values, self.ens[name].values
        quantiles = self.ens[f"{name}_quantile"].values
        yardsticks.print_quantile_shares(name, truth, members, quantiles, self.area, masses)
        print(f"Its members lie between {members.min():.3g} and {members.max():.3g}")
        for value in [mass[0] for mass in masses] or [0]:
            shares = (np.mean(x == value) for x in (members, truth))
            print("At {}: {:.3f} of the members, {:.3f} of the truth".format(value, *shares))


def rain():
    """A rollout of three days, with a variable that is mostly zero beside a Gaussian one."""
    job, model = trained("recipes/rain.yaml")
    uq = sciuq.wrap(model, job.adapter).calibrate(job.parts["calibrate"], steps=3)
    print(uq)
    scored = Scored(uq, simulate_rain(STARTS + 3, seed=1), 3, {"rain": 1e-9})
    ens, truth = scored.ens, scored.truth
    scored.print_marginal("rain", [(0, 0, 1 - ens.rain_probability.values[0])])
    for label, summed in (("daily rain", lambda x: x), ("three-day sums", lambda x: x.sum(-2))):
        pair = summed(ens.rain.values), summed(truth.rain.values)
        points, areas = map(np.mean, yardsticks.spread_skill(*pair, scored.area))
        print(f"Spread over skill of {label}: {points:.2f} at points, {areas:.2f} for area means")

    for label, fields in (("members", ens), ("truth", truth)):
        errors = (fields[x].values - ens[f"{x}_mean"].values for x in ("rain", "humidity"))
        correlation = np.corrcoef([x.ravel() for x in errors])[0, 1]
        print(
            f"Rain's correlation with humidity, about the mean, in the {label}: {correlation:.2f}"
        )


def skies(days, seed):
    """Cloud cover, with masses at 0 and at 1, and wind speed, which has none at its bound."""
    moist, east, north, noise = (
        (simulate_rain(days, seed=4 * seed + index).humidity - 25) / 4 for index in range(4)
    )
    cloud = (0.55 + 0.5 * moist + 0.15 * noise).clip(0, 1)
    return xr.Dataset({"cloud": cloud, "wind": np.hypot(east + 0.5, north), "moisture": moist})


def cloud():
    """A small convolutional network, fitted by least squares, predicts tomorrow's."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 24, 5, padding=2), nn.GELU(), nn.Conv2d(24, 3, 1))
    states = torch.from_numpy(skies(1500, 0).to_dataarray().values).transpose(0, 1)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for rows in torch.randint(len(states) - 1, (1500, 16)):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(states[rows]), states[rows + 1]).backward()
        optimizer.step()
    adapter = sciuq.Channels(["cloud", "wind", "moisture"], step="24h")
    uq = sciuq.wrap(model.eval(), adapter).calibrate(skies(500, 1), steps=2)
    print(uq)

    scored = Scored(uq, skies(STARTS + 2, 2), 2, {"cloud": [1e-9, 1]})
    clear, overcast = 1 - scored.ens.cloud_probability.values
    scored.print_marginal("cloud", [(0, 0, clear), (1, overcast, 1)])
    scored.print_marginal("wind")


def holes():
    """Darcy flow, which is exactly 0 in a hole that moves from case to case."""
    job, model = trained("recipes/darcy.yaml")
    uq = sciuq.wrap(model, job.adapter).calibrate(job.parts["calibrate"])
    print(uq)
    test = simulate_darcy(1000, seed=2)
    is_free = test["mask"] == 0
    members = uq.predict(test.isel(sample=slice(100)), members=8).u.compute()
    print(f"Members that are not 0 in a hole: {((members != 0) & ~is_free).sum().item()}")
    for simultaneous in (False, True):
        ens = uq.predict(test, members=0, coverage=0.9, simultaneous=simultaneous).compute()
        inside = (ens.u_lower <= test.u) & (test.u <= ens.u_upper)
        print(
            f"With simultaneous={simultaneous}, the 90% bounds hold {inside.where(is_free).mean():.1%} "
            f"of the free points and {inside.all(['x', 'y']).mean():.1%} of the whole fields. They "
            f"are {(ens.u_upper - ens.u_lower).where(is_free).mean():.3g} wide."
        )


if __name__ == "__main__":
    problems = {problem.__name__: problem for problem in (rain, cloud, holes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", choices=problems)
    for chosen in parser.parse_args().problems:
        problems[chosen]()
