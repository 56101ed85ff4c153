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
        inputs: As in `Channels`, whose other keywords it takes too.
        processor: The data processor that the model was trained with. A checkpoint does not hold it.
        coords: GINO only: the variables or coordinates that give each point's position, in order.
            They may differ from sample to sample.
        latent: GINO only: its latent grid, ``(*shape, len(coords))``.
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
        self._latent = (
            None if latent is None else np.asarray(torch.as_tensor(latent).cpu(), np.float32)
        )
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
        static = [
            *self._needs.static,
            *(name for name in self._coords if name not in all_names(self._needs)),
        ]
        places = (lookup(data, name) for name in self._coords)
        moving = any(x is not None and "sample" in x.dims for x in places)
        # A batch shares one geometry.
        return replace(self._needs, static=static, batched=not moving)

    def _settings(self) -> dict[str, Any]:
        own = {"processor": self._processor, "coords": self._coords, "latent": self._latent}
        return super()._settings() | own

    def _encode(self, inputs: Inputs) -> Tensor:
        return super()._encode(
            replace(inputs, static={n: inputs.static[n] for n in self._needs.static})
        )

    def _forward(self, model: Any, x: Tensor, inputs: Inputs) -> Any:
        on_points = is_a(model, "GINO")
        x = x.flatten(2).mT if on_points else x
        if self._processor is None:
            y = self._operate(model, x, inputs)
        else:
            processor = self._processor.to(x.device)
            batch = processor.preprocess({"x": x, "y": x.new_zeros(len(x), 1, *x.shape[2:])})
            y, _ = processor.postprocess(self._operate(model, batch["x"], inputs), batch)
        return y.mT.unflatten(2, inputs.space) if on_points else y

    def _operate(self, model: Any, x: Tensor, inputs: Inputs) -> Any:
        if self._call:
            return self._call(model, x)
        if is_a(model, "GINO"):
            places = {name: field[:, -1] for name, field in inputs.fields.items()} | dict(
                inputs.static
            )
            points = torch.stack([places[name][0].flatten() for name in self._coords], -1)[None].to(
                x
            )
            latent = torch.as_tensor(self._latent).to(x)
            latent = latent if latent.ndim > len(self._coords) + 1 else latent[None]
            return model(input_geom=points, latent_queries=latent, output_queries=points, x=x)
        if is_a(model, "CODANO"):
            variables = x.shape[1] - model.static_channel_dim
            static = x[:, variables:] if model.static_channel_dim else None
            return model(x[:, :variables], static, list(self._needs.inputs))
        return model(x)
