"""The amplitude of a case's error: its root mean square, over that of a typical calibration case.

Within the calibration's range it is a ridge regression on the case's features. That says whether a
case is easy or hard, but is no guide to how much harder an unseen one is. So it stops near the
range's edge, and from there the amplitude also grows as a power of the hidden layers' distance:

    log amplitude = regression + p · log distance + e · log input energy + margin

A residual, the user's or the learned stencil's, gives a second opinion there: the error grows in
proportion to it. The step also sets the in-distribution weight. See docs/shift.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from sciuq.postprocess import (
    CalibrationSet,
    Prediction,
    PredictorInputs,
    at_call,
    conformal_threshold,
)
from sciuq.shift.features import diagnostics_of, require_enough_cases
from sciuq.shift.gross_bias import gross_bias
from sciuq.shift.novelty import OutOfDistributionState, state_of
from sciuq.shift.stencil import residual_sizes, residuals_of
from sciuq.stats import (
    Design,
    Fit,
    Ridge,
    Stateful,
    by_point,
    column_moments,
    known_mean,
    nonzero,
    root_mean_square,
    standardised,
    with_intercept,
)


@dataclass(frozen=True)
class Constants:
    # Within the range.
    gross_bias_share: float = 0.5
    """Of the squared error: a line on the control that explains more is removed first."""
    error_floor: float = 0.01
    """Of the mean error, added to each before its logarithm is taken."""
    layer_floor: float = 0.05
    """Of a hidden channel's median deviation: one below that is as good as none."""
    feature_limit: float = 4.0
    """In standard deviations."""
    residual_emphasis: float = 4.0
    """A factor on the residuals among the features, so that the ridge shrinks them less."""
    least_explained: float = 0.2
    """Of the variance of the log error, for the regression to be kept."""
    regression_reach: float = 1.5
    """How far it may go, over the range of its held-out predictions."""
    # At the range's edge.
    outer_share: float = 1 / 3
    """Of the calibration cases, in which the amplitude has begun to turn to the power law."""
    beyond_share: float = 0.03
    """Of those that count as beyond the range."""
    ramp: float = 0.3
    """In log distance, over which it turns, and over which the in-distribution weight falls to 0."""
    usual_tail: float = 0.45
    """The log distance of a 90th percentile. Where it is longer, a long distance means less."""
    # Beyond it. Cases within the range cannot show these.
    power: float = 0.75
    compounding: float = 0.3
    """What the power gains over a long rollout."""
    energy_power: float = 0.2
    energy_limit: float = 2.0
    """Of the logarithm of a band's amplitude over its usual one."""
    margin: float = 0.17
    residual_weight: float = 4.0
    """Of a residual that is perfectly correlated with the error, where the distance has 1."""
    prediction_size_limit: float = 1.0
    """In logarithm: how far an unusually small or large prediction may move the amplitude."""


CONSTANTS = Constants()


class ScaleEstimate(NamedTuple):
    amplitude: np.ndarray
    """``(case, channel)``."""
    weight: np.ndarray
    """``(case,)``: 1 within the calibration's range, and falling to 0 beyond it."""


class _Indicators(NamedTuple):
    """What the earlier steps found, for some cases at one model call."""

    state: OutOfDistributionState
    scores: np.ndarray
    """``(case, score)``: the logarithms of the novelty, the layers' distance, and each residual."""
    control: np.ndarray
    has_stencil: bool
    call: int

    @classmethod
    def of(cls, prediction: Prediction, inputs: PredictorInputs) -> Self:
        state, residuals = state_of(prediction), residuals_of(prediction)
        columns = [state.novelty, state.layer_distance]
        if state.pde_residual is not None:
            columns.append(state.pde_residual)
        if residuals is not None:
            columns.append(residual_sizes(residuals))
        scores = np.log(nonzero(np.column_stack(columns)))
        control = by_point(diagnostics_of(inputs).control)
        return cls(state, scores, control, residuals is not None, inputs.call)

    @property
    def log_residuals(self) -> np.ndarray:
        return self.scores[:, 2:]

    def features(self, layer_floor: np.ndarray) -> np.ndarray:
        """The inputs' spectra, the layers' log deviations, and last the log residuals."""
        spectra = self.state.spectra.reshape(len(self.scores), -1)
        deviations = np.log(self.state.moments[:, 1] + layer_floor)
        return np.column_stack([spectra, deviations, self.log_residuals])

    def residual_columns(self, features: int) -> slice:
        return slice(features - self.log_residuals.shape[1], None)

    def standardised(
        self, features: np.ndarray, mean: np.ndarray, deviation: np.ndarray, constants: Constants
    ) -> np.ndarray:
        x = standardised(features, mean, deviation, constants.feature_limit)
        x[:, self.residual_columns(len(mean))] *= constants.residual_emphasis
        return x

    def log_size(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """``(case, channel)``: of the prediction's distance from the truth's mean, in deviations."""
        squares = known_mean((self.control - mean[:, None]) ** 2)
        return np.asarray(np.log(nonzero(squares / variance)) / 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class AmplitudeModel(Stateful):
    """Of one model call. Arrays with no other description have one entry for each channel."""

    layer_floor: np.ndarray
    """For each of the layers' channels."""
    feature_mean: np.ndarray
    feature_deviation: np.ndarray
    slopes: np.ndarray
    """``(feature, channel)``."""
    regression_range: np.ndarray
    """``(2, channel)``: the least and the greatest that the regression may give."""
    turning_scores: np.ndarray
    """For each score, where the amplitude turns from the regression's."""
    edge_scores: np.ndarray
    """For each score, where the range ends."""
    score_weights: np.ndarray
    truth_mean: np.ndarray
    truth_variance: np.ndarray
    typical_error: np.ndarray
    largest_log_size: np.ndarray
    """Where the range of the predictions' size ends."""
    residual_weights: np.ndarray
    """``(residual, channel)``."""

    @classmethod
    def fit(
        cls, indicators: _Indicators, truth: np.ndarray, design: Design
    ) -> tuple[Self, ScaleEstimate]:
        """Fits truth ``(case, channel, point)``, and gives the cases' held-out estimate."""
        errors = root_mean_square(truth - indicators.control, design.area)
        log_errors = np.log(nonzero(errors + CONSTANTS.error_floor * errors.mean(0)))
        target = log_errors - log_errors.mean(0)

        deviations = np.nan_to_num(indicators.state.moments[:, 1])
        layer_floor = nonzero(CONSTANTS.layer_floor * np.median(deviations, axis=0))
        features = indicators.features(layer_floor)
        mean, deviation = column_moments(features)
        deviation[deviation <= nonzero(1e-4 * np.abs(mean))] = np.inf  # Constant, to rounding.
        if not design.stationary:
            deviation[: indicators.state.spectra[0].size] = np.inf
        x = indicators.standardised(features, mean, deviation, CONSTANTS)
        regression = _regression(x, target, design)

        residuals = x[:, indicators.residual_columns(len(mean))] / CONSTANTS.residual_emphasis
        correlation = residuals.T @ target / len(target) / nonzero(target.std(0))
        score_weights = np.ones(indicators.scores.shape[1])
        tails = np.quantile(indicators.scores[:, :2], 0.9, axis=0)
        score_weights[:2] = CONSTANTS.usual_tail / np.maximum(tails, CONSTANTS.usual_tail)

        truth_mean = known_mean(truth, design.area).mean(0)
        truth_variance = known_mean((truth - truth_mean[:, None]) ** 2, design.area).mean(0)
        typical_error = np.sqrt(np.mean(np.exp(2 * (log_errors - regression.held_out)), axis=0))
        truth_variance = np.maximum(truth_variance, typical_error**2)

        def passed_by(share: float, values: np.ndarray) -> np.ndarray:
            return np.array([conformal_threshold(x, design.runs, share) for x in values.T])

        # If unusual cases have not erred more, the range holds every case that was seen.
        kept = regression.coefficients.any()
        held_out_range = np.quantile(regression.held_out, [0.01, 0.99], axis=0)
        log_sizes = indicators.log_size(truth_mean, truth_variance)
        fitted = cls(
            layer_floor=layer_floor,
            feature_mean=mean,
            feature_deviation=deviation,
            slopes=regression.coefficients,
            regression_range=CONSTANTS.regression_reach * held_out_range,
            turning_scores=passed_by(CONSTANTS.outer_share if kept else 0, indicators.scores),
            edge_scores=passed_by(CONSTANTS.beyond_share if kept else 0, indicators.scores),
            score_weights=score_weights,
            truth_mean=truth_mean,
            truth_variance=truth_variance,
            typical_error=typical_error,
            largest_log_size=passed_by(CONSTANTS.beyond_share, log_sizes),
            residual_weights=CONSTANTS.residual_weight * correlation.clip(0, 1) ** 2,
        )
        return fitted, fitted._blended(regression.held_out, indicators, CONSTANTS)

    def estimate(self, indicators: _Indicators, constants: Constants) -> ScaleEstimate:
        features = indicators.features(self.layer_floor)
        x = indicators.standardised(features, self.feature_mean, self.feature_deviation, constants)
        return self._blended(x @ self.slopes, indicators, constants)

    def _blended(
        self, regressed: np.ndarray, indicators: _Indicators, constants: Constants
    ) -> ScaleEstimate:
        within = regressed.clip(*self.regression_range)
        beyond = self._beyond(within, indicators, constants)

        def ramp_from(edges: np.ndarray) -> np.ndarray:
            past = np.nan_to_num(self.score_weights * (indicators.scores - edges)).max(1)
            return np.asarray((past / constants.ramp).clip(0, 1))

        logarithm = within + ramp_from(self.turning_scores)[:, None] * (beyond - within)
        return ScaleEstimate(np.exp(logarithm), 1 - ramp_from(self.edge_scores))

    def _beyond(
        self, within: np.ndarray, indicators: _Indicators, constants: Constants
    ) -> np.ndarray:
        """The log amplitude out of range: a weighted mean of the distance's and each residual's."""
        power = constants.power + constants.compounding * (1 - 1 / (indicators.call + 1))
        power *= self.score_weights[1]
        energy = self._log_energy(indicators.state, constants)
        growth = power * indicators.scores[:, 1] + constants.energy_power * energy
        by_distance = within + growth[:, None]
        usual_residuals = self.feature_mean[indicators.residual_columns(len(self.feature_mean))]
        by_residuals = indicators.log_residuals - usual_residuals
        total = by_distance + np.nan_to_num(by_residuals) @ self.residual_weights
        beyond = total / (1 + np.isfinite(by_residuals) @ self.residual_weights) + constants.margin

        # For its size, no forecast is better than the best, or worse than an unrelated one.
        size, limit = self._log_size(indicators), constants.prediction_size_limit
        least = self.regression_range[0] + np.maximum(size, -limit)
        unrelated = (np.log(self.truth_variance) + np.logaddexp(0, 2 * size)) / 2
        unrelated = unrelated - np.log(self.typical_error)
        beyond = np.clip(beyond, least, np.maximum(np.maximum(unrelated, within), least))
        if (
            indicators.has_stencil
        ):  # Past the largest answers seen, model and stencil both fall short.
            beyond += (size - self.largest_log_size).clip(0, limit)
        return np.asarray(beyond)

    def _log_size(self, indicators: _Indicators) -> np.ndarray:
        return indicators.log_size(self.truth_mean, self.truth_variance)

    def _log_energy(self, state: OutOfDistributionState, constants: Constants) -> np.ndarray:
        """How much stronger than usual the inputs are, on average over their bands."""
        bands = slice(state.spectra.shape[2], state.spectra[0].size)  # All but the means.
        excess = state.spectra.reshape(len(state.spectra), -1)[:, bands] - self.feature_mean[bands]
        excess = excess.clip(-constants.energy_limit, constants.energy_limit)
        return known_mean(excess, np.isfinite(self.feature_deviation[bands]))


@dataclass(frozen=True, eq=False)
class ErrorAmplitude(Stateful):
    tag: ClassVar[str] = "error_amplitude"

    by_call: tuple[AmplitudeModel, ...]
    gross_bias_removed: bool
    constants: Constants

    @classmethod
    def fit(cls, calls: Sequence[CalibrationSet]) -> tuple[Self, list[CalibrationSet]]:
        require_enough_cases(calls)
        models, results, removed = [], [], False
        for data in calls:
            bias = gross_bias(data, CONSTANTS.gross_bias_share)
            removed |= bool(bias.any())
            indicators = _Indicators.of(data.held_out, data.inputs)
            model, estimate = AmplitudeModel.fit(indicators, data.truth - bias, data.design)
            models.append(model)
            # The weight stays 1: later steps are fitted to every case in full.
            scale = data.held_out.error_scale * estimate.amplitude[..., None].astype(np.float32)
            results.append(replace(data, held_out=replace(data.held_out, error_scale=scale)))
        return cls(tuple(models), removed, CONSTANTS), results

    def apply(self, prediction: Prediction, inputs: PredictorInputs) -> Prediction:
        model = at_call(self.by_call, inputs.call)
        amplitude, weight = model.estimate(_Indicators.of(prediction, inputs), self.constants)
        scale = prediction.error_scale * amplitude[..., None]
        return replace(prediction, error_scale=scale, weight=weight[:, None, None])

    def describe(self) -> str:
        if any(model.slopes.any() for model in self.by_call):
            text = "widens by a regression within range, and by novelty beyond it"
        else:
            text = "widens by novelty beyond the range; within it, no regression explained enough"
        return text + ("; a gross bias was set aside first" if self.gross_bias_removed else "")


def _regression(features: np.ndarray, target: np.ndarray, design: Design) -> Fit:
    """Of what the seasons leave, for the channels where it tells much. A weak one only adds noise."""
    seasons = with_intercept(design.seasons)
    target = target - seasons @ np.linalg.lstsq(seasons, target)[0]
    fit = Ridge(features, design.folds).fit(target, np.ones(target.shape[1]))
    telling = (target - fit.held_out).var(0) < (1 - CONSTANTS.least_explained) * target.var(0)
    return Fit(fit.coefficients * telling, fit.held_out * telling)
