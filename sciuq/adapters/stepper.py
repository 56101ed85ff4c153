"""An adapter on one grid: between packed channels and the named tensors that it works with."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sciuq.adapters.protocol import Adapter, Inputs
from sciuq.adapters.transforms import Transform, parse_transforms
from sciuq.data import (
    Grid,
    Layout,
    Needs,
    all_names,
    forcing_to_read,
    in_memory,
    is_axis,
    is_evenly_spaced,
)
from sciuq.nn import as_tensors, tree_map
from sciuq.postprocess import Domain, Invariants
from sciuq.store import check_output_names

_FAR = 6  # standard deviations; no weather moves a whole field so far


class Stepper:
    """Calls an adapter. Its outputs are ``(case, channel, lead, *space)``.

    Args:
        leads: How many of a call's leads are kept.

    Attributes:
        channels: Those of the outputs.
        shape: One channel's ``(lead, *space)``.
        area: The weight of each of its values. They sum to 1.
        fed_back: The output channels that are inputs too, and the input channels that they become.
        unit: The standard deviation by which each input channel is scaled, once it is transformed.
        least: Each output channel's lower limit.
        greatest: Its upper limit.
        declared: The totals that the adapter says are conserved.
    """

    def __init__(self, adapter: Adapter, needs: Needs, layout: Layout, leads: int) -> None:
        check_output_names(needs.outputs)
        self.adapter = adapter
        self.needs = needs
        self.layout = layout
        self.leads = leads
        self.channels = layout.channels(needs.outputs)
        self.shape = (leads, *layout.grid.shape)
        self.area = np.tile(layout.grid.area().values.ravel(), leads) / leads
        self.fed_back = layout.shared(needs.outputs, needs.inputs)
        names = all_names(needs)
        self._mean = {name: self._on_grid(name, needs.mean.get(name, 0)) for name in names}
        self._std = {name: self._on_grid(name, needs.std.get(name, 1)) for name in names}
        self._increment_std = {
            name: self._on_grid(name, value) for name, value in needs.increment_std.items()
        }
        self._transforms = parse_transforms(needs.transforms)
        self.unit = self._by_channel(needs.inputs, self._std)
        self.least = self._limit(side=0, default=-math.inf)
        self.greatest = self._limit(side=1, default=math.inf)
        conserved = []
        for name in needs.conserved:  # Each component has a total of its own, over all the levels.
            own = layout.slices(needs.outputs)[name]
            count = math.prod(layout.components.get(name, {}).values())
            conserved += [slice(own.start + first, own.stop, count) for first in range(count)]
        self.declared = Invariants.declared(conserved, self.channels, tuple(layout.grid.sizes))

    @cached_property
    def domain(self) -> Domain:
        grid = self.layout.grid
        spacing = (_spacing(grid, dim) for dim in grid.sizes if not grid.is_mesh)
        return Domain(self.area.reshape(self.shape)[0] * self.leads, tuple(spacing))

    def limits_by_point(self) -> tuple[np.ndarray, np.ndarray]:
        """`least` and `greatest` on the host, to broadcast to ``(channel, point)``."""

        def flattened(limit: Tensor) -> np.ndarray:
            is_field = limit[0].numel() > 1
            return (
                (limit.cpu().expand(-1, *self.shape) if is_field else limit.cpu())
                .flatten(1)
                .numpy()
            )

        return flattened(self.least), flattened(self.greatest)

    def calls(self, steps: int) -> int:
        """How many model calls it takes to go so many steps."""
        return math.ceil(steps / self.leads)

    def on(self, device: torch.device) -> Self:
        """With its scaling and its limits on a device, so that no step has to send them."""
        other = copy.copy(self)
        for name in ("_mean", "_std", "_increment_std", "unit", "least", "greatest"):
            setattr(other, name, tree_map(lambda x: x.to(device), getattr(self, name)))
        return other

    def on_mesh(self, points: int | None) -> Self:
        """The same adapter, on a mesh of so many points."""
        if points is None:
            return self
        grid = self.layout.grid
        mesh = Grid(dict.fromkeys(grid.sizes, points), grid.coords)
        other = copy.copy(self)
        other.layout = replace(self.layout, grid=mesh)
        other.shape = (self.leads, points)
        other.area = np.full(self.leads * points, 1 / (self.leads * points))
        other.domain = Domain(np.full(points, 1 / points))
        return other

    def inputs(
        self,
        fields: Tensor,
        static: Tensor,
        forcing: Tensor,
        times: pd.Index | None,
        call: int,
        memory: dict[str, Any],
    ) -> Inputs:
        """What the adapter is handed, from packed channels."""
        needs = self.needs
        device = fields.device
        return Inputs(
            fields=self.named(needs.inputs, fields, 2),
            static=self.named(needs.static, static, 1),
            forcing=self.named(forcing_to_read(needs), forcing, 1) | self._computed(times, device),
            mean={name: value.to(device) for name, value in self._mean.items()},
            std={name: value.to(device) for name, value in self._std.items()},
            shapes={name: self.layout.shape(name) for name in all_names(needs)},
            space=self.layout.grid.shape,
            grid=self.layout.grid.coords,
            times=times,
            call=call,
            memory=memory,
            increment_std={name: value.to(device) for name, value in self._increment_std.items()},
        )

    def predict(self, model: nn.Module, inputs: Inputs) -> Tensor:
        """The outputs' channels and then, if the model has any, those of its own spread."""
        device = inputs.fields[self.needs.inputs[0]].device
        outputs = as_tensors(self.adapter.predict(model, inputs), device)
        rows = len(inputs.fields[self.needs.inputs[0]])
        names = self.needs.outputs
        packed = [self._packed(outputs, name, name, rows) for name in names]
        if any(f"{name}_spread" in outputs for name in names):
            packed += [self._packed(outputs, f"{name}_spread", name, rows) for name in names]
        by_lead = torch.cat(packed, dim=2)
        return by_lead[:, : self.leads].transpose(1, 2)

    def advanced(
        self, fields: Tensor, output: Tensor, predicted: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The next call's fields, and the output within its limits.

        Args:
            predicted: The output before noise was added to it, if any was.
        """
        predicted = output if predicted is None else predicted
        if self.needs.limits:
            output = output.clamp(self.least.to(output), self.greatest.to(output))
        if self.needs.direct:
            return fields, output
        readable = self._each(Transform.fed_back, self.needs.outputs, 1, output, predicted)
        history = fields.shape[1]
        kept = max(0, history - self.leads)
        next_fields = fields.new_empty(fields.shape)
        next_fields[:, :kept] = fields[:, history - kept :]
        made = self.layout.slices(self.needs.outputs)
        for name, channels in self.layout.slices(self.needs.inputs).items():
            ahead = fields[:, -1:, channels]  # An input that is not predicted keeps its last value.
            if name in made:
                ahead = readable[:, made[name], kept - history :].transpose(1, 2)
            next_fields[:, kept:, channels] = ahead
        return next_fields, output

    def checked(self, names: Sequence[str], data: Tensor) -> Tensor:
        """Data, ``(case, ..., channel, *space)``, as its transforms take it. It raises if they cannot."""
        if self._transforms.keys().isdisjoint(names):
            return data
        axis = data.ndim - len(self.layout.grid.shape) - 1
        parts = zip(names, self._split(names, data, axis), strict=True)
        return torch.cat([self._checked(name, part, packed=True) for name, part in parts], axis)

    def transformed(self, fields: Tensor) -> Tensor:
        """The inputs, ``(case, history, channel, *space)``, as the model has them before scaling."""
        return self._each(Transform.forward, self.needs.inputs, 2, fields)

    def untransformed(self, transformed: Tensor, otherwise: Tensor) -> Tensor:
        """Undoes `transformed`. A value that could not be transformed again is left ``otherwise``."""
        fields = self._each(Transform.inverse, self.needs.inputs, 2, transformed)
        return self._each(Transform.in_domain, self.needs.inputs, 2, fields, otherwise)

    def misscaled(self, fields: Tensor) -> list[str]:
        """The physical inputs that lie far from the adapter's mean of them."""
        needs = self.needs
        far = []
        for name, field in self.named(needs.inputs, self.transformed(fields), 2).items():
            if name in needs.mean and name in needs.std and "latitude" in self.layout.grid.sizes:
                anomaly = (field - self._mean[name]) / self._std[name]
                if anomaly.mean().abs() > _FAR:
                    far.append(name)
        return far

    def in_physical_units(self, names: Sequence[str], scaled: Tensor) -> Tensor:
        """Undoes the adapter's scaling and transforms of these variables, ``(channel, *space)``."""
        mean = self._by_channel(names, self._mean)
        std = self._by_channel(names, self._std)
        return self._each(Transform.inverse, names, 0, mean + std * scaled)

    def named(self, names: Sequence[str], packed: Tensor, axis: int) -> dict[str, Tensor]:
        """Splits the channels on ``axis`` by variable. Each has its own axes in that one's place."""
        if not names:
            return {}
        parts = self._split(names, packed, axis)
        return {
            name: self._unpacked(name, part, axis) for name, part in zip(names, parts, strict=True)
        }

    def _unpacked(self, name: str, channels: Tensor, axis: int) -> Tensor:
        """With a variable's levels and components, or nothing, in place of the axis of its channels."""
        sizes = tuple(self.layout.axes(name).values())
        sizes = (1,) * len(sizes) if channels.shape[axis] == 1 else sizes
        return channels.unflatten(axis, sizes) if sizes else channels.squeeze(axis)

    def _as_channels(self, name: str, setting: Tensor) -> Tensor:
        """``(channel, *space)``, from what `_on_grid` gives."""
        return setting.reshape(-1, *setting.shape[len(self.layout.axes(name)) :])

    def _split(self, names: Sequence[str], packed: Tensor, axis: int) -> Sequence[Tensor]:
        return packed.split([self.layout.width(name) for name in names], axis)

    def _each(
        self, method: Callable[..., Tensor], names: Sequence[str], axis: int, *packed: Tensor
    ) -> Tensor:
        """The first tensor, with ``method(transform, *parts)`` for each variable that has a transform."""
        if self._transforms.keys().isdisjoint(names):
            return packed[0]
        splits = [self._split(names, tensor, axis) for tensor in packed]
        results = []
        for name, *parts in zip(names, *splits, strict=True):
            transform = self._transforms.get(name)
            results.append(parts[0] if transform is None else method(transform, *parts))
        return torch.cat(results, axis)

    def _checked(self, name: str, data: Tensor, packed: bool = False) -> Tensor:
        if name not in self._transforms:
            return data
        mean, std = (values[name].to(data.device) for values in (self._mean, self._std))
        if packed:
            mean, std = self._as_channels(name, mean), self._as_channels(name, std)
        return self._transforms[name].checked(name, data, mean, std)

    def _packed(self, outputs: Mapping[str, Tensor], key: str, name: str, rows: int) -> Tensor:
        """``(case, lead, channel, *space)``: the output ``key``, in the shape of the variable ``name``."""
        leads = self.needs.leads
        lead_axis = (leads,) if leads > 1 else ()
        expected = (rows, *lead_axis, *self.layout.shape(name))
        output = outputs.get(key)
        if output is None or output.shape != expected:
            got = "nothing" if output is None else f"shape {tuple(output.shape)}"
            raise ValueError(
                f"{type(self.adapter).__name__}.predict gave {got} for {key!r}, but "
                f"its needs promise {expected}. Make the two agree."
            )
        return output.float().reshape(rows, leads, -1, *self.layout.grid.shape)

    def _computed(self, times: pd.Index | None, device: torch.device) -> dict[str, Tensor]:
        """The forcing that is a function of time."""
        if not isinstance(self.needs.forcing, Mapping) or times is None:
            return {}
        computed = {}
        for name, function in self.needs.forcing.items():
            by_time = {}
            for time in times.unique():
                values = self._on_grid(name, in_memory(function(time))).to(device)
                by_time[time] = values.expand(self.layout.shape(name))
            computed[name] = self._checked(name, torch.stack([by_time[time] for time in times]))
        return computed

    def _on_grid(self, name: str, value: Any) -> Tensor:
        """A setting of one variable, as a tensor that broadcasts to the shape of its fields."""
        array = self.layout.per_channel(name, value).astype(np.float32)
        for channel in array.reshape(len(array), -1):  # A mean of masked data is NaN at the mask.
            channel[np.isnan(channel)] = np.nanmean(channel)
        return self._unpacked(name, torch.from_numpy(array), 0)

    def _limit(self, side: int, default: float) -> Tensor:
        """``(channel, 1, *space)``: the outputs' lower limits, for side 0, or their upper."""
        values = {}
        for name in self.needs.outputs:
            limit = self.needs.limits.get(name, (None, None))[side]
            values[name] = self._on_grid(name, default if limit is None else limit)
        return self._by_channel(self.needs.outputs, values).unsqueeze(1)

    def _by_channel(self, names: Iterable[str], values: Mapping[str, Tensor]) -> Tensor:
        """``(channel, *space)``, with no more space than any of the values needs."""
        parts = {name: self._as_channels(name, values[name]) for name in names}
        space = torch.broadcast_shapes(*(part.shape[1:] for part in parts.values()))
        channels = [part.expand(self.layout.width(name), *space) for name, part in parts.items()]
        return torch.cat(channels)


def _spacing(grid: Grid, dim: str) -> float:
    """NaN if it is uneven. An axis without positions has a length of 1."""
    size = grid.sizes[dim]
    if not is_axis(grid.coords, dim) or size < 2:
        return 1 / size
    labels = grid.coords[dim].values.astype(float)
    labels = np.unwrap(labels, period=360) if dim == "longitude" else labels
    return float(np.ptp(labels)) / (size - 1) if is_evenly_spaced(grid.coords[dim]) else math.nan
