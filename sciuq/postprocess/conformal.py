"""Conformal calibration: the distribution of held-out scores, in place of a Gaussian."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import logit

from sciuq.postprocess.distribution import Distribution, Scores
from sciuq.postprocess.inputs import PredictorInputs
from sciuq.postprocess.linear import over_channels
from sciuq.postprocess.prediction import Prediction
from sciuq.postprocess.protocols import CalibrationSet
from sciuq.stats import (
    TABLE_SIZE,
    Design,
    Stateful,
    distribution_function,
    inner_levels,
    known_mean,
    mirrored,
    nonzero,
    quantile_function,
    tabulated,
)


@dataclass(frozen=True)
class Constants:
    imputation_rounds: int = 4
    symmetry_levels: tuple[float, ...] = (0.0, 0.5, 0.9)
    """Of the absolute score. Past each, the shares of the two tails are compared."""
    fewest_cases: int = 40
    """For a skew. With fewer, each tail's bound would rest on a case or two."""


CONSTANTS = Constants()


def scores_of(data: CalibrationSet, distribution: Distribution) -> Scores:
    return distribution.scores(data.truth, data.observed.truth)


@dataclass(frozen=True, eq=False)
class Conformal(Stateful):
    """A cross-conformal predictive distribution (Vovk et al., arXiv:1911.00941).

    The held-out scores of a channel are pooled over its points by area. Their distribution is that of
    a new case's score. `Distribution.central_scores` adds a margin, which is counted in cases.
    It carries the distribution on, as it is before any update.
    """

    tag: ClassVar[str] = "conformal"

    quantiles: np.ndarray
    """``(channel, level)``."""
    extremes: np.ndarray | None
    """As in `Distribution`. A calibration in an earlier format has none."""

    @classmethod
    def fit(cls, data: CalibrationSet) -> tuple[Self, Prediction]:
        distribution = data.held_out.required_distribution()
        scores = scores_of(data, distribution)
        quantiles = score_tables(scores, data.design)
        shaped = replace(distribution, quantiles=quantiles)
        fitted = cls(quantiles, field_extremes(scores, shaped, data.design.leads))
        return fitted, fitted.apply(data.held_out, data.inputs)

    def apply(self, prediction: Prediction, inputs: PredictorInputs) -> Prediction:
        distribution = prediction.required_distribution()
        distribution = replace(distribution, quantiles=self.quantiles, extremes=self.extremes)
        return replace(prediction, distribution=distribution).carrying(self.tag, distribution)

    def describe(self) -> str:
        skewed = (self.quantiles != -self.quantiles[:, ::-1]).any()
        return f"the held-out errors' own shape, {'with its skew' if skewed else 'made symmetric'}"


def score_tables(scores: Scores, design: Design) -> np.ndarray:
    """``(channel, level)``. A table is symmetric but for the skew that the folds agree on."""
    tables = []
    for values, censoring in zip(*(x.swapaxes(0, 1) for x in scores), strict=True):
        known = np.isfinite(values)
        weights = known * design.area
        if censoring[known].any():
            tables.append(censored_table(values[known], censoring[known], weights[known]))
            continue
        sizes = tabulated(np.abs(values[known]), weights[known], TABLE_SIZE // 2)
        table = mirrored(sizes)
        if share := _share_of_skew(values, weights, sizes, design):
            table = table + share * (tabulated(values[known], weights[known]) - table)
        tables.append(table)
    return over_channels(tables)


def _share_of_skew(
    values: np.ndarray, weights: np.ndarray, sizes: np.ndarray, design: Design
) -> float:
    """From 0, where the tails' squared difference is its variance over the folds, to 1 at twice that."""
    if design.independent_cases < CONSTANTS.fewest_cases:
        return 0.0
    signed = np.sign(np.nan_to_num(values)) * weights
    excess = []
    for level in CONSTANTS.symmetry_levels:
        beyond = np.abs(values) > quantile_function(sizes, np.array(level))
        by_case = (signed * beyond).sum(1) / math.sqrt(1 - level)
        excess.append([by_case[test].mean() for test in design.folds.tests])
    noise = np.var(excess, axis=1, ddof=1).sum() / len(design.folds.tests)
    signal = np.square(np.mean(excess, axis=1)).sum()
    return float(np.clip(signal / nonzero(noise) - 1, 0, 1))


def censored_table(values: np.ndarray, censoring: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The self-consistent estimate (Turnbull 1976, JRSS B 38), from a logistic start."""
    table, rng = logit(inner_levels()), np.random.default_rng(0)
    for _ in range(CONSTANTS.imputation_rounds):
        table = tabulated(imputed(values, censoring, table, rng), weights)
    return table


def imputed(
    values: np.ndarray, censoring: np.ndarray, table: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """With each censored score drawn from the part of the table that it may lie in."""
    levels = distribution_function(table, values)
    low, high = np.where(censoring < 0, 0, levels), np.where(censoring > 0, 1, levels)
    drawn = quantile_function(table, low + (high - low) * rng.random(values.shape))
    return np.where(censoring * (drawn - values) > 0, drawn, values)


def field_extremes(scores: Scores, distribution: Distribution, leads: int) -> np.ndarray:
    """As in `Distribution`. Each lead of a case is a field; one with no truth is NaN."""
    extremity = distribution.extremity(*scores)
    cases, channels, _ = extremity.shape
    greatest = np.fmax.reduce(extremity.reshape(cases, channels, leads, -1), axis=-1)
    return greatest.swapaxes(1, 2).reshape(-1, channels).astype(np.float32, "C")


def effective_cases(scores: Scores, distribution: Distribution, design: Design) -> int:
    """As many cases, of one point each, as would pin the 90% bounds down as well (Kish 1965).

    That is the number of cases if all points err together, and more as far as they do not.
    """
    known = np.isfinite(scores.values)[:, 0]
    missed = np.where(known, distribution.extremity(*scores)[:, 0] > 1, np.nan)
    shares = known_mean(missed, design.area)[known.any(1)]
    gain = shares.mean() * (1 - shares.mean()) / nonzero(shares.var())
    return int(np.clip(len(shares) * gain, len(shares), known.sum()))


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
    needed = math.ceil(coverage / (1 - coverage) - 1e-9)
    if cases < needed:
        raise ValueError(
            f"Too few cases for a coverage of {coverage}: it takes {needed}, and the calibration "
            f"had {cases}. Calibrate on more, or ask for at most "
            f"{math.floor(1000 * cases / (cases + 1)) / 1000}."
        )
