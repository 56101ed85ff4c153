"""Each place's own bias and spread, shrunk towards the pool's (Efron and Morris 1975, JASA 70).

    error = a + Σ b · harmonic + c · (forecast − its mean here)

Each coefficient has a ridge penalty, counted in cases, on its distance from the pool's. The pool's
``a`` is a line in the place's height above the model's ground. A place with no cases gets the pool's.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sciuq.stats import Design, PointMoments, Stateful, known_mean, nonzero, nonzero_variance

NONE = 1e9
"""A penalty that leaves a place nothing of its own."""
_BLOCK_POINTS = 2**16


@dataclass(frozen=True)
class Constants:
    bias_penalties: tuple[float, ...] = (0.1, 1.0, 3.0, 10.0, 30.0, 300.0, NONE)
    slope_penalties: tuple[float, ...] = (NONE, 300.0, 100.0, 30.0, 10.0, 1.0)
    variance_penalties: tuple[float, ...] = (NONE, 300.0, 100.0, 30.0, 10.0, 3.0, 0.3, 0.01)
    rounds: int = 2
    """Of the search, which takes one setting at a time."""
    seasonal_cases: float = 50.0
    """The penalty on a place's seasonal cycle of the variance."""
    fewest_exact: int = 10
    """Cases with one forecast and no error, from which a place counts as fixed."""


CONSTANTS = Constants()


@dataclass(frozen=True, kw_only=True)
class Shrinkage(Stateful):
    """The penalties, and the share of the pool's slopes that is used."""

    bias: float = 1.0
    seasons: float = NONE
    slope: float = NONE
    variance: float = NONE
    pooled_seasons: float = 0.0
    pooled_slope: float = 0.0
    constants: Constants = CONSTANTS

    @classmethod
    def chosen(
        cls,
        forecast: np.ndarray,
        truth: np.ndarray,
        heights: np.ndarray,
        design: Design,
    ) -> Self:
        """Those with the best held-out Laplace likelihood, for fields ``(case, point)``."""
        others = np.empty((0, *truth.shape), np.float32)
        folds = [
            (test, PointMoments.of(forecast, truth, others, design.seasons, train))
            for test, train in zip(design.folds.tests, design.folds.train, strict=False)
        ]

        def loss(shrinkage: Self) -> float:
            total = 0.0
            for test, moments in folds:
                local = Pool.of(moments, heights, shrinkage).fit(moments, heights)
                errors = truth[test] - forecast[test]
                scores = (
                    errors - local.bias(forecast[test], design.seasons[test])
                ) / local.deviation
                # A Laplace likelihood, so that no few gross errors decide.
                losses = np.log(local.deviation) + np.sqrt(2) * np.abs(scores)
                total += float(np.nansum(losses, 0) @ design.area)
            return total

        slopes = CONSTANTS.slope_penalties
        choices = {
            "variance": CONSTANTS.variance_penalties,
            "bias": CONSTANTS.bias_penalties,
            **({"pooled_seasons": (0.0, 1.0), "seasons": slopes} if design.seasons.size else {}),
            "pooled_slope": (0.0, 0.5, 1.0),
            "slope": slopes,
        }
        best, losses = cls(), dict[Self, float]()
        for _ in range(CONSTANTS.rounds):
            for name, values in choices.items():
                candidates = [replace(best, **{name: value}) for value in values]  # type: ignore[arg-type]
                losses |= {x: loss(x) for x in candidates if x not in losses}
                best = min(candidates, key=losses.__getitem__)
        return best


class LocalFit(NamedTuple):
    """Each array ends in the points."""

    intercept: np.ndarray
    slopes: np.ndarray
    centre: np.ndarray
    """Both are ``(harmonic + 1, point)``. The last is of the forecast."""
    deviation: np.ndarray
    """Of the error that is left, with the doubt about the intercept."""
    variability: np.ndarray
    """The forecast's standard deviation. It is infinite where there were no cases."""
    seasonal: np.ndarray
    """``(harmonic, point)``: the slopes of the squared error, over its mean."""
    usual: np.ndarray
    """``(other, point)``: the means of the other predictors."""
    constant: np.ndarray
    """The value of a fixed place, and NaN at the others."""

    def bias(self, forecast: np.ndarray, seasons: np.ndarray) -> np.ndarray:
        level = self.intercept - (self.slopes[:-1] * self.centre[:-1]).sum(0)
        by_season = seasons.astype(np.float32) @ self.slopes[:-1]
        return np.asarray(level + by_season + self.slopes[-1] * (forecast - self.centre[-1]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool:
    """What all the places have in common."""

    shrinkage: Shrinkage
    slopes: np.ndarray
    means: np.ndarray
    """Of the variables of `PointMoments`."""
    lapse: tuple[float, float]
    """The mean error's slope in the height, and the mean height."""
    variance: float
    between: float
    """The variance of the places' biases."""
    usual: np.ndarray

    @classmethod
    def of(cls, moments: PointMoments, heights: np.ndarray, shrinkage: Shrinkage) -> Self:
        """``heights`` are NaN where they are not known."""
        count, harmonics = moments.count.astype(float), len(moments.seasonal)
        total = PointMoments(*(x.sum(-1, float, keepdims=True) for x in vars(moments).values()))
        (products,) = total.matrices()
        slopes = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=1e-12)[0]
        slopes *= np.repeat([shrinkage.pooled_seasons, shrinkage.pooled_slope], [harmonics, 1])
        residual = np.append(-slopes, 1)
        freedom = np.maximum(count - 1, 0).sum()
        variance = nonzero_variance(max(residual @ products @ residual, 0) / max(freedom, 1))

        weights = count / (count + 1)  # A place is one draw of a bias, however many cases it has.
        means = known_mean(moments.means, weights)
        biases = moments.means[-1] - means[-1]
        height = float(known_mean(heights, weights))
        anomalies = np.nan_to_num(heights - height)
        spread = known_mean(anomalies**2, weights)
        lapse = float(known_mean(anomalies * biases, weights) / spread) if spread > 1e-6 else 0.0
        noise = variance / np.maximum(count, 1)
        between = float(known_mean((biases - lapse * anomalies) ** 2 - noise, weights))
        return cls(
            shrinkage=shrinkage,
            slopes=slopes,
            means=means,
            lapse=(lapse, height),
            variance=float(variance),
            between=max(between, 0.0),
            usual=(total.other_sums / nonzero(total.other_counts))[:, 0],
        )

    def fit(self, moments: PointMoments, heights: np.ndarray) -> LocalFit:
        """In float32."""
        blocks = [slice(x, x + _BLOCK_POINTS) for x in range(0, len(heights), _BLOCK_POINTS)]
        fits = [self._fit(moments.at(at).astype(float), heights[at]) for at in blocks]
        by_field = zip(*fits, strict=True)
        return LocalFit(*(np.concatenate(parts, -1, dtype=np.float32) for parts in by_field))

    def _fit(self, moments: PointMoments, heights: np.ndarray) -> LocalFit:
        shrinkage, count, products = self.shrinkage, moments.count, moments.matrices()
        constants, harmonics = shrinkage.constants, len(moments.seasonal)
        forecast_variance = products[:, -2, -2].clip(0) / nonzero(count)
        varies = forecast_variance > nonzero(1e-12 * moments.means[-2] ** 2)

        penalties = np.full((len(count), harmonics + 1), shrinkage.seasons)
        penalties[:, -1] = shrinkage.slope * np.where(varies, forecast_variance, 1)
        gram = products[:, :-1, :-1] + penalties[:, None] * np.eye(harmonics + 1)
        moment = products[:, :-1, -1] + penalties * self.slopes
        slopes = np.linalg.solve(gram, moment[..., None])[..., 0]
        slopes[:, -1] *= varies
        residual = np.column_stack([-slopes, np.ones(len(count))])
        squares = np.einsum("pi,pij,pj->p", residual, products, residual).clip(0)
        freedom = np.maximum(count - 1, 0) + shrinkage.variance
        variance = (squares + shrinkage.variance * self.variance) / freedom

        own = count / (count + shrinkage.bias)
        centre = np.where(count > 0, moments.means[:-1], self.means[:-1, None])
        prior = self.means[-1] + self.lapse[0] * np.nan_to_num(heights - self.lapse[1])
        prior = prior + self.slopes[:-1] @ (centre[:-1] - self.means[:harmonics, None])
        doubt = (1 - own) ** 2 * self.between + own**2 * variance / nonzero(count)

        squared_error = products[:, -1, -1] + count * moments.means[-1] ** 2
        seasonal = moments.seasonal / nonzero_variance(squared_error) - centre[:-1]
        is_fixed = (squared_error == 0) & ~varies & (count >= constants.fewest_exact)
        return LocalFit(
            intercept=prior + own * (moments.means[-1] - prior),
            slopes=slopes.T,
            centre=centre,
            deviation=nonzero(np.sqrt(variance + doubt)),
            variability=np.where(varies, np.sqrt(forecast_variance), np.inf),
            seasonal=seasonal * count / (count + constants.seasonal_cases),
            usual=(moments.other_sums + shrinkage.bias * self.usual[:, None])
            / (moments.other_counts + shrinkage.bias),
            constant=np.where(is_fixed, centre[-1], np.nan),
        )
