"""The calling conventions of the time-series models TimesFM 2.5 and Chronos-Bolt."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, ClassVar, Self

import pandas as pd
import torch
import torch.nn.functional as F
import xarray as xr
from torch import Tensor

from sciuq.adapters.channels import dtype_of
from sciuq.adapters.protocol import Inputs, is_a
from sciuq.data import Needs, Timeline, as_names, parse_step

_TIMESFM = "TimesFM_2p5_200M_torch_module"  # the class of TimesFM 2.5
_BOLT = "ChronosBoltModelForForecasting"  # that of Chronos-Bolt
_LEAST_STD = 1e-20  # To divide a constant series by.


class Series:
    """Adapter for TimesFM 2.5 and Chronos-Bolt, whose median it takes as the forecast.

    Each variable, at each point of any other dimension, is a series of its own. One call predicts
    the model's whole horizon, and longer forecasts feed that back.

    Args:
        variables: Left out, all that have a time dimension.
        step: The series' interval. Left out, the data's commonest.
        context: How many times the model reads.
        flip: Average with the negated forecast of the negated series, at twice the cost. Left out,
            it follows a compiled TimesFM pipeline's ``force_flip_invariance``, and is otherwise off.
    """

    frozen_tag: ClassVar[str] = "Series"

    def __init__(
        self,
        variables: Sequence[str] | None = None,
        *,
        step: str | timedelta | float | None = None,
        context: int = 512,
        flip: bool | None = None,
    ) -> None:
        self._variables = None if variables is None else as_names(variables)
        self._step = None if step is None else parse_step(step)
        self._context = context
        self._flip = flip

    def __repr__(self) -> str:
        variables = self._variables and list(self._variables)
        return f"Series({variables}, step={self._step}, context={self._context})"

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        """What the model reads and predicts."""
        if not is_series_model(model):
            raise TypeError(
                f"Series suits TimesFM 2.5 and Chronos-Bolt, not {type(model).__name__}. "
                "Write an adapter for it."
            )
        pinned = self._pinned(data)
        assert pinned._variables is not None
        leads = model.o if is_a(model, _TIMESFM) else model.chronos_config.prediction_length
        # The models scale each series themselves, so initial noise stays in physical units.
        return Needs(
            pinned._variables,
            pinned._variables,
            history=self._context,
            step=pinned._step,
            leads=leads,
        )

    def predict(self, model: Any, inputs: Inputs) -> dict[str, Tensor]:
        """Forecasts every series as a row of one batch, with each case's rows together."""
        by_variable = [field.reshape(*field.shape[:2], -1) for field in inputs.fields.values()]
        cases = len(by_variable[0])
        widths = [field.shape[2] for field in by_variable]
        series = torch.cat(by_variable, dim=2).mT.flatten(0, 1)

        mean, std = _scaling(model, series)
        series = (series - mean) / std
        median, width = _forecast(model, series)
        if self._flip:
            flipped_median, flipped_width = _forecast(model, -series)
            median = (median - flipped_median) / 2
            width = (width + flipped_width) / 2

        outputs = {}
        for suffix, values in (("", median * std + mean), ("_spread", width * std)):
            by_lead = values.unflatten(0, (cases, -1)).mT
            for name, part in zip(inputs.fields, by_lead.split(widths, dim=2), strict=True):
                outputs[name + suffix] = part.reshape(*part.shape[:2], *inputs.shapes[name])
        return outputs

    def _pinned(self, data: xr.Dataset) -> Self:
        """With the variables and the step that were left out taken from the data."""
        if self._variables and self._step:
            return self
        timed = [
            str(name) for name, x in data.items() if "time" in x.dims and x.dtype.kind in "fiu"
        ]
        step = self._step
        if not step:
            intervals = pd.Series(Timeline.of(data).index).diff()
            step = intervals.mode().get(0)
        return self._with(variables=self._variables or timed, step=step)

    def _with(self, **changes: Any) -> Self:
        return type(self)(**self._settings() | changes)

    def _settings(self) -> dict[str, Any]:
        return {
            "variables": self._variables,
            "step": self._step,
            "context": self._context,
            "flip": self._flip,
        }


def is_series_model(model: object) -> bool:
    return is_a(model, _TIMESFM) or is_a(model, _BOLT)


def unwrap_pipeline(pipeline: Any, adapter: Any) -> tuple[Any, Any]:
    """A pipeline's module, and the adapter with what the pipeline's settings add to it."""
    if "forward" in vars(pipeline.model):
        raise ValueError(
            "The pipeline's model is compiled, which hides its attention. Load it with "
            "from_pretrained(..., torch_compile=False)."
        )
    settings = getattr(pipeline, "forecast_config", None)
    if adapter is None and settings and settings.max_context:
        adapter = Series(context=settings.max_context)
    elif adapter is None:
        adapter = Series()
    if isinstance(adapter, Series) and adapter._flip is None and settings:
        adapter = adapter._with(flip=settings.force_flip_invariance)
    return pipeline.model, adapter


def _scaling(model: Any, series: Tensor) -> tuple[Tensor | float, Tensor | float]:
    """What to subtract from each series, and divide it by. The models are blind to both.

    Half precision needs it, since that could not hold a pressure.
    """
    half_precision = torch.is_autocast_enabled(series.device.type) or dtype_of(model).itemsize < 4
    if not half_precision:
        return 0.0, 1.0
    return series.mean(1, keepdim=True), series.std(1, keepdim=True).clamp_min(_LEAST_STD)


def _forecast(model: Any, series: Tensor) -> tuple[Tensor, Tensor]:
    """The median, and the distance between the outermost quantiles, each ``(series, lead)``."""
    if is_a(model, _BOLT):
        quantiles = model(context=series).quantile_preds.float().mT
        median = quantiles[..., model.chronos_config.quantiles.index(0.5)]
    else:
        # TimesFM calls its patch's length p, its horizon o, and its median's index aridx.
        padding = (-series.shape[1] % model.p, 0)
        absent = F.pad(torch.zeros_like(series, dtype=torch.bool), padding, value=True)
        by_patch, head, _ = model.decode(model.o, F.pad(series, padding), absent)
        median = by_patch[:, -1, :, model.aridx].float()
        quantiles = head[:, : model.o, 1:].float()
    return median, quantiles.amax(-1) - quantiles.amin(-1)
