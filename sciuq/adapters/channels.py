"""The adapter for models that map stacked channels to stacked channels."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, ClassVar

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from sciuq.adapters.protocol import Inputs
from sciuq.adapters.transforms import parse_transforms
from sciuq.data import Needs
from sciuq.nn import as_tensors
from sciuq.store import check_output_names

_SETTINGS = (
    "inputs",
    "outputs",
    "history",
    "step",
    "static",
    "forcing",
    "mean",
    "std",
    "units",
    "limits",
)
OPTIONAL_SETTINGS = ("transforms", "increment_std", "conserved")
"""Saved only where they are set, so that an adapter without them is named as in every release."""


class Channels:
    """Adapter for a model from ``(batch, channel, *space)`` to the same form.

    Channels run oldest time first, then variable, then level, then component; static fields and
    forcing follow.
    The rows of a batch must be independent cases.

    Args:
        inputs: The variables that the model reads at each time of its history.
        outputs: The variables it predicts; left out, the inputs. Others are not fed back.
        history: How many times it reads, one ``step`` apart.
        step: How far one call advances: a duration such as ``"6h"``, or a number where time is one.
            Left out, the problem is steady.
        transforms: By name, what the model's variable is of the physical ``x``, in ``units``. It is
            one of ``"log"``, ``"log10"``, ``"log1p"``, ``"sqrt"``, ``"cbrt"``, ``"asinh"`` and
            ``"logit"``; or one of them with a small number, ``(name, eps)``; or two functions of a
            tensor, ``(forward, inverse)``, which cannot be saved. ``("log", eps)`` is log(x + eps),
            and log10, sqrt and cbrt add it likewise. ``("log1p", eps)`` is log(1 + x / eps), and
            asinh divides likewise. ``("logit", eps)`` first clips x to [eps, 1 − eps]. ``mean``,
            ``std`` and increments are those of the transformed values. Outputs are physical.
        mean: By name, what to subtract: a number, one for each level or component, a field, or a
            labelled array.
        std: By name, what to divide by. A variable in neither map is not scaled.
        units: By name, the units that the model expects. Data in others is converted.
        limits: By name, ``(least, greatest)`` for an output; either may be ``None``.
        conserved: Variables whose total over the area, and over any levels, stays that of the
            initial state. Each component of a vector has its own. Like ``limits``, it applies to
            every run, with or without noise.
        static: Fields that do not change. A single number is broadcast.
        forcing: Names to read at the time being predicted, or a map from each name to a function
            of that time.
        increments: The model predicts the change since the last input, in units of ``std``.
        increment_std: By name, the unit of the predicted change, in any form that ``std`` takes.
            A variable named here is predicted as a change, with or without ``increments``.
        grid: The grid it was trained on, in its axis order: a Dataset of coordinates, or a map
            from dimension to values. Left out, it is the calibration data's.
        call: ``call(model, x)`` replaces ``model(x)``.
    """

    frozen_tag: ClassVar[str] = "Channels"

    def __init__(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str] | None = None,
        *,
        history: int = 1,
        step: str | timedelta | np.timedelta64 | float | None = None,
        transforms: Mapping[str, Any] | None = None,
        mean: Mapping[Any, Any] | None = None,
        std: Mapping[Any, Any] | None = None,
        units: Mapping[str, str] | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        conserved: Sequence[str] | None = None,
        static: Sequence[str] = (),
        forcing: Sequence[str] | Mapping[str, Callable[[Any], Any]] = (),
        increments: bool = False,
        increment_std: Mapping[Any, Any] | None = None,
        grid: xr.Dataset | Mapping[str, Any] | None = None,
        call: Callable[[Any, Tensor], Tensor] | None = None,
    ) -> None:
        self._needs = Needs(
            inputs,
            inputs if outputs is None else outputs,
            history=history,
            step=step,
            static=static,
            forcing=forcing,
            mean={} if mean is None else mean,
            std={} if std is None else std,
            units=dict(units or {}),
            limits=limits or {},
            grid=grid,
            transforms={} if transforms is None else transforms,
            increment_std={} if increment_std is None else increment_std,
            conserved=() if conserved is None else conserved,
        )
        self._transforms = parse_transforms(self._needs.transforms)
        self._increments = bool(increments)
        self._call = call
        check_output_names(self._needs.outputs)

    def __repr__(self) -> str:
        needs = self._needs
        timing = "" if needs.step is None else f", history={needs.history}, step={needs.step}"
        kept = f", conserved={list(needs.conserved)}" if needs.conserved else ""
        return f"{type(self).__name__}({list(needs.inputs)}, {list(needs.outputs)}{timing}{kept})"

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        """What the model reads and predicts."""
        return self._needs

    def predict(self, model: Any, inputs: Inputs) -> dict[str, Tensor]:
        """Transforms, scales and stacks the inputs, calls the model, and undoes all for its outputs."""
        x = self._encode(inputs).to(dtype_of(model))
        try:
            y = self._forward(model, x, inputs)
        except (RuntimeError, AssertionError, IndexError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise ValueError(f"The model failed: {error}\n{self._describe(x, inputs)}") from error
        outputs = {}
        for name, part in self._split(y, x, inputs).items():
            offset, scale = self._decoding(name, inputs)
            outputs[name] = self._physical(name, offset + part.float() * scale)
        return outputs

    def _settings(self) -> dict[str, Any]:
        """The arguments that would make this adapter again, but for the grid."""
        settings = {name: getattr(self._needs, name) for name in _SETTINGS}
        settings |= {"increments": self._increments, "call": self._call}
        if self._transforms:
            settings["transforms"] = {name: own.setting for name, own in self._transforms.items()}
        if self._needs.increment_std:
            settings["increment_std"] = self._needs.increment_std
        if self._needs.conserved:
            settings["conserved"] = self._needs.conserved
        return settings

    def _forward(self, model: Any, x: Tensor, inputs: Inputs) -> Any:
        """From stacked, scaled inputs to stacked, scaled outputs."""
        return as_tensors(self._call(model, x), x.device) if self._call else model(x)

    def _encode(self, inputs: Inputs) -> Tensor:
        """``(case, channel, *space)``: each field as ``(transform(value) − mean) / std``."""
        fields = []
        for time in range(self._needs.history):
            fields += [(name, history[:, time]) for name, history in inputs.fields.items()]
        fields += inputs.static.items()
        fields += inputs.forcing.items()
        channels = []
        for name, field in fields:
            scaled = (self._transformed(name, field) - inputs.mean[name]) / inputs.std[name]
            channels.append(scaled.reshape(len(field), -1, *inputs.space))
        return torch.cat(channels, dim=1)

    def _decoding(self, name: str, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """What a model output of 0 stands for, and what 1 adds to that, in transformed values."""
        is_change = name in inputs.increment_std or (self._increments and name in inputs.fields)
        if not is_change:
            return inputs.mean[name], inputs.std[name]
        last = self._transformed(name, inputs.fields[name][:, -1])
        return last, inputs.increment_std.get(name, inputs.std[name])

    def _transformed(self, name: str, values: Tensor) -> Tensor:
        return self._transforms[name].forward(values) if name in self._transforms else values

    def _physical(self, name: str, values: Tensor) -> Tensor:
        return self._transforms[name].inverse(values) if name in self._transforms else values

    def _split(self, y: object, x: Tensor, inputs: Inputs) -> dict[str, Tensor]:
        """The model's output ``y`` by variable, if it has the shape that the input ``x`` calls for."""
        if not isinstance(y, Tensor):
            raise TypeError(
                f"The model returned a {type(y).__name__}, not a tensor. Pick the prediction out "
                "of it, as in Channels(..., call=lambda model, x: model(x)[0])."
            )
        names = self._needs.outputs
        widths = [_width(name, inputs) for name in names]
        expected = (len(x), sum(widths), *x.shape[2:])
        if y.shape != expected:
            raise ValueError(
                f"The model returned shape {tuple(y.shape)}, but {type(self).__name__} expects "
                f"{expected}: {sum(widths)} channels, for {_listed(names, inputs)}. Make outputs "
                "list what the model predicts, or reshape its result in call."
            )
        parts = zip(names, y.split(widths, dim=1), strict=True)
        return {name: part.reshape(len(y), *inputs.shapes[name]) for name, part in parts}

    def _describe(self, x: Tensor, inputs: Inputs) -> str:
        needs = self._needs
        return (
            f"Its input had shape {tuple(x.shape)}, with {x.shape[1]} channels: history="
            f"{needs.history} times {_listed(needs.inputs, inputs)}, then static "
            f"{_listed(needs.static, inputs)} and forcing {list(needs.forcing)}. If it was trained "
            "on other channels or another grid, correct inputs, history, static, forcing or grid "
            f"in {type(self).__name__}."
        )


def model_input(adapter: Channels, inputs: Inputs) -> Tensor:
    """The stacked and scaled channels that the model reads."""
    return adapter._encode(_checked_inputs(adapter, inputs))


def model_output(adapter: Channels, model: nn.Module, x: Tensor, inputs: Inputs) -> Tensor:
    """The model's result for ``x``, which `model_input` made: still stacked and scaled."""
    y: Tensor = adapter._forward(model, x, inputs)
    return y


def model_target(adapter: Channels, truth: Mapping[str, Tensor], inputs: Inputs) -> Tensor:
    """The `model_output` that would predict this truth exactly. It is what a training aims at."""
    inputs = _checked_inputs(adapter, inputs)
    channels = []
    for name, values in _checked(adapter, truth, inputs).items():
        offset, scale = adapter._decoding(name, inputs)
        scaled = (adapter._transformed(name, values) - offset) / scale
        channels.append(scaled.reshape(len(values), -1, *inputs.space))
    return torch.cat(channels, dim=1)


def dtype_of(model: nn.Module) -> torch.dtype:
    """That of its first floating-point weight, or else float32."""
    return next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)


def _checked_inputs(adapter: Channels, inputs: Inputs) -> Inputs:
    """A training's data comes by way of no rollout, which would have checked it."""
    return replace(
        inputs,
        fields=_checked(adapter, inputs.fields, inputs),
        static=_checked(adapter, inputs.static, inputs),
        forcing=_checked(adapter, inputs.forcing, inputs),
    )


def _checked(adapter: Channels, data: Mapping[str, Tensor], inputs: Inputs) -> dict[str, Tensor]:
    """The data, within the domains of its transforms."""
    checked = dict(data)
    for name, transform in adapter._transforms.items():
        if name in data:
            checked[name] = transform.checked(name, data[name], inputs.mean[name], inputs.std[name])
    return checked


def _width(name: str, inputs: Inputs) -> int:
    """How many channels a variable takes: one for each level and component."""
    return math.prod(inputs.shapes[name]) // math.prod(inputs.space)


def _listed(names: Sequence[str], inputs: Inputs) -> list[str]:
    widths = {name: _width(name, inputs) for name in names}
    return [name if width == 1 else f"{name} in {width} channels" for name, width in widths.items()]
