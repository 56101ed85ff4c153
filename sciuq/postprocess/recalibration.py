"""Recalibration: a new scale for the spread and the bounds, from a few solved cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from sciuq.postprocess.conformal import quantiles_by_channel
from sciuq.postprocess.inputs import PredictorInputs, at_call
from sciuq.postprocess.pipeline import Pipeline
from sciuq.postprocess.prediction import Distribution, Prediction
from sciuq.postprocess.protocols import CalibrationSet
from sciuq.stats import Stateful, nonzero, nonzero_variance


@dataclass(frozen=True)
class Constants:
    unit_coverage: float = 0.9
    """Errors are measured in half-widths of the earlier bounds at this coverage."""
    factor_range: tuple[float, float] = (1e-6, 1e6)


CONSTANTS = Constants()


@dataclass(frozen=True, eq=False, kw_only=True)
class Recalibration(Stateful):
    """Split conformal prediction (Lei et al., arXiv:1604.04173) on new cases, for each channel and call.

        score  = |truth − location| / earlier half-width
        factor = √(mean (truth − location)² / mean (member − location)²)

    The scores give the bounds. The factor multiplies each member's distance from the location.
    """

    tag: ClassVar[str] = "recalibration"

    factors: np.ndarray
    """``(call, channel)``."""
    quantiles: np.ndarray
    """``(call, channel, level)``."""
    single_pass_quantiles: np.ndarray | None
    """Likewise, if a single pass has a variance head, and so other half-widths."""
    cases: int
    constants: Constants

    @classmethod
    def fit(cls, earlier: Pipeline, calls: Sequence[CalibrationSet]) -> Self:
        """From the new cases, with their raw members, and the steps that this one will follow."""
        factors, quantiles, of_single_pass = [], [], []
        for data, prediction in zip(calls, earlier.along(x.inputs for x in calls), strict=True):
            assert data.members is not None
            distribution = prediction.required_distribution()
            members = prediction.required_transform()(data.members, data.design.area)
            variance = np.square(members - distribution.location[:, None]).mean(1)
            weights = _weights(data, distribution, variance)
            factors.append(_spread_factor(data.truth - distribution.location, variance, weights))
            quantiles.append(_quantiles(data, distribution, weights))

        if calls[0].attention is not None:
            for data, prediction in zip(calls, earlier.along(map(_alone, calls)), strict=True):
                distribution = prediction.required_distribution()
                of_single_pass.append(_quantiles(data, distribution, _weights(data, distribution)))
        return cls(
            factors=np.stack(factors),
            quantiles=np.stack(quantiles),
            single_pass_quantiles=np.stack(of_single_pass) if of_single_pass else None,
            cases=calls[0].design.independent_cases,
            constants=CONSTANTS,
        )

    def apply(self, prediction: Prediction, inputs: PredictorInputs) -> Prediction:
        earlier = prediction.required_distribution()
        tables = self.quantiles if inputs.attention is None else self.single_pass_quantiles
        assert tables is not None
        distribution = Distribution(
            earlier.location,
            earlier.half_width(self.constants.unit_coverage),
            self.cases,
            at_call(list(tables), inputs.call),
        )
        transform = prediction.transform
        if transform is not None:
            factors = at_call(list(self.factors), inputs.call)
            transform = transform.widened(factors[:, None], earlier.location)
        return replace(prediction, distribution=distribution, transform=transform)

    def describe(self) -> str:
        return f"scale refitted on {self.cases} cases"


def _alone(data: CalibrationSet) -> PredictorInputs:
    """The inputs of a single pass. The attention statistics must have been kept at every point."""
    assert data.attention is not None
    return replace(data.inputs, single_pass=True, attention=data.attention.features)


def _weights(
    data: CalibrationSet, distribution: Distribution, variance: np.ndarray | float = 0.0
) -> np.ndarray:
    """By area, where all is known. They add to 1 in each case, so a large mesh is one case too."""
    known = np.isfinite(data.truth + distribution.location + distribution.scale + variance)
    weights = known * data.design.area
    return np.asarray(weights / nonzero(weights.sum(-1, keepdims=True)))


def _weighted_sum(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By channel."""
    return np.asarray(nonzero_variance((np.where(weights > 0, values, 0) * weights).sum((0, 2))))


def _spread_factor(errors: np.ndarray, variance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    ratio = _weighted_sum(errors**2, weights) / _weighted_sum(variance, weights)
    return np.asarray(np.sqrt(ratio).clip(*CONSTANTS.factor_range))


def _quantiles(data: CalibrationSet, distribution: Distribution, weights: np.ndarray) -> np.ndarray:
    errors = np.abs(data.truth - distribution.location)
    typical_error = np.sqrt(_weighted_sum(errors**2, weights) / len(data))
    half_width = distribution.half_width(CONSTANTS.unit_coverage)
    scores = errors / (half_width + 1e-6 * typical_error[:, None])  # The width may be zero.
    return quantiles_by_channel(scores, weights)
