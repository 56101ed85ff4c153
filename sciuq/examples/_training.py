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
from sciuq.adapters._stepper import Stepper
from sciuq.data._cases import starts_in
from sciuq.data._conventions import in_units, require_variable
from sciuq.data._layout import Layout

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
    x, y = _pairs(model, adapter, data)
    sizes = y.nan_to_num().transpose(0, 1).flatten(1).std(1).clamp_min(1e-6)
    weights = (sizes.mean() / sizes).view(
        -1, *(1 for _ in y.shape[2:])
    )  # Each channel counts alike.
    fitted = len(x) - math.ceil(_HELD_OUT * len(x))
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
        _loss(model.train(), x[rows], y[rows], weights).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if (updates - 1 - update) % math.ceil(updates / _CHECKS) == 0:
            with torch.no_grad():
                batches = zip(
                    x[fitted:].split(batch_size), y[fitted:].split(batch_size), strict=True
                )
                loss = sum(len(a) * _loss(model.eval(), a, b, weights).item() for a, b in batches)
            if loss < least:
                least, best = loss, copy.deepcopy(model.state_dict())
    model.eval().load_state_dict(best)


def _loss(model: nn.Module, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    known = y.isfinite()
    return ((model(x) - y.nan_to_num()) * weights)[known].square().mean()


def _pairs(model: nn.Module, adapter: Channels, data: xr.Dataset) -> tuple[Tensor, Tensor]:
    """The model's input and the output wanted of it, at every start."""
    needs = adapter.needs(model, data)
    cases = starts_in(data, Layout.of(data, needs), needs, 1)
    block, stepper = len(cases), Stepper(adapter, needs, cases.layout, 1)
    arrays = (
        cases.initial(block),
        cases.static(block),
        cases.forcing(1, block),
        cases.truth(1, block),
    )
    fields, static, forcing, truth = (torch.from_numpy(np.array(a)) for a in dask.compute(*arrays))
    inputs, targets = stepper.inputs(fields, static, forcing, cases.times(1), 0, {}), []
    for name, values in stepper.named(needs.outputs, truth[:, 0], 1).items():
        offset, scale = adapter._decoding(name, inputs)
        targets.append(((values - offset) / scale).reshape(block, -1, *inputs.space))
    return adapter._encode(inputs).nan_to_num(), torch.cat(targets, dim=1)
