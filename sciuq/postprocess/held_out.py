"""Fits the pooled statistics of an archive to forecasts whose local fit has not seen them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from sciuq.postprocess.conformal import field_extremes
from sciuq.postprocess.distribution import Distribution
from sciuq.postprocess.distributional import CONSTANTS, EMOS, DistributionalRegression
from sciuq.postprocess.idr import Idr
from sciuq.postprocess.local import LocalFit, Pool, Shrinkage
from sciuq.postprocess.protocols import NotFitted
from sciuq.postprocess.shuffle import past_fields
from sciuq.postprocess.summary import Forecasts, Kind, Sample, Summary
from sciuq.stats import FOLDS, Design, PointMoments

Marginal: TypeAlias = DistributionalRegression | Idr


@dataclass(frozen=True, eq=False)
class LocalData:
    """Some starts at some places, with their truth ``(start, point)``."""

    summary: Summary
    kinds: Sequence[Kind]
    truth: np.ndarray
    seasons: np.ndarray
    heights: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Self:
        summary = Summary(*(x[..., rows, :] for x in self.summary))
        return replace(self, summary=summary, truth=self.truth[rows], seasons=self.seasons[rows])

    def moments(self, weights: np.ndarray) -> PointMoments:
        mean, others, _ = self.summary
        return PointMoments.of(mean, self.truth, others, self.seasons, weights)

    def local_fit(self, moments: PointMoments, shrinkage: Shrinkage) -> LocalFit:
        return Pool.of(moments, self.heights, shrinkage).fit(moments, self.heights)

    def past_errors(
        self,
        marginal: Marginal,
        moments: PointMoments,
        shrinkage: Shrinkage,
        slots: np.ndarray,
        count: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`past_fields`, and each field's greatest extremity. Each fold is taken out of the moments.

        Args:
            slots: Where these starts go among so many. The others count as missing.
        """
        levels = np.full((count, self.truth.shape[1]), np.nan, np.float32)
        censoring, extremes = np.zeros(levels.shape, np.int8), np.full(count, np.nan, np.float32)
        for rows in filter(len, np.array_split(np.arange(len(slots)), FOLDS)):
            fold, at = self.take(rows), slots[rows]
            fit = self.local_fit(moments + fold.moments(np.ones(len(rows))).times(-1), shrinkage)
            forecasts = Forecasts.of(fold.summary, self.kinds, fold.seasons, [(slice(None), fit)])
            truth = np.where(np.isnan(forecasts.fixed), fold.truth, np.nan)[:, None]
            distribution = marginal.predict(forecasts)
            levels[at], censoring[at] = (x[:, 0] for x in distribution.levels_of(truth))
            if isinstance(distribution, Distribution):
                extremes[at] = field_extremes(distribution.scores(truth), distribution, 1)[:, 0]
        return past_fields(levels, censoring), extremes


def fit_marginal(method: str, data: LocalData, shrinkage: Shrinkage, design: Design) -> Marginal:
    """By ``"idr"``, by ``"emos"``, or else by the default."""
    folds = zip(design.folds.tests, design.folds.train, strict=False)
    fits = [(test, data.local_fit(data.moments(train), shrinkage)) for test, train in folds]
    forecasts = Forecasts.of(data.summary, data.kinds, data.seasons, fits)
    truth = np.where(np.isfinite(data.summary.mean) & np.isnan(forecasts.fixed), data.truth, np.nan)
    if np.isnan(truth).all():
        raise NotFitted("one constant value at every place")
    sample = Sample(forecasts, truth, design)
    if method == "idr":
        return Idr.fit(sample)
    return DistributionalRegression.fit(sample, EMOS if method == "emos" else CONSTANTS)
