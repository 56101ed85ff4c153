"""An adapter on one grid: between packed channels and the named tensors that it works with."""

import copy
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sciuq.adapters.protocol import Adapter, Inputs
from sciuq.data import Grid, Layout, Needs, all_names, forcing_to_read, in_memory
from sciuq.store import check_output_names

_FAR = 6  # standard deviations; no weather moves a whole field so far


class Stepper:
    """Calls an adapter. Its outputs are ``(case, channel, lead, *space)``.

    Args:
        leads: How many of a call's leads are kept.
    """

    def __init__(self, adapter: Adapter, needs: Needs, layout: Layout, leads: int) -> None:
        check_output_names(needs.outputs)
        self.adapter, self.needs, self.layout, self.leads = adapter, needs, layout, leads
        self.channels = layout.channels(needs.outputs)
        self.shape = (leads, *layout.grid.shape)
        self.area = np.tile(layout.grid.area().values.ravel(), leads) / leads
        self.fed_back = layout.shared(needs.outputs, needs.inputs)
        self._mean = {
            name: self._on_grid(name, needs.mean.get(name, 0)) for name in all_names(needs)
        }
        self._std = {name: self._on_grid(name, needs.std.get(name, 1)) for name in all_names(needs)}
        self.unit = self._by_channel(needs.inputs, self._std)
        self.least, self.greatest = self._limit(0, -math.inf), self._limit(1, math.inf)

    def calls(self, steps: int) -> int:
        return math.ceil(steps / self.leads)

    def on_mesh(self, points: int | None) -> Self:
        """The same adapter, on a mesh of so many points."""
        if points is None:
            return self
        other, grid = copy.copy(self), self.layout.grid
        other.layout = replace(
            self.layout, grid=Grid(dict.fromkeys(grid.sizes, points), grid.coords)
        )
        other.shape = (self.leads, points)
        other.area = np.full(self.leads * points, 1 / (self.leads * points))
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
        needs, device = self.needs, fields.device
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
        )

    def predict(self, model: nn.Module, inputs: Inputs) -> Tensor:
        """The outputs' channels and then, if the model has any, those of its own spread."""
        outputs, leads, packed = self.adapter.predict(model, inputs), self.needs.leads, []
        rows = len(inputs.fields[self.needs.inputs[0]])
        has_spread = any(f"{name}_spread" in outputs for name in self.needs.outputs)
        for suffix, name in itertools.product(
            ["", "_spread"][: 1 + has_spread], self.needs.outputs
        ):
            output = outputs.get(name + suffix)
            expected = (rows, *([leads] if leads > 1 else []), *self.layout.shape(name))
            if output is None or output.shape != expected:
                got = "nothing" if output is None else f"shape {tuple(output.shape)}"
                raise ValueError(
                    f"{type(self.adapter).__name__}.predict gave {got} for {name + suffix!r}, but "
                    f"its needs promise {expected}. Make the two agree."
                )
            packed.append(output.float().reshape(rows, leads, -1, *self.layout.grid.shape))
        return torch.cat(packed, dim=2)[:, : self.leads].transpose(1, 2)

    def advanced(self, fields: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
        """The next call's fields, and the output within its limits."""
        output = output.clamp(self.least.to(output), self.greatest.to(output))
        if self.needs.direct:
            return fields, output
        fed, into = self.fed_back
        ahead = fields[:, -1:].repeat_interleave(self.leads, dim=1)
        ahead[:, :, into] = output[:, fed].transpose(1, 2)
        return torch.cat([fields[:, self.leads :], ahead[:, -fields.shape[1] :]], dim=1), output

    def misscaled(self, fields: Tensor) -> list[str]:
        """The inputs, of no units that the adapter states, that lie far from its mean of them."""
        needs, far = self.needs, []
        for name, x in self.named(needs.inputs, fields, 2).items():
            scaled = name in needs.mean and name in needs.std and name not in needs.units
            physical = "units" in self.layout.attrs[name] and "latitude" in self.layout.grid.sizes
            if (
                scaled
                and physical
                and ((x - self._mean[name]) / self._std[name]).mean().abs() > _FAR
            ):
                far.append(name)
        return far

    def named(self, names: Sequence[str], packed: Tensor, axis: int) -> dict[str, Tensor]:
        parts = packed.split([self.layout.width(name) for name in names], axis) if names else ()
        return {
            name: part if name in self.layout.levelled else part.squeeze(axis)
            for name, part in zip(names, parts, strict=True)
        }

    def _computed(self, times: pd.Index | None, device: torch.device) -> dict[str, Tensor]:
        if not isinstance(self.needs.forcing, Mapping) or times is None:
            return {}
        computed = {}
        for name, function in self.needs.forcing.items():
            by_time = {
                time: self._on_grid(name, in_memory(function(time))) for time in times.unique()
            }
            rows = [by_time[time].expand(self.layout.shape(name)) for time in times]
            computed[name] = torch.stack(rows).to(device)
        return computed

    def _on_grid(self, name: str, value: Any) -> Tensor:
        array = self.layout.per_channel(name, value).astype(np.float32)
        for channel in array.reshape(len(array), -1):  # A mean of masked data is NaN at the mask.
            channel[np.isnan(channel)] = np.nanmean(channel)
        return (
            torch.from_numpy(array) if name in self.layout.levelled else torch.from_numpy(array)[0]
        )

    def _limit(self, side: int, default: float) -> Tensor:
        given = {
            name: pair[side] for name, pair in self.needs.limits.items() if pair[side] is not None
        }
        values = {
            name: self._on_grid(name, given.get(name, default)) for name in self.needs.outputs
        }
        return self._by_channel(self.needs.outputs, values).unsqueeze(1)

    def _by_channel(self, names: Iterable[str], values: Mapping[str, Tensor]) -> Tensor:
        """``(channel, *space)``, with no more space than any of the values needs."""
        parts = {n: values[n] if n in self.layout.levelled else values[n][None] for n in names}
        space = torch.broadcast_shapes(*(part.shape[1:] for part in parts.values()))
        return torch.cat([part.expand(self.layout.width(n), *space) for n, part in parts.items()])
