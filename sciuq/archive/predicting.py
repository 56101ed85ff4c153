"""The tasks of `Calibration.apply`: from a block of raw forecasts to all that was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sciuq.archive.fitted import LeadFit
from sciuq.postprocess import (
    Distribution,
    Forecasts,
    LocalFit,
    Pool,
    Predictive,
    Summary,
    member_levels,
)
from sciuq.store import PROBABILITY, QUANTILE, Request

MEMBERS = "members"


class Places(NamedTuple):
    """Those of a forecast, among the calibration's. Each array runs over them."""

    positions: np.ndarray
    """−1 for a new one."""
    donors: np.ndarray
    """Whose past errors each takes."""
    heights: np.ndarray


class Starts(NamedTuple):
    labels: Sequence[str]
    seasons: np.ndarray


@dataclass(frozen=True, eq=False)
class Predictor:
    """Of one channel and lead."""

    fit: LeadFit
    calibrated_heights: np.ndarray
    places: Places
    groups: Sequence[Sequence[int]]
    request: Request
    extremes: np.ndarray
    """Those of the variable's fields, over all its levels and components."""

    def local(self) -> tuple[LocalFit, np.ndarray]:
        """The local fit and the past errors, at the forecast's places."""
        fit, places = self.fit, self.places
        pool = Pool.of(fit.moments, self.calibrated_heights, fit.shrinkage)
        past = fit.past[:, places.donors] if self.request.members else fit.past[:0]
        return pool.fit(fit.moments.at(places.positions), places.heights), past.astype(np.float32)

    def predicted(
        self,
        local: tuple[LocalFit, np.ndarray],
        members: np.ndarray,
        predictors: list[np.ndarray],
        starts: Starts,
    ) -> dict[str, np.ndarray]:
        """By kind, ``(start, any, point)``."""
        members = members.reshape(*members.shape[:2], -1)
        predictors = [x.reshape(len(x), -1) for x in predictors]
        kinds, marginal, request = self.fit.channel.kinds, self.fit.marginal, self.request
        summary = Summary.of(members, self.groups, predictors, kinds, marginal.reads_quantiles)
        forecasts = Forecasts.of(summary, kinds, starts.seasons, [(slice(None), local[0])])
        distribution = marginal.predict(forecasts)

        results = {}
        if request.members:
            raws = members if self.fit.channel.is_ensemble else [None] * len(members)
            levels = [
                member_levels(local[1], raw, request.members, request.seed, label)
                for raw, label in zip(raws, starts.labels, strict=True)
            ]
            drawn = distribution.at_levels(np.stack(levels)[:, :, None]).astype(np.float32)
            results = {MEMBERS: drawn, "mean": drawn.mean(1, float, keepdims=True)}
            if request.members > 1:
                results["spread"] = drawn.std(1, float, ddof=1, keepdims=True)
        else:
            results["mean"], results["spread"] = np.split(distribution.moments(), 2, axis=1)
        results |= self._stated(distribution)
        return {kind: values[:, :, 0].astype(np.float32) for kind, values in results.items()}

    def _stated(self, distribution: Predictive) -> dict[str, np.ndarray]:
        request, results = self.request, {}
        if request.coverage:
            bounds = self._bounds(distribution, request.coverage)
            results["lower"], results["upper"] = np.split(bounds, 2, axis=1)
        if request.quantiles:
            results[QUANTILE] = distribution.at_levels(np.array(request.quantiles)[:, None, None])
        if thresholds := request.thresholds.get(self.fit.channel.field.name):
            rounded = np.array(thresholds, np.float32).tolist()  # As the members are.
            chances = [distribution.probability(0, threshold) for threshold in rounded]
            results[PROBABILITY] = np.stack(chances, axis=1)[:, :, None]
        return results

    def _bounds(self, distribution: Predictive, coverage: float) -> np.ndarray:
        if not self.request.simultaneous:
            return distribution.bounds(coverage)
        assert isinstance(distribution, Distribution)
        whole = replace(distribution, extremes=self.extremes[:, None], fields=len(self.extremes))
        return whole.simultaneous_bounds(coverage, [slice(None)])
