"""The moments of each point's errors, which is all that a local regression needs of them.

They add up, so cases can stream through, be taken out again, or fade (Chan, Golub and LeVeque 1983,
The American Statistician 37).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from sciuq.stats.state import Stateful

_EMPTY = 1e-6  # a count below which there are no cases
_BLOCK_VALUES = 2**17  # that are worked on at once, so that they stay in the cache


@dataclass(frozen=True, eq=False)
class PointMoments(Stateful):
    """The variables are the harmonics, the forecast and its error. Each array ends in the points."""

    count: np.ndarray
    means: np.ndarray
    """``(variable, point)``."""
    products: np.ndarray
    """``(pair, point)``: sums of products about the means, for the upper triangle of pairs."""
    seasonal: np.ndarray
    """``(harmonic, point)``: sums of the squared error times each harmonic."""
    other_counts: np.ndarray
    other_sums: np.ndarray
    """``(other, point)``: of further predictors, which may have gaps of their own."""

    @classmethod
    def of(
        cls,
        forecast: np.ndarray,
        truth: np.ndarray,
        others: np.ndarray,
        seasons: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        """From fields ``(case, point)``, others ``(other, case, point)`` and the cases' weights."""
        size = max(1, _BLOCK_VALUES // len(truth))
        parts = (np.s_[..., first : first + size] for first in range(0, truth.shape[1], size))
        return cls.joined(
            [cls._of_block(forecast[at], truth[at], others[at], seasons, weights) for at in parts]
        )

    @classmethod
    def _of_block(
        cls,
        forecast: np.ndarray,
        truth: np.ndarray,
        others: np.ndarray,
        seasons: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        error = truth.astype(float) - forecast
        known = np.isfinite(error)
        local = [np.where(known, x, 0.0) for x in (forecast.astype(float), error)]
        present, harmonics = known.astype(float), seasons.shape[1]
        weighted = seasons.T * weights
        count = weights @ present
        sums = np.concatenate([weighted @ present, [weights @ x for x in local]])
        means = sums / np.maximum(count, _EMPTY)

        products = []
        for i, j in zip(*np.triu_indices(len(sums)), strict=True):
            if j < harmonics:
                products.append(weighted[i] * seasons[:, j] @ present)
            elif i < harmonics:
                products.append(weighted[i] @ local[j - harmonics])
            else:
                products.append(weights @ (local[i - harmonics] * local[j - harmonics]))
            products[-1] -= sums[i] * means[j]
        has_other = np.isfinite(others) & known
        return cls(
            count=count,
            means=means,
            products=np.array(products),
            seasonal=weighted @ local[1] ** 2,
            other_counts=weights @ has_other,
            other_sums=weights @ np.where(has_other, others, 0),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of the points of each part, one after another."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(x, name) for x in parts], -1) for name in names))

    def at(self, points: np.ndarray | slice) -> Self:
        """At some points. The position −1 stands for a point with no cases."""
        if isinstance(points, slice):
            return self._each(lambda values: values[..., points])
        return self._each(lambda values: values[..., points] * (points >= 0))

    def astype(self, dtype: type) -> Self:
        return self._each(lambda values: values.astype(dtype, "C"))

    def times(self, weight: float) -> Self:
        """With each case's weight multiplied. To add them with a weight of −1 takes them out."""
        scaled = self._each(lambda values: weight * values)
        return type(self)(**vars(scaled) | {"means": self.means})

    def __add__(self, other: Self) -> Self:
        count = self.count.astype(float) + other.count
        has_cases = count > _EMPTY
        share = other.count / np.where(has_cases, count, np.inf)
        difference = other.means.astype(float) - self.means
        i, j = np.triu_indices(len(difference))
        products = difference[i] * (self.count * share)
        products *= difference[j]
        products += self.products
        products += other.products
        return type(self)(
            count=count * has_cases,
            means=(self.means + share * difference) * has_cases,
            products=products * has_cases,
            seasonal=self.seasonal + other.seasonal,
            other_counts=self.other_counts + other.other_counts,
            other_sums=self.other_sums + other.other_sums,
        )

    def matrices(self) -> np.ndarray:
        """``(point, variable, variable)``: the sums of products."""
        size = len(self.means)
        i, j = np.triu_indices(size)
        matrices = np.empty((len(self.count), size, size))
        matrices[:, i, j] = matrices[:, j, i] = self.products.T
        return matrices

    def _each(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        return type(self)(*(function(getattr(self, field.name)) for field in fields(self)))
