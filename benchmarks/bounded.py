"""Simulated variables with bounds, and fields with fixed points. sciuq is given no hint of either.

    python benchmarks/bounded.py rain cloud holes

``rain`` and ``holes`` use the models of ``recipes/rain.yaml`` and ``recipes/darcy.yaml``.
"""

import argparse

import numpy as np
import torch
import xarray as xr
import yardsticks
from reanalysis import MEMBERS, Period
from torch import nn
from trained import trained

import sciuq
from sciuq.examples import simulate_darcy, simulate_rain

LEVELS = yardsticks.QUANTILE_LEVELS


def rain():
    """A rollout of three days, with a variable that is mostly zero beside a Gaussian one."""
    job, model = trained("recipes/rain.yaml")
    uq = sciuq.wrap(model, job.adapter).calibrate(job.parts["calibrate"], steps=3)
    print(uq)
    test = Period(job, model, "forecast")
    ens = test.forecast(uq, MEMBERS, quantiles=LEVELS, thresholds={"rain": [1e-9]}).compute()
    members, quantiles = test.values(ens), test.values(ens, "_quantile")
    dry = 1 - ens.rain_probability.values.reshape(test.truth[:, :, 0].shape)
    truth, drawn, area = test.truth[:, :, 0], members[:, :, :, 0], test.area
    yardsticks.print_quantile_shares(
        "rain", truth, drawn, quantiles[:, :, :, 0], area, [(0, 0, dry)]
    )
    print(f"Dry share: {(drawn == 0).mean():.3f}, simulated {(truth == 0).mean():.3f}")
    for label, summed in (("daily rain", lambda x: x), ("three-day sums", lambda x: x.sum(-2))):
        ratios = yardsticks.spread_skill(summed(drawn), summed(truth), area)
        print(
            "Spread over skill of {}: {:.2f} at points, {:.2f} for area means".format(
                label, *map(np.mean, ratios)
            )
        )

    centre = members.mean(0)
    for label, errors in (("members", members - centre), ("truth", test.truth - centre)):
        correlation = np.corrcoef(errors[..., 0, :].ravel(), errors[..., 1, :].ravel())[0, 1]
        print(
            f"Correlation of rain with humidity, about the mean, in the {label}: {correlation:.2f}"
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

    future = skies(732, 2)
    options = {"quantiles": LEVELS, "thresholds": {"cloud": [1e-9, 1]}}
    ens = uq.forecast(future, times=future.time[:-2], steps=2, members=MEMBERS, **options).compute()
    ens = ens.stack(place=["latitude", "longitude"])
    ens = ens.transpose("number", "quantile", "cloud_threshold", ...)
    area = np.cos(np.radians(ens.latitude.values))
    clear, overcast = 1 - ens.cloud_probability.values
    for name, masses in (("cloud", [(0, 0, clear), (1, overcast, 1)]), ("wind", [])):
        series = future[name].values.reshape(future.sizes["time"], -1)
        truth, members = np.stack([series[1:-1], series[2:]], axis=1), ens[name].values
        quantiles = ens[f"{name}_quantile"].values
        yardsticks.print_quantile_shares(name, truth, members, quantiles, area / area.sum(), masses)
        print(f"Its members lie between {members.min():.3g} and {members.max():.3g}")
        for value, *_ in masses:
            shares = (np.mean(x == value) for x in (members, truth))
            print("At {}: {:.3f} of the members, {:.3f} of the truth".format(value, *shares))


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
