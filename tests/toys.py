"""Small models and simulated data for the tests."""

import threading
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import xarray as xr
from torch import nn

import sciuq
from sciuq import cli

LATITUDE, LONGITUDE = [60.0, 40.0, 20.0], [-20.0, -10.0, 0.0, 10.0]
DEVICE = None
"""Set in the process that tests/device/test_on_a_device.py starts."""


def slow(value):
    """A value of a test's parameter that only `make test-all` runs."""
    return pytest.param(value, marks=pytest.mark.slow)


def weather(days, seed=0, memory=0.8, noise=1.0, start="2001-01-01"):
    """Two simulated variables; each point follows x' = memory · x + noise · ε on its own."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(days, 2, 3, 4))
    x[0] *= 1 / np.sqrt(1 - memory**2)
    x *= noise
    for day in range(1, days):
        x[day] += memory * x[day - 1]
    coords = {
        "time": pd.date_range(start, periods=days),
        "latitude": LATITUDE,
        "longitude": LONGITUDE,
    }
    x = x.astype(np.float32)
    fields = {"a": (tuple(coords), x[:, 0], {"units": "K"}), "b": (tuple(coords), x[:, 1])}
    return xr.Dataset(fields, coords)


def rain_by_a_desert(days, seed=0):
    """From `weather`: rain, which is always 0 in one corner, and a Gaussian variable."""
    data = weather(days, seed)
    rain = (data.a + data.b / 2).clip(0) ** 2
    rain[:, 0, 0] = 0
    return xr.Dataset({"rain": rain.assign_attrs(units="mm"), "b": data.b})


def wind(days, seed=0):
    """From `weather`: a vector ``u``, with its components last, and a scalar ``p``."""
    data = weather(days, seed)
    u = xr.concat([data.a, 2 * data.b + 1], pd.Index(["x", "y"], name="component"))
    u = u.transpose(..., "component").assign_attrs(units="m/s")
    return xr.Dataset({"u": u, "p": weather(days, seed + 100).a})


def archive_of(data):
    """Persistence as a forecast for the next day, in two members."""
    members = xr.concat([data, 0.5 * data], "number").assign_coords(number=[0, 1])
    return members.expand_dims(prediction_timedelta=[pd.Timedelta("1D")])


def simulated_reports(path):
    """A year of temperatures at irregular times, as an ASOS table."""
    rng = np.random.default_rng(0)
    minutes = np.sort(rng.choice(365 * 1440, 2000, replace=False))
    table = {
        "station": rng.choice(["FNL", "1V6", "007"], len(minutes)),
        "valid": pd.Timestamp("2017") + pd.to_timedelta(minutes, "min"),
        " tmpc ": np.where(minutes % 3, np.sin(minutes * 2 * np.pi / 1440), np.nan),
    }
    table[" tmpc "] = (table[" tmpc "] + rng.normal(0, 0.3, len(minutes))).round(2)
    pd.DataFrame(table).to_csv(path, sep="\t", na_rep="M", index=False)


def seeded(model, seed=0):
    """Weights that do not depend on PyTorch's initialisers or its global seed."""
    rng = np.random.default_rng(seed)
    with torch.no_grad():
        for weight in model.parameters():
            values = rng.uniform(-1, 1, weight.shape) / np.sqrt(weight.shape[-1])
            weight.copy_(torch.from_numpy(values))
    return model.eval()


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Mixer(nn.Module):
    """One attention layer over the points of any grid. It counts the rows that it is given."""

    counting = threading.Lock()

    def __init__(self, inputs, outputs, seed=0):
        super().__init__()
        self.qkv, self.out = nn.Linear(inputs, 24), nn.Linear(8, outputs)
        self.rows = 0
        seeded(self, seed)

    def forward(self, x):
        with self.counting:
            self.rows += len(x)
        q, k, v = self.qkv(x.flatten(2).mT).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return self.out(mixed).mT.unflatten(2, x.shape[2:])


class Traveller(Mixer):
    """Notes how often it arrives in a process, and how many threads it is run with there."""

    arrivals, threads = 0, frozenset()

    def __setstate__(self, state):
        Traveller.arrivals += 1
        super().__setstate__(state)

    def forward(self, x):
        Traveller.threads |= {torch.get_num_threads()}
        return super().forward(x)

    @staticmethod
    def report():
        return Traveller.arrivals, Traveller.threads


class Function(nn.Module):
    """A model with no weights."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def neighbours(x):
    """Attention to a point and the two before it. Its mean shows nothing of how they differ."""
    v, near = x[..., None], torch.ones(16, 16).tril().triu(-2).bool()
    return F.scaled_dot_product_attention(0 * v, 0 * v, v, near)[..., 0]


def disagreeing(count, seed, scale=1.0):
    """`neighbours` errs by as much as the values that it averages differ."""
    x = randn(count, 1, 16, seed=seed)
    size = scale * (neighbours(x**2) - neighbours(x) ** 2 + 0.01).sqrt()
    y = neighbours(x) + size * randn(count, 1, 16, seed=seed + 100)
    fields = {"x": x, "y": y, "size": size}
    return xr.Dataset({name: (("sample", "s"), a[:, 0].numpy()) for name, a in fields.items()})


def raw(method, *args, **kwargs):
    """Calls ``sample`` or ``forecast``, computed, past the warnings about raw or equal members."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "These members are raw|.*zero spread")
        result = method(*args, **kwargs)
        return result.compute() if isinstance(result, xr.Dataset) else result


def command(*arguments):
    """Runs the command line, and returns its error message, if any."""
    with mock.patch("sys.argv", ["sciuq", *map(str, arguments)]), pytest.raises(SystemExit) as stop:
        cli.main()
    return stop.value.code


class SameOnTheDevice(Exception):
    """Ends a family's test, once that has been shown. The rest of it needs no device."""


def assert_same_members(cpu, there):
    """Within a hundredth of the spread."""
    for name in (name.removesuffix("_spread") for name in cpu if name.endswith("_spread")):
        for key in (key for key in cpu if key == name or key.startswith(f"{name}_")):
            limit = 0.01 * cpu[f"{name}_spread"].mean().item()
            np.testing.assert_allclose(there[key], cpu[key], rtol=0, atol=limit, err_msg=key)


def check_family(model, adapter, data, folder, steps=None, noise=None):
    """What holds for every family: spread in a store and in a single pass, and an unchanged model.

    Returns the forecast without noise, for the caller to compare with the bare model's.
    """
    module = model if isinstance(model, nn.Module) else model.model
    before = {name: x.clone() for name, x in module.state_dict().items() if torch.is_tensor(x)}

    def run(uq, **options):
        if steps is None:
            return uq.predict(data.isel(sample=[-1]), **options)
        return uq.forecast(data, steps=steps, times=data.time[[-1 - steps]], **options)

    default = raw(run, sciuq.wrap(model, adapter), members=2)
    if DEVICE:
        assert_same_members(default, raw(run, sciuq.wrap(model, adapter, device=DEVICE), members=2))
        raise SameOnTheDevice
    sciuq.wrap(model, adapter, noise=noise).calibrate(data, steps=steps, members=2).save(
        folder / "saved"
    )
    uq = sciuq.load(folder / "saved", model, adapter=adapter)
    sciuq.write(run(uq, members=3, coverage=0.8), folder / "store")
    stored = sciuq.open_forecast(folder / "store").compute()
    single = run(uq, members=0, coverage=0.8).compute()
    assert stored.attrs["calibrated"] == 1
    assert set(single) == {name for name in stored if "number" not in stored[name].dims}
    for ens in (default, stored, single):
        for name in (name for name in ens if name.endswith("_spread")):
            assert (ens[name] > 0).mean() > 0.9, name
    for ens in (stored, single):
        assert sciuq.verify(ens, data).notnull().all().to_dataarray().all()
    after = module.state_dict()
    assert all(torch.equal(after[name], x) for name, x in before.items())
    bare = raw(run, sciuq.wrap(model, adapter, noise=[]), members=1)
    return bare.squeeze("number").squeeze(drop=True)


def globe(times, names, levelled=(), latitudes=9, longitudes=16, step="6h"):
    """Simulated noise on a global grid, stored south first and from 180° west."""
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2020-06-01", periods=times, freq=step),
        "level": [500, 850],
        "latitude": np.linspace(-90, 90, latitudes),
        "longitude": np.linspace(-180, 180, longitudes, endpoint=False),
    }
    data = xr.Dataset(coords=coords)
    for name in (*names, *levelled):
        dims = [dim for dim in coords if dim != "level" or name in levelled]
        data[name] = dims, rng.normal(size=[data.sizes[dim] for dim in dims]).astype("f4")
    return data


def from_greenwich(data, north_first=False):
    eastward = data.assign_coords(longitude=data.longitude % 360).sortby("longitude")
    return eastward.sortby("latitude", ascending=not north_first)
