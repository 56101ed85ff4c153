"""Fits a `LatentModel`, and chooses its power and its ridge penalty by held-out CRPS."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sciuq.postprocess.latent_model import Forecast, LatentModel, Terms
from sciuq.postprocess.links import Link
from sciuq.postprocess.protocols import CalibrationSet
from sciuq.stats import (
    CRPS_LEVELS,
    CrpsRegression,
    Mass,
    Observations,
    nonzero,
    pinball_crps,
    root_mean_square,
    stratified_rows,
)


@dataclass(frozen=True)
class Constants:
    powers: tuple[int, ...] = (1, 2, 4)
    penalties: tuple[float, ...] = (0.03, 0.001)
    """On the context's terms. A later power or penalty must gain more than its standard error."""
    own_penalty: float = 2e-3
    """On the terms in a point's own control, if that is less."""
    mass_weight: float = 0.3
    """As in `CrpsRegression`."""
    values_to_choose: int = 2**14
    values_to_fit: int = 2**17
    """At most so many are drawn from the cases and points."""
    decisive_mass: float = 0.02
    """On the bounds, from which the Gaussian regression is no candidate."""
    least_gain: float = 0.01
    """The share of the Gaussian's CRPS by which it must be beaten, beyond the standard error."""
    feature_limit: float = 8.0
    """In standard deviations."""
    neighbourhood: float = 2.0


CONSTANTS = Constants()


class Selected(NamedTuple):
    model: LatentModel
    location: np.ndarray
    scale: np.ndarray
    """Both are held out."""


def select_model(
    link: Link, typical_error: float, forecast: Forecast, truth: np.ndarray, data: CalibrationSet
) -> Selected | None:
    """The best censored regression; ``None`` if the Gaussian one does about as well."""
    terms = Terms(link=link, typical_error=typical_error, neighbourhood=CONSTANTS.neighbourhood)
    must_compete = sum(bound.mass for bound, _ in link.sides) < CONSTANTS.decisive_mass
    best, gaussian = None, None
    for power in CONSTANTS.powers:
        candidate = _Candidate(
            replace(terms, link=replace(link, power=power)), forecast, truth, data
        )
        if must_compete and gaussian is None:
            gaussian = (1 - CONSTANTS.least_gain) * _gaussian_losses(candidate, link, forecast)
        for penalty in CONSTANTS.penalties:
            # What cannot win even on its own cases is not worth cross-validating.
            overall, own_losses = candidate.fitted(penalty)
            if gaussian is not None and own_losses.sum() >= gaussian.sum():
                continue
            if best and not _gains(own_losses, best.own_losses):
                continue
            trial = _Trial(candidate, penalty, own_losses, *candidate.held_out(penalty, overall))
            if best is None or _gains(trial.losses, best.losses):
                best = trial
    if best is None or (gaussian is not None and not _gains(best.losses, gaussian)):
        return None
    return best.candidate.finished(best)


def _masses(link: Link) -> list[Mass]:
    return [
        Mass(bound.value, float(link.latent(link.to_gaps_middle(np.array(bound.value)))), inwards)
        for bound, inwards in link.sides
        if bound.mass
    ]


def _gains(losses: np.ndarray, former: np.ndarray) -> bool:
    """By more than the standard error over the folds."""
    gains = former - losses
    return bool(gains.mean() > gains.std(ddof=1) / math.sqrt(len(gains)))


class _Trial(NamedTuple):
    """A candidate under one penalty."""

    candidate: "_Candidate"
    penalty: float
    own_losses: np.ndarray
    """By fold: the CRPS of the fit to all the cases."""
    coefficients: list[np.ndarray]
    """By fold, and then of all the cases."""
    losses: np.ndarray
    """By fold: the held-out CRPS."""


class _Candidate:
    """The regression of one channel through one link, ready to be fitted."""

    def __init__(
        self, terms: Terms, forecast: Forecast, truth: np.ndarray, data: CalibrationSet
    ) -> None:
        self._truth, self._folds, self._area = truth, data.design.folds, data.design.area
        self._known = known = np.isfinite(truth + forecast.control)
        own = terms.own(forecast.control)
        self._own_terms = len(own)
        self._values = np.broadcast_arrays(*own, *terms.context(forecast, data.inputs))

        mean = np.array([term[known].mean(dtype=float) for term in self._values])
        deviation = np.array([term[known].std(dtype=float) for term in self._values])
        deviation[~(deviation > nonzero(1e-6 * np.abs(mean)))] = np.inf
        latent, control = terms.link.latent(truth[known].astype(float)), own[0][known] - mean[0]
        slope = float(np.clip(np.mean(latent * control) / deviation[0] ** 2, 0, 1))
        unit = nonzero(float(root_mean_square(latent - latent.mean() - slope * control)))
        self._model = LatentModel(
            terms=terms,
            line=(slope, float(latent.mean() - slope * mean[0])),
            term_mean=mean,
            term_deviation=deviation,
            feature_limit=CONSTANTS.feature_limit,
            unit=unit,
            coefficients=np.zeros((2, 1 + len(mean))),
        )
        self._regression = CrpsRegression(
            terms.link.with_slope, unit, _masses(terms.link), CONSTANTS.mass_weight
        )
        self.drawn = self._drawn(CONSTANTS.values_to_choose)
        self.few = self._observations(self.drawn)

    def by_fold(self, crps: np.ndarray) -> np.ndarray:
        """The weighted sums of the few values' CRPS."""
        folds = self._folds.held_out_by[self.drawn[0]]
        return np.bincount(folds, crps * self.few.weights, len(self._folds.tests))

    def fitted(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients for all the cases, and their CRPS by fold."""
        overall = self._regression.fit(self.few, self._penalties(penalty))
        return overall, self.by_fold(self._regression.scores(self.few, overall))

    def held_out(self, penalty: float, overall: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """As in `_Trial`. Each search starts from the coefficients for all the cases."""
        penalties, regression, cases = self._penalties(penalty), self._regression, self.drawn[0]
        crps, fits = np.empty(len(cases)), []
        for fold, train in enumerate(self._folds.train[:-1]):
            fitted_on = self.few.take(train[cases] > 0)
            fits.append(
                regression.fit(fitted_on, penalties, overall) if fitted_on.truth.size else overall
            )
            test = self._folds.held_out_by[cases] == fold
            crps[test] = regression.scores(self.few.take(test), fits[-1])
        return [*fits, overall], self.by_fold(crps)

    def finished(self, trial: _Trial) -> Selected:
        """With the model fitted to more values."""
        *of_folds, overall = trial.coefficients
        location, scale = np.empty((2, *self._truth.shape))
        for test, coefficients in zip(self._folds.tests, of_folds, strict=True):
            model = replace(self._model, coefficients=coefficients)
            location[test], scale[test] = model.regressed([term[test] for term in self._values])
        many = self._observations(self._drawn(CONSTANTS.values_to_fit))
        coefficients = self._regression.fit(many, self._penalties(trial.penalty), overall)
        return Selected(replace(self._model, coefficients=coefficients), location, scale)

    def _drawn(self, count: int) -> tuple[np.ndarray, ...]:
        """The cases and the points of so many values with truth. They are the same for any link."""
        known = np.flatnonzero(self._known)
        return np.unravel_index(known[stratified_rows(len(known), count)], self._known.shape)

    def _observations(self, at: tuple[np.ndarray, ...]) -> Observations:
        terms = [term[at] for term in self._values]
        offset, truth = (x.astype(np.float32) for x in (self._model.offset(terms), self._truth[at]))
        return Observations(self._model.matrix(terms), offset, truth, self._area[at[1]])

    def _penalties(self, penalty: float) -> np.ndarray:
        counts = [1, self._own_terms, len(self._values) - self._own_terms]
        return np.repeat([0, min(CONSTANTS.own_penalty, penalty), penalty], counts)


def _gaussian_losses(candidate: _Candidate, link: Link, forecast: Forecast) -> np.ndarray:
    """By fold: the CRPS of the Gaussian regression, censored, with the shape of its own errors."""
    at, truth = candidate.drawn, candidate.few.truth
    location, scale = (forecast.control + forecast.correction)[at], nonzero(forecast.deviation[at])
    scores = np.quantile((truth - location) / scale, CRPS_LEVELS)
    quantiles = link.physical(location + scale * scores[:, None])
    return candidate.by_fold(pinball_crps(quantiles - truth))
