"""The task losses of a distillation: the CRPS, or one of the user's."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from sciuq.distillation.training_set import Batch
from sciuq.stats import nonzero

Loss: TypeAlias = Callable[[Any, Tensor], Tensor]
"""A user's: from a prediction and the truth."""
TaskLoss: TypeAlias = Callable[[Any, Batch, int], Tensor]
"""From a prediction, its batch and its number of draws. No draws stands for the control run."""

_FAIRNESS = 0.95
"""The weight of the fair CRPS in the almost fair one. At 1, one of two draws could stray at no cost."""
_AREA_WEIGHT = 0.1
"""The weight of the area means' CRPS, where that at points has 1."""
_AREA_UNIT_FLOOR = 0.1
"""The share of the error at points that is added to the area means' unit, which may be near zero."""


class Crps:
    """The almost fair CRPS, at points and of area means.

    Each channel and lead counts in units of the teacher's mean absolute error.

    Args:
        batches: Those on which the teacher's error is measured.
        calls: How many model calls a rollout has.
    """

    def __init__(self, teacher: nn.Module, batches: Iterable[Batch], calls: int) -> None:
        at_points, of_area = [], []
        for batch in batches:
            with torch.no_grad():
                errors, weights = _errors(batch.predict(teacher, 1, calls), batch, 1)
            at_points.append((errors[0].abs() * weights).sum(-1))
            of_area.append((errors[0] * weights).sum(-1).abs())
        point_error = torch.cat(at_points).mean(0)
        area_error = torch.cat(of_area).mean(0)
        self._teacher = teacher
        self._point_unit: Tensor = nonzero(point_error)
        self._area_unit: Tensor = nonzero(area_error + _AREA_UNIT_FLOOR * point_error)

    def __call__(self, prediction: Any, batch: Batch, draws: int) -> Tensor:
        if not draws:
            return self._control_loss(prediction, batch)
        errors, weights = _errors(prediction, batch, draws)
        leads = errors.shape[3]
        at_points = (_almost_fair_crps(errors) * weights).sum(-1)
        of_area = _almost_fair_crps((errors * weights).sum(-1))
        point_score = (at_points / self._point_unit[:, :leads]).mean()
        area_score = (of_area / self._area_unit[:, :leads]).mean()
        return (point_score + _AREA_WEIGHT * area_score) / (1 + _AREA_WEIGHT)

    def _control_loss(self, prediction: Any, batch: Batch) -> Tensor:
        """The mean of ``(x − (truth + teacher) / 2)²``, which overfits less than the truth alone."""
        errors, weights = _errors(prediction, batch, 1)
        with torch.no_grad():
            teachers_errors, _ = _errors(batch.predict(self._teacher, 1, 1), batch, 1)
        leads = errors.shape[3]
        misses = (errors - teachers_errors / 2) / self._point_unit[:, :leads, None]
        return (misses.square() * weights).sum(-1).mean()


def users_loss(loss: Loss, prediction: Any, batch: Batch, draws: int) -> Tensor:
    """The draws count as so many more cases, and so do a field's leads."""
    truth = torch.cat([batch.truth] * (draws or 1))
    if batch.area is not None:
        leads = min(prediction.shape[2], truth.shape[2])
        prediction = _leads_as_cases(prediction[:, :, :leads])
        truth = _leads_as_cases(truth[:, :, :leads])
    value = loss(prediction, truth)
    if not isinstance(value, Tensor):
        raise TypeError(
            f"loss returned a {type(value).__name__}. Return a tensor, to be minimised."
        )
    return value.mean()


def _leads_as_cases(fields: Tensor) -> Tensor:
    return fields.transpose(1, 2).flatten(0, 1)


class _Errors(NamedTuple):
    values: Tensor
    """``(draw, case, channel, lead, point)``."""
    weights: Tensor
    """``(case, channel, lead, point)``. They sum to 1 over the points, and missing truth has none."""


def _errors(prediction: Any, batch: Batch, draws: int) -> _Errors:
    truth = batch.truth
    if batch.area is None:
        _check_comparable(prediction, truth)
        channels = truth.shape[1] if truth.ndim > 2 else 1
        prediction = prediction.reshape(len(prediction), channels, 1, -1)
        truth = truth.reshape(len(truth), channels, 1, -1)
    leads = min(prediction.shape[2], truth.shape[2])
    prediction = _by_point(prediction, leads)
    truth = _by_point(truth, leads)
    weights = truth.isfinite() * (1.0 if batch.area is None else batch.area)
    errors = prediction.unflatten(0, (draws, -1)).float() - truth.nan_to_num()
    return _Errors(errors, weights / nonzero(weights.sum(-1, keepdim=True)))


def _check_comparable(prediction: Any, truth: Tensor) -> None:
    alike = isinstance(prediction, Tensor) and prediction.shape[1:] == truth.shape[1:]
    if not (alike and truth.is_floating_point()):
        raise ValueError(
            "The CRPS needs a floating-point y of the shape that the model returns. Reshape y or, "
            "for a classifier, pass loss=torch.nn.functional.cross_entropy."
        )


def _by_point(fields: Tensor, leads: int) -> Tensor:
    """The first leads, with space as one axis."""
    return fields[:, :, :leads].reshape(*fields.shape[:2], leads, -1)


def _almost_fair_crps(errors: Tensor) -> Tensor:
    """Of M draws along the first axis, from their errors e and the fairness f.

    ``mean |eᵢ| − (1 − (1 − f) / M) · Σᵢⱼ |eᵢ − eⱼ| / (2M (M − 1))``, which is f times the fair CRPS
    plus ``1 − f`` times that of the draws' own empirical distribution.
    """
    count = len(errors)
    distances = (errors[:, None] - errors).abs().sum((0, 1))
    half_mean_distance = distances / (2 * count * (count - 1))
    return errors.abs().mean(0) - (1 - (1 - _FAIRNESS) / count) * half_mean_distance
