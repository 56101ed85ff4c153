"""Isotonic distributional regression (Henzi, Ziegel and Gneiting, arXiv:1909.03725).

It assumes only that the truth tends to be greater where the forecast is. For each threshold, the chance
of staying below it is the least-squares fit that falls with the forecast. The forecast is the members'
mean, corrected by the `local` fit, and is put into classes. Beyond the last class nothing changes.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import isotonic_regression

from sciuq.postprocess.distribution import Predictive
from sciuq.postprocess.summary import Forecasts, Sample
from sciuq.stats import Stateful, inner_levels, quadrature

CLASSES, THRESHOLDS, LEVELS = 512, 1024, 500


@dataclass(frozen=True, eq=False)
class Idr(Stateful):
    reads_quantiles: ClassVar[bool] = False

    edges: np.ndarray
    """Between the classes."""
    quantiles: np.ndarray
    """``(class, level)``."""
    cases: int

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        forecast = _corrected(sample.forecasts)
        known = np.isfinite(forecast + sample.truth)
        forecast, truth = forecast[known], sample.truth[known]
        edges = np.unique(np.quantile(forecast, np.arange(1, CLASSES) / CLASSES, method="lower"))
        edges = edges[edges < forecast.max()]
        levels = np.append(quadrature(THRESHOLDS)[0], 1)
        thresholds = np.unique(np.quantile(truth, levels, method="higher"))

        counts = np.zeros((len(edges) + 1, len(thresholds)))
        np.add.at(counts, (np.searchsorted(edges, forecast), np.searchsorted(thresholds, truth)), 1)
        sizes = counts.sum(1)
        shares = (counts.cumsum(1) / sizes[:, None]).T
        chances = [isotonic_regression(x, weights=sizes, increasing=False).x for x in shares]
        ranks = [np.searchsorted(row, inner_levels(LEVELS)) for row in np.transpose(chances)]
        quantiles = thresholds[np.minimum(ranks, len(thresholds) - 1)].astype(np.float32)
        return cls(edges, quantiles, sample.design.independent_cases)

    def predict(self, forecasts: Forecasts) -> Predictive:
        forecast = _corrected(forecasts)[:, None]
        classes = np.where(np.isnan(forecast), -1, np.searchsorted(self.edges, forecast))
        table = np.vstack(
            [self.quantiles, np.full((1, self.quantiles.shape[1]), np.nan, np.float32)]
        )
        return _Tabulated(table, classes, self.cases)

    def describe(self) -> str:
        return f"isotonic distributional regression, in {len(self.quantiles)} classes"


def _corrected(forecasts: Forecasts) -> np.ndarray:
    """With the places' differences taken out. A single place keeps the order of its forecasts."""
    mean = forecasts.summary.mean
    return mean if (forecasts.climate == forecasts.climate[:, :1]).all() else mean + forecasts.bias


@dataclass(frozen=True, eq=False)
class _Tabulated:
    """A `Predictive` with a row of quantiles for each class. The last row, of NaN, is for no forecast."""

    table: np.ndarray
    classes: np.ndarray
    """``(case, 1, point)``."""
    cases: int

    def at_levels(self, levels: np.ndarray) -> np.ndarray:
        count = self.table.shape[1]
        columns = np.minimum(levels * count, count - 1).astype(int)
        return np.asarray(self.table[self.classes[:, None], columns])

    def levels_of(self, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below, at_most = np.full((2, *truth.shape), np.nan)
        for index, row in enumerate(self.table[:-1]):
            within = (self.classes == index) & np.isfinite(truth)
            below[within] = np.searchsorted(row, truth[within]) / len(row)
            at_most[within] = np.searchsorted(row, truth[within], "right") / len(row)
        is_least = (below == 0) & (at_most > 0)
        return np.where(is_least, at_most, (below + at_most) / 2), -is_least.astype(np.int8)

    def probability(self, channel: int, threshold: float) -> np.ndarray:
        chances = (self.table >= threshold).mean(1) + 0 * self.table[:, 0]
        return np.asarray(chances[self.classes[:, channel]])

    def moments(self) -> np.ndarray:
        by_class = self.table.mean(1, float), self.table.std(1, float)
        return np.stack([values[self.classes] for values in by_class], axis=1)

    def bounds(self, coverage: float) -> np.ndarray:
        tail = max(0, 1 - coverage * (self.cases + 1) / self.cases) / 2
        return self.at_levels(np.array([tail, 1 - tail])[:, None, None])
