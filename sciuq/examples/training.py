"""Trains an example model to predict one step. sciuq itself never trains a user's model."""

import copy
import math

import dask
import numpy as np
import torch
import xarray as xr
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from sciuq.adapters import Channels, Stepper
from sciuq.data import Layout, in_units, require_variable, solved_cases

_HELD_OUT = 0.1  # of the cases, the last, which choose the weights to keep
_CHECKS = 15


def moments(
    data: xr.Dataset, names: list[str], units: dict[str, str]
) -> tuple[xr.Dataset, xr.Dataset]:
    """Each variable's mean and deviation, by level."""
    chosen = xr.Dataset(
        {n: in_units(require_variable(data, n), units.get(n)) for n in names}
    ).astype(float)
    over = [dim for dim in chosen.dims if dim != "level"]
    mean, std = dask.compute(chosen.mean(over), chosen.std(over))
    return mean, std.where(std > 0, 1)


def train(
    model: nn.Module,
    adapter: Channels,
    data: xr.Dataset,
    updates: int,
    batch_size: int,
    weight_decay: float,
) -> None:
    """AdamW on the squared error. It holds the data in memory, and draws on PyTorch's global seed."""
    pairs = _Pairs(model, adapter, data)
    fitted = len(pairs) - math.ceil(_HELD_OUT * len(pairs))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 3e-3, total_steps=updates + 2, pct_start=0.1
    )
    least, best = math.inf, copy.deepcopy(model.state_dict())
    console = Console(stderr=True)
    for update in track(
        range(updates),
        "Training",
        console=console,
        transient=True,
        disable=not console.is_interactive,
    ):
        rows = torch.randint(fitted, (batch_size,))
        optimizer.zero_grad()
        pairs.loss(model.train(), rows).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if (updates - 1 - update) % math.ceil(updates / _CHECKS) == 0:
            with torch.no_grad():
                batches = torch.arange(fitted, len(pairs)).split(batch_size)
                loss = sum(len(rows) * pairs.loss(model.eval(), rows).item() for rows in batches)
            if loss < least:
                least, best = loss, copy.deepcopy(model.state_dict())
    model.eval().load_state_dict(best)


class _Pairs:
    """The model's input, and the output wanted of it, in every case."""

    def __init__(self, model: nn.Module, adapter: Channels, data: xr.Dataset) -> None:
        needs = adapter.needs(model, data)
        self._cases = cases = solved_cases(data, Layout.of(data, needs), needs, 1)
        self._adapter, self._stepper = adapter, Stepper(adapter, needs, cases.layout, 1)
        block, self._points, self._times = len(cases), cases.points, cases.times(1)
        arrays = cases.initial(block), cases.static(block), cases.forcing(1, block)
        fields, static, forcing, truth = (
            torch.from_numpy(np.array(a)) for a in dask.compute(*arrays, cases.truth(1, block))
        )
        self._given = fields, static, forcing
        inputs, targets = self._stepper.inputs(*self._given, self._times, 0, {}), []
        for name, values in self._stepper.named(needs.outputs, truth[:, 0], 1).items():
            offset, scale = adapter._decoding(name, inputs)
            targets.append(((values - offset) / scale).reshape(block, -1, *inputs.space))
        self._x, self._y = adapter._encode(inputs).nan_to_num(), torch.cat(targets, dim=1)
        sizes = self._y.nan_to_num().transpose(0, 1).flatten(1).std(1).clamp_min(1e-6)
        # Each channel counts alike.
        self._weights = (sizes.mean() / sizes).view(-1, *(1 for _ in inputs.space))

    def __len__(self) -> int:
        return len(self._y)

    def loss(self, model: nn.Module, rows: Tensor) -> Tensor:
        together = self._stepper.needs.batched and self._points is None
        parts = [rows] if together else rows.split(1)
        return torch.stack([self._loss(model, part) for part in parts]).mean()

    def _loss(self, model: nn.Module, rows: Tensor) -> Tensor:
        points = None if self._points is None else int(self._points[int(rows)])
        x, y, fields, static, forcing = (
            values[rows][..., :points] for values in (self._x, self._y, *self._given)
        )
        times = None if self._times is None else self._times[rows.numpy()]
        inputs = self._stepper.on_mesh(points).inputs(fields, static, forcing, times, 0, {})
        errors = (self._adapter._forward(model, x, inputs) - y.nan_to_num()) * self._weights
        return errors[y.isfinite()].square().mean()
