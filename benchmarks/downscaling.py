"""A small network that downscales ERA-Interim to the same day's rain in the Balearic Islands."""

from pathlib import Path

import numpy as np
import torch
import xarray as xr
import yardsticks
from safetensors.torch import load_model, save_model
from torch import nn

import sciuq

COMPONENTS = 40
YEARS = {"train": (2000, 2006), "calibrate": (2007, 2008), "test": (2009, 2010)}
NAMES = [f"pc{index}" for index in range(COMPONENTS)]
ADAPTER = sciuq.Channels(NAMES, ["pr"])
"""It gives no hint that rain is never negative."""


class Downscaler(nn.Module):
    """From principal components, which are alike at every point, to millimetres at each."""

    def __init__(self, points, power):
        super().__init__()
        self.power = power
        self.layers = nn.Sequential(
            nn.Linear(COMPONENTS, 64), nn.GELU(), nn.Dropout(0.3), nn.Linear(64, points)
        )

    def forward(self, x):
        amount = self.layers(x[:, :, 0])[:, None]
        return amount if self.power == 1 else amount.relu() ** self.power


def periods():
    """By name, a Dataset with a ``sample`` for each day. The components are the training years'."""
    rain = xr.open_dataset(yardsticks.DATA / "observed" / "balearics_rain.nc").load()
    era = sciuq.open_dataset("era_interim").load()
    years = rain.time.dt.year.values
    is_in = {name: (first <= years) & (years <= last) for name, (first, last) in YEARS.items()}

    fields = np.concatenate([era[name].values.reshape(len(years), -1) for name in era], axis=1)
    past = fields[is_in["train"]]
    fields = (fields - past.mean(0)) / past.std(0)
    patterns = np.linalg.svd(fields[is_in["train"]], full_matrices=False).Vh[:COMPONENTS]
    components = fields @ patterns.T
    components /= components[is_in["train"]].std(0)

    for name, series in zip(NAMES, components.T, strict=True):
        rain[name] = rain.pr.dims, np.broadcast_to(series[:, None], rain.pr.shape).astype("f4")
    return {name: rain.isel(time=rows).rename(time="sample") for name, rows in is_in.items()}


def model_inputs(period):
    return torch.from_numpy(np.stack([period[name].values for name in NAMES], axis=1))


def trained(period, power):
    """By least squares in the amount's ``power``-th root. The weights are kept in ``out``."""
    torch.manual_seed(0)
    model = Downscaler(period.sizes["point"], power)
    weights = Path("out", "balearics", f"power{power}.safetensors")
    if not weights.exists():
        x, y = model_inputs(period)[:, :, 0], torch.from_numpy(period.pr.values) ** (1 / power)
        optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.3)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1500)
        for rows in torch.randint(len(x), (1500, 64)):
            optimizer.zero_grad()
            nn.functional.mse_loss(model.layers(x[rows]), y[rows]).backward()
            optimizer.step()
            schedule.step()
        weights.parent.mkdir(parents=True, exist_ok=True)
        save_model(model, weights)
    load_model(model, weights)
    return model.eval()
