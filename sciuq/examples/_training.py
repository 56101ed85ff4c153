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

from sciuq.adapters._channels import Channels
from sciuq.adapters._protocol import Inputs
from sciuq.data._cases import Cases, verified_starts
from sciuq.data._conventions import in_units, require_variable
from sciuq.data._time import Timeline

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
    model: nn.Module, adapter: Channels, data: xr.Dataset, updates: int, batch_size: int
) -> None:
    """AdamW on the squared error. It holds the data in memory, and draws on PyTorch's global seed."""
    x, y = _pairs(adapter, data)
    fitted = len(x) - math.ceil(_HELD_OUT * len(x))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 2e-3, total_steps=updates + 2, pct_start=0.1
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
        _loss(model.train(), x[rows], y[rows]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if (updates - 1 - update) % math.ceil(updates / _CHECKS) == 0:
            with torch.no_grad():
                batches = zip(
                    x[fitted:].split(batch_size), y[fitted:].split(batch_size), strict=True
                )
                loss = sum(len(a) * _loss(model.eval(), a, b).item() for a, b in batches)
            if loss < least:
                least, best = loss, copy.deepcopy(model.state_dict())
    model.eval().load_state_dict(best)


def _loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    known = y.isfinite()
    return (model(x)[known] - y[known]).square().mean()


def _pairs(adapter: Channels, data: xr.Dataset) -> tuple[Tensor, Tensor]:
    """The model's input and the output wanted of it, at every start."""
    needs, layout, timeline = adapter.needs(), adapter.layout(data), Timeline.of(data)
    cases = Cases(data, layout, needs, verified_starts(timeline, needs, 1, None))
    block, stepper = len(cases), adapter.stepper(layout)
    arrays = (
        cases.initial(block),
        cases.static(block),
        cases.forcing(needs.step, block),
        cases.truth(1, block),
    )
    fields, static, forcing, truth = (torch.from_numpy(np.array(a)) for a in dask.compute(*arrays))
    inputs = Inputs(fields, static, forcing, timeline.shift(cases.starts, needs.step))
    return stepper.encode(inputs).nan_to_num(), stepper.target(inputs, truth[:, 0])
