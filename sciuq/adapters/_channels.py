"""The adapter for models that map stacked channels to stacked channels."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor, nn

from sciuq.adapters._protocol import Inputs
from sciuq.data._cases import Needs
from sciuq.data._conventions import standardize
from sciuq.data._grid import Grid
from sciuq.data._layout import Layout
from sciuq.data._time import parse_step
from sciuq.store._names import check_output_names


class Channels:
    """Adapter for a model from ``(batch, channel, *space)`` to the same form.

    Channels run oldest time first, then variable, then level; static fields and forcing follow.
    The rows of a batch must be independent cases.

    Args:
        inputs: The variables that the model reads at each time of its history.
        outputs: The variables it predicts; left out, the inputs. Others are not fed back.
        history: How many times it reads, one ``step`` apart.
        step: How far one call advances: a duration such as ``"6h"``, or a number where time is one.
        mean: By name, what to subtract: a number, one a level, a field, or a labelled array.
        std: By name, what to divide by. A variable in neither map is not scaled.
        units: By name, the units that the model expects. Data in others is converted.
        limits: By name, ``(least, greatest)`` for an output; either may be ``None``.
        static: Fields that do not change. A single number is broadcast.
        forcing: Names to read at the time being predicted, or a map from each name to a function
            of that time.
        increments: The model predicts the change since the last input, in units of ``std``.
        grid: The grid it was trained on, in its axis order: a Dataset of coordinates, or a map
            from dimension to values. Left out, it is the calibration data's.
        call: ``call(model, x)`` replaces ``model(x)``.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str] | None = None,
        *,
        history: int = 1,
        step: str | timedelta | np.timedelta64 | float | None = None,
        mean: Mapping[Any, Any] | None = None,
        std: Mapping[Any, Any] | None = None,
        units: Mapping[str, str] | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        static: Sequence[str] = (),
        forcing: Sequence[str] | Mapping[str, Callable[[Any], Any]] = (),
        increments: bool = False,
        grid: xr.Dataset | Mapping[str, Any] | None = None,
        call: Callable[[Any, Tensor], Tensor] | None = None,
    ) -> None:
        self._inputs = _names(inputs)
        self._outputs = self._inputs if outputs is None else _names(outputs)
        self._static, self._forcing = _names(static), _names(forcing)
        self._functions = dict(forcing) if isinstance(forcing, Mapping) else {}
        self._history, self._increments, self._call = history, bool(increments), call
        self._step = None if step is None else parse_step(step)
        self._grid = None if grid is None else Grid.parse(grid)
        self._units, self._limits = dict(units or {}), _limits(limits or {})
        self._check()
        self._mean, self._std = self._statistic("mean", mean), self._statistic("std", std)

    def __repr__(self) -> str:
        return (
            f"Channels({list(self._inputs)}, {list(self._outputs)}, history={self._history}, "
            f"step={self._step})"
        )

    @property
    def _every(self) -> tuple[str, ...]:
        return (*self._inputs, *self._outputs, *self._static, *self._forcing)

    def _check(self) -> None:
        if not self._inputs or not self._outputs:
            raise ValueError("Channels needs at least one input and one output. Name them.")
        for names in ((*self._inputs, *self._static, *self._forcing), self._outputs):
            if twice := sorted({name for name in names if names.count(name) > 1}):
                raise ValueError(f"{twice} would take two channels. Name each variable once.")
        check_output_names(self._outputs)
        if not isinstance(self._history, numbers.Integral) or self._history < 1:
            raise ValueError(f"history counts input times: 1 or more, not {self._history!r}.")
        if not all(map(callable, self._functions.values())):
            raise TypeError("forcing is a list of names, or a map from names to functions of time.")
        for label, keys, known in (
            ("units", self._units, self._every),
            ("limits", self._limits, self._outputs),
        ):
            if unknown := [name for name in keys if name not in known]:
                raise ValueError(
                    f"{label} names {unknown}, but can only name {sorted(set(known))}."
                )

    def _statistic(self, label: str, given: Mapping[Any, Any] | None) -> dict[str, Any]:
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            raise TypeError(
                f"{label} maps each name to a value, as in {{{self._inputs[0]!r}: 1.0}}."
            )
        unused = [name for name in given if name not in self._every]
        if unused and (absent := [name for name in self._inputs if name not in given]):
            raise ValueError(
                f"{label} has nothing for {absent}, but has {unused}. Correct its names."
            )
        values = {name: _labelled(given[name]) for name in self._every if name in given}
        for name, value in values.items():
            if np.isnan(value).all() or (label == "std" and (value <= 0).any()):
                raise ValueError(f"The {label} of {name!r} is NaN, or not positive. Correct it.")
        return values

    def needs(self) -> Needs:
        """The variables and times that the model reads and predicts."""
        if self._step is None:
            raise ValueError(
                "Channels has no step. Say how far one call advances, as in step='6h'."
            )
        read = () if self._functions else self._forcing
        return Needs(self._inputs, self._outputs, self._static, read, self._history, self._step)

    def layout(self, data: xr.Dataset) -> Layout:
        """The grid, levels and units in which the model takes this data."""
        needed = [name for name in self._every if name not in self._functions]
        needed = [name for name in needed if name in self._inputs or name not in self._outputs]
        optional = [name for name in self._outputs if name not in needed]
        return Layout.of(data, needed, optional, self._grid, self._units)

    def stepper(self, layout: Layout) -> "_Stepper":
        """The calling convention, on that layout."""
        return _Stepper(self, layout)

    def to_json(self) -> dict[str, Any]:
        """The settings, for a saved calibration. The grid is saved with the layout."""
        callables = [f"forcing[{name!r}]" for name in self._functions]
        return {
            "inputs": list(self._inputs),
            "outputs": list(self._outputs),
            "history": int(self._history),
            "step": self._step.isoformat() if isinstance(self._step, pd.Timedelta) else self._step,
            "mean": {name: _to_json(value) for name, value in self._mean.items()},
            "std": {name: _to_json(value) for name, value in self._std.items()},
            "units": self._units,
            "limits": {name: list(pair) for name, pair in self._limits.items()},
            "static": list(self._static),
            "forcing": list(self._forcing),
            "increments": self._increments,
            "callables": callables + (["call"] if self._call else []),
        }

    @classmethod
    def _from_json(cls, saved: Mapping[str, Any]) -> Self:
        settings = {key: value for key, value in saved.items() if key != "callables"}
        for label in ("mean", "std"):
            settings[label] = {name: _from_json(value) for name, value in saved[label].items()}
        return cls(**settings)


class _Stepper:
    def __init__(self, adapter: Channels, layout: Layout) -> None:
        self._adapter, self._layout = adapter, layout
        inputs, outputs = adapter._inputs, adapter._outputs
        fixed = (*adapter._static, *adapter._forcing)
        self._in, self._fixed, self._out = (self._scaling(n) for n in (inputs, fixed, outputs))
        self.unit = self._in[1]
        least, greatest = ({n: pair[i] for n, pair in adapter._limits.items()} for i in (0, 1))
        self.limits = (
            self._stack(outputs, least, -math.inf),
            self._stack(outputs, greatest, math.inf),
        )
        self._fed_back = layout.shared(outputs, inputs)

    def predict(self, model: nn.Module, inputs: Inputs) -> Tensor:
        x = self.encode(inputs)
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), x.dtype)
        try:
            y = (
                self._adapter._call(model, x.to(dtype))
                if self._adapter._call
                else model(x.to(dtype))
            )
        except (RuntimeError, AssertionError, IndexError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise ValueError(f"The model failed: {error}\n{self._describe(x)}") from error
        offset = self._offset(inputs)
        return offset + self._checked(y, offset.shape).float() * self._out[1].to(x.device)

    def encode(self, inputs: Inputs) -> Tensor:
        """The model's input."""
        forcing = self._computed(inputs.times) if self._adapter._functions else inputs.forcing
        fixed = torch.cat([inputs.static, forcing.to(inputs.static)], dim=1)
        scaled = [_scaled(inputs.fields, *self._in).flatten(1, 2), _scaled(fixed, *self._fixed)]
        return torch.cat(scaled, dim=1)

    def target(self, inputs: Inputs, truth: Tensor) -> Tensor:
        """What a perfect model would return."""
        return _scaled(truth, self._offset(inputs), self._out[1])

    def _offset(self, inputs: Inputs) -> Tensor:
        """The physical outputs that a model output of zero stands for."""
        last = inputs.fields[:, -1]
        offset = self._out[0].to(last).expand(len(last), -1, *last.shape[2:]).clone()
        if self._adapter._increments:
            offset[:, self._fed_back[0]] = last[:, self._fed_back[1]]
        return offset

    def _computed(self, times: pd.Index) -> Tensor:
        shape, rows = self._layout.grid.shape, {}
        for time in times.unique():
            values = {name: _labelled(f(time)) for name, f in self._adapter._functions.items()}
            rows[time] = self._stack(values, values, 0).expand(-1, *shape)
        return torch.stack([rows[time] for time in times])

    def _scaling(self, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        return self._stack(names, self._adapter._mean, 0), self._stack(names, self._adapter._std, 1)

    def _stack(self, names: Iterable[str], values: Mapping[str, Any], default: float) -> Tensor:
        """Values by name, as ``(channel, *space)`` with no more space than any of them needs."""
        parts = {
            n: self._layout.per_channel(n, default if values.get(n) is None else values[n])
            for n in names
        }
        space = np.broadcast_shapes(
            *(p.shape[1:] for p in parts.values()), (1,) * len(self._layout.grid.shape)
        )
        whole = [
            np.broadcast_to(part, (self._layout.width(name), *space))
            for name, part in parts.items()
        ]
        stacked = np.concatenate([np.empty((0, *space)), *whole])
        # A mean taken over masked data is NaN where the mask is.
        for channel in stacked:
            channel[np.isnan(channel)] = np.nanmean(channel)
        return torch.from_numpy(stacked).float()

    def _checked(self, y: object, shape: torch.Size) -> Tensor:
        if not isinstance(y, Tensor):
            raise TypeError(
                f"The model returned a {type(y).__name__}, not a tensor. Pick the prediction out "
                "of it, as in Channels(..., call=lambda model, x: model(x)[0])."
            )
        if y.shape != shape:
            raise ValueError(
                f"The model returned shape {tuple(y.shape)}, but Channels expects {tuple(shape)}: "
                f"{shape[1]} channels, for {self._layout.channels(self._adapter._outputs)}. "
                "Make outputs list what the model predicts, or reshape its result in call."
            )
        return y

    def _describe(self, x: Tensor) -> str:
        adapter, channels = self._adapter, self._layout.channels
        return (
            f"Its input had shape {tuple(x.shape)}, with {x.shape[1]} channels: history="
            f"{adapter._history} times {channels(adapter._inputs)}, then static "
            f"{channels(adapter._static)} and forcing {channels(adapter._forcing)}, on the grid "
            f"{self._layout.grid}. If it was trained on other channels or another grid, correct "
            "inputs, history, static, forcing or grid in Channels."
        )


def _scaled(x: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return (x - mean.to(x.device)) / std.to(x.device)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _limits(limits: Mapping[str, Any]) -> dict[str, tuple[float | None, float | None]]:
    pairs = {}
    for name, pair in limits.items():
        if np.shape(pair) != (2,) or (None not in pair and not pair[0] < pair[1]):
            raise ValueError(f"The limits of {name!r} must be (least, greatest), not {pair!r}.")
        least, greatest = (None if x is None or math.isinf(x) else float(x) for x in pair)
        pairs[name] = least, greatest
    return pairs


def _labelled(value: Any) -> xr.DataArray | np.ndarray:
    """A value in memory; if it has labels, they get the standard names."""
    if isinstance(value, xr.DataArray) and value.ndim:
        return standardize(value.compute().to_dataset(name="value")).value.reset_coords(drop=True)
    return np.asarray(value.cpu() if isinstance(value, Tensor) else value).astype(float)


def _to_json(value: xr.DataArray | np.ndarray) -> Any:
    return value.drop_attrs().to_dict() if isinstance(value, xr.DataArray) else value.tolist()


def _from_json(value: Any) -> Any:
    return xr.DataArray.from_dict(value) if isinstance(value, dict) else value
