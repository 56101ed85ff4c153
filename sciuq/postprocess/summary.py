"""What the statistics of an archive read of its forecasts, for one variable, level and lead."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from sciuq.postprocess.local import LocalFit
from sciuq.stats import Design

Kind: TypeAlias = Literal["spread", "difference", "other"]
"""Of a predictor: the members' spread; another forecast less the mean; or any other variable."""

MEMBER_LEVELS = (np.arange(9) + 0.5) / 9


class Summary(NamedTuple):
    """Each array ends in ``(start, point)``."""

    mean: np.ndarray
    others: np.ndarray
    """The further predictors, along the first axis."""
    quantiles: np.ndarray
    """The members', at `MEMBER_LEVELS`. A single run has none, and only a bounded variable needs any."""

    @classmethod
    def of(
        cls,
        members: np.ndarray,
        groups: Sequence[Sequence[int]],
        predictors: Sequence[np.ndarray],
        kinds: Sequence[Kind],
        with_quantiles: bool,
    ) -> Self:
        """A missing member is left out.

        Args:
            members: ``(start, member, point)``.
            groups: The members of each model. One with none counts as missing.
            kinds: Those of the spread if there are members, of the groups, then of the predictors.
        """
        count, has_gaps = members.shape[1], bool(np.isnan(members).any())
        average, deviation = (np.nanmean, np.nanstd) if has_gaps else (np.mean, np.std)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            mean = average(members, axis=1) if count > 1 else members[:, 0]
            rows = [deviation(members, axis=1, ddof=1)] if count > 1 else []
            rows += [average(members[:, list(group)], axis=1) for group in groups]
        others = np.empty((len(kinds), *mean.shape), np.float32)
        for index, (row, kind) in enumerate(zip([*rows, *predictors], kinds, strict=True)):
            others[index] = row - mean if kind == "difference" else row
        quantiles = np.empty((0, *mean.shape), np.float32)
        if with_quantiles and count > 1:
            last = np.maximum(np.isfinite(members).sum(1) - 1, 0)
            ranks = np.rint(MEMBER_LEVELS[:, None, None] * (last + 1) - 0.5).astype(int)
            ranked = np.sort(members, axis=1).swapaxes(0, 1)
            quantiles = np.take_along_axis(ranked, np.minimum(ranks, last), 0)
        return cls(mean, others, quantiles)


@dataclass(frozen=True, eq=False)
class Forecasts:
    """Some starts, with the local fit as it bears on them. The fields are ``(start, point)``."""

    summary: Summary
    kinds: Sequence[Kind]
    seasons: np.ndarray
    bias: np.ndarray
    deviation: np.ndarray
    climate: np.ndarray
    """The place's mean forecast."""
    mean_error: np.ndarray
    anomaly: np.ndarray
    """The forecast's, in the place's standard deviations."""
    season: np.ndarray
    """The share by which the place's squared error is greater at this time of the year and the day."""
    usual: np.ndarray
    """``(other, start, point)``."""
    fixed: np.ndarray
    """The values of the places that are fixed, and NaN at the others."""

    @classmethod
    def of(
        cls,
        summary: Summary,
        kinds: Sequence[Kind],
        seasons: np.ndarray,
        fits: Sequence[tuple[slice, LocalFit]],
    ) -> Self:
        """Each run of the starts has a fit of its own, as the folds of a cross-validation have."""
        parts = []
        for rows, fit in fits:
            mean, own_seasons = summary.mean[rows], seasons[rows].astype(np.float32)
            fields = (
                fit.bias(mean, own_seasons),
                fit.deviation,
                fit.centre[-1],
                fit.intercept,
                (mean - fit.centre[-1]) / fit.variability,
                own_seasons @ fit.seasonal,
                fit.usual[:, None] + np.zeros((len(mean), 1), np.float32),
                np.where(mean == fit.constant, mean, np.nan),
            )
            parts.append([np.broadcast_to(x, (*x.shape[:-2], *mean.shape)) for x in fields])
        joined = (x[0] if len(x) == 1 else np.concatenate(x, -2) for x in zip(*parts, strict=True))
        return cls(summary, kinds, seasons, *joined)


class Sample(NamedTuple):
    """The starts and the places to which the pooled statistics are fitted."""

    forecasts: Forecasts
    """With local fits that did not see them."""
    truth: np.ndarray
    """NaN where there is none, and at fixed places."""
    design: Design
