"""Small simulated problems whose errors are known."""

import numpy as np
import torch
import xarray as xr
from torch import nn
from toys import seeded

import sciuq

STEADY = sciuq.Channels(["a"], ["u"])
NOISE = sciuq.noise.Initial(0.1, "white")


class Doubler(nn.Module):
    """Gives twice its input, on any points, beside a hidden layer that watches the input."""

    def __init__(self):
        super().__init__()
        self.lift, self.mix = nn.Conv1d(1, 6, 1), nn.Linear(6, 6)
        seeded(self)

    def forward(self, x):
        hidden = self.mix(torch.tanh(self.lift(x[:, :1] / 4)).mT)
        return 2 * x[:, :1] + 0 * hidden.mT[:, :1]


def waves(rng, x, amplitude):
    sizes, phases = rng.normal(size=3), rng.uniform(0, 2 * np.pi, 3)
    return amplitude * np.cos(2 * np.pi * np.outer(x, [1, 2, 3]) + phases) @ sizes


def solved(rng, a, error=0.05):
    return 2 * a + error * (0.1 + np.abs(a)) * rng.normal(size=a.shape)


def lines(samples, seed=0, amplitude=1.0, size=32, error=0.05):
    rng, x = np.random.default_rng(seed), (np.arange(size) + 0.5) / size
    a = np.array([waves(rng, x, amplitude) for _ in range(samples)])
    fields = {"a": a, "u": solved(rng, a, error)}
    return xr.Dataset(
        {name: (("sample", "x"), values.astype("f4")) for name, values in fields.items()},
        {"sample": np.arange(samples), "x": x},
    )


def meshes(samples, seed=0, points=(20, 40), amplitude=1.0):
    rng, cases = np.random.default_rng(seed), []
    for sample in range(samples):
        x, y = rng.random((2, rng.integers(*points)))
        a = waves(rng, x, amplitude)
        fields = {"a": ("point", a.astype("f4")), "u": ("point", solved(rng, a).astype("f4"))}
        cases.append(xr.Dataset(fields, {"sample": sample, "x": ("point", x), "y": ("point", y)}))
    return cases


def runs(samples, seed=0, rate=(0.5, 0.9), times=4):
    """``u' = rate · u + 0.1 ε``, with one rate for each sample."""
    rng = np.random.default_rng(seed)
    rates, u = rng.uniform(*rate, samples), rng.normal(size=(samples, times, 6))
    for time in range(1, times):
        u[:, time] = rates[:, None] * u[:, time - 1] + 0.1 * u[:, time]
    return xr.Dataset(
        {"u": (("sample", "time", "x"), u.astype("f4")), "rate": ("sample", rates)},
        {
            "sample": [f"run {i}" for i in range(samples)],
            "time": 0.1 * np.arange(times),
            "x": range(6),
        },
    )


class Blind(nn.Module):
    """Solves −u'' = a, but for a bias wherever the input passes 3, which no calibration case does."""

    def forward(self, x):
        steps = torch.eye(32).diff(dim=0, prepend=torch.zeros(1, 32), append=torch.zeros(1, 32))
        wrong = 0.2 * torch.sin(40 * x) + 2.0 * (x > 3)
        return (x + wrong) @ torch.linalg.inv(steps.T @ steps)


def poisson(samples, seed, bump=0.0):
    rng = np.random.default_rng(seed)
    a = rng.uniform(-3, 3, (samples, 32))
    a[:, 12:20] = np.where(a[:, 12:20] > 0, 3 * bump, 0) + (1 - bump) * a[:, 12:20]
    u = np.linalg.solve(2 * np.eye(32) - np.eye(32, k=1) - np.eye(32, k=-1), a.T).T
    return xr.Dataset({"a": (("sample", "x"), a), "u": (("sample", "x"), u)})


def covered(ens, truth):
    return ((ens.u_lower <= truth.u) & (truth.u <= ens.u_upper)).mean().item()


def width(ens):
    return (ens.u_upper - ens.u_lower).mean().item()
