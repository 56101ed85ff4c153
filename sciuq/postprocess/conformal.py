"""Conformal calibration: the quantiles of held-out scores, in place of a Gaussian's."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from sciuq.postprocess.inputs import PredictorInputs
from sciuq.postprocess.linear import over_channels
from sciuq.postprocess.prediction import LEVELS, Prediction
from sciuq.postprocess.protocols import CalibrationSet
from sciuq.stats import Stateful


@dataclass(frozen=True, eq=False)
class Conformal(Stateful):
    """Cross-conformal prediction (Vovk, arXiv:1208.0806), with a normalised score.

        score = |truth − location| / scale

    The scores of a channel are pooled over its points by area. `Distribution.half_width` takes the
    quantile, with a margin that is counted in cases.
    """

    tag: ClassVar[str] = "conformal"

    quantiles: np.ndarray
    """``(channel, level)``."""

    @classmethod
    def fit(cls, data: CalibrationSet) -> tuple[Self, Prediction]:
        scores = held_out_scores(data)
        fitted = cls(quantiles_by_channel(scores, np.isfinite(scores) * data.design.area))
        return fitted, fitted.apply(data.held_out, data.inputs)

    def apply(self, prediction: Prediction, inputs: PredictorInputs) -> Prediction:
        distribution = replace(prediction.required_distribution(), quantiles=self.quantiles)
        return replace(prediction, distribution=distribution)

    def describe(self) -> str:
        return "bounds from the held-out errors' quantiles"


def held_out_scores(data: CalibrationSet) -> np.ndarray:
    """``(case, channel, point)``; NaN where there is no truth."""
    distribution = data.held_out.required_distribution()
    return np.asarray(np.abs(data.truth - distribution.location) / distribution.scale)


def quantiles_by_channel(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``(channel, level)``: weighted quantiles of ``(case, channel, point)``, without interpolation."""
    tables = []
    for channel in range(scores.shape[1]):
        counted = weights[:, channel] > 0
        values, shares = scores[:, channel][counted], weights[:, channel][counted]
        tables.append(np.quantile(values, LEVELS, weights=shares, method="inverted_cdf"))
    return over_channels(tables)


def conformal_threshold(values: np.ndarray, runs: np.ndarray, share: float) -> float:
    """The value that only this share of new runs will pass, at any of their starts.

    Of ``n`` runs' maxima it is the ``⌈(1 − share)(n + 1)⌉``-th smallest, or else the largest.
    """
    maxima = np.full(runs.max() + 1, -np.inf)
    np.maximum.at(maxima, runs, values)
    ranked = np.sort(maxima[np.unique(runs)])
    rank = min(len(ranked), math.ceil((1 - share) * (len(ranked) + 1)))
    return float(ranked[rank - 1])


def check_coverage(coverage: float, cases: int) -> None:
    """The level ``coverage · (n + 1) / n`` must not pass 1."""
    if not isinstance(coverage, numbers.Real) or not 0 < coverage < 1:
        raise ValueError(f"coverage is a fraction between 0 and 1, such as 0.9, not {coverage!r}.")
    needed = math.ceil(coverage / (1 - coverage) - 1e-9)
    if cases < needed:
        raise ValueError(
            f"Too few cases for a coverage of {coverage}: it takes {needed}, and the calibration "
            f"had {cases}. Calibrate on more, or ask for at most "
            f"{math.floor(1000 * cases / (cases + 1)) / 1000}."
        )
