"""The level of a case's error: its root mean square, over that of a typical calibration case.

Within the calibration's range it is a ridge regression on the case's features. That says whether a
case is easy or hard, but is no guide to how much harder an unseen one is. So it stops near the
range's edge, and from there the level also grows as a power of the hidden layers' distance.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sciuq.calibration._novelty import FALSE_ALARMS, Track, upper
from sciuq.calibration._predictors import with_constant
from sciuq.calibration._regression import FieldRidge, Fit
from sciuq.calibration._setting import Setting
from sciuq.calibration._signs import known_mean

# Cases within the range cannot show these, so they are constants: see docs/shift.md.
_POWER, _COMPOUNDING, _ENERGY, _MARGIN = 0.75, 0.2, 0.2, 0.17
_USUAL_TAIL = (
    0.45  # the most that the log distance's top tenth starts at, in the problems that set them
)
_RAMP = 0.3  # in log distance, from the range's edge to no trust
_FURTHEST, _REACH = 4.0, 1.5  # of a feature, in deviations; of the regression, over its range
_LEAST_EXPLAINED = 0.2  # of the variance of the log error, for the regression to be kept
_RESIDUAL_EMPHASIS = 4.0


class Verdict(NamedTuple):
    level: np.ndarray
    """``(case, channel)``."""
    trust: np.ndarray
    """``(case,)``: 1 within the calibration's range, and falling to 0 beyond it."""


@dataclass(frozen=True, eq=False)
class Level:
    """Of one model call. Arrays with no other description have one entry for each channel."""

    faint: np.ndarray
    """For each of the layers' channels, the deviation below which one is as good as none."""
    centre: np.ndarray
    scale: np.ndarray
    """Of each feature."""
    slopes: np.ndarray
    """``(feature, channel)``."""
    span: np.ndarray
    """``(2, channel)``: the least and the greatest that the regression may give."""
    edges: np.ndarray
    """Where the range ends, for each of `_gauges`."""
    weights: np.ndarray
    """On their logarithms. Where the calibration's own distances vary widely, a long one means less."""
    climate: np.ndarray
    """``(3, channel)``: the truth's mean and variance, and the typical error."""
    residual_weight: np.ndarray
    """How well the PDE residual follows the error, from 0 to 1."""

    @classmethod
    def fit(
        cls,
        track: Track,
        control: np.ndarray,
        truth: np.ndarray,
        setting: Setting,
        runs: np.ndarray,
    ) -> tuple[Self, Verdict]:
        """Fits ``(case, channel, place)``, and gives the cases' held-out verdict."""
        errors = np.sqrt(known_mean(np.square(truth - control, dtype=float), setting.area))
        logarithm = np.log(errors + 0.01 * errors.mean(0) + 1e-30)
        target = logarithm - logarithm.mean(0)
        faint = 0.05 * np.median(np.nan_to_num(track.moments[:, 1]), axis=0) + 1e-30
        features = np.ma.masked_invalid(_features(track, faint))
        centre, deviation = features.mean(0).filled(0), features.std(0).filled(0)
        scale = np.where(deviation > 1e-4 * np.abs(centre) + 1e-30, deviation, np.inf)
        if not setting.stationary:
            scale[: track.spectra[0].size] = np.inf
        standard = _standardised(track, faint, centre, scale)
        channels = target.shape[1]
        fit = _regression(standard, target, setting)

        mean = known_mean(truth, setting.area).mean(0)
        variance = known_mean((truth - mean[:, None]) ** 2, setting.area).mean(0)
        typical = np.sqrt(np.mean(np.exp(2 * (logarithm - fit.held_out)), axis=0))
        weights = np.ones(len(_gauges(track)))
        tails = np.log(np.quantile([track.novelty, track.strain], 0.9, axis=1))
        weights[:2] = _USUAL_TAIL / np.maximum(tails, _USUAL_TAIL)
        level = cls(
            faint,
            centre,
            scale,
            fit.coefficients,
            _REACH * np.quantile(fit.held_out, [0.01, 0.99], axis=0),
            np.array([upper(gauge, runs, FALSE_ALARMS) for gauge in _gauges(track)]),
            weights,
            np.stack([mean, variance, typical]),
            np.zeros(channels),
        )
        if track.residual is not None:
            product = standard[:, -1] @ target / (len(target) * _RESIDUAL_EMPHASIS)
            level = replace(level, residual_weight=(product / (target.std(0) + 1e-30)).clip(0, 1))
        return level, level._verdict(fit.held_out, track, control)

    def __call__(self, track: Track, control: np.ndarray) -> Verdict:
        standard = _standardised(track, self.faint, self.centre, self.scale)
        return self._verdict(standard @ self.slopes, track, control)

    def _verdict(self, regressed: np.ndarray, track: Track, control: np.ndarray) -> Verdict:
        within = regressed.clip(*self.span)
        power = _POWER + _COMPOUNDING * (1 - 1 / track.calls)
        beyond = within + (power * self.weights[1] * np.log(track.strain))[:, None]
        beyond += _ENERGY * self._energy(track)[:, None]
        if track.residual is not None:
            by_residual = np.log(track.residual + 1e-30)[:, None] - self.centre[-1]
            beyond += self.residual_weight * (by_residual - beyond)
        beyond = np.clip(beyond + _MARGIN, *self._limits(within, control))
        past = (self.weights * np.log(np.stack(_gauges(track), 1) / self.edges)).max(1)
        doubt = (past / _RAMP).clip(0, 1)
        return Verdict(np.exp(within + doubt[:, None] * (beyond - within)), 1 - doubt)

    def _energy(self, track: Track) -> np.ndarray:
        """How much stronger than usual the inputs are, in logarithm, on average over their bands."""
        bands = slice(track.spectra.shape[2], track.spectra[0].size)
        excess = track.spectra.reshape(len(track.strain), -1)[:, bands] - self.centre[bands]
        return known_mean(excess.clip(-2, 2), np.isfinite(self.scale[bands]))

    def _limits(self, within: np.ndarray, control: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For its amplitude, no forecast is better than the best, or worse than an unrelated one."""
        mean, variance, typical = self.climate
        square = known_mean((control - mean[:, None]) ** 2)
        amplitude = np.log((square + 1e-60) / (variance + 1e-60)) / 2 * (variance > 0)
        least = self.span[0] + np.maximum(amplitude, -1)
        unrelated = np.log(np.sqrt(variance + square + 1e-60) / typical)
        return least, np.maximum(np.maximum(unrelated, within), least)


def _regression(features: np.ndarray, target: np.ndarray, setting: Setting) -> Fit:
    """Of what the seasons leave, for the channels where it tells much. A weak one only adds noise."""
    seasons = with_constant(setting.seasons)
    target = target - seasons @ np.linalg.lstsq(seasons, target)[0]
    fit = FieldRidge(features, setting.folds).fit(target, np.ones(target.shape[1]))
    telling = (target - fit.held_out).var(0) < (1 - _LEAST_EXPLAINED) * target.var(0)
    return Fit(fit.coefficients * telling, fit.held_out * telling)


def _gauges(track: Track) -> list[np.ndarray]:
    residual = [] if track.residual is None else [track.residual + 1e-30]
    return [track.novelty, track.strain, *residual]


def _features(track: Track, faint: np.ndarray) -> np.ndarray:
    parts = [track.spectra.reshape(len(track.strain), -1), np.log(track.moments[:, 1] + faint)]
    return np.column_stack([*parts, *np.log(_gauges(track)[2:])])


def _standardised(
    track: Track, faint: np.ndarray, centre: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """The residual is made larger than the rest, so that the ridge shrinks it less."""
    offsets = np.nan_to_num(_features(track, faint) - centre, posinf=0, neginf=0)
    standard = (offsets / scale).clip(-_FURTHEST, _FURTHEST)
    standard[:, -1] *= 1 if track.residual is None else _RESIDUAL_EMPHASIS
    return np.asarray(standard)
