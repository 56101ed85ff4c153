"""Trains an example model to predict one step. sciuq itself never trains a user's model."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import dask
import numpy as np
import torch
import xarray as xr
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from sciuq.adapters import Channels, Stepper, model_input, model_output, model_target, transformed
from sciuq.data import Layout, in_units, is_component, require_variable, solved_cases

_HELD_OUT = 0.1  # of the cases, the last, which choose the weights to keep
_CHECKS = 15  # times that the held-out loss is measured
_PEAK_LEARNING_RATE = 3e-3
_WARM_UP = 0.1  # of the updates, over which the learning rate rises
_LARGEST_GRADIENT = 1.0  # its norm
_LEAST_DEVIATION = 1e-6  # of a target channel, so that a constant one has a finite weight


def moments(
    data: xr.Dataset,
    names: list[str],
    units: dict[str, str],
    transforms: Mapping[str, Any] | None = None,
) -> tuple[xr.Dataset, xr.Dataset]:
    """Each variable's mean and deviation, by level and component, in these units and transformed."""
    variables = {name: in_units(require_variable(data, name), units.get(name)) for name in names}
    chosen = transformed(xr.Dataset(variables).astype(float), transforms or {})
    over = [dim for dim in chosen.dims if dim != "level" and not is_component(dim)]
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
    held_out = torch.arange(fitted, len(pairs)).split(batch_size)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _PEAK_LEARNING_RATE, total_steps=updates + 2, pct_start=_WARM_UP
    )
    check_every = math.ceil(updates / _CHECKS)
    least_loss = math.inf
    best_weights = copy.deepcopy(model.state_dict())
    console = Console(stderr=True)
    hidden = not console.is_interactive
    for update in track(
        range(updates), "Training", console=console, transient=True, disable=hidden
    ):
        rows = torch.randint(fitted, (batch_size,))
        optimizer.zero_grad()
        pairs.loss(model.train(), rows).backward()
        nn.utils.clip_grad_norm_(model.parameters(), _LARGEST_GRADIENT)
        optimizer.step()
        schedule.step()
        remaining = updates - 1 - update
        if remaining % check_every == 0:
            with torch.no_grad():
                loss = sum(len(rows) * pairs.loss(model.eval(), rows).item() for rows in held_out)
            if loss < least_loss:
                least_loss = loss
                best_weights = copy.deepcopy(model.state_dict())
    model.eval().load_state_dict(best_weights)


class _Pairs:
    """The model's input, and the output wanted of it, in every case."""

    def __init__(self, model: nn.Module, adapter: Channels, data: xr.Dataset) -> None:
        needs = adapter.needs(model, data)
        cases = solved_cases(data, Layout.of(data, needs), needs, 1)
        self._adapter = adapter
        self._stepper = Stepper(adapter, needs, cases.layout, 1)
        self._points = cases.points
        self._times = cases.times(1)

        block = len(cases)
        arrays = dask.compute(
            cases.initial(block),
            cases.static(block),
            cases.forcing(1, block),
            cases.truth(1, block),
        )
        fields, static, forcing, truth = (torch.from_numpy(np.array(array)) for array in arrays)
        self._given = fields, static, forcing
        inputs = self._stepper.inputs(fields, static, forcing, self._times, 0, {})
        self._x = model_input(adapter, inputs).nan_to_num()
        self._y = model_target(adapter, self._stepper.named(needs.outputs, truth[:, 0], 1), inputs)

        # Each channel counts alike.
        by_channel = self._y.nan_to_num().transpose(0, 1).flatten(1)
        deviations = by_channel.std(1).clamp_min(_LEAST_DEVIATION)
        weights = deviations.mean() / deviations
        self._weights = weights.view(-1, *(1 for _ in inputs.space))

    def __len__(self) -> int:
        return len(self._y)

    def loss(self, model: nn.Module, rows: Tensor) -> Tensor:
        """The mean squared error of these cases, where they have truth."""
        together = self._stepper.needs.batched and self._points is None
        parts = [rows] if together else rows.split(1)
        return torch.stack([self._loss(model, part) for part in parts]).mean()

    def _loss(self, model: nn.Module, rows: Tensor) -> Tensor:
        # A case on a mesh of its own comes alone, and is cut to that mesh's points.
        points = None if self._points is None else int(self._points[int(rows)])
        x, y, fields, static, forcing = (
            values[rows][..., :points] for values in (self._x, self._y, *self._given)
        )
        times = None if self._times is None else self._times[rows.numpy()]
        inputs = self._stepper.on_mesh(points).inputs(fields, static, forcing, times, 0, {})
        predicted = model_output(self._adapter, model, x, inputs)
        errors = (predicted - y.nan_to_num()) * self._weights
        return errors[y.isfinite()].square().mean()
