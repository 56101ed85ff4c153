"""The calling convention of Poseidon, whose network is scOT (Herde et al., arXiv:2405.19101)."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import xarray as xr
from torch import Tensor

from sciuq.adapters.channels import Channels
from sciuq.adapters.protocol import Inputs, is_a
from sciuq.data import Needs, as_names


class Poseidon(Channels):
    """Adapter for Poseidon, and any other scOT. It takes the other keywords of `Channels` too.

    Args:
        inputs: The model's input channels, in order.
        outputs: Its output channels. Left out, those of the inputs that are not static.
        static: Fields that do not change. One that is among ``inputs`` keeps its place there, and
            what the model predicts for it is dropped, as under upstream's ``pixel_mask``.
        time: What the model is told of one step. It was pretrained with 1 for a whole trajectory.
            Left out, it is ``step``, or 1 in a steady problem.
        direct: Predict each lead from the initial state, at that multiple of ``time``.
    """

    frozen_tag: ClassVar[str] = "Poseidon"

    def __init__(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str] | None = None,
        *,
        static: Sequence[str] = (),
        time: float | None = None,
        direct: bool = False,
        **channels: Any,
    ) -> None:
        self._read, static = as_names(inputs), as_names(static)
        self._predicted = None if outputs is None else as_names(outputs)
        moving, kept = (
            [name for name in names if name not in static]
            for names in (self._read, self._predicted or self._read)
        )
        super().__init__(moving, kept, static=static, **channels)
        if self._call or self._needs.history > 1:
            raise ValueError(
                "Poseidon calls the model itself, on one time. For call or history, use "
                "sciuq.Channels."
            )
        step = self._needs.step
        time = (step or 1.0) if time is None else time
        if not isinstance(time, numbers.Real) or not float(time) > 0:
            raise ValueError(
                f"The model is told a positive number for each step, not {time!r}. Give time=, as "
                "the step's share of a training trajectory."
            )
        if direct and step is None:
            raise ValueError("A steady problem has no leads. Give a step, or leave direct out.")
        self._time = float(time)
        self._direct = bool(direct)

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        """What the model reads and predicts."""
        if not is_a(model, "ScOT"):
            raise TypeError(
                f"Poseidon suits scOT's ScOT, not {type(model).__name__}. Use sciuq.Channels."
            )
        config = model.config
        if self._direct and not config.use_conditioning:
            raise ValueError(
                "This model does not read the time, so every direct lead would be the same. Leave "
                "direct out."
            )
        read, predicted = self._order(), self._outputs(model)
        counts = config.num_channels, config.num_out_channels
        if (len(read), len(predicted)) != counts or not set(self._needs.outputs) <= set(predicted):
            raise ValueError(
                f"The model reads {counts[0]} channels and predicts {counts[1]}, but the adapter "
                f"reads {read} and predicts {list(self._predicted or self._needs.outputs)}. Name "
                "one variable for each channel, and any constant field as static."
            )
        return replace(self._needs, direct=self._direct)

    def _settings(self) -> dict[str, Any]:
        names = {"inputs": self._read, "outputs": self._predicted}
        return super()._settings() | names | {"time": self._time, "direct": self._direct}

    def _order(self) -> list[str]:
        """Of the model's input channels."""
        return list(dict.fromkeys([*self._read, *self._needs.static, *self._needs.forcing]))

    def _outputs(self, model: Any) -> Sequence[str]:
        """Its output channels. Unless they are named, they continue its first inputs."""
        return self._predicted or self._read[: model.config.num_out_channels]

    def _forward(self, model: Any, x: Tensor, inputs: Inputs) -> Any:
        needs = self._needs
        stacked = [*needs.inputs, *needs.static, *needs.forcing]
        x = x[:, [stacked.index(name) for name in self._order()]]
        steps = inputs.call + 1 if self._direct else 1
        time = x.new_full((len(x),), steps * self._time)
        y = model(pixel_values=x, time=time, return_dict=True).output
        return y[:, [self._outputs(model).index(name) for name in needs.outputs]]
