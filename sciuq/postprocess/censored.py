"""Censored regression, for variables with a bound: rain, wind speed, cloud, sea ice, concentrations.

    value = link(μ + σ · score)

A latent logistic variable is censored at the bounds and raised to a power (Messner et al. 2014,
Monthly Weather Review 142). Its location and log scale are linear in the terms of `censored_terms`,
with one set of coefficients for all points. They minimise the CRPS in the variable's own units. The
power and the ridge penalty are those with the least CRPS on held-out cases.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from sciuq.exceptions import ExtrapolationWarning, warn
from sciuq.postprocess.censored_terms import Forecast, Terms, design_matrix
from sciuq.postprocess.inputs import PredictorInputs
from sciuq.postprocess.links import Link
from sciuq.postprocess.prediction import Prediction
from sciuq.postprocess.protocols import CalibrationSet, NotFitted
from sciuq.postprocess.support import CONSTANTS as SUPPORT_CONSTANTS
from sciuq.postprocess.support import Constants as SupportConstants
from sciuq.postprocess.support import support_of
from sciuq.stats import (
    CRPS_LEVELS,
    CrpsRegression,
    Observations,
    Stateful,
    known_mean,
    location_and_scale,
    mean_over_cases,
    nonzero,
    pinball_crps,
    root_mean_square,
    stratified_rows,
)


@dataclass(frozen=True)
class Constants:
    powers: tuple[int, ...] = (1, 2, 4)
    penalties: tuple[float, ...] = (0.01, 0.1, 0.001)
    """On the context's terms. The powers are compared under the first."""
    own_penalty: float = 1e-4
    """On the terms in a point's own control."""
    values_to_choose: int = 2**14
    values_to_fit: int = 2**16
    """At most so many are drawn from the cases and points."""
    decisive_mass: float = 0.02
    """On the bounds, from which the Gaussian regression is no candidate."""
    least_gain: float = 0.01
    margin: float = 2.0
    """The share of the Gaussian's CRPS, and the standard errors, by which it must be beaten."""
    feature_limit: float = 8.0
    """In standard deviations."""
    neighbourhood: float = 2.0
    overshoot: float = 3.0
    """Times the furthest that the control went past a bound, from which the bound is in doubt."""
    support: SupportConstants = SUPPORT_CONSTANTS


CONSTANTS = Constants()


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentModel(Stateful):
    """The regression of one channel. Called on a control, it is a `distribution.Response`."""

    terms: Terms
    climate: np.ndarray
    """As `Terms.context` takes it. A pooled fit has none."""
    term_mean: np.ndarray
    term_deviation: np.ndarray
    feature_limit: float
    unit: float
    coefficients: np.ndarray
    """``(2, term)``."""
    largest_error_scale: float
    """Of a calibration case. Past it, the scale grows with the error scale."""

    def __call__(self, control: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        location, scale = self._regressed(self.terms.own(control))
        return location, np.log(scale)

    def predict(
        self, forecast: Forecast, error_scale: np.ndarray, inputs: PredictorInputs
    ) -> tuple[np.ndarray, np.ndarray]:
        """The latent location and scale."""
        excess = np.maximum(root_mean_square(error_scale) / self.largest_error_scale, 1)[:, None]
        forecast = forecast._replace(deviation=forecast.deviation / excess)
        context = self.terms.context(forecast, inputs, self.climate)
        location, scale = self._regressed([*self.terms.own(forecast.control), *context])
        if (excess > 1).any():
            scale = np.where(excess > 1, self.terms.link.widened(location, scale, excess), scale)
        return location, scale

    def _regressed(self, terms: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        matrix = design_matrix(terms, self.term_mean, self.term_deviation, self.feature_limit)
        bias, scale = location_and_scale(matrix, self.coefficients[:, : len(matrix)], self.unit)
        return terms[0] + bias.astype(float), scale.astype(float)


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundedChannel(Stateful):
    channel: int
    name: str
    link: Link
    model: LatentModel | None
    """Without one, the Gaussian regression is only censored."""
    farthest: float
    """How far past a bound the control may go before a warning."""


@dataclass(frozen=True, eq=False)
class CensoredRegression(Stateful):
    """It carries the Gaussian regression's distribution on, which standardises the members."""

    tag: ClassVar[str] = "censored_regression"

    channels: tuple[BoundedChannel, ...]
    constants: Constants

    @classmethod
    def fit(cls, data: CalibrationSet) -> tuple[Self, Prediction]:
        gaussian, observed = data.held_out.required_distribution(), data.observed
        location, scale, channels = gaussian.location.copy(), gaussian.scale.copy(), []
        for channel, name in enumerate(data.channel_names):
            factor = np.broadcast_to(observed.error_factor, data.truth.shape)[:, channel]
            correction = gaussian.location[:, channel] - data.inputs.control[:, channel]
            control, truth = observed.control[:, channel], observed.truth[:, channel]
            forecast = Forecast(control, factor * correction, factor * gaussian.scale[:, channel])
            limits = np.array([-np.inf, np.inf]) if data.limits is None else data.limits[:, channel]
            link = support_of(truth, control + forecast.correction, forecast.deviation, limits)
            if link is None:
                continue
            error_scale = factor * _error_scale(data.held_out, data.inputs)[:, channel]
            largest = float(root_mean_square(error_scale).max())
            chosen, model = _chosen(link, forecast, truth, data), None
            if chosen is not None:
                model, location[:, channel], scale[:, channel] = chosen.finished(largest)
                link = model.terms.link
            reach = max(_overshoot(link, control), float(np.nanmax(np.abs(truth - control))))
            channels.append(
                BoundedChannel(
                    channel=channel,
                    name=name,
                    link=link,
                    model=model,
                    farthest=CONSTANTS.overshoot * reach,
                )
            )
        if not channels:
            raise NotFitted("no variable comes near a bound")
        fitted = cls(tuple(channels), CONSTANTS)
        return fitted, fitted._with(data.held_out, location, scale)

    def apply(self, prediction: Prediction, inputs: PredictorInputs) -> Prediction:
        gaussian, error_scale = prediction.required_distribution(), _error_scale(prediction, inputs)
        location, scale = gaussian.location.copy(), gaussian.scale.copy()
        for bounded in self.channels:
            at = np.s_[:, bounded.channel]
            control = inputs.control[at]
            if _overshoot(bounded.link, control) > bounded.farthest:
                warn(
                    f"{bounded.name} was {bounded.link.describe()} in the calibration, and the "
                    "forecast is held to that. The model now predicts values far past it. If they "
                    "can be true, calibrate on cases like these.",
                    ExtrapolationWarning,
                )
            if bounded.model is not None:
                forecast = Forecast(control, location[at] - control, scale[at])
                location[at], scale[at] = bounded.model.predict(forecast, error_scale[at], inputs)
        return self._with(prediction, location, scale)

    def describe(self) -> str:
        texts = []
        for bounded in self.channels:
            form = "a logistic regression" if bounded.model else "the Gaussian regression"
            texts.append(f"{bounded.name} is {bounded.link.describe()}, by {form}")
        return "; ".join(texts)

    def _with(self, prediction: Prediction, location: np.ndarray, scale: np.ndarray) -> Prediction:
        gaussian = prediction.required_distribution()
        censored = replace(
            gaussian,
            location=location,
            scale=scale,
            links={x.channel: x.link for x in self.channels},
            responses={x.channel: x.model for x in self.channels if x.model},
        )
        return replace(prediction, distribution=censored).carrying(self.tag, gaussian)


def _error_scale(prediction: Prediction, inputs: PredictorInputs) -> np.ndarray:
    return np.broadcast_to(prediction.error_scale, inputs.control.shape)


def _overshoot(link: Link, control: np.ndarray) -> float:
    past = [inwards * (bound.value - control) for bound, inwards in link.sides]
    return float(np.fmax.reduce(past, axis=None, initial=0))


class _Trial(NamedTuple):
    """A candidate under one penalty."""

    candidate: "_Candidate"
    penalty: float
    coefficients: list[np.ndarray]
    """By fold, and then of all the cases."""
    losses: np.ndarray
    """By fold: the held-out CRPS."""

    def finished(self, largest_error_scale: float) -> tuple[LatentModel, np.ndarray, np.ndarray]:
        """The model, fitted to more values, and its held-out location and scale."""
        candidate = self.candidate
        values, _ = candidate.sample(CONSTANTS.values_to_fit)
        penalties = candidate.penalties(self.penalty)
        model = LatentModel(
            terms=candidate.terms,
            climate=candidate.climate.astype(np.float32),
            term_mean=candidate.mean,
            term_deviation=candidate.deviation,
            feature_limit=CONSTANTS.feature_limit,
            unit=candidate.regression.unit,
            coefficients=candidate.regression.fit(values, penalties, self.coefficients[-1]),
            largest_error_scale=largest_error_scale,
        )
        location, scale = np.empty((2, *candidate.truth.shape))
        for test, coefficients in zip(candidate.folds.tests, self.coefficients, strict=False):
            matrix = candidate.matrix(test)
            bias, scale[test] = location_and_scale(matrix, coefficients, model.unit)
            location[test] = candidate.values[0][test] + bias
        return model, location, scale


class _Candidate:
    """The regression of one channel through one link, ready to be fitted."""

    def __init__(
        self, link: Link, forecast: Forecast, truth: np.ndarray, data: CalibrationSet
    ) -> None:
        self.truth, self.folds, self._area = truth, data.design.folds, data.design.area
        self.known = np.isfinite(truth + forecast.control)
        typical_error = nonzero(float(np.abs(truth - forecast.control)[self.known].mean()))
        self.terms = Terms(
            link=link, typical_error=typical_error, neighbourhood=CONSTANTS.neighbourhood
        )
        own, latent = self.terms.own(forecast.control), link.latent(truth)
        self._own_terms = len(own)
        self.regression = CrpsRegression(
            link.with_slope, nonzero(float(root_mean_square((latent - own[0]).ravel())))
        )

        self.climate = held_out = np.empty((0, 1))
        if not data.inputs.pooled:
            by_fold = np.stack([self._climate(latent), self._climate(own[0])])
            self.climate = by_fold[:, -1]
            held_out = np.stack([self.folds.for_each_case(x) for x in by_fold])
        context = self.terms.context(forecast, data.inputs, held_out)
        self.values = np.broadcast_arrays(*own, *context)
        self.mean = np.array([term[self.known].mean(dtype=float) for term in self.values])
        self.deviation = np.array([term[self.known].std(dtype=float) for term in self.values])
        self.deviation[~(self.deviation > nonzero(1e-6 * np.abs(self.mean)))] = np.inf
        self.few, self.few_cases = self.sample(CONSTANTS.values_to_choose)

    def matrix(self, at: slice | tuple[np.ndarray, ...]) -> np.ndarray:
        terms = [term[at] for term in self.values]
        return design_matrix(terms, self.mean, self.deviation, CONSTANTS.feature_limit)

    def drawn(self, count: int) -> tuple[np.ndarray, ...]:
        """The cases and the points of so many values with truth. They are the same for any link."""
        known = np.flatnonzero(self.known)
        return np.unravel_index(known[stratified_rows(len(known), count)], self.known.shape)

    def sample(self, count: int) -> tuple[Observations, np.ndarray]:
        """Those values, and their cases."""
        cases, points = at = self.drawn(count)
        offset, truth = (x[at].astype(np.float32) for x in (self.values[0], self.truth))
        return Observations(self.matrix(at), offset, truth, self._area[points]), cases

    def penalties(self, penalty: float) -> np.ndarray:
        context = len(self.values) - self._own_terms
        return np.repeat([0, CONSTANTS.own_penalty, penalty], [1, self._own_terms, context])

    def by_fold(self, crps: np.ndarray) -> np.ndarray:
        """The weighted sums of the few values' CRPS."""
        folds = self.folds.held_out_by[self.few_cases]
        return np.bincount(folds, crps * self.few.weights, len(self.folds.tests))

    def tried(self, penalty: float, to_beat: float = math.inf) -> _Trial:
        """One that cannot beat this CRPS on its own cases is not cross-validated, and loses."""
        penalties, regression = self.penalties(penalty), self.regression
        overall = regression.fit(self.few, penalties)
        crps, fits = regression.scores(self.few, overall), []
        if self.by_fold(crps).sum() >= to_beat:
            return _Trial(self, penalty, [], np.full(len(self.folds.tests), np.inf))
        for fold, train in enumerate(self.folds.train[:-1]):
            fitted_on = self.few.take(train[self.few_cases] > 0)
            fits.append(
                regression.fit(fitted_on, penalties, overall) if fitted_on.truth.size else overall
            )
            test = self.folds.held_out_by[self.few_cases] == fold
            crps[test] = regression.scores(self.few.take(test), fits[-1])
        return _Trial(self, penalty, [*fits, overall], self.by_fold(crps))

    def _climate(self, values: np.ndarray) -> np.ndarray:
        """``(fold + 1, point)``: each point's mean, less that of the area."""
        means = np.stack([self._mean(values, train > 0) for train in self.folds.train])
        return np.nan_to_num(means - known_mean(means, self._area)[:, None])

    def _mean(self, values: np.ndarray, cases: np.ndarray) -> np.ndarray:
        means = mean_over_cases(np.where(self.known, values, np.nan)[cases])
        return np.where(self.known[cases].any(0), means, np.nan)


def _chosen(
    link: Link, forecast: Forecast, truth: np.ndarray, data: CalibrationSet
) -> _Trial | None:
    """The best censored regression; ``None`` if the Gaussian one does about as well."""
    must_compete = sum(bound.mass for bound, _ in link.sides) < CONSTANTS.decisive_mass
    first_penalty, *other_penalties = CONSTANTS.penalties
    best, gaussian, to_beat = None, None, math.inf
    for power in CONSTANTS.powers:
        candidate = _Candidate(replace(link, power=power), forecast, truth, data)
        if must_compete and gaussian is None:
            gaussian = _gaussian_losses(candidate, link, forecast)
            to_beat = (1 - CONSTANTS.least_gain) * gaussian.sum()
        trial = candidate.tried(first_penalty, to_beat)
        if trial.losses.sum() < to_beat:
            best, to_beat = trial, trial.losses.sum()
    if best is None:
        return None
    trials = [best, *(best.candidate.tried(penalty) for penalty in other_penalties)]
    best = min(trials, key=lambda trial: trial.losses.sum())
    if gaussian is not None:
        gains = gaussian - best.losses
        if gains.mean() < CONSTANTS.margin * gains.std(ddof=1) / math.sqrt(len(gains)):
            return None
    return best


def _gaussian_losses(candidate: _Candidate, link: Link, forecast: Forecast) -> np.ndarray:
    """By fold: the CRPS of the Gaussian regression, censored, with the shape of its own errors."""
    at, few = candidate.drawn(CONSTANTS.values_to_choose), candidate.few
    location, scale = (forecast.control + forecast.correction)[at], nonzero(forecast.deviation[at])
    scores = np.quantile((few.truth - location) / scale, CRPS_LEVELS)
    quantiles = link.physical(location + scale * scores[:, None])
    return candidate.by_fold(pinball_crps(quantiles - few.truth))
