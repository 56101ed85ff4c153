"""What a student learns from, whether it is a Dataset or batches of tensors, and its task loss."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from sciuq.data import FEWEST_CASES

Loss: TypeAlias = Callable[[Any, Tensor], Tensor]

_HELD_OUT, _MOST_HELD_OUT = 0.1, 256
_FAIRNESS = 0.95
_AREA_WEIGHT = 0.1


class Batch(NamedTuple):
    """Some cases that can share a model call."""

    predict: Callable[[nn.Module, int, int], Any]
    """Takes a model, a number of copies of the cases, and of calls. Rows run by copy, then case."""
    truth: Tensor
    area: Tensor | None = None
    """With fields, which are ``(case, channel, lead, *space)``: each place's share."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    read: Callable[[np.ndarray, np.ndarray], list[Batch]]
    """From the rows of a shard, and some of those, to their batches."""
    shards: Sequence[np.ndarray]
    """The rows to train on, in parts that fit in memory."""
    held_out: Sequence[np.ndarray]
    """Likewise."""
    calls: int
    token: str
    """Stands for the data."""

    def batches(self, rng: np.random.Generator, update: int, size: int, count: int) -> list[Batch]:
        """``count`` cases. Each shard has one pass, at ``size`` an update, and then the next."""
        shard = self.shards[update // math.ceil(len(self.shards[0]) / size) % len(self.shards)]
        return self.read(shard, rng.choice(shard, count, replace=count > len(shard)))

    def checks(self, size: int) -> Iterator[Batch]:
        for shard in self.held_out:
            for rows in np.array_split(shard, math.ceil(len(shard) / size)):
                yield from self.read(shard, rows)


def split(count: int, gap: int, room: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Shards to train on, and to hold out: the last tenth, after a gap of so many cases."""
    cut = count - math.ceil(_HELD_OUT * count)
    if cut - gap < FEWEST_CASES:
        raise ValueError(
            f"Too few cases to distil: {count} leave {max(0, cut - gap)} to train on, and it takes "
            f"{FEWEST_CASES} (thousands are better). Give more data, or fewer steps."
        )
    rng = np.random.default_rng(0)
    parts = rng.permutation(cut - gap), cut + rng.permutation(count - cut)[:_MOST_HELD_OUT]
    shards, held_out = (
        [np.sort(shard) for shard in np.array_split(rows, math.ceil(len(rows) / room))]
        for rows in parts
    )
    return shards, held_out


class Crps:
    """The almost fair CRPS, at points and of area means.

    Each channel and lead counts in units of the teacher's mean absolute error. With no draws it is
    the squared distance from halfway between the truth and the teacher, which overfits less than the
    truth alone.
    """

    def __init__(self, teacher: nn.Module, batches: Iterable[Batch], calls: int) -> None:
        with torch.no_grad():
            errors = [_errors(batch.predict(teacher, 1, calls), batch, 1) for batch in batches]
        at_points = torch.cat([(x[0].abs() * area).sum(-1) for x, area in errors]).mean(0)
        of_area = torch.cat([(x[0] * area).sum(-1).abs() for x, area in errors]).mean(0)
        self._teacher = teacher
        self._units = at_points + 1e-30, of_area + 0.1 * at_points + 1e-30

    def __call__(self, prediction: Any, batch: Batch, draws: int) -> Tensor:
        errors, area = _errors(prediction, batch, draws or 1)
        if not draws:
            with torch.no_grad():
                teachers, _ = _errors(batch.predict(self._teacher, 1, 1), batch, 1)
            misses = (errors - teachers / 2) / self._units[0][:, : errors.shape[3], None]
            return (misses.square() * area).sum(-1).mean()
        scores = (_almost_fair(errors) * area).sum(-1), _almost_fair((errors * area).sum(-1))
        at_points, of_area = (
            (x / unit[:, : x.shape[-1]]).mean() for x, unit in zip(scores, self._units, strict=True)
        )
        return (at_points + _AREA_WEIGHT * of_area) / (1 + _AREA_WEIGHT)


def users_loss(loss: Loss, prediction: Any, batch: Batch, draws: int) -> Tensor:
    """The draws count as so many more cases, and so do a field's leads."""
    truth = torch.cat([batch.truth] * (draws or 1))
    if batch.area is not None:
        truth = truth[:, :, : prediction.shape[2]]
        prediction, truth = (
            x.transpose(1, 2).flatten(0, 1) for x in (prediction[:, :, : truth.shape[2]], truth)
        )
    value = loss(prediction, truth)
    if not isinstance(value, Tensor):
        raise TypeError(
            f"loss returned a {type(value).__name__}. Return a tensor, to be minimised."
        )
    return value.mean()


def _errors(prediction: Any, batch: Batch, draws: int) -> tuple[Tensor, Tensor]:
    """``(draw, case, channel, lead, place)``, and the places' weights. Missing truth has none."""
    truth, area = batch.truth, batch.area
    if area is None:
        alike = isinstance(prediction, Tensor) and prediction.shape[1:] == truth.shape[1:]
        if not (alike and truth.is_floating_point()):
            raise ValueError(
                "The CRPS needs a floating-point y of the shape that the model returns. Reshape y or, "
                "for a classifier, pass loss=torch.nn.functional.cross_entropy."
            )
        channels = truth.shape[1] if truth.ndim > 2 else 1
        prediction, truth = (x.reshape(len(x), channels, 1, -1) for x in (prediction, truth))
    leads = min(prediction.shape[2], truth.shape[2])
    prediction, truth = (
        x[:, :, :leads].reshape(*x.shape[:2], leads, -1) for x in (prediction, truth)
    )
    weights = truth.isfinite() * (1.0 if area is None else area)
    errors = prediction.unflatten(0, (draws, -1)).float() - truth.nan_to_num()
    return errors, weights / (weights.sum(-1, keepdim=True) + 1e-30)


def _almost_fair(errors: Tensor) -> Tensor:
    """Of draws along the first axis. Wholly fair, it would let one draw stray at no cost."""
    count = len(errors)
    apart = (errors[:, None] - errors).abs().sum((0, 1)) / (2 * count * (count - 1))
    return errors.abs().mean(0) - (1 - (1 - _FAIRNESS) / count) * apart
