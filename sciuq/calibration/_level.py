"""The level of a case's error: its root mean square, over that of a typical calibration case.

Within the calibration's range it is a ridge regression on the case's features. That says whether a
case is easy or hard, but is no guide to how much harder an unseen one is. So it stops near the
range's edge, and from there the level also grows as a power of the hidden layers' distance. A
residual, the user's or the learnt law's, gives a second opinion there: error grows in proportion to it.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sciuq.calibration._law import sizes_of
from sciuq.calibration._novelty import FALSE_ALARMS, Track, upper
from sciuq.calibration._predictors import with_constant
from sciuq.calibration._regression import FieldRidge, Fit
from sciuq.calibration._setting import Setting
from sciuq.calibration._signs import Signs, by_place, known_mean

# Cases within the range cannot show these, so they are constants: see docs/shift.md.
_POWER, _COMPOUNDING, _ENERGY, _MARGIN = 0.75, 0.3, 0.2, 0.17
_USUAL_TAIL = 0.45  # the greatest log distance of a 90th percentile, in the problems that set them
_OUTER = 1 / 3  # the share of the calibration cases in which the level has begun to turn
_RAMP = 0.3  # in log distance, over which the level turns, and trust is lost
_FURTHEST, _REACH = 4.0, 1.5  # of a feature, in deviations; of the regression, over its range
_LEAST_EXPLAINED = 0.2  # of the variance of the log error, for the regression to be kept
_EMPHASIS, _VOTES = 4.0, 4.0  # of a residual in the regression; of a perfect one, beyond the range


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
    """``(2, gauge)``: where the level turns from the regression's, and where the range ends.

    The gauges are the logarithms of the novelty, the strain and each residual.
    """
    weights: np.ndarray
    """On those. Where the calibration's own distances vary widely, a long one means less."""
    climate: np.ndarray
    """``(3, channel)``: the truth's mean and variance, and the typical error."""
    largest: np.ndarray
    """Where the range of the predictions' amplitude ends, in its logarithm."""
    votes: np.ndarray
    """``(residual, channel)``: each one's say beyond the range, where the strain's is 1."""

    @classmethod
    def fit(
        cls, track: Track, signs: Signs, truth: np.ndarray, setting: Setting, runs: np.ndarray
    ) -> tuple[Self, Verdict]:
        """Fits truth ``(case, channel, place)``, and gives the cases' held-out verdict."""
        squares = np.square(truth - by_place(signs.control), dtype=float)
        errors = np.sqrt(known_mean(squares, setting.area))
        logarithm = np.log(errors + 0.01 * errors.mean(0) + 1e-30)
        target, gauges = logarithm - logarithm.mean(0), _gauges(track, signs)
        faint = 0.05 * np.median(np.nan_to_num(track.moments[:, 1]), axis=0) + 1e-30
        features = np.ma.masked_invalid(_features(track, gauges, faint))
        centre, deviation = features.mean(0).filled(0), features.std(0).filled(0)
        scale = np.where(deviation > 1e-4 * np.abs(centre) + 1e-30, deviation, np.inf)
        if not setting.stationary:
            scale[: track.spectra[0].size] = np.inf
        standard = _standardised(features.data, centre, scale, gauges)
        fit = _regression(standard, target, setting)

        # If unusual cases have not erred more, the range holds every case that was seen.
        shares = (_OUTER, FALSE_ALARMS) if fit.coefficients.any() else (0, 0)
        weights = np.ones(gauges.shape[1])
        weights[:2] = _USUAL_TAIL / np.maximum(np.quantile(gauges[:, :2], 0.9, axis=0), _USUAL_TAIL)
        residuals = standard[:, _residuals(centre, gauges)] / _EMPHASIS
        correlation = residuals.T @ target / len(target) / (target.std(0) + 1e-30)
        mean = known_mean(truth, setting.area).mean(0)
        variance = known_mean((truth - mean[:, None]) ** 2, setting.area).mean(0)
        typical = np.sqrt(np.mean(np.exp(2 * (logarithm - fit.held_out)), axis=0))
        variance = np.maximum(variance, typical**2)
        amplitude = _amplitude(signs, mean, variance)
        level = cls(
            faint,
            centre,
            scale,
            slopes=fit.coefficients,
            span=_REACH * np.quantile(fit.held_out, [0.01, 0.99], axis=0),
            edges=np.array([[upper(gauge, runs, share) for gauge in gauges.T] for share in shares]),
            weights=weights,
            climate=np.stack([mean, variance, typical]),
            largest=np.array([upper(x, runs, FALSE_ALARMS) for x in amplitude.T]),
            votes=_VOTES * correlation.clip(0, 1) ** 2,
        )
        return level, level._verdict(fit.held_out, gauges, track, signs)

    def __call__(self, track: Track, signs: Signs) -> Verdict:
        gauges = _gauges(track, signs)
        features = _features(track, gauges, self.faint)
        standard = _standardised(features, self.centre, self.scale, gauges)
        return self._verdict(standard @ self.slopes, gauges, track, signs)

    def _verdict(
        self, regressed: np.ndarray, gauges: np.ndarray, track: Track, signs: Signs
    ) -> Verdict:
        within = regressed.clip(*self.span)
        power = (_POWER + _COMPOUNDING * (1 - 1 / track.calls)) * self.weights[1]
        by_strain = within + (power * gauges[:, 1] + _ENERGY * self._energy(track))[:, None]
        by_residual = gauges[:, 2:] - self.centre[_residuals(self.centre, gauges)]
        total = by_strain + np.nan_to_num(by_residual) @ self.votes
        beyond = total / (1 + np.isfinite(by_residual) @ self.votes) + _MARGIN
        amplitude = _amplitude(signs, *self.climate[:2])
        beyond = np.clip(beyond, *self._limits(within, amplitude))
        if signs.defects is not None:
            # Past the largest answers seen, model and law both fall short.
            beyond += (amplitude - self.largest).clip(0, 1)
        past = np.nan_to_num(self.weights * (gauges - self.edges[:, None])).max(2)
        turned, doubt = (past / _RAMP).clip(0, 1)
        return Verdict(np.exp(within + turned[:, None] * (beyond - within)), 1 - doubt)

    def _energy(self, track: Track) -> np.ndarray:
        """How much stronger than usual the inputs are, in logarithm, on average over their bands."""
        bands = slice(track.spectra.shape[2], track.spectra[0].size)
        excess = track.spectra.reshape(len(track.strain), -1)[:, bands] - self.centre[bands]
        return known_mean(excess.clip(-2, 2), np.isfinite(self.scale[bands]))

    def _limits(self, within: np.ndarray, amplitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For its amplitude, no forecast is better than the best, or worse than an unrelated one."""
        _, variance, typical = self.climate
        least = self.span[0] + np.maximum(amplitude, -1)
        unrelated = (np.log(variance) + np.logaddexp(0, 2 * amplitude)) / 2 - np.log(typical)
        return least, np.maximum(np.maximum(unrelated, within), least)


def _regression(features: np.ndarray, target: np.ndarray, setting: Setting) -> Fit:
    """Of what the seasons leave, for the channels where it tells much. A weak one only adds noise."""
    seasons = with_constant(setting.seasons)
    target = target - seasons @ np.linalg.lstsq(seasons, target)[0]
    fit = FieldRidge(features, setting.folds).fit(target, np.ones(target.shape[1]))
    telling = (target - fit.held_out).var(0) < (1 - _LEAST_EXPLAINED) * target.var(0)
    return Fit(fit.coefficients * telling, fit.held_out * telling)


def _amplitude(signs: Signs, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """``(case, channel)``: the log of the prediction's distance from the mean, in deviations."""
    squares = known_mean((by_place(signs.control) - mean[:, None]) ** 2)
    return np.asarray(np.log(squares / variance + 1e-30) / 2)


def _gauges(track: Track, signs: Signs) -> np.ndarray:
    """``(case, gauge)``: the logarithms of the novelty, the strain and any residuals."""
    columns = [track.novelty, track.strain]
    columns += [] if track.residual is None else [track.residual]
    columns += [] if signs.defects is None else [sizes_of(signs.defects)]
    return np.log(np.column_stack(columns) + 1e-30)


def _features(track: Track, gauges: np.ndarray, faint: np.ndarray) -> np.ndarray:
    parts = [track.spectra.reshape(len(gauges), -1), np.log(track.moments[:, 1] + faint)]
    return np.column_stack([*parts, gauges[:, 2:]])


def _residuals(centre: np.ndarray, gauges: np.ndarray) -> slice:
    """Where they are among the features."""
    return slice(len(centre) - (gauges.shape[1] - 2), None)


def _standardised(
    features: np.ndarray, centre: np.ndarray, scale: np.ndarray, gauges: np.ndarray
) -> np.ndarray:
    """Residuals are made larger than the rest, so that the ridge shrinks them less."""
    offsets = np.nan_to_num(features - centre, posinf=0, neginf=0)
    standard = (offsets / scale).clip(-_FURTHEST, _FURTHEST)
    standard[:, _residuals(centre, gauges)] *= _EMPHASIS
    return np.asarray(standard)
