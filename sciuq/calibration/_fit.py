"""Fits the correction of one lead to calibration cases."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sciuq.calibration._conformal import score_quantiles
from sciuq.calibration._correction import Anchor, Bounds, Correction, Members, Shift, restretched
from sciuq.calibration._predictors import Evidence, Features, Predictors, with_constant
from sciuq.calibration._readout import Heard, Readout
from sciuq.calibration._regression import FieldRidge, PlaceRegression, VarianceRegression
from sciuq.calibration._setting import Setting
from sciuq.nn import tree_map

_ROUNDS = 4
_AREA_GAINS = (0.02, 10.0)
_TINY = 1e-60
_TELLING = 0.5  # a deviation of the log of the expected size, from which it rules the members alone
_MOVED = 1.2  # a squared departure over the variance, from which noise has moved the members' mean


class ChannelFit:
    """The regressions of one channel at one lead, on its control errors ``(case, place)``."""

    def __init__(
        self,
        errors: np.ndarray,
        local: Sequence[np.ndarray],
        scale: Sequence[np.ndarray],
        ridge: FieldRidge,
        setting: Setting,
    ) -> None:
        self.valid = np.isfinite(errors)
        self._errors = np.where(self.valid, errors, 0).astype(float)
        self._setting, self._ridge = setting, ridge
        self._counts = np.maximum(self.valid.sum(0), 1)
        self._weights = setting.area * self.valid.mean(0) / (setting.area @ self.valid.mean(0))
        bias = self._by_place(self._errors)
        size = np.sqrt(self._by_place((self._errors - bias) ** 2) + 1e-6 * bias**2)
        self._size = np.maximum(size, 1e-5 * size.max() + 1e-30)
        design = with_constant(setting.seasons)
        terms = [1] + [2] * (design.shape[1] // 2) + [1] * len(local)
        self._mean = PlaceRegression([*design.T[:, :, None], *local], terms, self.valid, setting)
        self._variance = VarianceRegression(scale, self.valid, setting)

    def bounds(self) -> tuple[Bounds, np.ndarray, np.ndarray]:
        """With the held-out errors over their deviation, and that deviation."""
        shift, residuals = self._shift(self._errors)
        variance = self._variance.fit(residuals**2)
        scores = np.abs(residuals) / (deviation := np.exp(variance.held_out / 2))
        quantiles = score_quantiles(scores, self.valid * self._setting.area)
        bounds = Bounds(shift, variance.coefficients, quantiles)
        return bounds, np.where(self.valid, scores, np.nan), deviation

    def members(self, departures: np.ndarray, rounds: int = _ROUNDS) -> tuple[Members, np.ndarray]:
        """Fits members' departures from the control, ``(case, member, place)``.

        Noise moves the ensemble mean as well as spreading it, and for the better, so the shift and
        the stretch are fitted in turn until they agree.

        Returns:
            The fit, and the error of each corrected member under the held-out shift.
        """
        departures = np.nan_to_num(departures) * self.valid[:, None]
        area = self._setting.area
        inflation = 1 + 1 / departures.shape[1]  # A finite ensemble's mean errs by this much more.
        raw = self._variance.fit(departures.var(1, ddof=1, dtype=float)).coefficients
        first = self._variance.fit(self._shift(self._errors)[1] ** 2, np.exp(raw[0]))
        stretch, gain = first.coefficients - raw, 1.0
        for round_ in range(rounds + 1):
            factor = np.exp((stretch[0] + self._variance.swing(stretch)) / 2)
            stretched = departures * factor[:, None].astype(np.float32)
            mode = (gain - 1) * _carrier(stretched, area)
            corrected = restretched(stretched, mode, area) * self.valid[:, None]
            mean, variance = corrected.mean(1), inflation * corrected.var(1, ddof=1)
            shift, residuals = self._shift(self._errors - mean)
            if round_ == rounds:
                break
            at_points = self._pooled(residuals**2) / (self._pooled(variance) + _TINY)
            of_area = np.mean((residuals @ area) ** 2) / (
                inflation * (corrected @ area).var(1, ddof=1).mean() + _TINY
            )
            if round_ < rounds - 1:  # The last stretch must be fitted to the gain that is kept.
                gain = np.clip(
                    gain * np.sqrt((of_area + _TINY) / (at_points + _TINY)), *_AREA_GAINS
                )
            unit = self._variance.fit(variance / factor**2).coefficients
            stretch = self._variance.fit(residuals**2, np.exp(unit[0])).coefficients - unit
        return Members(shift, stretch, mode), corrected - (mean + residuals)[:, None]

    def pooled(self, departures: np.ndarray) -> tuple[Members, Bounds]:
        """One bias, one stretch and one width for all places and seasons."""
        departures = np.nan_to_num(departures)
        mean = departures.mean(1)
        variance = self._pooled(departures.var(1, ddof=1, dtype=float)) * (
            1 + 1 / departures.shape[1]
        )
        stretch = 0.0
        for _ in range(_ROUNDS + 1):
            errors = self._errors - stretch * mean
            stretch = np.sqrt(
                self._pooled((errors - self._pooled(errors)) ** 2) / (variance + _TINY)
            )
        bias, zero = self._pooled(self._errors), np.zeros((1, 1))
        none = np.zeros((0, 1))
        shift = Shift(zero + self._pooled(self._errors - stretch * mean), none)
        stretch = np.clip(stretch, 1e-15, 1e15)
        quantiles = score_quantiles(np.abs(self._errors - bias), self.valid * self._setting.area)
        return Members(shift, zero + 2 * np.log(stretch), zero[0]), Bounds(
            Shift(zero + bias, none), zero, quantiles
        )

    def pooled_scores(self) -> np.ndarray:
        return np.where(self.valid, np.abs(self._errors - self._pooled(self._errors)), np.nan)

    def anchor(
        self, size: np.ndarray, departures: np.ndarray, members: Members, bounds: Bounds | None
    ) -> Anchor:
        """For errors in units of ``size``, and the bounds by place or, with none, the pooled ones."""
        errors, squares, stretch = self._errors, np.square(size, dtype=float), members.stretch[0]
        if bounds is None:
            residuals = errors - self._pooled(errors)
            level = variance = np.ones(errors.shape)
            left = self._pooled(residuals**2)
        else:
            residuals, level = self._shift(errors)[1], np.exp(bounds.width[0])
            variance, left = level * np.exp(self._variance.swing(bounds.width)), self._pooled(level)
            stretch = stretch + self._variance.swing(members.stretch)
        excess = (self._pooled(errors**2) + _TINY) / (left + _TINY)
        corrected, bare = (
            np.sqrt(self._pooled(squares * x**2) / (self._pooled(squares * expected) + _TINY))
            for x, expected in ((residuals, variance), (errors, excess * level))
        )
        departures = np.nan_to_num(departures)
        apart, scattered = (
            self._pooled(np.exp(stretch) * x)
            for x in (np.square(departures, dtype=float).mean(1), departures.var(1, ddof=1))
        )
        # Such members lie further from the control than the truth does, and the shift relies on it.
        if apart > _MOVED * scattered:
            corrected *= np.sqrt(apart / (self._pooled(residuals**2) + _TINY))
        logarithm = np.log(size) - self._pooled(np.log(size))
        grip = np.clip(self._pooled(logarithm**2) / _TELLING**2, 0, 1)
        return Anchor(np.log(excess), corrected, bare, grip)

    def _shift(self, errors: np.ndarray) -> tuple[Shift, np.ndarray]:
        """The regression of errors on the predictors, and what it leaves on held-out cases."""
        target = errors / self._size
        local = self._mean.fit(target)
        field = self._ridge.fit(target - local.held_out, self._setting.area)
        residuals = (target - local.held_out - field.held_out) * self._size * self.valid
        return Shift(local.coefficients * self._size, field.coefficients * self._size), residuals

    def _by_place(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((values * self.valid).sum(0) / self._counts)

    def _pooled(self, values: np.ndarray) -> float:
        return float(self._by_place(values) @ self._weights)


def _carrier(departures: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The pattern that goes with the area mean of a member's distance from the ensemble mean."""
    centred = departures - departures.mean(1, keepdims=True)
    means = centred @ area
    return np.asarray(np.tensordot(means, centred, 2) / (np.sum(means**2) + _TINY))


def channel_fits(
    evidence: Evidence, features: Features, truth: np.ndarray, setting: Setting
) -> Iterator[ChannelFit]:
    ridge = FieldRidge(features.components, setting.folds)
    for channel in range(truth.shape[1]):
        errors = truth[:, channel] - evidence.control[:, channel]
        local, scale = ([x[:, channel] for x in of_kind] for of_kind in features[:2])
        yield ChannelFit(errors, local, scale, ridge, setting)


def fit_lead(
    evidence: Evidence,
    truth: np.ndarray,
    members: np.ndarray,
    setting: Setting,
    by_place: bool,
    heard: Heard | None,
) -> tuple[Correction, Correction]:
    """The correction by place and the pooled one, from members ``(case, member, channel, place)``.

    Args:
        by_place: Whether a place is the same in every case. If not, the pooled one stands for both.
    """
    predictors = Predictors.fit(evidence, setting, whole_field=by_place)
    features = predictors(evidence, setting.shape)
    local, pooled, local_scores, pooled_scores = [], [], [], []
    for channel, fit in enumerate(channel_fits(evidence, features, truth, setting)):
        departures = members[:, :, channel] - evidence.control[:, None, channel]
        size = np.broadcast_to(evidence.size, truth.shape)[:, channel]
        stretched, bounds = fit.pooled(departures)
        pooled.append((stretched, bounds, fit.anchor(size, departures, stretched, None)))
        pooled_scores.append((fit.pooled_scores(), size))
        if by_place:
            bounds, scores, deviation = fit.bounds()
            local_scores.append((scores, size * deviation))
            stretched, _ = fit.members(departures)
            local.append((stretched, bounds, fit.anchor(size, departures, stretched, bounds)))

    def correction(predictors: Predictors | None, parts: Any, scored: Any) -> Correction:
        members, bounds, anchor = _stacked(parts)
        scores, unit = (np.stack(x, 1, dtype=np.float32) for x in zip(*scored, strict=True))
        readout = heard and Readout.fit(heard, scores, unit, setting, predictors is not None)
        return Correction(predictors, members, bounds, anchor, readout or None)

    anywhere = correction(None, pooled, pooled_scores)
    return correction(predictors, local, local_scores) if by_place else anywhere, anywhere


def _stacked(by_channel: Sequence[Any]) -> Any:
    return tree_map(lambda *arrays: np.stack(arrays).astype(np.float32, "C"), *by_channel)
