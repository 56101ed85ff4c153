"""The calling conventions of the time-series models TimesFM 2.5, Chronos-Bolt and Chronos-2."""

import math
import numbers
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
_CHRONOS_2 = "Chronos2Model"
_LEAST_STD = 1e-20  # To divide a constant series by.
_HORIZON = 64  # Chronos-2's leads in one call, unless the user chooses
_MOST_ROWS = 256  # in one pass of Chronos-2, whose memory grows with their square

CHRONOS_2_SETTINGS = ("horizon", "multivariate")
"""Saved only where they are set, so that an adapter without them is named as in every release."""


class Series:
    """Adapter for TimesFM 2.5, Chronos-Bolt and Chronos-2, whose median it takes as the forecast.

    Each variable, at each point of any other dimension, is a series of its own. One call predicts
    the model's whole horizon, and longer forecasts feed that back.

    Args:
        variables: Left out, all that have a time dimension.
        step: The series' interval. Left out, the data's commonest.
        context: How many times the model reads.
        flip: Average with the negated forecast of the negated series, at twice the cost. Left out,
            it follows a compiled TimesFM pipeline's ``force_flip_invariance``, and is otherwise off.
        horizon: Chronos-2 only: the leads of one call, its ``prediction_length``. Left out, 64.
        multivariate: Chronos-2 only: the variables at a point inform each other's forecasts.
    """

    frozen_tag: ClassVar[str] = "Series"

    def __init__(
        self,
        variables: Sequence[str] | None = None,
        *,
        step: str | timedelta | float | None = None,
        context: int = 512,
        flip: bool | None = None,
        horizon: int | None = None,
        multivariate: bool = False,
    ) -> None:
        if horizon is not None and (not isinstance(horizon, numbers.Integral) or horizon < 1):
            raise ValueError(f"horizon counts leads: 1 or more, not {horizon!r}.")
        self._variables = None if variables is None else as_names(variables)
        self._step = None if step is None else parse_step(step)
        self._context = context
        self._flip = flip
        self._horizon = horizon
        self._multivariate = bool(multivariate)

    def __repr__(self) -> str:
        variables = self._variables and list(self._variables)
        return f"Series({variables}, step={self._step}, context={self._context})"

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        """What the model reads and predicts."""
        if not is_series_model(model):
            raise TypeError(
                f"Series suits TimesFM 2.5, Chronos-Bolt and Chronos-2, not {type(model).__name__}. "
                "Write an adapter for it."
            )
        pinned = self._pinned(data)
        assert pinned._variables is not None
        # The models scale each series themselves, so initial noise stays in physical units.
        return Needs(
            pinned._variables,
            pinned._variables,
            history=self._context,
            step=pinned._step,
            leads=self._leads(model),
            # Chronos-2 attends across its batch, so cases that shared one would share their draws.
            batched=not is_a(model, _CHRONOS_2),
        )

    def predict(self, model: Any, inputs: Inputs) -> dict[str, Tensor]:
        """Forecasts every series as a row of one batch, with each case's rows together."""
        by_variable = [field.reshape(*field.shape[:2], -1) for field in inputs.fields.values()]
        cases = len(by_variable[0])
        widths = [field.shape[2] for field in by_variable]
        series = torch.cat(by_variable, dim=2).mT.flatten(0, 1)

        mean, std = _scaling(model, series)
        series = (series - mean) / std
        groups = torch.arange(len(series))
        if self._multivariate:  # Each variable and level has one row for every point.
            points = math.prod(inputs.space)
            groups = groups % points + groups // sum(widths) * points
        leads = self._leads(model)
        median, width = _forecast(model, series, groups, leads)
        if self._flip:
            flipped_median, flipped_width = _forecast(model, -series, groups, leads)
            median = (median - flipped_median) / 2
            width = (width + flipped_width) / 2

        outputs = {}
        for suffix, values in (("", median * std + mean), ("_spread", width * std)):
            by_lead = values.unflatten(0, (cases, -1)).mT
            lead_axis = (leads,) if leads > 1 else ()
            for name, part in zip(inputs.fields, by_lead.split(widths, dim=2), strict=True):
                outputs[name + suffix] = part.reshape(cases, *lead_axis, *inputs.shapes[name])
        return outputs

    def _leads(self, model: Any) -> int:
        """How many one call predicts."""
        if not is_a(model, _CHRONOS_2):
            if self._horizon or self._multivariate:
                raise ValueError(
                    f"horizon and multivariate are for Chronos-2, not {type(model).__name__}. "
                    "Leave them out."
                )
            is_timesfm = is_a(model, _TIMESFM)
            return int(model.o if is_timesfm else model.chronos_config.prediction_length)
        config = model.chronos_config
        most = config.max_output_patches * config.output_patch_size
        if self._horizon and self._horizon > most:
            raise ValueError(
                f"This model predicts at most {most} leads in a call, not {self._horizon}. Give a "
                "shorter horizon: longer forecasts feed it back."
            )
        return int(self._horizon or min(_HORIZON, most))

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
        optional = {"horizon": self._horizon, "multivariate": self._multivariate}
        return {
            "variables": self._variables,
            "step": self._step,
            "context": self._context,
            "flip": self._flip,
            **{name: value for name, value in optional.items() if value},
        }


def is_series_model(model: object) -> bool:
    return any(is_a(model, name) for name in (_TIMESFM, _BOLT, _CHRONOS_2))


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


def _chronos_2(model: Any, series: Tensor, groups: Tensor, leads: int) -> Tensor:
    """``(series, lead, quantile)``. The series of a group attend to each other, and share a pass."""
    patches = math.ceil(leads / model.chronos_config.output_patch_size)
    size = int((groups == 0).sum())
    order = groups.argsort(stable=True).to(series.device)
    rows = size * max(1, _MOST_ROWS // size)
    parts = []
    for part in series[order].split(rows):
        ids = torch.arange(len(part), device=part.device) // size
        parts.append(model(context=part, group_ids=ids, num_output_patches=patches).quantile_preds)
    return torch.cat(parts)[order.argsort(), :, :leads].float().mT


def _forecast(model: Any, series: Tensor, groups: Tensor, leads: int) -> tuple[Tensor, Tensor]:
    """The median, and the distance between the outermost quantiles, each ``(series, lead)``."""
    if is_a(model, _CHRONOS_2):
        quantiles = _chronos_2(model, series, groups, leads)
        median = quantiles[..., model.chronos_config.quantiles.index(0.5)]
    elif is_a(model, _BOLT):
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
