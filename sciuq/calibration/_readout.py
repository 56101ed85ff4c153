"""The single pass's read-out: from what the model's attention shows to a factor on its spread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sciuq.calibration._conformal import score_quantiles
from sciuq.calibration._regression import best_without_each
from sciuq.calibration._setting import Setting
from sciuq.calibration._signs import known_mean
from sciuq.noise import EVIDENCE, HEADS, Hidden

_PENALTIES = (math.inf, 3.0, 0.3, 0.03, 0.003)
_ROUNDS = 4
_FURTHEST, _WIDEST = 4.0, 2.0  # deviations of a feature; the logarithm of the factor
_MOST_VALUES, _PLACES = 2**26, (16, 1024)  # of the features that a fit holds


def features_of(
    heard: Hidden, sites: Sequence[str], rows: int, space: Sequence[int], cells: Sequence[int]
) -> np.ndarray:
    """``(case, feature, cell)``: each reading's mean over the queries, and at each cell's own query.

    NaN stands for a site that did not run, and for queries whose places are not known.
    """
    features = np.full((rows, len(sites), 2, HEADS, math.prod(cells)), np.nan, np.float32)
    for index, name in enumerate(sites):
        if (reading := heard.get(name)) is not None:
            features[:, index, 0] = reading.mean(-1, keepdims=True)
            if (queries := _queries_at(reading.shape[-1], space, cells)) is not None:
                features[:, index, 1] = reading[..., queries]
    return features.reshape(rows, -1, features.shape[-1])


def _queries_at(queries: int, space: Sequence[int], cells: Sequence[int]) -> np.ndarray | None:
    """Each cell's query, if there are as many as the grid has points, or square patches.

    A few queries too many are taken to come first, as class tokens do. A wrong guess does no harm:
    its features then earn no weight.
    """
    for side in range(1, max(space, default=0) + 1):
        patches = [math.ceil(size / side) for size in space]
        extra = queries - math.prod(patches)
        if 0 <= extra <= (len(space) > 1) * min(4, math.prod(patches) // 16):
            centres = (
                (np.arange(n) + 0.5) * size / n for n, size in zip(cells, space, strict=True)
            )
            own = np.ix_(*((centre // side).astype(int) for centre in centres))
            return extra + np.ravel_multi_index(own, patches).ravel()
    return None


def places_to_fit(places: int, readings: int) -> np.ndarray:
    """As many as there is room for, with so many readings over all the cases and calls."""
    count = int(np.clip(_MOST_VALUES // max(1, readings * 2 * HEADS), *_PLACES))
    return np.sort(np.random.default_rng(0).permutation(places)[:count])


class Heard(NamedTuple):
    """What the calibration cases' attention showed at one model call."""

    sites: tuple[str, ...]
    features: np.ndarray
    """``(case, feature, place)``, at some of the places."""
    places: np.ndarray
    usual: np.ndarray
    """``(feature, place)``: their mean, at every place."""


@dataclass(frozen=True, eq=False)
class Readout:
    """A gamma regression of the absolute error over its fitted deviation, alike at every place.

    Squared errors would let the few largest set the slopes. Its last feature is that deviation, so
    that what attention tells better can replace it, and does not count on top of it.
    """

    standard: np.ndarray
    """``(2, feature)``: the features' mean, and the inverse of their deviation."""
    slopes: np.ndarray
    """``(channel, feature)``."""
    quantiles: np.ndarray
    """``(channel, level)``: of the held-out errors over their deviation, with this factor."""
    usual: np.ndarray | None
    """``(feature, place)``. Where each place has a variance of its own, only departures tell more."""

    @classmethod
    def fit(
        cls, heard: Heard, scores: np.ndarray, unit: np.ndarray, setting: Setting, by_place: bool
    ) -> Self | None:
        """From held-out absolute errors in that unit, ``(case, channel, place)``, if it helps."""
        scores, own, usual = scores[..., heard.places], _own_feature(unit), None
        features = np.concatenate([heard.features, own[..., heard.places]], axis=1)
        if by_place:
            usual = np.concatenate([heard.usual, known_mean(np.moveaxis(own, 0, -1))], dtype="f4")
            features -= usual[:, heard.places]
        weights = np.isfinite(scores) * setting.area[heard.places]
        if not weights.any((0, 2)).all():
            return None
        standard = _standard(features, weights.any(1))
        x, scores = _standardised(features, standard), np.nan_to_num(scores)
        # Less evidence must never read as more trust.
        least = np.repeat([0 if x.endswith(EVIDENCE) else -np.inf for x in heard.sites], 2 * HEADS)
        least = np.append(least, -np.inf)
        slopes, held_out = _GammaRidge(x, scores, weights, least, setting).fit()
        if not slopes.any():
            return None
        left = scores * np.exp(-held_out)
        quantiles = [score_quantiles(left[:, i], weights[:, i]) for i in range(len(slopes))]
        return cls(standard, slopes.astype(np.float32), np.array(quantiles, np.float32), usual)

    def __call__(
        self, heard: np.ndarray, unit: np.ndarray, trust: np.ndarray | float
    ) -> np.ndarray:
        """The factor on the deviation ``unit``, ``(case, channel, place)``."""
        features = np.concatenate([heard, _own_feature(unit)], axis=1)
        features -= 0 if self.usual is None else self.usual
        swing = _swing(self.slopes, _standardised(features, self.standard))
        # Out of the calibration's range it may still widen, but no longer narrow.
        return np.asarray(np.exp(np.maximum(swing, trust * swing)))


class _GammaRidge:
    """By Fisher scoring, whose matrix under a log link is the same in every round."""

    def __init__(
        self,
        x: np.ndarray,
        sizes: np.ndarray,
        weights: np.ndarray,
        least: np.ndarray,
        setting: Setting,
    ) -> None:
        self._x, self._least, self._folds = x, least, setting.folds
        self._weights = (weights / weights.sum((0, 2), keepdims=True)).astype(np.float32)
        level = (sizes * self._weights).sum((0, 2), keepdims=True) + 1e-30
        self._ratios = (sizes / level).astype(np.float32)
        self._grams = self._folds.sums(x * self._weights.mean(1, keepdims=True) @ x.mT)

    def fit(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes, and each case's swing from a fit that never saw it."""
        tests, channels = self._folds.tests, range(self._ratios.shape[1])
        folds = range(len(self._folds.train))
        fits = np.array([[self._solve(fold, penalty) for penalty in _PENALTIES] for fold in folds])
        losses = np.array([[self._loss(fit, t) for fit in fits[k]] for k, t in enumerate(tests)])
        choices = np.array([best_without_each(losses[..., i]) for i in channels]).T
        chosen = [fits[fold, choices[fold], channels] for fold in folds]
        held_out = [_swing(chosen[fold], self._x[test]) for fold, test in enumerate(tests)]
        return chosen[-1], np.concatenate(held_out)

    def _solve(self, fold: int, penalty: float) -> np.ndarray:
        slopes = np.zeros((self._ratios.shape[1], len(self._least)), np.float32)
        if penalty == math.inf:
            return slopes
        inverse = np.linalg.inv(self._grams[fold] + penalty * np.eye(len(self._least)))
        weights = self._weights * self._folds.train[fold][:, None, None].astype(np.float32)
        for _ in range(_ROUNDS):
            ratios = self._ratios * np.exp(-_swing(slopes, self._x))
            level = (ratios * weights).sum((0, 2), keepdims=True) / (
                weights.sum((0, 2), keepdims=True) + 1e-30
            )
            pull = ((ratios / (level + 1e-30) - 1) * weights @ self._x.mT).sum(0)
            slopes = np.maximum(slopes + (pull - penalty * slopes) @ inverse, self._least)
            slopes = slopes.astype(np.float32)
        return slopes

    def _loss(self, slopes: np.ndarray, cases: slice) -> np.ndarray:
        swing = _swing(slopes, self._x[cases])
        losses = (self._ratios[cases] * np.exp(-swing) + swing) * self._weights[cases]
        return np.asarray(losses.sum((0, 2)))


def _own_feature(unit: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(unit + 1e-30).mean(1, keepdims=True), np.float32)


def _standard(features: np.ndarray, scored: np.ndarray) -> np.ndarray:
    values = np.ma.masked_invalid(features.swapaxes(1, 2)[scored]).astype(float)
    mean, deviation = values.mean(0).filled(0), values.std(0).filled(0)
    precision = np.divide(1, deviation, np.zeros_like(mean), where=deviation > 1e-3)
    return np.array([mean, precision], np.float32)


def _standardised(features: np.ndarray, standard: np.ndarray) -> np.ndarray:
    x = (features - standard[0, :, None]) * standard[1, :, None]
    return np.nan_to_num(x, copy=False).clip(-_FURTHEST, _FURTHEST)


def _swing(slopes: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.asarray(slopes @ x).clip(-_WIDEST, _WIDEST)
