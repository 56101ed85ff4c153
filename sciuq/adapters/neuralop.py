"""The calling conventions of neuraloperator's models and their data processors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from sciuq.adapters.channels import Channels
from sciuq.adapters.protocol import Inputs, is_a
from sciuq.data import Needs, all_names, as_names, lookup
from sciuq.noise import in_evaluation


class NeuralOperator(Channels):
    """Adapter for FNO, TFNO, UNO, SFNO, CODANO and GINO.

    CODANO's variable ids are the input names, and its static channels are ``static`` and ``forcing``.

    Args:
        inputs: The variables that the model reads, in the order of its channels.
        outputs: Those that it predicts. Left out, the inputs.
        processor: The data processor that the model was trained with. A checkpoint does not hold it.
        coords: GINO only: the variables or coordinates that give each point's position, in order.
            They may differ from sample to sample.
        latent: GINO only: its latent grid, ``(*shape, len(coords))``.
        **channels: Any other keyword of `Channels`, such as ``step``, ``mean`` and ``std``.
    """

    frozen_tag: ClassVar[str] = "NeuralOperator"

    def __init__(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str] | None = None,
        *,
        processor: Any = None,
        coords: Sequence[str] = (),
        latent: Any = None,
        **channels: Any,
    ) -> None:
        super().__init__(inputs, outputs, **channels)
        self._coords = as_names(coords)
        self._latent: np.ndarray | None = None
        if latent is not None:
            self._latent = np.asarray(torch.as_tensor(latent).cpu(), np.float32)
        if self._latent is not None and self._latent.shape[-1] != len(self._coords):
            raise ValueError(
                f"latent has shape {self._latent.shape}, whose last axis should hold the "
                f"{len(self._coords)} coords {list(self._coords)}. Make the two agree."
            )
        # Until it is in evaluation mode, a processor leaves the outputs normalised.
        self._processor: Any = None if processor is None else in_evaluation(processor)

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        """What the model reads and predicts."""
        if not is_a(model, "GINO"):
            return self._needs
        if self._latent is None:
            raise ValueError("GINO needs its geometry. Give NeuralOperator coords= and latent=.")
        unread = [name for name in self._coords if name not in all_names(self._needs)]
        positions = (lookup(data, name) for name in self._coords)
        varies_by_sample = any(x is not None and "sample" in x.dims for x in positions)
        # A batch shares one geometry.
        return replace(
            self._needs, static=[*self._needs.static, *unread], batched=not varies_by_sample
        )

    def _settings(self) -> dict[str, Any]:
        own = {"processor": self._processor, "coords": self._coords, "latent": self._latent}
        return super()._settings() | own

    def _encode(self, inputs: Inputs) -> Tensor:
        """The positions that `needs` added to the static fields are not channels."""
        static = {name: inputs.static[name] for name in self._needs.static}
        return super()._encode(replace(inputs, static=static))

    def _forward(self, model: Any, x: Tensor, inputs: Inputs) -> Any:
        on_points = is_a(model, "GINO")
        if on_points:
            x = x.flatten(2).mT  # (case, point, channel)
        if self._processor is None:
            y = self._operate(model, x, inputs)
        else:
            processor = self._processor.to(x.device)
            unused_target = x.new_zeros(len(x), 1, *x.shape[2:])
            batch = processor.preprocess({"x": x, "y": unused_target})
            y, _ = processor.postprocess(self._operate(model, batch["x"], inputs), batch)
        return y.mT.unflatten(2, inputs.space) if on_points else y

    def _operate(self, model: Any, x: Tensor, inputs: Inputs) -> Any:
        if self._call:
            return self._call(model, x)
        if is_a(model, "GINO"):
            points = self._points(inputs).to(x)
            latent = torch.as_tensor(self._latent).to(x)
            if latent.ndim <= len(self._coords) + 1:  # It has no batch axis yet.
                latent = latent[None]
            return model(input_geom=points, latent_queries=latent, output_queries=points, x=x)
        if is_a(model, "CODANO"):
            variables = x.shape[1] - model.static_channel_dim
            static = x[:, variables:] if model.static_channel_dim else None
            return model(x[:, :variables], static, list(self._needs.inputs))
        return model(x)

    def _points(self, inputs: Inputs) -> Tensor:
        """``(1, point, coord)``: the geometry, which all the cases of a batch share."""
        fields = {name: history[:, -1] for name, history in inputs.fields.items()}
        fields |= inputs.static
        positions = [fields[name][0].flatten() for name in self._coords]
        return torch.stack(positions, -1)[None]
